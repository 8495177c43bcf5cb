// Summing the points of many scans by voxel.
#include "localization/maps/voxels.cuh"
#include "mapping/fusion/scan.cuh"

struct Cell { FIELDS(Cell) };
struct Tally { FIELDS(Tally) };

// Returns the key's cell, and takes a free slot for it if it is new.
__device__ Cell& claim(Cell* cells, int slots, i64 key, Tally* tally) {
  for (int at = scramble(key) & (slots - 1);; at = (at + 1) & (slots - 1)) {
    const i64 before = atomicCAS((u64*)&cells[at].key, (i64)EMPTY, key);
    if (before == EMPTY) atomicAdd(&tally->cells, 1);
    if (before == EMPTY || before == key) return cells[at];
  }
}

KERNEL add_points(Scan scan, Transform to_cells, Cell* cells, int slots, Tally* tally) {
  FOR_EACH(i, *scan.count) {
    const float3 point = scan[i];
    i64 corner[3];
    u64 steps[3];
    for (int axis = 0; axis < 3; ++axis) {
      const double value = to_cells(point, axis);
      corner[axis] = floor(value);
      steps[axis] = (value - corner[axis]) * (STEPS_PER_CELL - 1);
    }
    const i64 key = key_of(0, corner[0], corner[1], corner[2]);
    if (key == EMPTY) {
      atomicOr(&tally->beyond_keys, 1);
      continue;
    }
    Cell& cell = claim(cells, slots, key, tally);
    for (int axis = 0; axis < 3; ++axis) atomicAdd(&cell.steps[axis], steps[axis]);
    atomicAdd(&cell.count, 1);
  }
}

// Writes out the cells in use: their keys, and their sums of x, y, z and 1.
KERNEL list_cells(const Cell* cells, int slots, int* listed, i64* keys, double (*sums)[4]) {
  FOR_EACH(at, slots) {
    const Cell cell = cells[at];
    if (cell.key == EMPTY) continue;
    const int row = atomicAdd(listed, 1);
    keys[row] = cell.key;
    for (int axis = 0; axis < 3; ++axis) {
      const i64 corner = (cell.key >> AXIS_BITS * (2 - axis) & (2 * BIAS - 1)) - BIAS;
      // The middle of the step, so that the mean lies inside the cell.
      const double within = (cell.steps[axis] + 0.5 * cell.count) / STEPS_PER_CELL;
      sums[row][axis] = corner * (double)cell.count + within;
    }
    sums[row][3] = cell.count;
  }
}
