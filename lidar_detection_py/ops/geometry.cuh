// The overlap of two boxes. Mirrors geometry.py, which explains the method.
#include "compute/grid.cuh"

struct Footprint {
  double x, y, half_length, half_width, cos, sin;

  __device__ double area() const { return 4 * half_length * half_width; }
};

__device__ inline Footprint footprint(double x, double y, double length, double width, double yaw) {
  Footprint box{x, y, length / 2, width / 2};
  sincos(yaw, &box.sin, &box.cos);
  return box;
}

__device__ inline Footprint footprint(const Table& boxes, int row, bool rotated = true) {
  return footprint(boxes(row, 0), boxes(row, 1), boxes(row, 3), boxes(row, 4),
                   rotated ? boxes(row, 6) : 0);
}

// Returns a radius that holds the whole footprint, or 0 if it can overlap nothing.
__device__ inline float radius_of(const Table& boxes, int row, bool rotated = true) {
  const double length = boxes(row, 3), width = boxes(row, 4);
  const double all = boxes(row, 0) + boxes(row, 1) + length * width + (rotated ? boxes(row, 6) : 0);
  if (!(length > 0 && width > 0 && isfinite(all))) return 0;
  return 0.50001f * hypotf(length, width) + 1e-18f;
}

__device__ inline double clamp(double value, double limit) {
  return fmin(fmax(value, -limit), limit);
}

__device__ inline double area_under(double x0, double y0, double x1, double y1, const Footprint& a) {
  const double start = clamp(x0, a.half_length), end = clamp(x1, a.half_length);
  if (start == end) return 0;
  const double slope = (y1 - y0) / (x1 - x0);
  const double first = y0 + slope * (start - x0), last = y0 + slope * (end - x0);
  const double low = fmin(first, last), high = fmax(first, last);
  const double bottom = clamp(low, a.half_width), top = clamp(high, a.half_width);
  if (bottom == top) return (end - start) * top;
  const double outside = (high - top) * top + (bottom - low) * bottom;
  return (end - start) * (outside + (top - bottom) * (top + bottom) / 2) / (high - low);
}

// Not inlined, so that every kernel rounds alike and NMS agrees with the IoU matrix to the bit.
__device__ __noinline__ double overlap_area(const Footprint a, const Footprint b) {
  const double dx = b.x - a.x, dy = b.y - a.y;
  const double x = dx * a.cos + dy * a.sin, y = dy * a.cos - dx * a.sin;
  const double c = b.cos * a.cos + b.sin * a.sin;
  const double s = __dmul_rn(b.sin, a.cos) - __dmul_rn(b.cos, a.sin);  // exactly 0 if parallel
  const double ux = c * b.half_length, uy = s * b.half_length;
  const double vx = -s * b.half_width, vy = c * b.half_width;
  if (fabs(x) >= a.half_length + fabs(ux) + fabs(vx) ||
      fabs(y) >= a.half_width + fabs(uy) + fabs(vy) ||
      fabs(x * c + y * s) >= b.half_length + fabs(c) * a.half_length + fabs(s) * a.half_width ||
      fabs(y * c - x * s) >= b.half_width + fabs(s) * a.half_length + fabs(c) * a.half_width)
    return 0;
  const double x0 = x + ux + vx, x1 = x + ux - vx, x2 = x - ux - vx, x3 = x - ux + vx;
  const double y0 = y + uy + vy, y1 = y + uy - vy, y2 = y - uy - vy, y3 = y - uy + vy;
  const double area = area_under(x0, y0, x1, y1, a) + area_under(x1, y1, x2, y2, a) +
                      area_under(x2, y2, x3, y3, a) + area_under(x3, y3, x0, y0, a);
  return fmin(fmax(area, 0.0), fmin(a.area(), b.area()));
}

__device__ inline float over_union(double shared, double size_a, double size_b) {
  const double ratio = shared / (size_a + size_b - shared);  // NaN where the sizes overflow
  return ratio > 0 ? fmin(ratio, 1.0) : 0;
}

__device__ inline float iou(const Footprint& a, const Footprint& b) {
  return over_union(overlap_area(a, b), a.area(), b.area());
}
