// One level of the neck, as a matrix product in float16 that goes straight into the joined image.
// Its columns are the source's cells, and its rows the channels of each cell of their squares.
#include "detection/networks/fused/images.cuh"
#include "detection/networks/fused/products.cuh"

struct Upconvolution {
  FIELDS(Upconvolution)
};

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

  __device__ Cells(const Upconvolution& job, int batch) {
    const Image& source = job.source;  // past its end, the last cell is taken again
    for (int j = 0; j < COLUMN_BLOCKS; ++j) {
      const int first = (batch * WARPS + threadIdx.x / 32) * TILE_CELLS + 8 * j;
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
        for (int j = 0; j < COLUMN_BLOCKS; ++j)
          multiply_add(sums[i][j], rows, half_of(inputs[part / 2][j], part % 2));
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

// Takes one batch of cells. The blocks of one column of the grid share the tiles. A block loads the
// next tile's weights while it works with this one's.
template <int INPUTS>
__device__ inline void upconvolve_batch(const Upconvolution& job, int batch) {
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
  const Cells<INPUTS / TILE_INPUTS> cells(job, batch);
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

#define UPCONVOLVE(inputs, blocks)                                                               \
  KERNEL_FOR(blocks) upconvolve_##inputs(const __grid_constant__ Upconvolution job, int first,   \
                                         int end) {                                              \
    for (int batch = first + blockIdx.x; batch < end; batch += gridDim.x) {                      \
      upconvolve_batch<inputs>(job, batch);                                                      \
      __syncthreads();                                                                           \
    }                                                                                            \
  }

UPCONVOLVE(64, 2)
UPCONVOLVE(128, 2)
UPCONVOLVE(256, 1)
