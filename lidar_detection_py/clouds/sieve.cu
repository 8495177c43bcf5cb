// Cropping and thinning a scan in one launch.
#include "compute/grid.cuh"
#include "clouds/layout.py"

constexpr u64 EMPTY = ~0ull;
constexpr int DROPPED = -1;

struct Sieve { FIELDS(Sieve) };
struct Job { FIELDS(Job) };

// Gives the point's offset from the sieve's centre, and returns whether it survives the crop.
__device__ bool passes(const Job& job, int i, double* p) {
  const Sieve& sieve = job.sieve;
  double size = 0, range = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const double value = job.points(i, axis);
    p[axis] = value - sieve.centre[axis];
    size += fabs(value);
    range += p[axis] * p[axis];
  }
  bool in_body = true;
  for (const auto& row : sieve.body)
    in_body &= fabs(row[0] * p[0] + row[1] * p[1] + row[2] * p[2] + row[3]) <= 1;
  const bool timed = !job.times.rows || isfinite(job.times(i));
  const bool in_range = range >= sieve.min_squared_range && range <= sieve.max_squared_range;
  return size > 0 && timed && in_range && !in_body;
}

// Returns the slot of the point's voxel, which ends up naming the lowest index in that voxel.
__device__ int claim_voxel(const Job& job, int i, const double* p) {
  u64 key = 0;
  for (int axis = 0; axis < 3; ++axis)
    key = key << KEY_BITS | ((i64)floor(p[axis] * job.sieve.voxels_per_metre) & ((1 << KEY_BITS) - 1));
  const u64 entry = key << INDEX_BITS | i;
  for (int slot = scramble(key) & job.slot_mask;; slot = (slot + 1) & job.slot_mask) {
    const u64 before = atomicCAS(&job.firsts[slot], EMPTY, entry);
    if (before == EMPTY) return slot;
    if (before >> INDEX_BITS != key) continue;
    if (entry < before) atomicMin(&job.firsts[slot], entry);
    return slot;
  }
}

KERNEL sift(Job job) {
  const bool thins = job.sieve.voxels_per_metre > 0;
  // Each block takes one stretch of the scan, so that the points keep their order.
  const int stretch = (job.points.rows + gridDim.x - 1) / gridDim.x;
  const int begin = blockIdx.x * stretch, end = min(begin + stretch, job.points.rows);
  for (int i = begin + threadIdx.x; i < end; i += THREADS) {
    double p[3];
    job.slots[i] = !passes(job, i, p) ? DROPPED : thins ? claim_voxel(job, i, p) : 0;
  }
  if (thins) sync_grid(job.gate);

  int mine = 0;
  for (int i = begin + threadIdx.x; i < end; i += THREADS) {
    const int slot = job.slots[i];
    if (slot == DROPPED) continue;
    if (thins && (__ldcg(&job.firsts[slot]) & ((1 << INDEX_BITS) - 1)) != i) job.slots[i] = DROPPED;
    else ++mine;
  }
  const Ranks ranks = rank_blocks(mine, job.block_totals, job.gate);

  const i64 total = ranks.total, count = min(total, job.sieve.most);
  if (is_first_thread()) *job.count = count;
  int done = ranks.before;
  for (int base = begin; base < end; base += THREADS) {
    const int i = base + threadIdx.x, slot = i < end ? job.slots[i] : DROPPED;
    const Ranks round = rank_threads(slot != DROPPED);
    const i64 rank = done + round.before;
    done += round.total;
    if (slot == DROPPED) continue;
    if (thins) job.firsts[slot] = EMPTY;
    // One from each stretch, and not always its first, which could be the same beam each time.
    const i64 j = ((rank + 1) * count - 1) / total;
    const i64 start = j * total / count, stop = (j + 1) * total / count;
    if (rank != start + scramble(j) % (stop - start)) continue;
    const double* centre = job.sieve.centre;
    job.kept[j] = make_float4(job.points(i, 0) - centre[0], job.points(i, 1) - centre[1],
                              job.points(i, 2) - centre[2], job.times.rows ? job.times(i) : 0);
  }
}
