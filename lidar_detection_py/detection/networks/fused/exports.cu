// From a head's images to its outputs, which are planes of float32.
#include "detection/networks/fused/hot_cells.cuh"
#include "detection/networks/fused/images.cuh"
#include "detection/networks/fused/products.cuh"

struct Export {
  FIELDS(Export)

  // Writes one number of the planes, which have `cells` each.
  __device__ void write(int channel, int cell, int cells, float sum) const {
    const float value = sum + __ldg(bias + channel);
    planes[i64(channel) * cells + cell] = __ldg(takes_logarithm + channel) ? logf(value) : value;
  }
};

KERNEL export_all(const __grid_constant__ Export job) {
  const int cells = job.source.cells();
  FOR_EACH(cell, cells) {
    for (int first = 0; first < job.channels; first += GROUP) {
      const Group values = job.source.load(cell, first);
      for (int k = 0; k < GROUP; ++k) {
        if (first + k < job.channels) job.write(first + k, cell, cells, values.at[k]);
      }
    }
  }
}

// The kernels below also take a branch's last layer, which has too few outputs to suit cuDNN.

// Returns the products of one group of channels with their weights, over a patch. With the format
// known to the compiler, the loads of a row are under way together.
template <Format FORMAT>
__device__ inline float sum_over_patch(Image patches, int patch, int channel, const Group* weights,
                                       int groups, const HotCells& hot, int centre) {
  patches.format = FORMAT;
  const int side = patches.columns;
  float sum = 0;
  for (int row = 0; row < side; ++row) {
#pragma unroll 3
    for (int column = 0; column < side; ++column) {
      const int place = row * side + column;
      const Group values = patches.load(patch * side * side + place, channel);
      const Group factors = weights[place * groups];
      float part = 0;
      for (int k = 0; k < GROUP; ++k) part += values.at[k] * factors.at[k];
      sum += hot.cell_near(centre, row, column, side) < 0 ? 0 : part;  // zeros surround the grid
    }
  }
  return sum;
}

// Gives the boxes of the hot cells from `first` on. The source has a square patch around each, of
// the size of the layer's kernel. HOT_LANES lanes share one output of one cell.
KERNEL_FOR(3) export_hot(const __grid_constant__ Export job, const Group* weights,
                         const int* first_inputs, int groups, HotCells hot, int first) {
  const Image& source = job.source;
  const int item = (blockIdx.x * THREADS + threadIdx.x) / HOT_LANES;
  const int patch = item / job.channels;
  const int channel = item % job.channels;
  const int first_input = first_inputs[channel];
  const bool is_used = patch < min(*hot.count - first, source.rows / source.columns);
  const int centre = is_used ? hot.cells[first + patch] : 0;
  float sum = 0;
  for (int group = lane() % HOT_LANES; is_used && group < groups; group += HOT_LANES) {
    const int input = first_input + group * GROUP;
    const Group* own = weights + channel * source.columns * source.columns * groups + group;
    if (source.format == HALF) {
      sum += sum_over_patch<HALF>(source, patch, input, own, groups, hot, centre);
    } else if (source.format == SPLIT) {
      sum += sum_over_patch<SPLIT>(source, patch, input, own, groups, hot, centre);
    } else if (source.format == PAIR) {
      sum += sum_over_patch<PAIR>(source, patch, input, own, groups, hot, centre);
    } else {
      sum += sum_over_patch<FLOAT>(source, patch, input, own, groups, hot, centre);
    }
  }
  for (int step = HOT_LANES / 2; step; step /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
  if (is_used && lane() % HOT_LANES == 0) job.write(channel, centre, hot.rows * hot.columns, sum);
}

// Gives a 3 x 3 layer's outputs for every cell, from float16. A block has a warp for each row of a
// tile. One matrix product gives each cell's share in the outputs of the nine around it, and then
// the cells inside the tile's rim add theirs up.
KERNEL_FOR(3) export_narrow(const __grid_constant__ Export job, const uint4* weights) {
  static_assert(TILE_CELLS == 32);
  constexpr int STEPS = NARROW_INPUTS / TILE_INPUTS;
  __shared__ alignas(8) float shares[9 * NARROW_OUTPUTS][THREADS + 2];  // the 2 spread the banks
  const Image& source = job.source;
  const int warp = threadIdx.x / 32;
  // From the last rows, which are the likeliest to be in the cache still.
  const int row = (gridDim.y - 1 - blockIdx.y) * (WARPS - 2) - 1 + warp;
  const int left = blockIdx.x * (TILE_CELLS - 2) - 1;
  const auto is_inside = [&](int column) {
    return 0 <= row && row < source.rows && 0 <= column && column < source.columns;
  };

  uint4 inputs[STEPS][COLUMN_BLOCKS];
  for (int j = 0; j < COLUMN_BLOCKS; ++j) {
    const int column = left + 8 * j + lane() / 4;
    const uint4* own = (const uint4*)source.data + i64(row * source.columns + column) * STEPS * 4;
    for (int step = 0; step < STEPS; ++step)
      inputs[step][j] = is_inside(column) ? __ldg(own + 4 * step + lane() % 4) : uint4{};
  }

  const int share_count = 9 * job.channels;
  for (int tile = 0; tile * TILE_OUTPUTS < share_count; ++tile) {
    for (int i = 0; i < ROW_BLOCKS; ++i) {
      float sums[COLUMN_BLOCKS][4] = {};
#pragma unroll
      for (int part = 0; part < 2 * STEPS; ++part) {
        const uint4 rows = __ldg(weights + ((tile * 2 * STEPS + part) * ROW_BLOCKS + i) * 32 + lane());
        for (int j = 0; j < COLUMN_BLOCKS; ++j)
          multiply_add(sums[j], rows, half_of(inputs[part / 2][j], part % 2));
      }
      for (int k = 0; k < 2; ++k) {
        const int share = tile * TILE_OUTPUTS + lane() / 4 * LANE_OUTPUTS + 2 * i + k;
        if (share >= share_count) continue;
        float* own = shares[share] + 32 * warp + lane() % 4 * 2;
        for (int j = 0; j < COLUMN_BLOCKS; ++j)
          *(float2*)(own + 8 * j) = {sums[j][2 * k], sums[j][2 * k + 1]};
      }
    }
  }
  __syncthreads();

  const bool is_on_rim = warp == 0 || warp == WARPS - 1 || lane() == 0 || lane() == 31;
  if (is_on_rim || !is_inside(left + lane())) return;
#pragma unroll
  for (int channel = 0; channel < NARROW_OUTPUTS; ++channel) {
    if (channel >= job.channels) break;
    float sum = 0;
    for (int place = 0; place < 9; ++place)
      sum += shares[9 * channel + place][threadIdx.x + (place / 3 - 1) * 32 + place % 3 - 1];
    job.write(channel, row * source.columns + left + lane(), source.cells(), sum);
  }
}
