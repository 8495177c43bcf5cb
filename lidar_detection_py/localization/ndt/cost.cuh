// The NDT cost's gradient and Hessian; layout.py gives the equations.
#include "localization/ndt/statistics.cuh"

constexpr int SUMS = 27;  // the gradient, then the Hessian's upper triangle

struct Stage { FIELDS(Stage) };
struct Result { FIELDS(Result) };
struct Job { FIELDS(Job) };

// A pose as whole cells and a float32 remainder, which is as exact anywhere on the map.
struct PoseInCells {
  float rotation[3][3], remainder[3];
  int cell[3];

  __device__ void set(const double (&pose)[3][4], double cell_size) {
    const double per_metre = 1 / cell_size;
    for (int a = 0; a < 3; ++a) {
      for (int b = 0; b < 3; ++b) rotation[a][b] = pose[a][b] * per_metre;
      const double sensor = fmin(fmax(pose[a][3] * per_metre, -1e9), 1e9);
      cell[a] = floor(sensor);
      remainder[a] = sensor - floor(sensor);
    }
  }
};

// One point against one of the eight voxels around it.
struct Pair {
  float3 arm;
  float time;
  float3 residual, gradient;  // the gradient is Ω e, before its weight
  float weight, curvature;
  const Voxel* voxel;  // or null
  int index;
  bool is_own;  // the point lies in this cell
};

__device__ inline Pair pair_up(const Job& job, const Stage& stage, const PoseInCells& pose, int row,
                               int corner) {
  const float4 raw = job.scan[row];
  const float lag = raw.w - job.time;
  const float3 point = deskew({raw.x, raw.y, raw.z}, lag, job.twist);

  float arm[3], in_cell[3], share = 1;
  i64 cell[3];
  bool is_own = true;
  for (int a = 0; a < 3; ++a) {
    arm[a] = dot(vector(pose.rotation[a]), point);
    const float from_centre = arm[a] + pose.remainder[a] - 0.5f;
    const float cells = floorf(from_centre);
    const float fraction = from_centre - cells;
    const int side = corner >> a & 1;
    share *= side ? fraction : 1 - fraction;
    is_own &= side == (fraction >= 0.5f);
    in_cell[a] = fraction + 0.5f - side;
    cell[a] = (i64)pose.cell[a] + (int)cells + side;
  }
  Pair pair{vector(arm), lag};
  pair.index = index_of(job.map, key_of(stage.level, cell[0], cell[1], cell[2]));
  pair.is_own = is_own;
  if (pair.index < 0) return pair;

  pair.voxel = job.map.voxels + pair.index;
  const Voxel voxel = *pair.voxel;
  const float* P = voxel.information;
  const float3 e = pair.residual = vector(in_cell) - vector(voxel.mean);
  pair.gradient = {dot(vector(P), e), dot({P[1], P[3], P[4]}, e), dot({P[2], P[4], P[5]}, e)};
  const float distance = dot(e, pair.gradient);
  const float falloff = 1 / (1 + stage.sharpness * distance / 4);
  pair.weight = share * falloff * falloff;
  pair.curvature = 0.5f * fminf(stage.sharpness * falloff, 1 / fmaxf(distance, 1e-9f));
  return pair;
}

// Adds the pair's Jᵀ g and Jᵀ H J, with J = [I, -[arm]x].
__device__ inline void accumulate(const Pair& pair, float* sums) {
  const float* P = pair.voxel->information;
  const float3 arm = pair.arm, g = pair.gradient, curved = pair.curvature * g;
  const float3 by_shift = pair.weight * g;
  const float3 by_rotation = cross(arm, by_shift);
  // The Hessian's rows by the point's position, then their products with the rotations u, v, w.
  const float3 x = pair.weight * (vector(P) - g.x * curved);
  const float3 y = pair.weight * (float3{P[1], P[3], P[4]} - g.y * curved);
  const float3 z = pair.weight * (float3{P[2], P[4], P[5]} - g.z * curved);
  const float3 xr = cross(arm, x), yr = cross(arm, y), zr = cross(arm, z);
  const float3 u = cross(arm, {xr.x, yr.x, zr.x});
  const float3 v = cross(arm, {xr.y, yr.y, zr.y});
  const float terms[SUMS] = {
      by_shift.x, by_shift.y, by_shift.z, by_rotation.x, by_rotation.y, by_rotation.z,
      x.x, x.y, x.z, xr.x, xr.y, xr.z,
      y.y, y.z, yr.x, yr.y, yr.z,
      z.z, zr.x, zr.y, zr.z,
      u.x, u.y, u.z,
      v.y, v.z,
      arm.x * yr.z - arm.y * xr.z};
  for (int k = 0; k < SUMS; ++k) sums[k] += terms[k];
}
