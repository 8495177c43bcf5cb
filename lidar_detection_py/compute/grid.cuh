// What every kernel shares. No CUDA header is included, so NVRTC alone can compile them all.
#include "compute/layout.py"

using i64 = long long;
using u64 = unsigned long long;

constexpr unsigned ALL_LANES = 0xffffffffu;

#define FIELDS(name) name##_FIELDS  // the members of a struct that Python defines
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void
// The same, with registers for so many blocks on each multiprocessor.
#define KERNEL_FOR(blocks) extern "C" __global__ __launch_bounds__(THREADS, blocks) void
#define FOR_EACH(i, count) \
  for (int i = blockIdx.x * THREADS + threadIdx.x; i < (count); i += gridDim.x * THREADS)

__device__ inline int lane() { return threadIdx.x % 32; }
__device__ inline int warp_count() { return gridDim.x * WARPS; }
__device__ inline bool is_first_thread() { return blockIdx.x == 0 && threadIdx.x == 0; }
// Neighbouring warps lie in different blocks, so that a small job spreads over the whole chip.
__device__ inline int warp_index() { return threadIdx.x / 32 * gridDim.x + blockIdx.x; }

template <class T>
__device__ inline T warp_sum(T value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

// Returns the sum of `value` over this lane and the lanes before it.
__device__ inline int warp_running_sum(int value) {
  for (int step = 1; step < 32; step *= 2) {
    const int before = __shfl_up_sync(ALL_LANES, value, step);
    if (lane() >= step) value += before;
  }
  return value;
}

// Waits for all blocks of a Kernel.together launch. Their arrivals add up to exactly the top bit
// of `gate`, so a gate that starts at zero never needs a reset.
__device__ inline void sync_grid(unsigned* gate) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    const unsigned before = atomicAdd(gate, blockIdx.x ? 1 : 0x80000000u - (gridDim.x - 1));
    while (((before ^ *(volatile unsigned*)gate) >> 31) == 0) {}
    __threadfence();
  }
  __syncthreads();
}

// An exclusive prefix sum, and the sum of all.
struct Ranks {
  int before, total;
};

// Sums `value` over the block's earlier threads, and over all its threads.
__device__ inline Ranks rank_threads(int value) {
  __shared__ int by_warp[WARPS];
  const int running = warp_running_sum(value);
  __syncthreads();
  if (lane() == 31) by_warp[threadIdx.x / 32] = running;
  __syncthreads();
  Ranks ranks{running - value, 0};
  for (int warp = 0; warp < WARPS; ++warp) {
    if (warp < threadIdx.x / 32) ranks.before += by_warp[warp];
    ranks.total += by_warp[warp];
  }
  return ranks;
}

// Sums `value` over the threads of earlier blocks, and over all. Waits as sync_grid does.
__device__ inline Ranks rank_blocks(int value, int* block_totals, unsigned* gate) {
  const int own = rank_threads(value).total;
  if (threadIdx.x == 0) block_totals[blockIdx.x] = own;
  sync_grid(gate);
  int before = 0, total = 0;
  for (int block = threadIdx.x; block < gridDim.x; block += THREADS) {
    const int theirs = __ldcg(&block_totals[block]);
    if (block < blockIdx.x) before += theirs;
    total += theirs;
  }
  return {rank_threads(before).total, rank_threads(total).total};
}

// A caller's float32 or float64 array, read where it lies.
struct Table {
  FIELDS(Table)

  __device__ double operator()(int row, int column = 0) const {
    const char* at = data + row * row_stride + column * column_stride;
    return itemsize == 4 ? read<float>(at) : read<double>(at);
  }

  // Drivers pack their points: Velodyne's are 22 bytes apart.
  template <typename Number>
  __device__ static Number read(const char* at) {
    if ((u64)at % sizeof(Number) == 0) return *(const Number*)at;
    Number number;
    for (int i = 0; i < sizeof(Number); ++i) ((char*)&number)[i] = ((const volatile char*)at)[i];
    return number;
  }
};

// Spreads neighbouring cells over a hash table.
__device__ inline unsigned scramble(u64 key) { return key * HASH_FACTOR >> 32; }
