// A whole frame in one launch: threshold, decode, circle NMS, IoU NMS, order.
#include "ops/geometry.cuh"
#include "ops/greedy.cuh"
#include "detection/decode/layout.py"

constexpr float PI = 3.14159265358979f;
constexpr float LARGEST_FLOAT = 3.40282347e38f;

struct Row {
  FIELDS(Row)
};

struct Counters {
  FIELDS(Counters)
};

struct alignas(16) Summary {
  FIELDS(Summary)
};

struct Job {
  FIELDS(Job)

  // Returns a class's row of Plan.classes.
  __device__ const float* class_row(int label) const {
    return classes + label * (LOWEST_LOGITS + bins);
  }
};

// The values of one cell of one task.
struct Cell {
  const Job& job;
  int task, column;

  __device__ float operator()(Tensor tensor, int channel) const {
    const void* data = job.tensors[task * job.tensors_per_task + tensor];
    const i64 at = i64(channel) * job.columns + column;
    if (job.itemsize == sizeof(float)) return __ldg((const float*)data + at);
    float value;  // from float16, without CUDA's header for it
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(__ldg((const unsigned short*)data + at)));
    return value;
  }
};

// A cell's likeliest class.
struct Best {
  float logit;
  int label;
  bool is_sound;  // no class has NaN or +inf
};

__device__ inline Best best_class(const Cell& cell) {
  const int first = cell.job.first_class[cell.task];
  const int count = cell.job.first_class[cell.task + 1] - first;
  const float minus_infinity = __int_as_float(0xff800000);
  Best best{minus_infinity, first, true};
#pragma unroll 5
  for (int c = 0; c < count; ++c) {
    const float value = cell(HEATMAP, c);
    best.is_sound &= value <= LARGEST_FLOAT;
    if (value > best.logit) {
      best.logit = value;
      best.label = first + c;
    }
  }
  return best;
}

// Each tensor's values are followed by their log variances.
__device__ inline void decode_variances(const Cell& cell, float sine, float cosine, float* out) {
  const Job& job = cell.job;
  out[BOX_X] = float(job.cell_x) * expf(cell(REG, 2));
  out[BOX_Y] = float(job.cell_y) * expf(cell(REG, 3));
  out[BOX_Z] = expf(cell(HEIGHT, 1));
  out[BOX_LENGTH] = expf(cell(DIM, job.width_first ? 4 : 3));
  out[BOX_WIDTH] = expf(cell(DIM, job.width_first ? 3 : 4));
  out[BOX_HEIGHT] = expf(cell(DIM, 5));
  // var(atan2(s, c)) = (c^2 var(s) + s^2 var(c)) / (s^2 + c^2)^2, to first order.
  const float sine_variance = expf(cell(ROT, job.cosine_first ? 3 : 2));
  const float cosine_variance = expf(cell(ROT, job.cosine_first ? 2 : 3));
  const float spread = cosine * cosine * sine_variance + sine * sine * cosine_variance;
  const float squared_norm = sine * sine + cosine * cosine;
  if (squared_norm > LEAST_SQUARED_NORM) {
    out[BOX_YAW] = spread / (squared_norm * squared_norm);
  } else {
    out[BOX_YAW] = PI * PI / 3;  // that of a uniform heading
  }
  if (job.has_velocity) {
    out[BOX_COLUMNS] = expf(cell(VEL, 2));
    out[BOX_COLUMNS + 1] = expf(cell(VEL, 3));
  }
}

// Returns all of a row but its score and label.
__device__ inline Row decode_box(const Cell& cell, float sine, float cosine) {
  const Job& job = cell.job;
  const int place = job.cells ? job.cells[cell.column] : cell.column;
  Row row{};
  // Unfused, as on the CPU.
  row.x = __dmul_rn(job.cell_x, place % job.grid_width + double(cell(REG, 0))) + job.min_x;
  row.y = __dmul_rn(job.cell_y, place / job.grid_width + double(cell(REG, 1))) + job.min_y;
  row.z = cell(HEIGHT, 0);
  row.length = expf(cell(DIM, job.width_first ? 1 : 0));
  row.width = expf(cell(DIM, job.width_first ? 0 : 1));
  row.height = expf(cell(DIM, 2));
  row.yaw = atan2f(sine, cosine);
  if (job.width_first) {
    row.yaw = -row.yaw - PI / 2;
    if (row.yaw < -PI) row.yaw += 2 * PI;
  }
  if (job.has_velocity) {
    row.velocity[0] = cell(VEL, 0);
    row.velocity[1] = cell(VEL, 1);
  }
  if (job.has_variance) decode_variances(cell, sine, cosine, row.variances);
  return row;
}

__device__ inline bool is_possible(const Row& row) {
  float sum = row.velocity[0] + row.velocity[1] + row.length + row.width + row.height;
  for (const float variance : row.variances) sum += variance;
  return isfinite(sum) && fabsf(row.x) + fabsf(row.y) + fabsf(row.z) <= LARGEST_OFFSET &&
         fminf(fminf(row.length, row.width), row.height) > 0 &&
         fmaxf(fmaxf(row.length, row.width), row.height) <= LARGEST_SIZE;
}

// Returns the bin of a row's position, or the number of bins if it is past the last.
__device__ inline int distance_bin(const Job& job, const Row& row) {
  const double squared_range = double(row.x) * row.x + double(row.y) * row.y;
  int bin = 0;
  while (bin < job.bins && squared_range >= job.bin_limits[bin]) ++bin;
  return bin;
}

// Fills `logit` and `row`, and returns true, if the cell is a candidate.
__device__ inline bool decode(const Cell& cell, float& logit, Row& row, Counters& counters) {
  const Job& job = cell.job;
  const Best best = best_class(cell);
  if (!best.is_sound) {
    atomicAdd(&counters.bad_scores, 1);
    return false;
  }
  logit = best.logit;
  const float* limits = job.class_row(best.label);
  bool may_pass = false;
  for (int bin = 0; bin < job.bins; ++bin) may_pass |= logit >= limits[LOWEST_LOGITS + bin];
  if (!may_pass) return false;

  const float sine = cell(ROT, job.cosine_first ? 1 : 0);
  const float cosine = cell(ROT, job.cosine_first ? 0 : 1);
  row = decode_box(cell, sine, cosine);
  row.score = 1 / (1 + expf(-logit));
  row.label = best.label;
  if (!(isfinite(sine + cosine) && is_possible(row))) {
    atomicAdd(&counters.bad_boxes, 1);
    return false;
  }

  const int bin = distance_bin(job, row);
  const float yaw_norm = sqrt(double(sine) * sine + double(cosine) * cosine);
  return bin < job.bins && logit >= limits[LOWEST_LOGITS + bin] && yaw_norm >= limits[YAW_NORM];
}

__device__ inline Footprint footprint(const Row& row) {
  return footprint(row.x, row.y, row.length, row.width, row.yaw);
}

KERNEL decode_frame(const __grid_constant__ Job job) {
  const Arena arena(job.arena, job.capacity, job.gate);
  Counters& counters = job.counters[job.turn];
  if (is_first_thread()) job.counters[!job.turn] = {};

  // Each stage that is on reads one of the arena's two lists and fills the other.
  const bool by_circle = job.circle_distance >= 0;
  const bool by_iou = job.iou_threshold >= 0;
  const Roster candidates{arena.first, &counters.candidates};
  const Roster spaced = by_circle ? Roster{arena.second, &counters.spaced} : candidates;
  Contender* other_list = by_circle ? arena.first : arena.second;
  const Roster kept = by_iou ? Roster{other_list, &counters.kept} : spaced;

  const auto add_spaced = [&](Contender box) {
    const Row& row = job.rows[box.index];
    if (by_iou) box.radius = SAFE_HALF * hypotf(row.length, row.width);
    spaced.add(box);
  };
  const auto same_task = [&](const Contender& a, const Contender& b) {
    return job.tasks == 1 || a.index / job.columns == b.index / job.columns;
  };
  const auto is_pedestrian = [&](const Row& row) {
    return job.class_row(row.label)[IS_PEDESTRIAN];
  };

  for (int task = 0; task < job.tasks; ++task) {
    FOR_EACH(column, job.columns) {
      float logit;
      Row row;
      if (!decode({job, task, column}, logit, row, counters)) continue;
      Contender box;
      box.x = row.x;
      box.y = row.y;
      box.rank = rank_of(logit);
      box.radius = SAFE_HALF * float(job.circle_distance);
      box.index = task * job.columns + column;
      job.rows[box.index] = row;
      if (by_circle) {
        candidates.add(box);
      } else {
        add_spaced(box);
      }
    }
  }
  sync_grid(arena.gate);

  if (by_circle) {
    const auto removes = [&](const Contender& better, const Contender& box) {
      return same_task(better, box) && closer_than(better, box, job.circle_distance);
    };
    suppress(arena, candidates, removes, add_spaced);
    arena.empty_buckets(candidates.tally->count);
    if (by_iou && !are_few(candidates.tally->count)) sync_grid(arena.gate);  // few use no buckets
  }
  if (by_iou) {
    const auto removes = [&](const Contender& better, const Contender& box) {
      const Row &a = job.rows[better.index], &b = job.rows[box.index];
      return same_task(better, box) && is_pedestrian(a) == is_pedestrian(b) &&
             iou(footprint(a), footprint(b)) > float(job.iou_threshold);
    };
    suppress(arena, spaced, removes, [&](const Contender& box) { kept.add(box); });
    arena.empty_buckets(spaced.tally->count);
  }

  if (is_first_thread()) {
    Summary summary;
    summary.survivors = kept.tally->count;
    summary.candidates = candidates.tally->count;
    summary.bad_scores = counters.bad_scores;
    summary.bad_boxes = counters.bad_boxes;
    *job.summary = summary;  // one write to host memory
  }
  static_assert(ROW_LENGTH <= 32, "a warp copies a row, with a lane for each number");
  in_order(kept, job.max_objects, [&](int position, const Contender& box) {
    const float* from = (const float*)&job.rows[box.index];
    float* to = (float*)&job.out[position];
    if (lane() < ROW_LENGTH) to[lane()] = from[lane()];
  });
}
