// Sorting points into pillars, the same way on every run. Mirrors cpu.py and layout.py.
#include "compute/grid.cuh"

constexpr int MAX_SWEEPS = 16, SLOTS = 32;
constexpr unsigned SHUFFLE = 2654435761u, UNSHUFFLE = 244002641u, NO_KEY = ~0u;

KERNEL pack(Table points, Table intensity, float4* packed) {
  FOR_EACH(i, points.rows) {
    packed[i] = make_float4(points(i, 0), points(i, 1), points(i, 2), intensity.rows ? intensity(i) : 0);
  }
}

struct Sweep {
  const float4* points;
  double T[3][4];
  float lag;
  int end;  // of its points, counted over all sweeps
};

struct Job {
  Sweep sweeps[MAX_SWEEPS];
  float4* moved;
  int2* places;  // each point's cell, or -1, and its turn of arrival there
  unsigned* keys;  // of the points, cell by cell
  int *counts, *starts;  // by cell, from the largest x down; counts are zero between launches
  int *index_of_cell, *cell_of_pillar;
  float* features;
  int* block_totals;
  unsigned* gate;
  int* occupied;
  float low[3], high[3], size[3];
  int rows, columns, max_pillars, feature_count, points, used_before;
};

__device__ inline int sweep_of(const Job& job, int i) {
  int s = 0;
  while (i >= job.sweeps[s].end) ++s;
  return s;
}

__device__ void place_point(const Job& job, int i) {
  const int s = sweep_of(job, i);
  const Sweep& sweep = job.sweeps[s];
  const float4 p = sweep.points[i - (s ? job.sweeps[s - 1].end : 0)];
  bool inside = fabsf(p.x) + fabsf(p.y) + fabsf(p.z) > 0 && isfinite(p.w);
  float q[3];
  for (int a = 0; a < 3; ++a) {
    q[a] = sweep.T[a][0] * p.x + sweep.T[a][1] * p.y + sweep.T[a][2] * p.z + sweep.T[a][3];
    inside &= job.low[a] <= q[a] && q[a] < job.high[a];
  }
  job.places[i].x = -1;
  if (!inside) return;
  const int x = min(int((q[0] - job.low[0]) / job.size[0]), job.columns - 1);
  const int y = min(int((q[1] - job.low[1]) / job.size[1]), job.rows - 1);
  const int cell = (job.columns - 1 - x) * job.rows + y;
  job.moved[i] = {q[0], q[1], q[2], p.w};
  job.places[i] = {cell, atomicAdd(&job.counts[cell], 1)};
}

// Numbers the occupied cells in order, gives each a stretch of `keys`, and returns their count.
__device__ int number_pillars(const Job& job) {
  const int cells = job.rows * job.columns, threads = gridDim.x * THREADS;
  const int stretch = (cells + threads - 1) / threads;
  const int begin = (blockIdx.x * THREADS + threadIdx.x) * stretch, end = min(begin + stretch, cells);
  int own_pillars = 0, own_points = 0;
  for (int cell = begin; cell < end; ++cell) {
    const int count = __ldcg(&job.counts[cell]);
    own_pillars += count > 0, own_points += count;
  }
  const Ranks pillars = rank_blocks(own_pillars, job.block_totals, job.gate);
  const Ranks points = rank_blocks(own_points, job.block_totals + gridDim.x, job.gate);
  int pillar = pillars.before + rank_threads(own_pillars).before;
  int start = points.before + rank_threads(own_points).before;
  for (int cell = begin; cell < end; ++cell) {
    const int count = __ldcg(&job.counts[cell]), x = job.columns - 1 - cell / job.rows;
    const bool is_kept = count && pillar < job.max_pillars;
    job.index_of_cell[cell % job.rows * job.columns + x] = is_kept ? pillar : -1;
    if (is_kept) job.cell_of_pillar[pillar] = cell;
    else job.counts[cell] = 0;
    job.starts[cell] = start;
    pillar += count > 0, start += count;
  }
  return pillars.total;
}

// Sorts a warp's keys where each run of `run` lanes is bitonic. Runs rise and fall in turn.
__device__ inline unsigned merge(unsigned key, int run) {
  for (int step = run / 2; step; step /= 2) {
    const unsigned other = __shfl_xor_sync(ALL_LANES, key, step);
    key = !(lane() & run) == !(lane() & step) ? min(key, other) : max(key, other);
  }
  return key;
}

// Leaves the 32 lowest keys in a warp's lanes, in order.
__device__ unsigned lowest_keys(const unsigned* keys, int count) {
  unsigned best = NO_KEY;
  for (int base = 0; base < count; base += 32) {
    unsigned key = base + lane() < count ? __ldcg(keys + base + lane()) : NO_KEY;
    if (!__any_sync(ALL_LANES, key < __shfl_sync(ALL_LANES, best, 31))) continue;
    for (int run = 2; run <= 32; run *= 2) key = merge(key, run);
    best = base ? merge(min(best, __shfl_xor_sync(ALL_LANES, key, 31)), 32) : key;
  }
  return best;
}

__device__ void write_features(const Job& job, int pillar, bool is_used) {
  __shared__ float staged[WARPS][SLOTS * 11];
  const int length = job.feature_count;
  float *own = staged[threadIdx.x / 32], *feature = own + lane() * length;
  for (int k = 0; k < length; ++k) feature[k] = 0;
  if (is_used) {
    const int cell = __ldcg(&job.cell_of_pillar[pillar]), count = __ldcg(&job.counts[cell]);
    const int i = lowest_keys(job.keys + __ldcg(&job.starts[cell]), count) * UNSHUFFLE;
    const bool has_point = lane() < count;
    const float4 p = has_point ? __ldcg(&job.moved[i]) : float4{};
    const float value[] = {p.x, p.y, p.z};
    const int place[] = {job.columns - 1 - cell / job.rows, cell % job.rows, 0};
    const int first_offset = 4 + (length == 11);
    for (int a = 0; a < 3; ++a) {
      const float mean = warp_sum(value[a]) / min(count, SLOTS);
      if (!has_point) continue;
      feature[a] = value[a], feature[first_offset + a] = value[a] - mean;
      if (first_offset + 3 + a < length)
        feature[first_offset + 3 + a] = value[a] - (job.low[a] + (place[a] + 0.5f) * job.size[a]);
    }
    if (has_point) feature[3] = p.w, feature[first_offset - 1] = job.sweeps[sweep_of(job, i)].lag;
    if (lane() == 0) job.counts[cell] = 0;
  }
  __syncwarp();
  for (int k = lane(); k < SLOTS * length; k += 32) job.features[(i64)pillar * SLOTS * length + k] = own[k];
  __syncwarp();
}

KERNEL gather(const __grid_constant__ Job job) {
  FOR_EACH(i, job.points) place_point(job, i);
  sync_grid(job.gate);
  const int occupied = number_pillars(job), used = min(occupied, job.max_pillars);
  if (is_first_thread()) *job.occupied = occupied;
  sync_grid(job.gate);
  FOR_EACH(i, job.points) {
    const int2 place = job.places[i];
    if (place.x >= 0) job.keys[__ldcg(&job.starts[place.x]) + place.y] = i * SHUFFLE;
  }
  sync_grid(job.gate);
  for (int pillar = warp_index(); pillar < max(used, job.used_before); pillar += warp_count())
    write_features(job, pillar, pillar < used);
}

KERNEL scatter(const float* encoded, int channels, const int* index_of_cell, int cells, float* canvas) {
  FOR_EACH(cell, cells) {
    const int pillar = index_of_cell[cell];
    for (int c = 0; c < channels; ++c)
      canvas[(i64)c * cells + cell] = pillar < 0 ? 0 : encoded[(i64)pillar * channels + c];
  }
}
