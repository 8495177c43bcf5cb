// From clusters to boxes. The twin of cpu_boxes.py. One block works on each piece: its warps share
// the members, and each lane tries one heading or cut. The members come in any order, so all that
// is taken from them is extremes and sums of integers.
#include "detection/obstacles/clusters.cuh"

static_assert(TRIALS == 32, "one trial for each lane");

#define FOR_WARPS_SHARE(i, count) \
  _Pragma("unroll 4") for (int i = threadIdx.x / 32; i < (count); i += WARPS)

// Combines `value` over the block's threads that have this lane.
template <class T, class Combine>
__device__ inline T over_warps(T value, Combine combine) {
  __shared__ T values[WARPS][32];
  __syncthreads();
  values[threadIdx.x / 32][lane()] = value;
  __syncthreads();
  value = values[0][lane()];
  for (int warp = 1; warp < WARPS; ++warp) value = combine(value, values[warp][lane()]);
  return value;
}

template <class T>
__device__ inline T sum_over_warps(T value) {
  return over_warps(value, [](T a, T b) { return a + b; });
}

// The directions u, which has this heading, and v, to its left.
struct Axes {
  float cos, sin;

  __device__ Axes(float heading) { sincosf(heading, &sin, &cos); }
  // Explicit roundings give the same bits wherever these are used.
  __device__ float u(const Member& m) const { return __fmaf_rn(m.x, cos, __fmul_rn(m.y, sin)); }
  __device__ float v(const Member& m) const { return __fmaf_rn(m.y, cos, -__fmul_rn(m.x, sin)); }
};

// A rectangle round nothing is vast, so that no cut leaves one side empty.
struct Rectangle {
  float low_u, high_u, low_v, high_v;

  __device__ static Rectangle empty() { return {FAR, -FAR, FAR, -FAR}; }
  __device__ float length() const { return fmaxf(high_u - low_u, high_v - low_v); }
  __device__ float width() const { return fminf(high_u - low_u, high_v - low_v); }
  __device__ float area() const { return (high_u - low_u) * (high_v - low_v); }
  __device__ Rectangle with(const Rectangle& other) const {
    return {fminf(low_u, other.low_u), fmaxf(high_u, other.high_u), fminf(low_v, other.low_v),
            fmaxf(high_v, other.high_v)};
  }
  __device__ Rectangle with(float u, float v) const { return with({u, u, v, v}); }
  __device__ Rectangle of_block() const {
    return over_warps(*this, [](const Rectangle& a, const Rectangle& b) { return a.with(b); });
  }
};

struct Fit {
  float heading;
  Rectangle rectangle;
};

// Parts the members at `place` along u, or along v.
struct Cut {
  bool is_along_v;
  float place;

  __device__ bool is_below(float u, float v) const { return (is_along_v ? v : u) < place; }
};

__device__ Fit best_fit(const Member* members, int count, float first, float step) {
  const Axes axes(first + lane() * step);
  Rectangle r = Rectangle::empty();
  FOR_WARPS_SHARE(i, count) r = r.with(axes.u(members[i]), axes.v(members[i]));
  r = r.of_block();
  int closeness = 0;
  FOR_WARPS_SHARE(i, count) {
    const float u = axes.u(members[i]), v = axes.v(members[i]);
    const float to_edge = fminf(fminf(u - r.low_u, r.high_u - u), fminf(v - r.low_v, r.high_v - v));
    closeness += (int)__fdividef(CLOSENESS_UNIT, to_edge + EDGE);
  }
  // Few columns touch the sides at any heading, and then the smallest area decides.
  const float merit = sum_over_warps(closeness) - CLOSENESS_UNIT * r.area();
  const int best = warp_best(sort_key(-merit, lane()));
  const auto of_best = [=](float value) { return __shfl_sync(ALL_LANES, value, best); };
  return {first + best * step,
          {of_best(r.low_u), of_best(r.high_u), of_best(r.low_v), of_best(r.high_v)}};
}

// Returns how far a position is behind the side that faces the sensor, if either does.
__device__ inline float depth_of(float position, float low, float high) {
  if (low > 0) return position - low;
  return high < 0 ? high - position : LONGEST;
}

// A narrow box is let be, or the cutting of the robot's own body would not end.
__device__ inline bool holds_sensor(const Rectangle& r) {
  return r.low_u < 0 && r.high_u > 0 && r.low_v < 0 && r.high_v > 0 && r.width() > BESIDE;
}

// Returns whether too many probes are neither beside a column nor in its shadow.
__device__ bool covers_free_space(const Member* members, int count, const Fit& fit) {
  const Rectangle& r = fit.rectangle;
  const Axes axes(fit.heading);
  const float u = r.low_u + (r.high_u - r.low_u) * (lane() + 0.5f) / TRIALS;
  const float v = r.low_v + (r.high_v - r.low_v) * (lane() * PROBE_STRIDE % TRIALS + 0.5f) / TRIALS;
  const float reach = length_of(u, v);
  const float cos = u / fmaxf(reach, EDGE), sin = v / fmaxf(reach, EDGE);
  int is_hidden = false;
  FOR_WARPS_SHARE(i, count) {
    const Member member = members[i];
    // Explicit roundings, since the unrolled loop must treat every member alike.
    const float along = __fmaf_rn(axes.u(member), cos, __fmul_rn(axes.v(member), sin));
    const float across = __fmaf_rn(axes.v(member), cos, -__fmul_rn(axes.u(member), sin));
    const float ahead = along - reach;
    is_hidden |= __fmaf_rn(ahead, ahead, __fmul_rn(across, across)) < BESIDE * BESIDE;
    const bool is_behind = along > 0 && along < reach && reach < member.shadow;
    is_hidden |= is_behind && fabsf(across) < SHADOW_WIDTH;
  }
  const int free = warp_sum<int>(!sum_over_warps(is_hidden));
  return free > MOST_FREE_PROBES && free * r.area() > MOST_FREE_AREA * TRIALS;
}

__device__ Cut cut_for(int trial, const Rectangle& r) {
  const float share = (trial % CUTS + 1.0f) / (CUTS + 1);
  if (trial < CUTS) return {false, __fmaf_rn(share, r.high_u - r.low_u, r.low_u)};
  return {true, __fmaf_rn(share, r.high_v - r.low_v, r.low_v)};
}

// Returns the trial of the best cut, or NONE if the box is to stay.
__device__ int best_cut(const Member* members, int count, const Fit& fit) {
  const Rectangle& r = fit.rectangle;
  bool must_cut = r.length() > LONGEST || r.width() > WIDEST || holds_sensor(r);
  if (r.area() < LEAST_SAVING && !must_cut) return NONE;
  must_cut = must_cut || covers_free_space(members, count, fit);
  const Axes axes(fit.heading);
  const Cut cut = cut_for(lane(), r);
  Rectangle below = Rectangle::empty(), above = Rectangle::empty();
  i64 depth = 0;
  FOR_WARPS_SHARE(i, count) {
    const float u = axes.u(members[i]), v = axes.v(members[i]);
    if (cut.is_below(u, v)) below = below.with(u, v);
    else above = above.with(u, v);
    depth +=
        int(MILLIMETRES * fminf(depth_of(u, r.low_u, r.high_u), depth_of(v, r.low_v, r.high_v)));
  }
  below = below.of_block();
  above = above.of_block();
  const bool may_be_vehicle = sum_over_warps(depth) < SHALLOW * MILLIMETRES * count;

  const float gap = cut.is_along_v ? above.low_v - below.high_v : above.low_u - below.high_u;
  const float remaining = below.area() + above.area();
  const bool is_saving = r.area() - remaining > fmaxf(LEAST_SAVING, LEAST_SAVED_SHARE * r.area());
  const float cost =
      remaining + BALANCE * (below.length() * below.length() + above.length() * above.length());
  const bool is_wanted = must_cut || gap > PARTED || (is_saving && !may_be_vehicle);
  return warp_best(is_wanted && cost < FAR ? sort_key(cost, lane()) : NO_KEY);
}

// Writes the members below a cut to the front of `sorted`, and the rest behind. Returns how many.
__device__ int sort_members(const Member* members, int count, const Axes& axes, const Cut& cut,
                            Member* sorted) {
  __shared__ int front, back;
  if (threadIdx.x == 0) {
    front = 0;
    back = count;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += THREADS) {
    const bool is_below = cut.is_below(axes.u(members[i]), axes.v(members[i]));
    sorted[is_below ? atomicAdd(&front, 1) : atomicSub(&back, 1) - 1] = members[i];
  }
  __syncthreads();
  return front;
}

// Starts a box's bounds, with its heading turned into the target frame, and tells its columns.
__device__ void start_box(const Job& job, const Member* members, int count, float heading,
                          int points) {
  __shared__ int box;
  if (threadIdx.x == 0) {
    box = atomicAdd(&job.counts->boxes, 1);
    const auto& T = job.scene.T_target_level;
    const Axes level(heading);
    const float yaw = atan2f(T[1][0] * level.cos + T[1][1] * level.sin,
                             T[0][0] * level.cos + T[0][1] * level.sin);
    const Axes target(yaw);
    job.bounds[box] = {yaw, target.cos, target.sin, {FAR, FAR, FAR}, {-FAR, -FAR, -FAR},
                       points, COLUMNS};
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += THREADS) {
    job.columns[members[i].column].box = box;
    atomicMin(&job.bounds[box].rank, members[i].column - (i64)COLUMNS * points);
  }
}

// Makes each piece of this round a box, or two pieces of the next round.
__device__ void fit_pieces(const Job& job, int round) {
  const int own_list = round % 2 * COLUMNS, next_list = COLUMNS - own_list;
  for (int k = blockIdx.x; k < job.counts->pieces[round]; k += gridDim.x) {
    const Piece piece = job.pieces[own_list + k];
    const Member* members = job.members + own_list + piece.start;
    const int count = piece.end - piece.start;
    int points = 0;
    for (int i = threadIdx.x; i < count; i += THREADS) points += members[i].points;
    points = rank_threads(points).total;
    if (points < FEWEST_POINTS && round == 0) continue;

    Fit fit = best_fit(members, count, 0, HEADING_STEP);
    if (fit.rectangle.length() > REFINED_LENGTH)
      fit = best_fit(members, count, fit.heading - HEADING_STEP, 2 * HEADING_STEP / TRIALS);
    const int trial = round < ROUNDS - 1 ? best_cut(members, count, fit) : NONE;
    if (trial == NONE) {
      start_box(job, members, count, fit.heading, points);
      continue;
    }
    Member* sorted = job.members + next_list + piece.start;
    const int middle = piece.start + sort_members(members, count, fit.heading,
                                                  cut_for(trial, fit.rectangle), sorted);
    if (threadIdx.x == 0) {
      Piece* halves = job.pieces + next_list + atomicAdd(&job.counts->pieces[round + 1], 2);
      halves[0] = {piece.start, middle};
      halves[1] = {middle, piece.end};
    }
  }
}

// Floats of one sign sort as their bits do: upwards if they are positive, and otherwise downwards.
__device__ inline void atomic_min(float* low, float value) {
  const int bits = __float_as_int(value);
  if (bits >= 0) atomicMin((int*)low, bits);
  else atomicMax((unsigned*)low, bits);
}

__device__ inline void atomic_max(float* high, float value) {
  const int bits = __float_as_int(value);
  if (bits >= 0) atomicMax((int*)high, bits);
  else atomicMin((unsigned*)high, bits);
}

// Widens each lane's box, if it has one, from `low` to `high`. Neighbouring points mostly share a
// box, so each run of lanes with one box is combined first, which spares most of the atomics.
__device__ void widen(Bounds* all_bounds, int box, float (&low)[3], float (&high)[3]) {
  for (int step = 1; step < 32; step *= 2) {
    const bool is_same_box = __shfl_down_sync(ALL_LANES, box, step) == box;
    for (int axis = 0; axis < 3; ++axis) {
      const float other_low = __shfl_down_sync(ALL_LANES, low[axis], step);
      const float other_high = __shfl_down_sync(ALL_LANES, high[axis], step);
      if (!is_same_box) continue;
      low[axis] = fminf(low[axis], other_low);
      high[axis] = fmaxf(high[axis], other_high);
    }
  }
  const bool starts_run = __shfl_up_sync(ALL_LANES, box, 1) != box || lane() == 0;
  if (box == NONE || !starts_run) return;
  Bounds& bounds = all_bounds[box];
  const Bounds before = bounds;  // it may be out of date, but is never too wide
  for (int axis = 0; axis < 3; ++axis) {
    if (low[axis] <= before.low[axis]) atomic_min(&bounds.low[axis], low[axis]);
    if (high[axis] >= before.high[axis]) atomic_max(&bounds.high[axis], high[axis]);
  }
}

// Marks the obstacles' points, and widens each box to its points and the ground below them.
__device__ void enclose_points(const Job& job) {
  FOR_EACH(i, (job.points.rows + 31) / 32 * 32) {  // whole warps
    const int cell = i < job.points.rows ? job.cells[i] : NONE;
    int box = NONE;
    bool is_in_known_box = false;
    float low[3] = {}, high[3] = {};
    if (cell != NONE && layer_of(job.levelled[i].w, job.scene) <= job.columns[cell].top_layer) {
      box = job.columns[cell].box;
      is_in_known_box = job.columns[cell].parent == NONE;
    }
    if (box != NONE) {
      const auto& T = job.scene.T_target_level;
      const float4 p = job.levelled[i];
      const float x = transformed(T[0], p.x, p.y, p.z);
      const float y = transformed(T[1], p.x, p.y, p.z);
      const float z = transformed(T[2], p.x, p.y, p.z);
      const Bounds& bounds = job.bounds[box];
      low[0] = high[0] = x * bounds.cos + y * bounds.sin;
      low[1] = high[1] = y * bounds.cos - x * bounds.sin;
      low[2] = fminf(z, z - p.w * T[2][2]);
      high[2] = fmaxf(z, z - p.w * T[2][2]);
    }
    if (i < job.points.rows) job.is_obstacle[i] = box != NONE || is_in_known_box;
    if (__any_sync(ALL_LANES, box != NONE)) widen(job.bounds, box, low, high);
  }
}
