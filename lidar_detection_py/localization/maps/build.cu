// Building a voxel map: number the occupied cells, sum their points' moments, and shape each voxel.
#include "localization/maps/voxels.cuh"

struct Shaping { FIELDS(Shaping) };
struct Recipe { FIELDS(Recipe) };

// Gives a point in fractions of a fine cell. Returns false for what is no real return.
__device__ bool quantize(const Table& points, int i, const Recipe& recipe, i64* fixed) {
  double size = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const double value = points(i, axis);
    size += fabs(value);
    fixed[axis] = floor((value - recipe.origin[axis]) * recipe.steps_per_metre);
  }
  return size > 0 && isfinite(size);
}

__device__ i64 key_at(int level, const i64* fixed) {
  const int shift = FRACTION_BITS + level;
  return key_of(level, fixed[0] >> shift, fixed[1] >> shift, fixed[2] >> shift);
}

// Numbers the voxels that hold points. Gives up once `count` passes `most`.
KERNEL claim(Table points, Recipe recipe, Map map, int* count, int most) {
  FOR_EACH(i, points.rows) {
    i64 fixed[3];
    if (!quantize(points, i, recipe, fixed)) continue;
    for (int level = 0; level < LEVELS; ++level) {
      const i64 key = key_at(level, fixed);
      for (i64 at = scramble(key) & map.slot_mask;; at = (at + 1) & map.slot_mask) {
        i64 before = __ldcg(&map.slots[at].key);
        if (before == key) break;
        if (*(volatile int*)count > most) return;
        if (before == EMPTY) before = atomicCAS((u64*)&map.slots[at].key, (i64)EMPTY, key);
        if (before == EMPTY) map.slots[at].index = atomicAdd(count, 1);
        if (before == EMPTY || before == key) break;
      }
    }
  }
}

KERNEL accumulate(Table points, Recipe recipe, Map map, u64* moments) {
  FOR_EACH(i, points.rows) {
    i64 fixed[3];
    if (!quantize(points, i, recipe, fixed)) continue;
    for (int level = 0; level < LEVELS; ++level) {
      u64* sums = moments + (i64)index_of(map, key_at(level, fixed)) * MOMENTS;
      u64 p[3];
      for (int axis = 0; axis < 3; ++axis) p[axis] = fixed[axis] >> level & ((1 << FRACTION_BITS) - 1);
      atomicAdd(sums++, 1);
      for (int a = 0; a < 3; ++a) atomicAdd(sums++, p[a]);
      for (int a = 0; a < 3; ++a)
        for (int b = a; b < 3; ++b) atomicAdd(sums++, p[a] * p[b]);
    }
  }
}

// Returns the largest eigenvalue of a positive definite matrix, found by squaring it repeatedly.
__device__ double dominant(const double (&matrix)[3][3], double* vector) {
  double m[3][3];
  memcpy(m, matrix, sizeof m);
  for (int round = 0; round < 10; ++round) {
    const double trace = m[0][0] + m[1][1] + m[2][2], scale = 1 / (trace * trace);
    double square[3][3];
    for (int a = 0; a < 3; ++a)
      for (int b = 0; b < 3; ++b)
        square[a][b] = (m[a][0] * m[b][0] + m[a][1] * m[b][1] + m[a][2] * m[b][2]) * scale;
    memcpy(m, square, sizeof m);
  }
  int row = 0;
  for (int a = 1; a < 3; ++a) row = m[a][a] > m[row][row] ? a : row;
  const double scale = rnorm3d(m[row][0], m[row][1], m[row][2]);
  double value = 0;
  for (int a = 0; a < 3; ++a) vector[a] = m[row][a] * scale;
  for (int a = 0; a < 3; ++a)
    for (int b = 0; b < 3; ++b) value += vector[a] * matrix[a][b] * vector[b];
  return value;
}

KERNEL shape(Map map, const i64* moments, Recipe recipe, int* fine_voxels) {
  FOR_EACH(at, map.slot_mask + 1) {
    Slot& slot = map.slots[at];
    if (slot.key == EMPTY) continue;
    const bool is_fine = slot.key >> 3 * AXIS_BITS == 0;
    const Shaping shaping = is_fine ? recipe.fine : recipe.coarse;
    const i64* sums = moments + slot.index * MOMENTS;
    const double count = sums[0], unit = 1.0 / (1 << FRACTION_BITS);
    if (count < shaping.fewest_points) {
      slot.index = SPARSE;
      continue;
    }

    const double added = shaping.floor + shaping.widening / count;
    double covariance[3][3], adjugate[3][3], determinant = 0;
    for (int a = 0, k = 4; a < 3; ++a)
      for (int b = a; b < 3; ++b, ++k) {
        const double scatter = sums[k] - (double)sums[1 + a] * sums[1 + b] / count;
        covariance[a][b] = covariance[b][a] = scatter * unit * unit / (count - 1) + (a == b ? added : 0);
      }
    for (int a = 0; a < 3; ++a)
      for (int b = 0; b < 3; ++b) {
        const int a1 = (a + 1) % 3, a2 = (a + 2) % 3, b1 = (b + 1) % 3, b2 = (b + 2) % 3;
        adjugate[a][b] = covariance[a1][b1] * covariance[a2][b2] - covariance[a1][b2] * covariance[a2][b1];
      }
    for (int a = 0; a < 3; ++a) determinant += covariance[0][a] * adjugate[0][a];
    double normal[3], longest[3];
    const double smallest_variance = determinant / dominant(adjugate, normal);
    const double largest_variance = dominant(covariance, longest);
    const double trace = covariance[0][0] + covariance[1][1] + covariance[2][2];
    const double middle_variance = trace - largest_variance - smallest_variance;
    const double thickness = sqrt(fmax(smallest_variance - added, 0.0));
    const double width = sqrt(fmax(middle_variance - added, 0.0));
    if (count < shaping.fewest_in_clutter && width < fmax((double)LEAST_WIDTH, FLATNESS * thickness)) {
      slot.index = SPARSE;
      continue;
    }

    if (is_fine) atomicAdd(fine_voxels, 1);
    const double deducted = shaping.sliding / largest_variance;
    Voxel voxel{};
    for (int a = 0, k = 0; a < 3; ++a) {
      voxel.mean[a] = (sums[1 + a] / count + 0.5) * unit;
      voxel.normal[a] = normal[a];
      for (int b = a; b < 3; ++b)
        voxel.information[k++] = adjugate[a][b] / determinant - (a == b ? deducted : 0);
    }
    voxel.thickness = thickness;
    voxel.count = count;
    voxel.deducted = deducted;
    map.voxels[slot.index] = voxel;
  }
}
