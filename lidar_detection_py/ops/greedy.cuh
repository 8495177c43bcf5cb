// Exact greedy NMS without a sort and without a pair matrix, for kernels launched together.
//
// A box is kept once all its better rivals are removed, and removed once one of them is kept.
// Boxes settle in whatever order they can; the outcome is always that of the sequential algorithm.
#include "compute/grid.cuh"
#include "ops/layout.py"

struct alignas(16) Contender {
  FIELDS(Contender)

  __device__ bool beats(const Contender& other) const {
    return rank > other.rank || (rank == other.rank && index < other.index);
  }
};

struct RosterTally {
  FIELDS(RosterTally)
};

struct alignas(8) Bucket {
  FIELDS(Bucket)
};

// Returns an integer that sorts as `score` does.
__device__ inline i64 rank_of(double score) {
  const i64 size = __double_as_longlong(fabs(score));
  return score < 0 ? -size : size;
}

__device__ inline bool closer_than(const Contender& a, const Contender& b, double distance) {
  const double dx = a.x - b.x, dy = a.y - b.y;
  return __dmul_rn(dx, dx) + __dmul_rn(dy, dy) < distance * distance;  // unfused, as on the CPU
}

__device__ inline bool circles_touch(const Contender& a, const Contender& b) {
  const float dx = a.x - b.x, dy = a.y - b.y;
  const float reach = a.radius + b.radius;
  return dx * dx + dy * dy <= reach * reach;
}

__device__ inline float largest_in_warp(float value) {
  for (int step = 16; step; step /= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

// A list that any thread may add to.
struct Roster {
  Contender* members;
  RosterTally* tally;

  __device__ void add(const Contender& box) const {
    members[atomicAdd(&tally->count, 1)] = box;
    atomicMax(&tally->largest_radius, __float_as_int(box.radius));
  }
};

// The array for one field of ArenaShare.
#define ARENA_ARRAY(type, field) (type*)(memory + capacity * __INTADDR__(&((ArenaShare*)0)->field))

#pragma pack(push, 8)  // no such struct is stored, so it needs no padding for its Contenders
struct ArenaShare {
  FIELDS(ArenaShare)
};
#pragma pack(pop)

// Working memory, of one ArenaShare for each contender.
struct Arena {
  Contender *first, *second;  // room for two rosters
  Contender* by_cell;         // the contenders, bucket after bucket
  Bucket* buckets;            // twice as many as there are contenders
  int* place;                 // of each roster member within its bucket
  int* state;                 // of each entry of by_cell
  unsigned* gate;

  __device__ Arena(char* memory, i64 capacity, unsigned* gate)
      : first(ARENA_ARRAY(Contender, first)),
        second(ARENA_ARRAY(Contender, second)),
        by_cell(ARENA_ARRAY(Contender, by_cell)),
        buckets(ARENA_ARRAY(Bucket, buckets)),
        place(ARENA_ARRAY(int, place)),
        state(ARENA_ARRAY(int, state)),
        gate(gate) {}

  __device__ void empty_buckets(int contenders) const {
    FOR_EACH(i, 2 * contenders) buckets[i].length = 0;
  }
};

// Hashed square cells, so wide that a box's rivals lie in the 3 x 3 cells around it.
//
// A few outsize boxes must not widen them all. Those share one bucket, which every box looks into,
// and they themselves look at every box.
struct Cells {
  static constexpr unsigned OUTSIZE_BUCKET = 0;

  float widest_radius;  // of the boxes that are not outsize
  double per_metre;
  unsigned buckets;

  __device__ explicit Cells(const Roster& all) {
    const float largest = __int_as_float(all.tally->largest_radius);
    const float usual = usual_radius(all);
    widest_radius = usual > 0 && largest > 8 * usual ? 2 * usual : largest;
    per_metre = 0.5 / widest_radius;
    buckets = 2u * all.tally->count;
  }

  // Returns a radius that about nine boxes in ten are within: the third largest of 32 samples.
  __device__ static float usual_radius(const Roster& all) {
    const int count = all.tally->count;
    if (count < 1024) return 0;  // so few are quickly compared in any case
    float sample = all.members[count / 32 * lane()].radius;
    for (int dropped = 0; dropped < 2; ++dropped) {
      const unsigned holders = __ballot_sync(ALL_LANES, sample == largest_in_warp(sample));
      if (lane() == __ffs(holders) - 1) sample = 0;
    }
    return largest_in_warp(sample);
  }

  __device__ bool is_outsize(const Contender& box) const { return box.radius > widest_radius; }

  // Returns the column for an x, or the row for a y.
  __device__ i64 cell_of(double metres) const {
    return floor(fmin(fmax(metres * per_metre, -double(FARTHEST_CELL)), double(FARTHEST_CELL)));
  }

  // Returns the bucket of the cell that is dx columns and dy rows from the box's.
  __device__ unsigned bucket_near(const Contender& box, int dx, int dy) const {
    const u64 key = u64(cell_of(box.x) + dx) * CELL_KEY_STRIDE + u64(cell_of(box.y) + dy);
    return OUTSIZE_BUCKET + 1 + __umulhi(scramble(key), buckets - 1);
  }

  __device__ unsigned own_bucket(const Contender& box) const {
    return is_outsize(box) ? OUTSIZE_BUCKET : bucket_near(box, 0, 0);
  }
};

// A box's state. Any other value is the place of the rival that it waits for.
enum : int { FRESH = -1, KEPT = -2, REMOVED = -3 };

constexpr int SEARCHED_BUCKETS = 10;  // 3 x 3 cells, and the outsize boxes

// Gives each of a warp's first lanes one stretch of by_cell that may hold rivals of the box.
__device__ inline Bucket stretch_to_search(const Arena& arena, const Cells& cells, int count,
                                           const Contender& box) {
  Bucket stretch{};
  if (cells.is_outsize(box)) {
    if (lane() == 0) stretch.length = count;
  } else if (lane() < SEARCHED_BUCKETS) {
    const unsigned cell = cells.bucket_near(box, lane() % 3 - 1, lane() / 3 - 1);
    stretch = arena.buckets[lane() < 9 ? cell : Cells::OUTSIZE_BUCKET];
  }
  return stretch;
}

// A lane's view of one box's rivals so far.
struct Verdict {
  Contender awaited;  // the best rival that is still open, or else the box
  int state = KEPT;

  // Looks at the entry `at` of by_cell.
  template <class Rule>
  __device__ void consider(const Arena& arena, const Contender& box, int at, Rule removes) {
    const Contender other = arena.by_cell[at];
    const int fate = ((const volatile int*)arena.state)[at];
    const bool is_open = fate != KEPT && fate != REMOVED;
    const bool matters = (fate == KEPT && other.beats(box)) || (is_open && other.beats(awaited));
    if (matters && circles_touch(other, box) && removes(other, box)) {
      state = fate == KEPT ? REMOVED : at;
      awaited = other;
    }
  }

  __device__ bool is_removed_by_any_lane() const { return __any_sync(ALL_LANES, state == REMOVED); }

  // Waits for the warp's best open rival: it is the likeliest to be kept, which spares a second look.
  __device__ int of_whole_warp() {
    for (int step = 16; step; step /= 2) {
      Contender theirs;
      theirs.rank = __shfl_xor_sync(ALL_LANES, awaited.rank, step);
      theirs.index = __shfl_xor_sync(ALL_LANES, awaited.index, step);
      const int their_state = __shfl_xor_sync(ALL_LANES, state, step);
      if (theirs.beats(awaited)) {
        awaited = theirs;
        state = their_state;
      }
    }
    return state;
  }
};

// So few boxes are compared with each other sooner than they are sorted into cells.
__device__ inline bool are_few(int count) { return count <= 512; }

// The whole warp looks at all of a few boxes, and returns the new state of one.
template <class Rule>
__device__ int judge_among_few(const Arena& arena, int count, const Contender& box, Rule removes) {
  unsigned rivals = 0;  // a bit for each of this lane's boxes
#pragma unroll 4
  for (int turn = 0; 32 * turn < count; ++turn) {
    const int at = 32 * turn + lane();
    const Contender other = arena.by_cell[min(at, count - 1)];
    rivals |= unsigned((at < count) & other.beats(box) & circles_touch(other, box)) << turn;
  }
  Verdict verdict{box};
  for (; __any_sync(ALL_LANES, rivals != 0); rivals &= rivals - 1) {
    if (rivals) verdict.consider(arena, box, 32 * (__ffs(rivals) - 1) + lane(), removes);
    if (verdict.is_removed_by_any_lane()) return REMOVED;
  }
  return verdict.of_whole_warp();
}

// The whole warp looks at one box's neighbours, and returns its new state.
template <class Rule>
__device__ int judge(const Arena& arena, const Cells& cells, int count, const Contender& box,
                     Rule removes) {
  // The stretches are walked as if they lay end to end, 32 neighbours at a time.
  const Bucket stretch = stretch_to_search(arena, cells, count, box);
  const int end = warp_running_sum(stretch.length);
  int ends[SEARCHED_BUCKETS];
  for (int c = 0; c < SEARCHED_BUCKETS; ++c) ends[c] = __shfl_sync(ALL_LANES, end, c);
  const int total = ends[SEARCHED_BUCKETS - 1];
  Verdict verdict{box};
  for (int done = 0; done < total; done += 32) {
    const int k = done + lane();
    int owner = 0;  // the lane whose stretch holds neighbour k
    for (int c = 0; c < SEARCHED_BUCKETS - 1; ++c) owner += k >= ends[c];
    const int at = k + __shfl_sync(ALL_LANES, stretch.start + stretch.length - end, owner);
    if (k < total) verdict.consider(arena, box, at, removes);
    if (verdict.is_removed_by_any_lane()) return REMOVED;
  }
  return verdict.of_whole_warp();
}

// Judges the `count` boxes of by_cell until each is kept or removed.
template <class Judge, class Keep>
__device__ void settle(const Arena& arena, int count, Judge judge_box, Keep keep) {
  volatile int* state = arena.state;
  // Each lane watches boxes of its own, and never blocks on one, so no cycle of waits can form.
  for (bool open = true; __any_sync(ALL_LANES, open);) {
    open = false;
    for (int first = warp_index(); first < count; first += 32 * warp_count()) {
      const int mine = first + lane() * warp_count();
      const int own_state = mine < count ? state[mine] : REMOVED;
      const int rival_state = own_state >= 0 ? state[own_state] : FRESH;
      if (rival_state == KEPT) {
        state[mine] = REMOVED;
      } else {
        open |= own_state >= FRESH;
      }
      unsigned due = __ballot_sync(ALL_LANES, own_state == FRESH || rival_state == REMOVED);
      for (; due; due &= due - 1) {
        const int owner = __ffs(due) - 1;
        const Contender box = arena.by_cell[first + owner * warp_count()];
        const int verdict = judge_box(box);
        if (lane() != owner) continue;
        state[mine] = verdict;
        if (verdict == KEPT) keep(box);
      }
    }
  }
}

// Calls keep(box) for each box of `all` that no better, kept box removes(better, box).
// `all` must be complete and the buckets empty. Returns once the whole grid is done.
template <class Rule, class Keep>
__device__ void suppress(const Arena& arena, const Roster& all, Rule removes, Keep keep) {
  const int count = all.tally->count;
  if (are_few(count)) {
    FOR_EACH(i, count) {
      const Contender box = all.members[i];
      arena.by_cell[i] = box;
      arena.state[i] = box.radius > 0 ? FRESH : REMOVED;  // which no other box heeds
      if (!(box.radius > 0)) keep(box);
    }
    sync_grid(arena.gate);
    settle(arena, count, [&](const Contender& box) { return judge_among_few(arena, count, box, removes); }, keep);
    sync_grid(arena.gate);
    return;
  }

  const Cells cells(all);
  // A counting sort by bucket: count, give each bucket its stretch, and fill them.
  FOR_EACH(i, count) {
    const Contender box = all.members[i];
    Bucket& bucket = arena.buckets[cells.own_bucket(box)];
    arena.place[i] = box.radius > 0 ? atomicAdd(&bucket.length, 1) : -1;
    arena.state[i] = FRESH;
  }
  sync_grid(arena.gate);
  FOR_EACH(i, count) {
    if (arena.place[i] != 0) continue;
    Bucket& bucket = arena.buckets[cells.own_bucket(all.members[i])];
    bucket.start = atomicAdd(&all.tally->placed, bucket.length);
  }
  sync_grid(arena.gate);
  FOR_EACH(i, count) {
    const Contender box = all.members[i];
    if (box.radius > 0) {
      arena.by_cell[arena.buckets[cells.own_bucket(box)].start + arena.place[i]] = box;
    } else {
      keep(box);
    }
  }
  sync_grid(arena.gate);
  const int placed = all.tally->placed;
  settle(arena, placed, [&](const Contender& box) { return judge(arena, cells, placed, box, removes); }, keep);
  sync_grid(arena.gate);
}

// Has a whole warp call emit(position, box) for each of the best `limit` boxes.
template <class Emit>
__device__ void in_order(const Roster& kept, int limit, Emit emit) {
  const int count = kept.tally->count;
  for (int i = warp_index(); i < count; i += warp_count()) {
    const Contender box = kept.members[i];
    int position = 0;  // the number of better boxes
    for (int done = 0; done < count && position < limit; done += 1024) {
      int better = 0;
      const int end = min(count, done + 1024);
#pragma unroll 8
      for (int k = done + lane(); k < end; k += 32) better += kept.members[k].beats(box);
      position += warp_sum(better);
    }
    if (position < limit) emit(position, box);
  }
}
