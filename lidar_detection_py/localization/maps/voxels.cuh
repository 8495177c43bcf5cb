// Looking cells up in a voxel map.
#include "compute/grid.cuh"
#include "localization/maps/layout.py"

struct alignas(16) Slot { FIELDS(Slot) };
struct alignas(16) Voxel { FIELDS(Voxel) };
struct Map { FIELDS(Map) };

// Returns a cell's key, or EMPTY for one that no map can hold.
__device__ inline i64 key_of(int level, i64 x, i64 y, i64 z) {
  x += BIAS, y += BIAS, z += BIAS;
  if ((x | y | z) >> AXIS_BITS) return EMPTY;
  return (((i64)level << AXIS_BITS | x) << AXIS_BITS | y) << AXIS_BITS | z;
}

// Returns a cell's place among the voxels, or EMPTY or SPARSE.
__device__ inline int index_of(const Map& map, i64 key) {
  for (i64 at = scramble(key) & map.slot_mask;; at = (at + 1) & map.slot_mask) {
    const Slot slot = map.slots[at];
    if (slot.key == key || slot.key == EMPTY) return slot.index;
  }
}
