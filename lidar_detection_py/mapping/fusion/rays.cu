// Weighing which of a map's points a scan saw, and which it saw through.
#include "mapping/fusion/scan.cuh"

struct Evidence { FIELDS(Evidence) };

constexpr float HALF_TURN = 3.14159265f;

// Returns atan2 as cpu.py does, so that both devices give a point the same pixel.
__device__ float angle_of(float y, float x) {
  const float ratio = fminf(fabsf(x), fabsf(y)) / (fmaxf(fabsf(x), fabsf(y)) + 1e-30f);
  const float square = ratio * ratio;
  float angle = ratio * (0.995354f + square * (-0.288679f + 0.079331f * square));
  if (fabsf(y) > fabsf(x)) angle = HALF_TURN / 2 - angle;
  if (x < 0) angle = HALF_TURN - angle;
  return y < 0 ? -angle : angle;
}

// Returns the column and the row of a direction.
__device__ int2 pixel_of(float3 p) {
  const int column = (angle_of(p.y, p.x) + HALF_TURN) * PIXELS_PER_RADIAN;
  const int row = (angle_of(p.z, hypotf(p.x, p.y)) + HALF_TURN / 2) * PIXELS_PER_RADIAN;
  return {min(column, COLUMNS - 1), min(row, ROWS - 1)};
}

// Leaves the nearest return in or beside each pixel. Positive floats are ordered as their bits.
KERNEL draw_ranges(Scan scan, int (*ranges)[COLUMNS]) {
  FOR_EACH(i, *scan.count) {
    const float3 point = scan[i];
    const float distance = sqrtf(dot(point, point));
    const int2 pixel = pixel_of(point);
    const int width = fminf(1 + FOOTPRINT * PIXELS_PER_RADIAN / distance, WIDEST_FOOTPRINT);
    for (int beside = pixel.x - width; beside <= pixel.x + width; ++beside)
      atomicMin(&ranges[pixel.y][(beside + COLUMNS) % COLUMNS], __float_as_int(distance));
  }
}

// Gives how far each pixel is surely empty: to the nearest of its return and the next above and
// below it. It is 0 where the pixel is not between two rays.
KERNEL free_ranges(const float (*ranges)[COLUMNS], float* free) {
  FOR_EACH(i, ROWS * COLUMNS) {
    const int row = i / COLUMNS, column = i % COLUMNS;
    const float own = ranges[row][column];
    float nearest = own;
    for (int direction = -1; direction <= 1; direction += 2) {
      float next = __int_as_float(0x7f800000);  // infinity
      for (int step = 1; step <= WIDEST_GAP && isinf(next); ++step) {
        const int other = row + direction * step;
        if (other >= 0 && other < ROWS) next = ranges[other][column];
      }
      nearest = isinf(own) && isinf(next) ? 0 : fminf(nearest, next);
    }
    free[i] = nearest;
  }
}

// Each row of blocks takes one tile of the map.
KERNEL vote(const float3* points, const i64 (*spans)[2], Transform to_sensor,
            const float (*free)[COLUMNS], Evidence* evidence) {
  const i64 start = spans[blockIdx.y][0], stop = spans[blockIdx.y][1];
  FOR_EACH(offset, stop - start) {
    const i64 i = start + offset;
    const float3 p = points[i];
    const float3 point = make_float3(to_sensor(p, 0), to_sensor(p, 1), to_sensor(p, 2));
    const float distance = sqrtf(dot(point, point));
    const int2 pixel = pixel_of(point);
    const float beyond = free[pixel.y][pixel.x] - distance;
    const float margin = MARGIN + MARGIN_PER_METRE * distance;
    if (!(beyond > -margin)) continue;  // hidden, or not between two rays
    const int verdict = beyond > margin ? -1 : 1;
    Evidence& own = evidence[i];
    (verdict > 0 ? own.seen : own.passed) += 1 / (NEAR * NEAR + distance * distance);
    own.changes += own.last == -verdict;
    own.last = verdict;
  }
}
