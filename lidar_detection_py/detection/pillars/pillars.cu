// Sorting points into pillars, the same way on every run.
#include "compute/grid.cuh"
#include "detection/config.py"
#include "detection/pillars/layout.py"

static_assert(SLOTS == 32, "a warp fills a pillar, with a lane for each point");

constexpr unsigned NO_KEY = ~0u;

struct Sweep {
  FIELDS(Sweep)
};

struct alignas(8) Place {
  FIELDS(Place)
};

struct Job {
  FIELDS(Job)

  __device__ int cell_at(int column, int row) const { return (columns - 1 - column) * rows + row; }
  __device__ int column_of(int cell) const { return columns - 1 - cell / rows; }
  __device__ int row_of(int cell) const { return cell % rows; }

  __device__ int sweep_of(int point) const {
    int sweep = 0;
    while (point >= sweeps[sweep].end) ++sweep;
    return sweep;
  }
};

KERNEL pack(Table points, Table intensity, float4* packed) {
  FOR_EACH(i, points.rows) {
    const float own_intensity = intensity.rows ? intensity(i) : 0;
    packed[i] = make_float4(points(i, 0), points(i, 1), points(i, 2), own_intensity);
  }
}

// Moves a point into the target frame, and counts it in its cell.
__device__ void place_point(const Job& job, int i) {
  const int s = job.sweep_of(i);
  const Sweep& sweep = job.sweeps[s];
  const int first = s ? job.sweeps[s - 1].end : 0;
  const float4 p = sweep.points[i - first];
  bool is_kept = fabsf(p.x) + fabsf(p.y) + fabsf(p.z) > 0 && isfinite(p.w);
  float moved[3];
  for (int axis = 0; axis < 3; ++axis) {
    const double* T = sweep.T[axis];
    moved[axis] = T[0] * p.x + T[1] * p.y + T[2] * p.z + T[3];
    is_kept &= job.low[axis] <= moved[axis] && moved[axis] < job.high[axis];
  }
  Place place;
  place.cell = -1;
  place.arrival = 0;
  if (is_kept) {
    const int column = min(int((moved[0] - job.low[0]) / job.size[0]), job.columns - 1);
    const int row = min(int((moved[1] - job.low[1]) / job.size[1]), job.rows - 1);
    job.moved[i] = {moved[0], moved[1], moved[2], p.w};
    place.cell = job.cell_at(column, row);
    place.arrival = atomicAdd(&job.counts[place.cell], 1);
  }
  job.places[i] = place;
}

// Numbers the occupied cells in order, gives each a stretch of `keys`, and returns their count.
__device__ int number_pillars(const Job& job) {
  const int cells = job.rows * job.columns;
  const int threads = gridDim.x * THREADS;
  const int per_thread = (cells + threads - 1) / threads;
  const int begin = (blockIdx.x * THREADS + threadIdx.x) * per_thread;
  const int end = min(begin + per_thread, cells);

  // Prefix sums over the threads tell each where its own pillars and points start.
  int own_pillars = 0, own_points = 0;
  for (int cell = begin; cell < end; ++cell) {
    const int count = __ldcg(&job.counts[cell]);
    own_pillars += count > 0;
    own_points += count;
  }
  const Ranks pillars = rank_blocks(own_pillars, job.block_totals, job.gate);
  const Ranks points = rank_blocks(own_points, job.block_totals + gridDim.x, job.gate);
  int pillar = pillars.before + rank_threads(own_pillars).before;
  int start = points.before + rank_threads(own_points).before;

  for (int cell = begin; cell < end; ++cell) {
    const int count = __ldcg(&job.counts[cell]);
    const bool is_kept = count > 0 && pillar < job.max_pillars;
    job.index_of_cell[job.row_of(cell) * job.columns + job.column_of(cell)] = is_kept ? pillar : -1;
    if (is_kept) {
      job.cell_of_pillar[pillar] = cell;
    } else {
      job.counts[cell] = 0;
    }
    job.starts[cell] = start;
    pillar += count > 0;
    start += count;
  }
  return pillars.total;
}

// One stage of a bitonic sort over a warp. Each run of `run` lanes goes from bitonic to sorted,
// rising and falling in turn.
__device__ inline unsigned merge(unsigned key, int run) {
  const bool is_rising = !(lane() & run);
  for (int step = run / 2; step; step /= 2) {
    const unsigned other = __shfl_xor_sync(ALL_LANES, key, step);
    const bool is_lower_lane = !(lane() & step);
    key = is_rising == is_lower_lane ? min(key, other) : max(key, other);
  }
  return key;
}

// Leaves the 32 lowest keys in a warp's lanes, in order.
__device__ unsigned lowest_keys(const unsigned* keys, int count) {
  unsigned best = NO_KEY;
  for (int base = 0; base < count; base += 32) {
    unsigned key = base + lane() < count ? __ldcg(keys + base + lane()) : NO_KEY;
    const unsigned highest_kept = __shfl_sync(ALL_LANES, best, 31);
    if (!__any_sync(ALL_LANES, key < highest_kept)) continue;
    for (int run = 2; run <= 32; run *= 2) key = merge(key, run);
    if (base == 0) {
      best = key;
    } else {
      const unsigned reversed = __shfl_xor_sync(ALL_LANES, key, 31);
      best = merge(min(best, reversed), 32);
    }
  }
  return best;
}

// A warp works out the features of a pillar's points. Each lane fills its own `feature`.
__device__ void describe_points(const Job& job, int pillar, float* feature) {
  const int cell = __ldcg(&job.cell_of_pillar[pillar]);
  const int count = __ldcg(&job.counts[cell]);
  const int i = lowest_keys(job.keys + __ldcg(&job.starts[cell]), count) * UNSHUFFLE;
  const bool has_point = lane() < count;
  const float4 p = has_point ? __ldcg(&job.moved[i]) : float4{};

  const bool has_intensity = job.feature_count == FEATURES_WITH_INTENSITY;
  const int lag_at = has_intensity ? 4 : 3;
  const int from_mean_at = lag_at + 1;
  const int from_centre_at = from_mean_at + 3;
  const float position[] = {p.x, p.y, p.z};
  const int voxel[] = {job.column_of(cell), job.row_of(cell), 0};
  for (int axis = 0; axis < 3; ++axis) {
    const float mean = warp_sum(position[axis]) / min(count, SLOTS);
    if (!has_point) continue;
    const float centre = job.low[axis] + (voxel[axis] + 0.5f) * job.size[axis];
    feature[axis] = position[axis];
    feature[from_mean_at + axis] = position[axis] - mean;
    if (from_centre_at + axis < job.feature_count)
      feature[from_centre_at + axis] = position[axis] - centre;
  }
  if (has_point) {
    if (has_intensity) feature[3] = p.w;
    feature[lag_at] = job.sweeps[job.sweep_of(i)].lag;
  }
  if (lane() == 0) job.counts[cell] = 0;
}

// A warp writes one pillar, by way of shared memory so that its lanes write side by side.
__device__ void write_features(const Job& job, int pillar, bool is_used) {
  __shared__ float staged[WARPS][SLOTS * FEATURES_WITH_INTENSITY];
  const int length = job.feature_count;
  float* own = staged[threadIdx.x / 32];
  float* feature = own + lane() * length;
  for (int k = 0; k < length; ++k) feature[k] = 0;
  if (is_used) describe_points(job, pillar, feature);
  __syncwarp();
  float* out = job.features + i64(pillar) * SLOTS * length;
  for (int k = lane(); k < SLOTS * length; k += 32) out[k] = own[k];
  __syncwarp();
}

KERNEL gather(const __grid_constant__ Job job) {
  FOR_EACH(i, job.points) place_point(job, i);
  sync_grid(job.gate);

  const int occupied = number_pillars(job);
  if (is_first_thread()) *job.occupied = occupied;
  sync_grid(job.gate);

  FOR_EACH(i, job.points) {
    const Place place = job.places[i];
    if (place.cell >= 0) job.keys[__ldcg(&job.starts[place.cell]) + place.arrival] = i * SHUFFLE;
  }
  sync_grid(job.gate);

  const int used = min(occupied, job.max_pillars);
  for (int pillar = warp_index(); pillar < max(used, job.used_before); pillar += warp_count())
    write_features(job, pillar, pillar < used);
}

KERNEL scatter(const float* encoded, int channels, const int* index_of_cell, int cells,
               float* canvas) {
  FOR_EACH(cell, cells) {
    const int pillar = index_of_cell[cell];
    for (int c = 0; c < channels; ++c)
      canvas[i64(c) * cells + cell] = pillar < 0 ? 0 : encoded[i64(pillar) * channels + c];
  }
}
