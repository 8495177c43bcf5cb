// Sorting points into pillars, the same way on every run.
#include "compute/grid.cuh"
#include "detection/pillars/layout.py"

constexpr unsigned NO_KEY = ~0u;

struct Intake {
  FIELDS(Intake)
};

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

  __device__ int first_of(int sweep) const { return sweep ? sweeps[sweep - 1].end : 0; }
};

__device__ inline bool is_own_body(const Intake& intake, double x, double y, double z) {
  bool is_in_box = true;
  for (const double* T : intake.body) is_in_box &= fabs(T[0] * x + T[1] * y + T[2] * z + T[3]) <= 1;
  return is_in_box || x * x + y * y + z * z < intake.min_squared_range;
}

// Copies a point of the new cloud into the first sweep.
__device__ void pack_point(const Job& job, int i) {
  const Intake& intake = job.intake;
  float4 p = make_float4(job.new_points(i, 0), job.new_points(i, 1), job.new_points(i, 2), 0);
  bool is_dropped = is_own_body(intake, p.x, p.y, p.z);
  if (job.new_intensity.rows) {
    p.w = float(job.new_intensity(i)) * intake.intensity_scale;
    if (intake.tanh_intensity) p.w = tanhf(p.w);
  }
  if (job.new_elongation.rows) {
    float value = job.new_elongation(i);
    if (intake.tanh_elongation) value = tanhf(value);
    job.sweeps[0].elongation[i] = value;
    is_dropped |= !isfinite(value);
  }
  job.sweeps[0].points[i] = is_dropped ? float4{} : p;
}

// Moves a point into the target frame, and counts it in its cell.
__device__ void place_point(const Job& job, int i) {
  const int s = job.sweep_of(i);
  const Sweep& sweep = job.sweeps[s];
  const float4 p = sweep.points[i - job.first_of(s)];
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

// Sorts the keys of the first `count` lanes. The others must have NO_KEY.
__device__ inline unsigned sorted(unsigned key, int count) {
  for (int run = 2; run <= 32; run *= 2) {
    if (run < 2 * count) key = merge(key, run);
  }
  return key;
}

// Leaves the 32 lowest keys from `least` up in a warp's lanes, in order.
__device__ unsigned lowest_keys(const unsigned* keys, int count, unsigned least) {
  if (count <= 32 && least == 0) return sorted(lane() < count ? keys[lane()] : NO_KEY, count);

  // Sorting is slow, so keys that beat the best so far wait until they fill a warp.
  __shared__ unsigned shared[WARPS][64];
  unsigned* waiting = shared[threadIdx.x / 32];
  int waiting_count = 0;
  unsigned best = NO_KEY;
  for (int k = 32 * lane(); k < count; k += 32 * 32) asm("prefetch.L1 [%0];" : : "l"(keys + k));
  for (int base = 0; base < count; base += 32) {
    const unsigned key = base + lane() < count ? keys[base + lane()] : NO_KEY;
    const unsigned highest_kept = __shfl_sync(ALL_LANES, best, 31);
    const bool is_better = least <= key && key < highest_kept;
    const unsigned better = __ballot_sync(ALL_LANES, is_better);
    if (is_better) waiting[waiting_count + __popc(better & ((1u << lane()) - 1))] = key;
    waiting_count += __popc(better);
    const int fewest = base + 32 < count ? 32 : 1;
    while (waiting_count >= fewest) {
      const int taken = min(waiting_count, 32);
      waiting_count -= taken;
      __syncwarp();
      const unsigned next = lane() < taken ? waiting[waiting_count + lane()] : NO_KEY;
      __syncwarp();
      const unsigned reversed = __shfl_xor_sync(ALL_LANES, sorted(next, taken), 31);
      best = merge(min(best, reversed), 32);
    }
  }
  return best;
}

// A warp's walk through the points that a pillar keeps, 32 at a time.
struct Walk {
  const unsigned* keys;
  int count;  // of the keys
  int kept;
  int first;     // the slot of lane 0
  unsigned key;  // this lane's
  float4 point;  // zero past the last

  __device__ bool has_point() const { return first + lane() < kept; }
  __device__ int index(const Job& job) const { return key * job.key_inverse; }

  __device__ void load(const Job& job, unsigned least) {
    if (first < kept) key = lowest_keys(keys, count, least);
    point = has_point() ? __ldcg(&job.moved[index(job)]) : float4{};
  }

  __device__ void advance(const Job& job) {
    first += 32;
    load(job, __shfl_sync(ALL_LANES, key, 31) + 1);
  }
};

__device__ float3 mean_of(const Job& job, Walk walk) {
  float3 sum{walk.point.x, walk.point.y, walk.point.z};
  while (walk.first + 32 < walk.kept) {
    walk.advance(job);
    sum.x += walk.point.x;
    sum.y += walk.point.y;
    sum.z += walk.point.z;
  }
  return {warp_sum(sum.x) / walk.kept, warp_sum(sum.y) / walk.kept, warp_sum(sum.z) / walk.kept};
}

// Unfused, as on the CPU and in the training frameworks.
__device__ float3 centre_of(const Job& job, int cell) {
  return {__fmul_rn(job.column_of(cell), job.size[0]) + job.first_centre[0],
          __fmul_rn(job.row_of(cell), job.size[1]) + job.first_centre[1], job.first_centre[2]};
}

// Fills `values`, by Feature, for this lane's point.
__device__ void describe(const Job& job, const Walk& walk, float3 mean, float3 centre,
                         float* values) {
  const float4 p = walk.point;
  const int i = walk.index(job);
  const int s = job.sweep_of(i);
  const Sweep& sweep = job.sweeps[s];
  values[X] = p.x;
  values[Y] = p.y;
  values[Z] = p.z;
  values[X_FROM_MEAN] = p.x - mean.x;
  values[Y_FROM_MEAN] = p.y - mean.y;
  values[Z_FROM_MEAN] = p.z - mean.z;
  values[X_FROM_CENTRE] = p.x - centre.x;
  values[Y_FROM_CENTRE] = p.y - centre.y;
  values[Z_FROM_CENTRE] = p.z - centre.z;
  values[INTENSITY] = p.w;
  values[TIME_LAG] = sweep.lag;
  values[ELONGATION] = sweep.elongation ? sweep.elongation[i - job.first_of(s)] : 0;
  values[DISTANCE] = sqrtf(p.x * p.x + p.y * p.y + p.z * p.z);
}

// A warp writes one pillar, by way of shared memory so that its lanes write side by side.
// `sources` has, for each number of 32 slots, its place among the staged values.
__device__ void write_pillar(const Job& job, int pillar, const short* sources) {
  __shared__ float staged[WARPS][32 * FEATURE_KINDS];
  float* own = staged[threadIdx.x / 32];
  const int cell = __ldcg(&job.cell_of_pillar[pillar]);
  Walk walk{};
  walk.keys = job.keys + __ldcg(&job.starts[cell]);
  walk.count = __ldcg(&job.counts[cell]);
  walk.kept = min(walk.count, job.slots);
  walk.load(job, 0);
  const float3 mean = mean_of(job, walk);
  const float3 centre = centre_of(job, cell);

  for (; walk.first < job.slots; walk.advance(job)) {
    if (walk.has_point()) describe(job, walk, mean, centre, own + lane() * FEATURE_KINDS);
    __syncwarp();
    float* out = job.features + (i64(pillar) * job.slots + walk.first) * job.feature_count;
    const int filled = (walk.kept - walk.first) * job.feature_count;
    const int length = min(job.slots - walk.first, 32) * job.feature_count;
    for (int k = lane(); k < length; k += 32) out[k] = k < filled ? own[sources[k]] : 0;
    __syncwarp();
  }
  if (lane() == 0) job.counts[cell] = 0;
}

KERNEL gather(const __grid_constant__ Job job) {
  FOR_EACH(i, job.points) {
    if (i < job.new_points.rows) pack_point(job, i);
    place_point(job, i);
  }
  sync_grid(job.gate);

  const int occupied = number_pillars(job);
  if (is_first_thread()) {
    *job.occupied = occupied;
    *job.used = {min(occupied, job.max_pillars), job.used->x};
  }
  sync_grid(job.gate);

  FOR_EACH(i, job.points) {
    const Place place = job.places[i];
    if (place.cell < 0) continue;
    job.keys[__ldcg(&job.starts[place.cell]) + place.arrival] = i * job.key_factor;
  }
}

// Follows `gather`. Its warps mostly wait for memory, so it needs more than can run together.
KERNEL write_pillars(const __grid_constant__ Job job) {
  __shared__ short sources[32 * MAX_FEATURES];
  for (int k = threadIdx.x; k < 32 * job.feature_count; k += THREADS)
    sources[k] = k / job.feature_count * FEATURE_KINDS + job.feature_order[k % job.feature_count];
  __syncthreads();
  const auto [used, used_before] = *job.used;
  for (int pillar = warp_index(); pillar < used; pillar += warp_count())
    write_pillar(job, pillar, sources);

  const int length = job.slots * job.feature_count;
  float* stale = job.features + used * length;
  FOR_EACH(k, (used_before - used) * length) stale[k] = 0;
}

KERNEL scatter(const float* encoded, int channels, const int* index_of_cell, int cells,
               float* canvas) {
  FOR_EACH(cell, cells) {
    const int pillar = index_of_cell[cell];
    for (int c = 0; c < channels; ++c)
      canvas[i64(c) * cells + cell] = pillar < 0 ? 0 : encoded[i64(pillar) * channels + c];
  }
}
