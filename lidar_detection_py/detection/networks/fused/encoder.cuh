// The parts of a pillar encoder's kernel, which encoder_steps.py puts together for each model.
// A warp takes a pillar's points one by one, with a lane for each channel.
#include "detection/networks/fused/images.cuh"

struct Encoding {
  FIELDS(Encoding)
};

// Lane i holds the channels i, i + 32 and so on. Past WIDTH, the values mean nothing, except that
// every lane holds a lone channel.
template <int WIDTH>
struct Vector {
  static constexpr int PARTS = (WIDTH + 31) / 32;
  float part[PARTS];
};

#define FOR_EACH_PART(i) _Pragma("unroll") for (int i = 0; i < Vector<WIDTH>::PARTS; ++i)

template <int WIDTH>
__device__ inline Vector<WIDTH> load_vector(const float* values) {
  Vector<WIDTH> loaded;
  FOR_EACH_PART(i) loaded.part[i] = __ldg(values + 32 * i + lane());
  return loaded;
}

template <int WIDTH>
__device__ inline Vector<WIDTH> filled(float value) {
  Vector<WIDTH> same;
  FOR_EACH_PART(i) same.part[i] = value;
  return same;
}

// A point's features, which any lane can also read from memory.
template <int WIDTH>
struct Point : Vector<WIDTH> {
  const float* features;
};

// Each row is filled up to whole warps.
template <int INPUTS, int WIDTH>
struct Matrix {
  const float* values;

  __device__ Vector<WIDTH> row(int i) const {
    return load_vector<WIDTH>(values + i * 32 * Vector<WIDTH>::PARTS);
  }
};

// The same, kept in registers.
template <int INPUTS, int WIDTH>
struct HeldMatrix {
  Vector<WIDTH> rows[INPUTS];

  __device__ explicit HeldMatrix(const float* values) {
#pragma unroll
    for (int i = 0; i < INPUTS; ++i) rows[i] = Matrix<INPUTS, WIDTH>{values}.row(i);
  }

  __device__ Vector<WIDTH> row(int i) const { return rows[i]; }
};

template <int WIDTH>
__device__ inline void add_multiple(Vector<WIDTH>& sum, float factor, const Vector<WIDTH>& row) {
  FOR_EACH_PART(i) sum.part[i] += factor * row.part[i];
}

// These return sum + x matrix. A point's matrix may lack the rows of the last features.
template <int WIDTH, int FEATURES, int ROWS, template <int, int> class AnyMatrix>
__device__ inline Vector<WIDTH> add_product(Vector<WIDTH> sum, const Point<FEATURES>& x,
                                            const AnyMatrix<ROWS, WIDTH>& matrix) {
#pragma unroll
  for (int i = 0; i < ROWS; ++i) add_multiple(sum, __ldg(x.features + i), matrix.row(i));
  return sum;
}

// Through shared memory, the lanes get four of x's channels at a time.
template <int WIDTH, int INPUTS, template <int, int> class AnyMatrix>
__device__ inline Vector<WIDTH> add_product(Vector<WIDTH> sum, const Vector<INPUTS>& x,
                                            const AnyMatrix<INPUTS, WIDTH>& matrix) {
  if (INPUTS == 1) {
    add_multiple(sum, x.part[0], matrix.row(0));
    return sum;
  }
  __shared__ Run<float, 4> shared[WARPS][8];
  Run<float, 4>* own = shared[threadIdx.x / 32];
#pragma unroll
  for (int part = 0; part < Vector<INPUTS>::PARTS; ++part) {
    __syncwarp();
    ((float*)own)[lane()] = x.part[part];
    __syncwarp();
#pragma unroll
    for (int first = 32 * part; first < min(32 * part + 32, INPUTS); first += 4) {
      const Run<float, 4> four = own[first % 32 / 4];
#pragma unroll
      for (int input = first; input < min(first + 4, INPUTS); ++input)
        add_multiple(sum, four.at[input % 4], matrix.row(input));
    }
  }
  return sum;
}

#define FUNCTION(Name, value)                                                              \
  struct Name {                                                                            \
    __device__ float operator()(float a, float b = 0, float c = 0) const { return value; } \
  }

FUNCTION(Larger, fmaxf(a, b));
FUNCTION(Smaller, fminf(a, b));
FUNCTION(Product, a * b);
FUNCTION(Quotient, a / b);
FUNCTION(IsEqual, a == b);
FUNCTION(IsGreater, a > b);
FUNCTION(IsLess, a < b);
FUNCTION(Choice, a ? b : c);
FUNCTION(Logarithm, logf(a));
FUNCTION(Root, sqrtf(a));
FUNCTION(Magnitude, fabsf(a));

template <class Function, int WIDTH, class... Others>
__device__ inline Vector<WIDTH> apply(Function function, Vector<WIDTH> x, const Others&... others) {
  FOR_EACH_PART(i) x.part[i] = function(x.part[i], others.part[i]...);
  return x;
}

template <int WIDTH>
__device__ inline Vector<WIDTH> start_max() {
  return filled<WIDTH>(__int_as_float(0xff800000));  // minus infinity
}

template <int WIDTH>
__device__ inline Vector<WIDTH> start_sum() {
  return {};
}

template <int WIDTH>
__device__ inline void pool_max(Vector<WIDTH>& pooled, const Vector<WIDTH>& x, int) {
  pooled = apply(Larger{}, pooled, x);
}

template <int WIDTH>
__device__ inline void pool_sum(Vector<WIDTH>& pooled, const Vector<WIDTH>& x, int copies) {
  add_multiple(pooled, copies, x);
}

// Most of a pillar's slots are empty. They all give the same, so the first stands for the others.
template <int SLOTS, int FEATURES>
struct Pillar {
  const float* features;
  int filled_slots;
  int distinct_slots;

  __device__ Pillar(const Encoding& job, int index) {
    constexpr int length = SLOTS * FEATURES;
    features = job.features + i64(index) * length;
    int last = -1;  // of the numbers that are not zero
#pragma unroll 12
    for (int first = 0; first < length; first += 32) {
      const int i = min(first + lane(), length - 1);
      last = __ldg(features + i) != 0 ? i : last;
    }
    for (int step = 16; step; step /= 2) last = max(last, __shfl_xor_sync(ALL_LANES, last, step));
    filled_slots = (last + FEATURES) / FEATURES;
    distinct_slots = min(filled_slots + 1, SLOTS);
  }

  __device__ int copies(int slot) const { return slot < filled_slots ? 1 : SLOTS - filled_slots; }

  __device__ Point<FEATURES> point(int slot) const {
    static_assert(FEATURES <= 32);
    const float* own = features + slot * FEATURES;
    return {{__ldg(own + min(lane(), FEATURES - 1))}, own};
  }
};

template <int WIDTH>
__device__ inline void store_vector(const Image& canvas, int cell, const Vector<WIDTH>& x) {
  FOR_EACH_PART(i) {
    const int channel = 32 * i + lane();
    if (channel < canvas.channels) canvas.store<1>(cell, channel, {channel < WIDTH ? x.part[i] : 0});
  }
}

// Writes what `encode` gives for each pillar into its cell, and clears the last frame's others.
// It needs a block for each ENCODED_CELLS, or more.
template <class AnyPillar, class Encode>
__device__ inline void fill_canvas(const Encoding& job, Encode encode) {
  __shared__ int2 pillars[ENCODED_CELLS];  // each one's index and cell
  __shared__ int listed, taken;
  const Image& canvas = job.canvas;
  if (threadIdx.x == 0) listed = taken = 0;
  __syncthreads();
  // Pillars come in clusters, so a block's cells lie far apart.
  for (int i = threadIdx.x; i < ENCODED_CELLS; i += THREADS) {
    const int cell = i * gridDim.x + blockIdx.x;
    if (cell >= canvas.cells()) break;
    const int index = job.index_of_cell[cell];
    int& was_filled = job.was_filled[blockIdx.x * ENCODED_CELLS + i];
    if (index >= 0) {
      pillars[atomicAdd(&listed, 1)] = {index, cell};
    } else if (was_filled) {
      for (int channel = 0; channel < canvas.channels; channel += GROUP)
        canvas.store(cell, channel, Group{});
    }
    was_filled = index >= 0;
  }
  __syncthreads();

  // Pillars differ much in their work, so a warp takes the next one when it is free.
  while (true) {
    const int next = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(&taken, 1) : 0, 0);
    if (next >= listed) break;
    store_vector(canvas, pillars[next].y, encode(AnyPillar(job, pillars[next].x)));
  }
}
