#include "ops/geometry.cuh"
#include "ops/greedy.cuh"

enum Measure { OVERLAP_BEV, IOU_BEV, IOU_3D };
enum Shape { ROTATED, ALIGNED, CIRCLE };

constexpr int TILE_ROWS = 32;  // as in cuda.py

__device__ inline float measure_pair(const Table& a, int i, const Table& b, int j, int measure) {
  const Footprint first = footprint(a, i), second = footprint(b, j);
  const double area = overlap_area(first, second);
  if (measure == OVERLAP_BEV) return area;
  if (measure == IOU_BEV) return over_union(area, first.area(), second.area());
  const double height_a = a(i, 5), height_b = b(j, 5), rise = fabs(a(i, 2) - b(j, 2));
  if (!(height_a > 0 && height_b > 0 && isfinite(height_a + height_b + rise))) return 0;
  const double shared = fmin((height_a + height_b) / 2 - rise, fmin(height_a, height_b));
  return over_union(area * shared, first.area() * height_a, second.area() * height_b);
}

// A block fills TILE_ROWS x THREADS pairs. The few near ones are queued and clipped afterwards,
// side by side, since one clip in the first loop would stall its whole warp.
KERNEL pairwise(Table a, Table b, i64 measure, float* out) {
  __shared__ double2 centres[TILE_ROWS];
  __shared__ float radii[TILE_ROWS];
  __shared__ unsigned short queue[TILE_ROWS * THREADS];
  __shared__ int queued;
  const int across = (b.rows + THREADS - 1) / THREADS;
  const int top = blockIdx.x / across * TILE_ROWS, left = blockIdx.x % across * THREADS;
  const int rows = min(TILE_ROWS, a.rows - top), t = threadIdx.x, j = left + t;
  if (t == 0) queued = 0;
  if (t < rows) centres[t] = {a(top + t, 0), a(top + t, 1)}, radii[t] = radius_of(a, top + t);
  __syncthreads();
  if (j < b.rows) {
    const double x = b(j, 0), y = b(j, 1);
    const float radius = radius_of(b, j);
    for (int r = 0; r < rows; ++r) {
      const float dx = centres[r].x - x, dy = centres[r].y - y, reach = radii[r] + radius;
      if (dx * dx + dy * dy <= reach * reach && radius > 0 && radii[r] > 0)
        queue[atomicAdd(&queued, 1)] = r * THREADS + t;
      out[i64(top + r) * b.rows + j] = 0;
    }
  }
  __syncthreads();
  for (int k = t; k < queued; k += THREADS) {
    const int row = top + queue[k] / THREADS, column = left + queue[k] % THREADS;
    out[i64(row) * b.rows + column] = measure_pair(a, row, b, column, measure);
  }
}

// Mirrors _Counters in cuda.py.
struct NmsCounters {
  unsigned gate;
  struct {
    int nan_scores;
    Tally all, kept;
  } sets[2];
};

// Writes the kept indices, best first unless there are more than `most_to_order`.
// The arena follows the footprints in memory.
KERNEL nms(Table boxes, Table scores, const i64* labels, i64 shape, double limit, i64 most_to_order,
           Footprint* footprints, NmsCounters* both, i64 turn, i64* out, int* summary) {
  auto* counters = &both->sets[turn];
  if (is_first_thread()) both->sets[!turn] = {};
  const Arena arena((char*)(footprints + boxes.rows), boxes.rows, &both->gate);
  const Roster all{arena.first, &counters->all}, kept{arena.second, &counters->kept};
  arena.empty_buckets(boxes.rows);
  FOR_EACH(i, boxes.rows) {
    const double x = boxes(i, 0), y = boxes(i, 1), score = scores(i);
    if (isnan(score)) atomicAdd(&counters->nan_scores, 1);
    float radius = isfinite(x + y) ? 0.50001 * limit : 0;
    if (shape != CIRCLE) {
      radius = radius_of(boxes, i, shape == ROTATED);
      footprints[i] = footprint(boxes, i, shape == ROTATED);
    }
    all.add({x, y, rank_of(score), radius, i});
  }
  sync_grid(arena.gate);
  const auto removes = [&](const Contender& better, const Contender& box) {
    if (labels && labels[better.index] != labels[box.index]) return false;
    if (shape == CIRCLE) return closer_than(better, box, limit);
    return iou(footprints[better.index], footprints[box.index]) > float(limit);
  };
  suppress(arena, all, removes, [&](const Contender& box) { kept.add(box); });
  const int count = kept.tally->count;
  if (is_first_thread()) summary[0] = count, summary[1] = counters->nan_scores;
  if (count > most_to_order) {
    FOR_EACH(i, count) out[i] = kept.members[i].index;
  } else {
    in_order(kept, count, [&](int position, const Contender& box) {
      if (lane() == 0) out[position] = box.index;
    });
  }
}

KERNEL points_in_boxes(Table points, Table boxes, int* out) {
  __shared__ Footprint shapes[THREADS];
  __shared__ float radii[THREADS];
  const int t = threadIdx.x, i = blockIdx.x * THREADS + t, row = min(i, points.rows - 1);
  const double x = points(row, 0), y = points(row, 1), z = points(row, 2);
  int found = -1;
  for (int first = 0; first < boxes.rows; first += THREADS) {
    const int count = min(THREADS, boxes.rows - first);
    if (t < count) shapes[t] = footprint(boxes, first + t), radii[t] = radius_of(boxes, first + t);
    __syncthreads();
    for (int k = 0; k < count && found < 0; ++k) {
      const Footprint& box = shapes[k];
      const double dx = x - box.x, dy = y - box.y;
      if (!(fabsf(dx) < radii[k] && fabsf(dy) < radii[k])) continue;
      const double height = boxes(first + k, 5);
      if (fabs(dx * box.cos + dy * box.sin) <= box.half_length &&
          fabs(dy * box.cos - dx * box.sin) <= box.half_width &&
          fabs(z - boxes(first + k, 2)) <= height / 2 && height > 0 && isfinite(height))
        found = first + k;
    }
    __syncthreads();
  }
  if (i < points.rows) out[i] = found;
}
