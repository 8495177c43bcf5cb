// Exact greedy NMS without a sort and without a pair matrix, for kernels launched together.
//
// A box is kept once all its better rivals are removed, and removed once one of them is kept.
// Boxes settle in whatever order they can; the outcome is always that of the sequential sweep.
#include "compute/grid.cuh"

struct alignas(16) Contender {
  double x, y;
  i64 rank;      // higher is better
  float radius;  // rivals' circles overlap; 0 for a box that can have none
  int index;

  __device__ bool beats(const Contender& other) const {
    return rank > other.rank || (rank == other.rank && index < other.index);
  }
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

// All zero when its roster is empty.
struct Tally {
  int count;
  int largest_radius;  // a float's bits, which sort alike when it is positive
  int placed;          // how many have room in Arena.by_cell
};

// A list that any thread may add to.
struct Roster {
  Contender* members;
  Tally* tally;

  __device__ void add(const Contender& box) const {
    members[atomicAdd(&tally->count, 1)] = box;
    atomicMax(&tally->largest_radius, __float_as_int(box.radius));
  }
};

// Working memory: ARENA_BYTES in cuda.py for each contender.
struct Arena {
  Contender *first, *second, *by_cell;
  int2* buckets;  // start and length in by_cell, twice as many as contenders
  int *place, *state;
  unsigned* gate;

  __device__ Arena(char* memory, i64 capacity, unsigned* gate)
      : first((Contender*)memory), second(first + capacity), by_cell(second + capacity),
        buckets((int2*)(by_cell + capacity)), place((int*)(buckets + 2 * capacity)),
        state(place + capacity), gate(gate) {}

  __device__ void empty_buckets(int contenders) const {
    FOR_EACH(i, 2 * contenders) buckets[i].y = 0;
  }
};

// Cells so wide that a box's rivals lie in the 3 x 3 cells around it.
struct Cells {
  double per_metre;
  unsigned buckets;

  __device__ unsigned bucket(const Contender& box, int dx = 0, int dy = 0) const {
    const i64 x = floor(fmin(fmax(box.x * per_metre, -1e15), 1e15));
    const i64 y = floor(fmin(fmax(box.y * per_metre, -1e15), 1e15));
    return __umulhi(scramble(u64(x + dx) * 0x1000003 + u64(y + dy)), buckets);
  }
};

// Any other state is the place of the rival that the box waits for.
enum : int { FRESH = -1, KEPT = -2, REMOVED = -3 };

// The whole warp looks at one box's neighbours, and returns its new state.
template <class Rule>
__device__ int judge(const Arena& arena, const Cells& cells, const Contender& box, Rule removes) {
  int2 span{0, 0};
  if (lane() < 9) span = arena.buckets[cells.bucket(box, lane() % 3 - 1, lane() / 3 - 1)];
  const int end = warp_running_sum(span.y), total = __shfl_sync(ALL_LANES, end, 8);
  const volatile int* state = arena.state;
  Contender awaited = box;
  int verdict = KEPT;
  for (int done = 0; done < total; done += 32) {
    const int k = done + lane();
    int cell = 0;
    for (int c = 0; c < 8; ++c) cell += k >= __shfl_sync(ALL_LANES, end, c);
    const int at = k + __shfl_sync(ALL_LANES, span.x + span.y - end, cell);
    if (k < total) {
      const Contender other = arena.by_cell[at];
      const int fate = state[at];
      const float dx = other.x - box.x, dy = other.y - box.y, reach = other.radius + box.radius;
      const bool matters = fate == KEPT ? other.beats(box) : fate != REMOVED && other.beats(awaited);
      if (matters && dx * dx + dy * dy <= reach * reach && removes(other, box)) {
        verdict = fate == KEPT ? REMOVED : at;
        awaited = other;
      }
    }
    if (__any_sync(ALL_LANES, verdict == REMOVED)) return REMOVED;
  }
  // Wait for the best open rival: it is the likeliest to be kept, which spares a second look.
  for (int step = 16; step; step /= 2) {
    Contender theirs;
    theirs.rank = __shfl_xor_sync(ALL_LANES, awaited.rank, step);
    theirs.index = __shfl_xor_sync(ALL_LANES, awaited.index, step);
    const int their_verdict = __shfl_xor_sync(ALL_LANES, verdict, step);
    if (theirs.beats(awaited)) awaited = theirs, verdict = their_verdict;
  }
  return verdict;
}

template <class Rule, class Keep>
__device__ void settle(const Arena& arena, const Cells& cells, int count, Rule removes, Keep keep) {
  volatile int* state = arena.state;
  // Each lane watches boxes of its own, and never blocks on one, so no cycle of waits can form.
  for (bool open = true; __any_sync(ALL_LANES, open);) {
    open = false;
    for (int first = warp_index(); first < count; first += 32 * warp_count()) {
      const int mine = first + lane() * warp_count();
      const int now = mine < count ? state[mine] : REMOVED;
      const int rival = now >= 0 ? state[now] : FRESH;
      if (rival == KEPT) state[mine] = REMOVED;
      else open |= now >= FRESH;
      unsigned due = __ballot_sync(ALL_LANES, now == FRESH || rival == REMOVED);
      for (; due; due &= due - 1) {
        const int owner = __ffs(due) - 1;
        const Contender box = arena.by_cell[first + owner * warp_count()];
        const int verdict = judge(arena, cells, box, removes);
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
  const Cells cells{0.5 / __int_as_float(all.tally->largest_radius), 2u * count};
  FOR_EACH(i, count) {
    const Contender box = all.members[i];
    arena.place[i] = box.radius > 0 ? atomicAdd(&arena.buckets[cells.bucket(box)].y, 1) : -1;
    arena.state[i] = FRESH;
  }
  sync_grid(arena.gate);
  FOR_EACH(i, count) {
    if (arena.place[i] != 0) continue;
    int2& bucket = arena.buckets[cells.bucket(all.members[i])];
    bucket.x = atomicAdd(&all.tally->placed, bucket.y);
  }
  sync_grid(arena.gate);
  FOR_EACH(i, count) {
    const Contender box = all.members[i];
    if (box.radius > 0) arena.by_cell[arena.buckets[cells.bucket(box)].x + arena.place[i]] = box;
    else keep(box);
  }
  sync_grid(arena.gate);
  settle(arena, cells, all.tally->placed, removes, keep);
  sync_grid(arena.gate);
}

// Has a whole warp call emit(position, box) for each of the best `limit` boxes.
template <class Emit>
__device__ void in_order(const Roster& kept, int limit, Emit emit) {
  const int count = kept.tally->count;
  for (int i = warp_index(); i < count; i += warp_count()) {
    const Contender box = kept.members[i];
    int position = 0;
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
