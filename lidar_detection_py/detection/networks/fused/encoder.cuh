// The parts of a pillar encoder's kernel, which encoder_steps.py puts together for each model.
// A warp takes a pillar's points one by one, with a lane for each channel.
#include "detection/networks/fused/images.cuh"

struct Encoding {
  FIELDS(Encoding)
};

// Lane i holds the channels i, i + 32 and so on. Past WIDTH, the values mean nothing.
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

// Returns sum + x matrix. Each row of the matrix is filled up to whole warps.
template <int WIDTH, int INPUTS>
__device__ inline Vector<WIDTH> add_product(Vector<WIDTH> sum, const Vector<INPUTS>& x,
                                            const float* matrix) {
#pragma unroll
  for (int input = 0; input < INPUTS; ++input) {
    const float value = __shfl_sync(ALL_LANES, x.part[input / 32], input % 32);
    const auto row = load_vector<WIDTH>(matrix + input * 32 * Vector<WIDTH>::PARTS);
    FOR_EACH_PART(i) sum.part[i] += value * row.part[i];
  }
  return sum;
}

#define FUNCTION(Name, value)                                         \
  struct Name {                                                       \
    __device__ float operator()(float a, float b = 0) const { return value; } \
  }

FUNCTION(Larger, fmaxf(a, b));
FUNCTION(Smaller, fminf(a, b));
FUNCTION(Product, a * b);
FUNCTION(Quotient, a / b);
FUNCTION(IsEqual, a == b);
FUNCTION(IsGreater, a > b);
FUNCTION(IsLess, a < b);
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
  Vector<WIDTH> lowest;
  FOR_EACH_PART(i) lowest.part[i] = __int_as_float(0xff800000);  // minus infinity
  return lowest;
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
  FOR_EACH_PART(i) pooled.part[i] += copies * x.part[i];
}

// Most of a pillar's slots are empty. They all give the same, so the first stands for the others.
struct Pillar {
  const float* features;
  int slots;
  int filled_slots;
  int distinct_slots;

  __device__ Pillar(const Encoding& job, int index) : slots(job.slots) {
    const int length = slots * job.feature_count;
    features = job.features + i64(index) * length;
    int last = -1;  // of the numbers that are not zero
#pragma unroll 4
    for (int k = lane(); k < length; k += 32) last = __ldg(features + k) != 0 ? k : last;
    for (int step = 16; step; step /= 2) last = max(last, __shfl_xor_sync(ALL_LANES, last, step));
    filled_slots = (last + job.feature_count) / job.feature_count;
    distinct_slots = min(filled_slots + 1, slots);
  }

  __device__ int copies(int slot) const { return slot < filled_slots ? 1 : slots - filled_slots; }

  template <int WIDTH>
  __device__ Vector<WIDTH> point(int slot) const {
    static_assert(WIDTH <= 32);
    return {lane() < WIDTH ? __ldg(features + slot * WIDTH + lane()) : 0};
  }
};

template <int WIDTH>
__device__ inline void store_vector(const Image& canvas, int cell, const Vector<WIDTH>& x) {
  FOR_EACH_PART(i) {
    const int channel = 32 * i + lane();
    if (channel < canvas.channels) canvas.store<1>(cell, channel, {channel < WIDTH ? x.part[i] : 0});
  }
}

// Writes what `encode` gives for each pillar into its cell, and zeros into the other cells.
// It needs a thread for each cell.
template <class Encode>
__device__ inline void fill_canvas(const Encoding& job, Encode encode) {
  const Image& canvas = job.canvas;
  const int pieces = canvas.cell_bytes() / sizeof(uint4);
  FOR_EACH(piece, canvas.cells() * pieces) {
    if (job.index_of_cell[piece / pieces] < 0) ((uint4*)canvas.data)[piece] = {};
  }

  // Pillars come in clusters, so a warp's cells lie far apart, and not in one column.
  const int own_cell = lane() * warp_count() + (warp_index() + lane() * 47) % warp_count();
  const int own_pillar = own_cell < canvas.cells() ? job.index_of_cell[own_cell] : -1;
  for (unsigned left = __ballot_sync(ALL_LANES, own_pillar >= 0); left; left &= left - 1) {
    const int owner = __ffs(left) - 1;
    const Pillar pillar(job, __shfl_sync(ALL_LANES, own_pillar, owner));
    store_vector(canvas, __shfl_sync(ALL_LANES, own_cell, owner), encode(pillar));
  }
}
