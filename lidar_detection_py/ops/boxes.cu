// Pair matrices, NMS and points in boxes, on a caller's arrays.
#include "ops/geometry.cuh"
#include "ops/greedy.cuh"

__device__ inline float measure_pair(const Table& a, int i, const Table& b, int j, int measure) {
  const Footprint first = footprint(a, i);
  const Footprint second = footprint(b, j);
  const double area = overlap_area(first, second);
  if (measure == OVERLAP_BEV) return area;
  if (measure == IOU_BEV) return over_union(area, first.area(), second.area());
  const double a_height = a(i, BOX_HEIGHT), b_height = b(j, BOX_HEIGHT);
  const double rise = fabs(a(i, BOX_Z) - b(j, BOX_Z));
  if (!(a_height > 0 && b_height > 0 && isfinite(a_height + b_height + rise))) return 0;
  const double shared_height = fmin((a_height + b_height) / 2 - rise, fmin(a_height, b_height));
  return over_union(area * shared_height, first.area() * a_height, second.area() * b_height);
}

// A block fills TILE_ROWS x THREADS pairs. The few near ones are queued and clipped afterwards,
// side by side, since one clip in the first loop would stall its whole warp.
KERNEL pairwise(Table a, Table b, i64 measure, float* out) {
  __shared__ double2 centres[TILE_ROWS];
  __shared__ float radii[TILE_ROWS];
  __shared__ unsigned short queue[TILE_ROWS * THREADS];
  __shared__ int queued;
  const int tiles_across = (b.rows + THREADS - 1) / THREADS;
  const int top = blockIdx.x / tiles_across * TILE_ROWS;
  const int left = blockIdx.x % tiles_across * THREADS;
  const int rows = min(TILE_ROWS, a.rows - top);
  const int t = threadIdx.x;
  if (t == 0) queued = 0;
  if (t < rows) {
    centres[t] = {a(top + t, BOX_X), a(top + t, BOX_Y)};
    radii[t] = radius_of(a, top + t);
  }
  __syncthreads();

  const int j = left + t;
  if (j < b.rows) {
    const double x = b(j, BOX_X), y = b(j, BOX_Y);
    const float radius = radius_of(b, j);
    for (int r = 0; r < rows; ++r) {
      const float dx = centres[r].x - x, dy = centres[r].y - y;
      const float reach = radii[r] + radius;
      if (dx * dx + dy * dy <= reach * reach && radius > 0 && radii[r] > 0)
        queue[atomicAdd(&queued, 1)] = r * THREADS + t;
      out[i64(top + r) * b.rows + j] = 0;
    }
  }
  __syncthreads();

  for (int k = t; k < queued; k += THREADS) {
    const int row = top + queue[k] / THREADS;
    const int column = left + queue[k] % THREADS;
    out[i64(row) * b.rows + column] = measure_pair(a, row, b, column, measure);
  }
}

struct NmsCounters {
  FIELDS(NmsCounters)
};

struct NmsState {
  FIELDS(NmsState)
};

struct NmsSummary {
  FIELDS(NmsSummary)
};

// Writes the kept indices, best first unless there are more than `most_to_order`.
// `scratch` has room for a Footprint and an ArenaShare for each box.
KERNEL nms(Table boxes, Table scores, const i64* labels, i64 shape, double limit, i64 most_to_order,
           char* scratch, NmsState* state, i64 turn, i64* out, NmsSummary* summary) {
  NmsCounters& counters = state->counters[turn];
  if (is_first_thread()) state->counters[!turn] = {};
  Footprint* footprints = (Footprint*)scratch;
  const Arena arena((char*)(footprints + boxes.rows), boxes.rows, &state->gate);
  const Roster all{arena.first, &counters.all};
  const Roster kept{arena.second, &counters.kept};

  arena.empty_buckets(boxes.rows);
  FOR_EACH(i, boxes.rows) {
    const double score = scores(i);
    if (isnan(score)) atomicAdd(&counters.nan_scores, 1);
    Contender box;
    box.x = boxes(i, BOX_X);
    box.y = boxes(i, BOX_Y);
    box.rank = rank_of(score);
    box.index = i;
    if (shape == CIRCLE) {
      box.radius = isfinite(box.x + box.y) ? SAFE_HALF * limit : 0;
    } else {
      box.radius = radius_of(boxes, i, shape == ROTATED);
      footprints[i] = footprint(boxes, i, shape == ROTATED);
    }
    all.add(box);
  }
  sync_grid(arena.gate);

  const auto removes = [&](const Contender& better, const Contender& box) {
    if (labels && labels[better.index] != labels[box.index]) return false;
    if (shape == CIRCLE) return closer_than(better, box, limit);
    return iou(footprints[better.index], footprints[box.index]) > float(limit);
  };
  suppress(arena, all, removes, [&](const Contender& box) { kept.add(box); });

  const int count = kept.tally->count;
  if (is_first_thread()) {
    summary->kept = count;
    summary->nan_scores = counters.nan_scores;
  }
  if (count > most_to_order) {
    FOR_EACH(i, count) out[i] = kept.members[i].index;
  } else {
    in_order(kept, count, [&](int position, const Contender& box) {
      if (lane() == 0) out[position] = box.index;
    });
  }
}

// A thread tries its point on every box. The block loads them into shared memory in batches.
KERNEL points_in_boxes(Table points, Table boxes, int* out) {
  __shared__ Footprint shapes[THREADS];
  __shared__ float radii[THREADS];
  const int t = threadIdx.x;
  const int i = blockIdx.x * THREADS + t;
  const int row = min(i, points.rows - 1);  // threads past the end still help to load
  const double x = points(row, 0), y = points(row, 1), z = points(row, 2);
  int found = -1;
  for (int first = 0; first < boxes.rows; first += THREADS) {
    const int count = min(THREADS, boxes.rows - first);
    if (t < count) {
      shapes[t] = footprint(boxes, first + t);
      radii[t] = radius_of(boxes, first + t);
    }
    __syncthreads();
    for (int k = 0; k < count && found < 0; ++k) {
      const Footprint& box = shapes[k];
      const double dx = x - box.x, dy = y - box.y;
      if (!(fabsf(dx) < radii[k] && fabsf(dy) < radii[k])) continue;
      const double height = boxes(first + k, BOX_HEIGHT);
      if (fabs(dx * box.cos + dy * box.sin) <= box.half_length &&
          fabs(dy * box.cos - dx * box.sin) <= box.half_width &&
          fabs(z - boxes(first + k, BOX_Z)) <= height / 2 && height > 0 && isfinite(height))
        found = first + k;
    }
    __syncthreads();
  }
  if (i < points.rows) out[i] = found;
}
