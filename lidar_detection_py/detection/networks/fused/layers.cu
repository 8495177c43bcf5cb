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
