// Copies out the cells where any logit is not below the lowest. It needs a thread for each cell.
#include "compute/grid.cuh"
#include "detection/decode/layout.py"

struct Collection {
  FIELDS(Collection)
};

KERNEL collect(const __grid_constant__ Collection job) {
  __shared__ int hot[THREADS];
  __shared__ int first;  // of this block's places in the result
  const int cell = blockIdx.x * THREADS + threadIdx.x;
  bool are_low = true;
  if (cell < job.columns) {
    for (int c = 0; c < job.classes; ++c) are_low &= job.heatmaps[c][cell] < job.lowest_logit;
  }
  const Ranks ranks = rank_threads(!are_low);
  if (!__syncthreads_or(!are_low)) return;
  if (!are_low) hot[ranks.before] = cell;
  if (threadIdx.x == 0) first = atomicAdd(job.count, ranks.total);
  __syncthreads();

  if (first + ranks.total > job.room) return;  // the host makes room, and asks again
  if (threadIdx.x < ranks.total) job.cells[first + threadIdx.x] = hot[threadIdx.x];
  float* values = job.values + i64(first) * job.channels;
  for (int i = threadIdx.x; i < ranks.total * job.channels; i += THREADS)
    values[i] = job.planes[i % job.channels][hot[i / job.channels]];
}
