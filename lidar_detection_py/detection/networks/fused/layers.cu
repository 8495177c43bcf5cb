// What a head does between its convolutions.
#include "detection/networks/fused/hot_cells.cuh"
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

// Copies out the square patches around the hot cells from `first` on, 16 bytes at a time.
KERNEL cut_patches(Image source, Image patches, HotCells hot, int first) {
  const int side = patches.columns;
  const int pieces = patches.cell_bytes() / sizeof(uint4);
  const int used = min(*hot.count - first, patches.rows / side);
  FOR_EACH(i, used * side * side * pieces) {
    const int place = i / pieces;
    const int centre = hot.cells[first + place / (side * side)];
    const int cell = hot.cell_near(centre, place / side % side, place % side, side);
    const uint4* from = (const uint4*)source.data + i64(cell) * pieces + i % pieces;
    ((uint4*)patches.data)[i] = cell < 0 ? uint4{} : *from;
  }
}
