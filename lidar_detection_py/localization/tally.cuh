// Summing up a scan's matches, for fit.py to judge. Mirrors cpu_tally.py and layout.py.
#include "localization/vectors.cuh"
#include "localization/voxels.cuh"

constexpr int PATCHES = THREADS;
constexpr float ON_SURFACE = 0.1f, THICKEST = 0.1f;
constexpr float FIXED_POINT = 1 << 16;  // integers add up alike in any order

struct alignas(16) Match {
  float3 arm, force, normal;
  float distance, thickness, lag;
};

template <int SIZE>
__device__ inline void add_products(const float* row, float weight, float* triangle) {
#pragma unroll
  for (int a = 0, k = 0; a < SIZE; ++a)
#pragma unroll
    for (int b = a; b < SIZE; ++b) triangle[k++] += weight * row[a] * row[b];
}

__device__ inline void tally(const Match& match, float resolution, float* sums, u64* patches) {
  const float3 arm = match.arm, force = match.force, torque = cross(arm, force);
  const auto cube = [](float along) { return u64(floorf(along / 2) + (1 << 17)); };
  u64* patch = patches + scramble(cube(arm.x) << 40 | cube(arm.y) << 20 | cube(arm.z)) % PATCHES;
  const float wrench[] = {force.x, force.y, force.z, torque.x, torque.y, torque.z};
  for (int a = 0; a < 6; ++a) atomicAdd(patch + a * PATCHES, __float2ll_rn(wrench[a] * FIXED_POINT));

  const float3 normal = match.normal, moment = cross(arm, normal);
  const float row[] = {normal.x, normal.y, normal.z, moment.x, moment.y, moment.z};
  const float thickness = match.thickness * resolution, relative = thickness / THICKEST;
  const float weight = 1 / (1 + relative * relative), distance = fabsf(match.distance) * resolution;
  const bool fits = thickness >= 0 && distance <= ON_SURFACE + fminf(thickness, THICKEST);
  const bool is_ground = fabsf(normal.z) > STEEP;
  add_products<6>(row, fits * weight, sums);
  add_products<3>(row, weight, sums + 21);
  sums[27] += fits && is_ground, sums[28] += fits && !is_ground;
  sums[29] += match.thickness == SPARSE, sums[30] += fits * dot(arm, arm);
}

// Each thread of a block takes one patch, and leaves it empty for the next launch.
__device__ inline void add_scatter(u64* patches, float* sums) {
  float wrench[6];
  for (int a = 0; a < 6; ++a) {
    u64* sum = patches + a * PATCHES + threadIdx.x;
    wrench[a] = i64(__ldcg(sum)) / FIXED_POINT, *sum = 0;
  }
  add_products<6>(wrench, 1, sums);
}
