// Three-vectors, deskewing, and adding up 32 sums at once.
#include "compute/grid.cuh"

__device__ inline float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ inline float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ inline float3 operator*(float s, float3 a) { return {s * a.x, s * a.y, s * a.z}; }
__device__ inline float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ inline float3 cross(float3 a, float3 b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
__device__ inline float3 vector(const float* v) { return {v[0], v[1], v[2]}; }
__device__ inline void store(float3 a, float* v) { v[0] = a.x, v[1] = a.y, v[2] = a.z; }

// Returns exp(lag twist) point, to the third order.
__device__ inline float3 deskew(float3 point, float lag, const float* twist) {
  const float3 spin = vector(twist + 3);
  const float3 first = lag * (vector(twist) + cross(spin, point));
  const float3 second = lag / 2 * cross(spin, first);
  return point + first + second + lag / 3 * cross(spin, second);
}

// Leaves in each lane the warp's total of the sum with that lane's number, in 31 shuffles.
__device__ inline float transpose_sums(float (&sums)[32]) {
#pragma unroll
  for (int half = 16; half; half /= 2) {
    const bool upper = lane() & half;
#pragma unroll
    for (int k = 0; k < 16; ++k)
      if (k < half) {
        const float kept = upper ? sums[k + half] : sums[k], sent = upper ? sums[k] : sums[k + half];
        sums[k] = kept + __shfl_xor_sync(ALL_LANES, sent, half);
      }
  }
  return sums[0];
}

// Adds up each lane's value over the warps of a block, always in the same order.
__device__ inline float sum_over_warps(float value) {
  __shared__ float by_warp[WARPS][32];
  __syncthreads();
  by_warp[threadIdx.x / 32][lane()] = value;
  __syncthreads();
  float total = 0;
  for (int warp = 0; warp < WARPS; ++warp) total += by_warp[warp][lane()];
  return total;
}
