// The hashed voxel map. Mirrors layout.py.
#include "compute/grid.cuh"

constexpr int LEVELS = 4, AXIS_BITS = 20, BIAS = 1 << (AXIS_BITS - 1), FRACTION_BITS = 10;
constexpr i64 EMPTY = -1, SPARSE = -2;
constexpr float STEEP = 0.8f;

struct alignas(16) Slot {
  i64 key, index;
};

struct alignas(16) Voxel {
  float mean[3], information[6], normal[3], thickness, count, unused[2];
};

struct Map {
  Slot* slots;
  i64 slot_mask;
  Voxel* voxels;
};

__device__ inline i64 key_of(int level, i64 x, i64 y, i64 z) {
  x += BIAS, y += BIAS, z += BIAS;
  if ((x | y | z) >> AXIS_BITS) return EMPTY;
  return (((i64)level << AXIS_BITS | x) << AXIS_BITS | y) << AXIS_BITS | z;
}

__device__ inline int index_of(const Map& map, i64 key) {
  for (i64 at = scramble(key) & map.slot_mask;; at = (at + 1) & map.slot_mask) {
    const Slot slot = map.slots[at];
    if (slot.key == key || slot.key == EMPTY) return slot.index;
  }
}
