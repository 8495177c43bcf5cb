// What a head does between its convolutions.
#include "detection/networks/fused/images.cuh"

struct Term {
  FIELDS(Term)

  // Returns what this term gives a cell of the target, which takes `channels` of it.
  __device__ Group read(int row, int column, int channel, int channels) const {
    if (is_shuffled) channel += (row % factor * factor + column % factor) * channels;
    return image.load(row / factor * image.columns + column / factor, channel);
  }
};

struct Blend {
  FIELDS(Blend)
};

struct Upconvolution {
  FIELDS(Upconvolution)
};

struct HotCells {
  FIELDS(HotCells)
};

struct Export {
  FIELDS(Export)
};

// Copies, enlarges or adds images.
KERNEL blend(const __grid_constant__ Blend job) {
  const int groups = job.channels / GROUP;
  FOR_EACH(i, job.target.cells() * groups) {
    const int cell = i / groups;
    const int channel = i % groups * GROUP;
    const int row = cell / job.target.columns;
    const int column = cell % job.target.columns;
    Group sum{};
    for (const Term& term : job.terms) {
      if (!term.image.data) continue;
      const Group values = term.read(row, column, channel, job.channels);
      for (int k = 0; k < GROUP; ++k) sum.at[k] += values.at[k];
    }
    if (job.has_relu) {
      for (float& value : sum.at) value = relu(value);
    }
    job.target.store(cell, job.first_channel + channel, sum);
  }
}

// Adds the product of a 16 x 16 and a 16 x 8 matrix of float16 to a warp's sums. A lane holds four
// numbers of the rows lane / 4 and lane / 4 + 8, and the same four of the column lane / 4.
__device__ inline void multiply_add(float (&sums)[4], uint2 upper, uint2 lower, uint2 column) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
#endif
}

// A warp's part of a matrix product, with cells as rows and outputs as columns. The columns are
// ordered so that a lane ends up with whole groups of channels: see weights.fragments.
struct Tile {
  static constexpr int ROW_BLOCKS = TILE_CELLS / 16;
  static constexpr int COLUMN_BLOCKS = TILE_OUTPUTS / 8;
  float sums[ROW_BLOCKS][COLUMN_BLOCKS][4];

  __device__ void multiply(const Image& source, int first_cell, const uint4* weights) {
    const uint4* rows[2 * ROW_BLOCKS];
    for (int i = 0; i < 2 * ROW_BLOCKS; ++i) {
      const int cell = min(first_cell + 8 * i + lane() / 4, source.cells() - 1);
      rows[i] = (const uint4*)source.data + i64(cell) * (source.channels / GROUP) + lane() % 4;
    }
#pragma unroll 2
    for (int step = 0; step < source.channels / TILE_INPUTS; ++step) {
      uint4 inputs[2 * ROW_BLOCKS];
      for (int i = 0; i < 2 * ROW_BLOCKS; ++i) inputs[i] = __ldg(rows[i] + 4 * step);
#pragma unroll
      for (int j = 0; j < COLUMN_BLOCKS; ++j) {
        const uint4 w = __ldg(weights + (step * COLUMN_BLOCKS + j) * 32 + lane());
        for (int i = 0; i < ROW_BLOCKS; ++i) {
          const uint4 upper = inputs[2 * i], lower = inputs[2 * i + 1];
          multiply_add(sums[i][j], {upper.x, upper.y}, {lower.x, lower.y}, {w.x, w.y});
          multiply_add(sums[i][j], {upper.z, upper.w}, {lower.z, lower.w}, {w.z, w.w});
        }
      }
    }
  }

  // Returns the outputs from 32 * half + 8 * (lane % 4) on, of the cell 8 * row + lane / 4.
  __device__ Group group(int row, int half) const {
    Group values;
    for (int k = 0; k < GROUP; ++k) values.at[k] = sums[row / 2][4 * half + k / 2][row % 2 * 2 + k % 2];
    return values;
  }
};

// One level of the neck, as a matrix product in float16 that goes straight into the joined image.
// A warp keeps to one tile of outputs, so that its weights stay in the cache.
extern "C" __global__ __launch_bounds__(THREADS, 2) void upconvolve(
    const __grid_constant__ Upconvolution job) {
  const Image& source = job.source;
  const int output_tiles = job.factor * job.factor * job.channels / TILE_OUTPUTS;
  const int warp = threadIdx.x / 32;
  const int output_tile = blockIdx.y * TILES_ACROSS + warp % TILES_ACROSS;
  if (output_tile >= output_tiles) return;
  const int place = output_tile * TILE_OUTPUTS / job.channels;  // in a cell's square
  const int channel = output_tile * TILE_OUTPUTS % job.channels + lane() % 4 * GROUP;
  const uint4* weights = job.weights + output_tile * (TILE_OUTPUTS * source.channels / GROUP);

  constexpr int TILES_DOWN = WARPS / TILES_ACROSS;
  const int begin = (blockIdx.x * TILES_DOWN + warp / TILES_ACROSS) * TILE_CELLS;
  for (int first = begin; first < source.cells(); first += gridDim.x * TILES_DOWN * TILE_CELLS) {
    Tile tile{};
    tile.multiply(source, first, weights);
#pragma unroll
    for (int i = 0; i < TILE_CELLS / 8; ++i) {
      const int cell = first + 8 * i + lane() / 4;
      if (cell >= source.cells()) continue;
      const int row = cell / source.columns * job.factor + place / job.factor;
      const int column = cell % source.columns * job.factor + place % job.factor;
      Half* out = (Half*)job.target.data + job.first_channel + channel +
                  i64(row * job.target.columns + column) * job.target.channels;
#pragma unroll
      for (int half = 0; half < TILE_OUTPUTS / 32; ++half) {
        const Group sums = tile.group(i, half);
        const Group bias = *(const Group*)(job.bias + channel + 32 * half);
        Run<Half, GROUP> rounded;
        for (int k = 0; k < GROUP; ++k) {
          const float value = sums.at[k] + bias.at[k];
          rounded.at[k] = to_half(job.has_relu ? relu(value) : value);
        }
        *(Run<Half, GROUP>*)(out + 32 * half) = rounded;
      }
    }
  }
}

// Writes one cell of the source into one cell of the planes, which have `cells` each.
__device__ inline void export_cell(const Export& job, int from, int to, int cells) {
  for (int first = 0; first < job.channels; first += GROUP) {
    const Group values = job.source.load(from, first);
    for (int k = 0; k < GROUP; ++k) {
      const int channel = first + k;
      if (channel >= job.channels) break;
      const float value = values.at[k] + job.bias[channel];
      job.planes[i64(channel) * cells + to] = job.takes_logarithm[channel] ? logf(value) : value;
    }
  }
}

KERNEL export_all(const __grid_constant__ Export job) {
  FOR_EACH(cell, job.source.cells()) export_cell(job, cell, cell, job.source.cells());
}

// Lists the cells where any logit is not below `lowest`.
KERNEL list_hot_cells(const float* logits, int classes, float lowest, HotCells hot, int* host_count,
                      int* block_totals, unsigned* gate) {
  const int cells = hot.rows * hot.columns;
  const int per_thread = (cells + gridDim.x * THREADS - 1) / (gridDim.x * THREADS);
  const int begin = (blockIdx.x * THREADS + threadIdx.x) * per_thread;
  const int end = min(begin + per_thread, cells);
  const auto is_hot = [&](int cell) {
    bool are_low = true;
#pragma unroll 5
    for (int c = 0; c < classes; ++c) are_low &= __ldg(logits + i64(c) * cells + cell) < lowest;
    return !are_low;
  };

  int own = 0;
#pragma unroll 4
  for (int cell = begin; cell < end; ++cell) own += is_hot(cell);
  const Ranks blocks = rank_blocks(own, block_totals, gate);
  int position = blocks.before + rank_threads(own).before;
  for (int cell = begin; own && cell < end; ++cell) {
    if (is_hot(cell)) hot.cells[position++] = cell;
  }
  if (is_first_thread()) *hot.count = *host_count = blocks.total;
}

// The kernels below work on square patches around the hot cells from `first` on.

// Calls `visit` with each 16 bytes of the patches in use, the grid's cell there or -1 if it is
// outside the grid, and the number of those bytes within their cell.
template <class Visit>
__device__ inline void for_each_piece(const Image& patches, const HotCells& hot, int first,
                                      Visit visit) {
  const int side = patches.columns;
  const int pieces = patches.cell_bytes() / sizeof(uint4);
  const int used = min(*hot.count - first, patches.rows / side);
  FOR_EACH(i, used * side * side * pieces) {
    const int place = i / pieces;
    const int centre = hot.cells[first + place / (side * side)];
    const int row = centre / hot.columns + place / side % side - side / 2;
    const int column = centre % hot.columns + place % side - side / 2;
    const bool is_inside = 0 <= row && row < hot.rows && 0 <= column && column < hot.columns;
    visit(((uint4*)patches.data)[i], is_inside ? row * hot.columns + column : -1, i % pieces);
  }
}

KERNEL cut_patches(Image source, Image patches, HotCells hot, int first) {
  for_each_piece(patches, hot, first, [&](uint4& bytes, int cell, int piece) {
    bytes = cell < 0 ? uint4{} : ((const uint4*)(source.data + i64(cell) * source.cell_bytes()))[piece];
  });
}

// The next convolution expects its zero padding outside the grid, not the last one's results.
KERNEL clear_outside(Image patches, HotCells hot, int first) {
  for_each_piece(patches, hot, first, [](uint4& bytes, int cell, int) {
    if (cell < 0) bytes = {};
  });
}

KERNEL export_hot(const __grid_constant__ Export job, HotCells hot, int first) {
  FOR_EACH(patch, min(*hot.count - first, job.source.cells()))
    export_cell(job, patch, hot.cells[first + patch], hot.rows * hot.columns);
}
