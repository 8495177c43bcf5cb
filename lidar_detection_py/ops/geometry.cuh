// The overlap of two boxes. geometry.py explains the method.
#include "compute/grid.cuh"
#include "ops/layout.py"

struct Footprint {
  FIELDS(Footprint)

  __device__ double area() const { return 4 * half_length * half_width; }
};

__device__ inline Footprint footprint(double x, double y, double length, double width, double yaw) {
  Footprint box;
  box.x = x;
  box.y = y;
  box.half_length = length / 2;
  box.half_width = width / 2;
  sincos(yaw, &box.sin, &box.cos);
  return box;
}

__device__ inline Footprint footprint(const Table& boxes, int row, bool rotated = true) {
  // Reading the yaw last saves registers, so that one more block of `pairwise` fits a processor.
  return footprint(boxes(row, BOX_X), boxes(row, BOX_Y), boxes(row, BOX_LENGTH),
                   boxes(row, BOX_WIDTH), rotated ? boxes(row, BOX_YAW) : 0);
}

// Returns a radius that holds the whole footprint, or 0 if it can overlap nothing.
__device__ inline float radius_of(const Table& boxes, int row, bool rotated = true) {
  const double length = boxes(row, BOX_LENGTH);
  const double width = boxes(row, BOX_WIDTH);
  const double yaw = rotated ? boxes(row, BOX_YAW) : 0;
  const bool is_finite = isfinite(boxes(row, BOX_X) + boxes(row, BOX_Y) + length * width + yaw);
  if (!(length > 0 && width > 0 && is_finite)) return 0;
  return SAFE_HALF * hypotf(length, width) + 1e-18f;  // so that its square is never 0 as a float
}

__device__ inline double clamp(double value, double limit) {
  return fmin(fmax(value, -limit), limit);
}

// Returns the integral of y over x along one edge, with both clamped to box a.
__device__ inline double area_under(double x0, double y0, double x1, double y1,
                                    const Footprint& a) {
  const double start = clamp(x0, a.half_length);
  const double end = clamp(x1, a.half_length);
  if (start == end) return 0;
  const double slope = (y1 - y0) / (x1 - x0);
  const double y_start = y0 + slope * (start - x0);
  const double y_end = y0 + slope * (end - x0);
  const double low = fmin(y_start, y_end);
  const double high = fmax(y_start, y_end);
  const double bottom = clamp(low, a.half_width);
  const double top = clamp(high, a.half_width);
  if (bottom == top) return (end - start) * top;
  // y is uniform between low and high, so its clamped mean has two flat parts and a ramp.
  const double flat = (high - top) * top + (bottom - low) * bottom;
  const double ramp = (top - bottom) * (top + bottom) / 2;
  return (end - start) * (flat + ramp) / (high - low);
}

// Not inlined, so that every kernel rounds alike and NMS agrees with the IoU matrix to the bit.
__device__ __noinline__ double overlap_area(const Footprint a, const Footprint b) {
  // b in a's frame: its centre, its yaw, and its half axes u (along) and v (across).
  const double dx = b.x - a.x, dy = b.y - a.y;
  const double x = dx * a.cos + dy * a.sin;
  const double y = dy * a.cos - dx * a.sin;
  const double cos = b.cos * a.cos + b.sin * a.sin;
  const double sin = __dmul_rn(b.sin, a.cos) - __dmul_rn(b.cos, a.sin);  // exactly 0 if parallel
  const double ux = cos * b.half_length, uy = sin * b.half_length;
  const double vx = -sin * b.half_width, vy = cos * b.half_width;

  // A separating axis makes the answer exactly 0.
  if (fabs(x) >= a.half_length + fabs(ux) + fabs(vx)) return 0;
  if (fabs(y) >= a.half_width + fabs(uy) + fabs(vy)) return 0;
  const double a_along_b = fabs(cos) * a.half_length + fabs(sin) * a.half_width;
  const double a_across_b = fabs(sin) * a.half_length + fabs(cos) * a.half_width;
  if (fabs(x * cos + y * sin) >= b.half_length + a_along_b) return 0;
  if (fabs(y * cos - x * sin) >= b.half_width + a_across_b) return 0;

  const double x0 = x + ux + vx, y0 = y + uy + vy;  // b's corners, clockwise
  const double x1 = x + ux - vx, y1 = y + uy - vy;
  const double x2 = x - ux - vx, y2 = y - uy - vy;
  const double x3 = x - ux + vx, y3 = y - uy + vy;
  const double area = area_under(x0, y0, x1, y1, a) + area_under(x1, y1, x2, y2, a) +
                      area_under(x2, y2, x3, y3, a) + area_under(x3, y3, x0, y0, a);
  return fmin(fmax(area, 0.0), fmin(a.area(), b.area()));
}

// Returns the intersection over union of two areas or volumes.
__device__ inline float over_union(double shared, double size_a, double size_b) {
  const double ratio = shared / (size_a + size_b - shared);  // NaN where the sizes overflow
  return ratio > 0 ? fmin(ratio, 1.0) : 0;
}

__device__ inline float iou(const Footprint& a, const Footprint& b) {
  return over_union(overlap_area(a, b), a.area(), b.area());
}
