// One level of the neck, as a matrix product in float16 that goes straight into the joined image.
// Its columns are the source's cells, and its rows the channels of each cell of their squares.
#include "detection/networks/fused/images.cuh"

constexpr int ROW_BLOCKS = TILE_OUTPUTS / 16;
constexpr int COLUMN_BLOCKS = TILE_CELLS / 8;
constexpr int LANE_OUTPUTS = 2 * ROW_BLOCKS;

struct Upconvolution {
  FIELDS(Upconvolution)
};

// Adds the product of a 16 x 16 and a 16 x 8 matrix of float16 to a warp's sums. A lane holds four
// numbers of the column lane / 4, and the same four of the rows lane / 4 and lane / 4 + 8, pair by
// pair. It gets those rows' sums in the column 2 * (lane % 4) and the next.
__device__ inline void multiply_add(float (&sums)[4], uint4 rows, uint2 column) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(column.x), "r"(column.y));
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(column.x), "r"(column.y));
#endif
}

// Returns two numbers as float16, in one instruction where the GPU has it.
__device__ inline unsigned rounded_pair(float first, float second, bool has_relu) {
#if __CUDA_ARCH__ >= 800
  unsigned plain, rectified;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(plain) : "f"(second), "f"(first));
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(rectified) : "f"(second), "f"(first));
  return has_relu ? rectified : plain;
#else
  const unsigned high = to_half(has_relu ? relu(second) : second);
  return high << 16 | to_half(has_relu ? relu(first) : first);
#endif
}

// What a lane needs of a tile of outputs, besides its weights.
struct Tile {
  Run<float, LANE_OUTPUTS> bias;
  unsigned offset;  // from a square's corner in the target

  __device__ Tile(const Upconvolution& job, int number) {
    const int own = lane() / 4 * LANE_OUTPUTS;
    bias = *(const Run<float, LANE_OUTPUTS>*)(job.bias + number * TILE_OUTPUTS + own);
    offset = job.tile_offsets[number] + own;
  }
};

// A warp's cells. It keeps their inputs in registers, and takes one tile of outputs after another.
template <int STEPS>
struct Cells {
  uint4 inputs[STEPS][COLUMN_BLOCKS];
  unsigned corners[COLUMN_BLOCKS][2];  // in the target, of the squares that this lane writes

  __device__ explicit Cells(const Upconvolution& job) {
    const Image& source = job.source;  // past its end, the last cell is taken again
    for (int j = 0; j < COLUMN_BLOCKS; ++j) {
      const int first = (blockIdx.x * WARPS + threadIdx.x / 32) * TILE_CELLS + 8 * j;
      const int read = min(first + lane() / 4, source.cells() - 1);
      const uint4* own = (const uint4*)source.data + i64(read) * STEPS * 4 + lane() % 4;
      for (int step = 0; step < STEPS; ++step) inputs[step][j] = __ldg(own + 4 * step);
      for (int k = 0; k < 2; ++k) {
        const int cell = min(first + lane() % 4 * 2 + k, source.cells() - 1);
        const int corner = cell / source.columns * job.target.columns + cell % source.columns;
        corners[j][k] = corner * job.factor * job.target.channels;
      }
    }
  }

  // `weights` are the tile's, ordered so that a lane's rows are neighbouring channels.
  __device__ void write_tile(const Upconvolution& job, const Tile& tile, const uint4* weights) const {
    float sums[ROW_BLOCKS][COLUMN_BLOCKS][4];
    for (int i = 0; i < ROW_BLOCKS; ++i) {
      for (int j = 0; j < COLUMN_BLOCKS; ++j) {
        for (int k = 0; k < 4; ++k) sums[i][j][k] = tile.bias.at[2 * i + k / 2];
      }
    }
#pragma unroll
    for (int part = 0; part < 2 * STEPS; ++part) {
      for (int i = 0; i < ROW_BLOCKS; ++i) {
        const uint4 rows = weights[(part * ROW_BLOCKS + i) * 32 + lane()];
        for (int j = 0; j < COLUMN_BLOCKS; ++j) {
          const uint4 both = inputs[part / 2][j];
          multiply_add(sums[i][j], rows, part % 2 ? uint2{both.z, both.w} : uint2{both.x, both.y});
        }
      }
    }

    for (int j = 0; j < COLUMN_BLOCKS; ++j) {
      for (int k = 0; k < 2; ++k) {
        Run<unsigned, ROW_BLOCKS> pairs;
        for (int i = 0; i < ROW_BLOCKS; ++i)
          pairs.at[i] = rounded_pair(sums[i][j][k], sums[i][j][2 + k], job.has_relu);
        *(Run<unsigned, ROW_BLOCKS>*)((Half*)job.target.data + (tile.offset + corners[j][k])) = pairs;
      }
    }
  }
};

// The blocks of one column of the grid share the tiles. A block loads the next tile's weights
// while it works with this one's.
template <int INPUTS>
__device__ inline void upconvolve(const Upconvolution& job) {
  constexpr int PIECES = INPUTS * TILE_OUTPUTS / GROUP;  // of a tile's weights
  constexpr int OWN = PIECES / THREADS;
  __shared__ uint4 weights[2][PIECES];
  const int begin = job.tiles * blockIdx.y / gridDim.y;
  const int end = job.tiles * (blockIdx.y + 1) / gridDim.y;

  uint4 next[OWN];
  const auto load = [&](int number) {
    for (int i = 0; i < OWN; ++i) next[i] = __ldg(job.weights + number * PIECES + i * THREADS + threadIdx.x);
  };
  load(begin);
  const Cells<INPUTS / TILE_INPUTS> cells(job);
  Tile tile(job, begin);
  for (int number = begin; number < end; ++number) {
    for (int i = 0; i < OWN; ++i) weights[number % 2][i * THREADS + threadIdx.x] = next[i];
    __syncthreads();
    const int following = min(number + 1, end - 1);
    load(following);
    const Tile next_tile(job, following);
    cells.write_tile(job, tile, weights[number % 2]);
    tile = next_tile;
  }
}

KERNEL_FOR(2) upconvolve_64(const __grid_constant__ Upconvolution job) { upconvolve<64>(job); }
KERNEL_FOR(2) upconvolve_128(const __grid_constant__ Upconvolution job) { upconvolve<128>(job); }
KERNEL_FOR(1) upconvolve_256(const __grid_constant__ Upconvolution job) { upconvolve<256>(job); }
