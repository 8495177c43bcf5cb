// Summing up a scan's matches, for fit.py to judge.
#include "localization/maps/voxels.cuh"
#include "localization/ndt/layout.py"
#include "localization/ndt/vectors.cuh"

constexpr float FIXED_POINT = 1 << 16;  // integers add up alike in any order

struct alignas(16) Match { FIELDS(Match) };
struct Statistics { FIELDS(Statistics) };

// Adds weight * row * rowᵀ to an upper triangle.
template <int SIZE>
__device__ inline void add_products(const float* row, float weight, float* triangle) {
#pragma unroll
  for (int a = 0, k = 0; a < SIZE; ++a)
#pragma unroll
    for (int b = a; b < SIZE; ++b) triangle[k++] += weight * row[a] * row[b];
}

__device__ inline void add_to_patch(const Match& match, u64* patches) {
  const float3 arm = vector(match.arm), by_shift = vector(match.gradient);
  const float3 by_rotation = cross(arm, by_shift);
  const auto cube = [](float along) { return u64(floorf(along / 2) + (1 << 17)); };
  u64* patch = patches + scramble(cube(arm.x) << 40 | cube(arm.y) << 20 | cube(arm.z)) % PATCHES;
  const float gradient[] = {by_shift.x,    by_shift.y,    by_shift.z,
                            by_rotation.x, by_rotation.y, by_rotation.z};
  for (int a = 0; a < 6; ++a)
    atomicAdd(patch + a * PATCHES, __float2ll_rn(gradient[a] * FIXED_POINT));
}

__device__ inline void add_match(const Match& match, float resolution, Statistics& sums) {
  const float3 arm = vector(match.arm), normal = vector(match.normal);
  const float thickness = match.thickness * resolution;
  const float tolerance = INLIER_DISTANCE + fminf(thickness, THICKEST);
  const bool is_inlier = thickness >= 0 && fabsf(match.residual) * resolution <= tolerance;
  const bool is_level = fabsf(normal.z) > STEEP;
  sums.ground_inliers += is_inlier && is_level;
  sums.structure_inliers += is_inlier && !is_level;
  sums.in_sparse_cells += match.thickness == SPARSE;
  sums.in_empty_cells += match.thickness == EMPTY;

  const float weight = 1 / (1 + thickness * thickness / (THICKEST * THICKEST));
  const float3 by_rotation = cross(arm, normal);
  const float jacobian[] = {normal.x,      normal.y,      normal.z,
                            by_rotation.x, by_rotation.y, by_rotation.z};
  const float position[] = {1, arm.x, arm.y, arm.z};
  add_products<6>(jacobian, is_inlier * weight, sums.inlier_information);
  add_products<3>(jacobian, weight, sums.matched_normals);
  add_products<4>(position, is_inlier * weight, sums.inlier_moments);
}

// Each thread of a block takes one patch, and leaves it empty for the next launch.
__device__ inline void add_patch_scatter(u64* patches, float* triangle) {
  float gradient[6];
  for (int a = 0; a < 6; ++a) {
    u64* sum = patches + a * PATCHES + threadIdx.x;
    gradient[a] = i64(__ldcg(sum)) / FIXED_POINT;
    *sum = 0;
  }
  add_products<6>(gradient, 1, triangle);
}
