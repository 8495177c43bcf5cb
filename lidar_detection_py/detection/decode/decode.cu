// A whole frame in one launch: threshold, decode, circle NMS, IoU NMS, order. Mirrors cpu.py.
#include "ops/geometry.cuh"
#include "ops/greedy.cuh"

constexpr int MAX_TASKS = 16;
constexpr float PI = 3.14159265358979f;
constexpr float LARGEST_SIZE = 100, LARGEST_OFFSET = 1e4f;
enum { HEATMAP, REG, HEIGHT, DIM, ROT, VEL };
enum { YAW_NORM, IS_PEDESTRIAN, LOWEST_LOGITS };

struct Row {
  float x, y, z, length, width, height, yaw, score, label, velocity[2], variances[9];
};

struct Counters {
  Tally candidates, spaced, kept;
  int bad_scores, bad_boxes;
};

// Mirrors _FRAME in cuda.py.
struct Frame {
  const i64* cells;  // of each column; null for a dense head
  int columns, parity, itemsize;
  const void* tensors[MAX_TASKS * 6];  // task after task, without gaps
  const float* classes;
  const double* bin_limits;
  char* arena;
  Row *rows, *out;
  Counters* counters;  // two: a launch uses one and clears the other for the next
  unsigned* gate;
  int* summary;
  double cell_x, cell_y, min_x, min_y, circle_distance, iou_threshold;  // negative: stage off
  int first_class[MAX_TASKS + 1];
  int tasks, grid_width, bins, max_objects, capacity;
  int has_velocity, has_variance, width_first, cosine_first;
};

// The values of one cell of one task.
struct Cell {
  const Frame& frame;
  int task, column;

  __device__ float operator()(int tensor, int channel) const {
    const void* data = frame.tensors[task * (5 + frame.has_velocity) + tensor];
    const i64 at = i64(channel) * frame.columns + column;
    if (frame.itemsize == 4) return __ldg((const float*)data + at);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(__ldg((const unsigned short*)data + at)));
    return value;
  }
};

__device__ inline void decode_variances(const Cell& cell, float sine, float cosine, float* out) {
  const Frame& frame = cell.frame;
  out[0] = float(frame.cell_x) * expf(cell(REG, 2));
  out[1] = float(frame.cell_y) * expf(cell(REG, 3));
  out[2] = expf(cell(HEIGHT, 1));
  out[3] = expf(cell(DIM, 3 + frame.width_first));
  out[4] = expf(cell(DIM, 4 - frame.width_first));
  out[5] = expf(cell(DIM, 5));
  const float of_sine = expf(cell(ROT, 2 + frame.cosine_first));
  const float of_cosine = expf(cell(ROT, 3 - frame.cosine_first));
  const float norm = sine * sine + cosine * cosine;
  out[6] = norm > 1e-12f ? (cosine * cosine * of_sine + sine * sine * of_cosine) / (norm * norm)
                         : PI * PI / 3;
  if (frame.has_velocity) out[7] = expf(cell(VEL, 2)), out[8] = expf(cell(VEL, 3));
}

// Fills `row` and returns true if the cell is a candidate.
__device__ inline bool decode(const Cell& cell, float& logit, Row& row, Counters& counters) {
  const Frame& frame = cell.frame;
  int label = frame.first_class[cell.task];
  const int first = label, count = frame.first_class[cell.task + 1] - first;
  bool sound = true;
  logit = __int_as_float(0xff800000);  // -inf
#pragma unroll 5
  for (int c = 0; c < count; ++c) {
    const float value = cell(HEATMAP, c);
    sound &= value <= 3.40282347e38f;
    if (value > logit) logit = value, label = first + c;
  }
  if (!sound) return atomicAdd(&counters.bad_scores, 1), false;
  const float* limits = frame.classes + label * (LOWEST_LOGITS + frame.bins);
  bool may_pass = false;
  for (int bin = 0; bin < frame.bins; ++bin) may_pass |= logit >= limits[LOWEST_LOGITS + bin];
  if (!may_pass) return false;

  const int place = frame.cells ? frame.cells[cell.column] : cell.column;
  const float sine = cell(ROT, frame.cosine_first), cosine = cell(ROT, 1 - frame.cosine_first);
  const float angle = atan2f(sine, cosine), turned = -angle - PI / 2;
  row = {};
  row.x = __dmul_rn(frame.cell_x, place % frame.grid_width + double(cell(REG, 0))) + frame.min_x;
  row.y = __dmul_rn(frame.cell_y, place / frame.grid_width + double(cell(REG, 1))) + frame.min_y;
  row.z = cell(HEIGHT, 0);
  row.length = expf(cell(DIM, frame.width_first));
  row.width = expf(cell(DIM, 1 - frame.width_first));
  row.height = expf(cell(DIM, 2));
  row.yaw = !frame.width_first ? angle : turned < -PI ? turned + 2 * PI : turned;
  row.score = 1 / (1 + expf(-logit));
  row.label = label;
  if (frame.has_velocity) row.velocity[0] = cell(VEL, 0), row.velocity[1] = cell(VEL, 1);
  if (frame.has_variance) decode_variances(cell, sine, cosine, row.variances);

  float sum = sine + cosine + row.velocity[0] + row.velocity[1] + row.length + row.width + row.height;
  for (const float variance : row.variances) sum += variance;
  if (!(isfinite(sum) && fabsf(row.x) + fabsf(row.y) + fabsf(row.z) <= LARGEST_OFFSET &&
        fminf(fminf(row.length, row.width), row.height) > 0 &&
        fmaxf(fmaxf(row.length, row.width), row.height) <= LARGEST_SIZE))
    return atomicAdd(&counters.bad_boxes, 1), false;

  const double range = double(row.x) * row.x + double(row.y) * row.y;
  int bin = 0;
  while (bin < frame.bins && range >= frame.bin_limits[bin]) ++bin;
  const float norm = sqrt(double(sine) * sine + double(cosine) * cosine);
  return bin < frame.bins && logit >= limits[LOWEST_LOGITS + bin] && norm >= limits[YAW_NORM];
}

__device__ inline Footprint footprint(const Row& row) {
  return footprint(row.x, row.y, row.length, row.width, row.yaw);
}

KERNEL decode_frame(const __grid_constant__ Frame frame) {
  const Arena arena(frame.arena, frame.capacity, frame.gate);
  Counters& counters = frame.counters[frame.parity];
  if (is_first_thread()) frame.counters[!frame.parity] = {};
  const bool by_circle = frame.circle_distance >= 0, by_iou = frame.iou_threshold >= 0;
  const Roster candidates{arena.first, &counters.candidates};
  const Roster spaced = by_circle ? Roster{arena.second, &counters.spaced} : candidates;
  const Roster kept = by_iou ? Roster{by_circle ? arena.first : arena.second, &counters.kept} : spaced;
  const auto add_spaced = [&](Contender box) {
    if (by_iou) box.radius = 0.50001f * hypotf(frame.rows[box.index].length, frame.rows[box.index].width);
    spaced.add(box);
  };
  const auto same_task = [&](const Contender& a, const Contender& b) {
    return frame.tasks == 1 || a.index / frame.columns == b.index / frame.columns;
  };
  const auto is_pedestrian = [&](const Row& row) {
    return frame.classes[int(row.label) * (LOWEST_LOGITS + frame.bins) + IS_PEDESTRIAN];
  };

  for (int task = 0; task < frame.tasks; ++task) {
    FOR_EACH(column, frame.columns) {
      float logit;
      Row row;
      if (!decode({frame, task, column}, logit, row, counters)) continue;
      const int index = task * frame.columns + column;
      frame.rows[index] = row;
      const Contender box{row.x, row.y, rank_of(logit), 0.50001f * float(frame.circle_distance), index};
      if (by_circle) candidates.add(box);
      else add_spaced(box);
    }
  }
  sync_grid(arena.gate);

  if (by_circle) {
    const auto removes = [&](const Contender& better, const Contender& box) {
      return same_task(better, box) && closer_than(better, box, frame.circle_distance);
    };
    suppress(arena, candidates, removes, add_spaced);
    arena.empty_buckets(candidates.tally->count);
    if (by_iou) sync_grid(arena.gate);
  }
  if (by_iou) {
    const auto removes = [&](const Contender& better, const Contender& box) {
      const Row &a = frame.rows[better.index], &b = frame.rows[box.index];
      return same_task(better, box) && is_pedestrian(a) == is_pedestrian(b) &&
             iou(footprint(a), footprint(b)) > float(frame.iou_threshold);
    };
    suppress(arena, spaced, removes, [&](const Contender& box) { kept.add(box); });
    arena.empty_buckets(spaced.tally->count);
  }

  if (is_first_thread())
    *(int4*)frame.summary = {kept.tally->count, candidates.tally->count, counters.bad_scores,
                             counters.bad_boxes};
  in_order(kept, frame.max_objects, [&](int position, const Contender& box) {
    if (lane() < sizeof(Row) / sizeof(float))
      ((float*)&frame.out[position])[lane()] = ((const float*)&frame.rows[box.index])[lane()];
  });
}
