// The ground under each patch. The twin of cpu_ground.py. One warp works on each patch.
#include "compute/grid.cuh"
#include "detection/obstacles/layout.py"

struct Scene { FIELDS(Scene) };
struct Patch { FIELDS(Patch) };
struct Column { FIELDS(Column) };
struct Member { FIELDS(Member) };
struct Piece { FIELDS(Piece) };
struct Bounds { FIELDS(Bounds) };
struct Counts { FIELDS(Counts) };
struct Job { FIELDS(Job) };

constexpr u64 NO_KEY = ~0ull;
constexpr float FAR = 1e9f;

#define FOR_EACH_PATCH(k, job) \
  for (int k = warp_index(), count = job.counts->patches; k < count; k += warp_count())

// One coordinate of a point after a transform, given that row of its matrix.
__device__ inline float transformed(const float* row, float x, float y, float z) {
  return row[0] * x + row[1] * y + row[2] * z + row[3];
}

__device__ inline float sensor_height(const Scene& scene) { return scene.T_level_sensor[2][3]; }

__device__ inline int patch_of(int cell) {
  return cell / COLUMN_SIDE / PATCH_WIDTH * PATCH_SIDE + cell % COLUMN_SIDE / PATCH_WIDTH;
}

// A key that sorts by the value, and then by the index, which is its low half.
__device__ inline u64 sort_key(float value, int index) {
  const unsigned bits = __float_as_uint(value);
  return (u64)(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | index;
}

// Returns the index in the warp's least key, or NONE if all are NO_KEY.
__device__ inline int warp_best(u64 key) {
  for (int step = 16; step; step /= 2) key = min(key, __shfl_xor_sync(ALL_LANES, key, step));
  return (int)key;
}

__device__ inline float length_of(float x, float y) { return sqrtf(x * x + y * y); }

__device__ inline float distance(const Patch& a, const Patch& b) {
  return length_of(b.x - a.x, b.y - a.y);
}

// Shares the patches up to `window` from one among the lanes, and visits those with points.
template <int window, class Visit>
__device__ inline void for_neighbours(const Patch* patches, int index, Visit visit) {
  constexpr int side = 2 * window + 1;
#pragma unroll
  for (int k = lane(); k < side * side; k += 32) {
    const Patch other = patches[index + (k / side - window) * PATCH_SIDE + k % side - window];
    if (other.footing != EMPTY) visit(other);
  }
}

// Moves the points to the level frame, and finds their cells and each patch's lowest point.
__device__ void level_points(const Job& job) {
  const Scene& scene = job.scene;
  int in_reach = 0;
  FOR_EACH(i, job.points.rows) {
    const float x = job.points(i, 0), y = job.points(i, 1), z = job.points(i, 2);
    const float squared_range = x * x + y * y + z * z;
    bool is_in_body = true;
    for (const auto& row : scene.body) is_in_body &= fabsf(transformed(row, x, y, z)) <= 1;
    if (is_in_body || !(squared_range > scene.min_squared_range && squared_range < REACH * REACH)) {
      job.cells[i] = NONE;
      continue;
    }
    const auto& T = scene.T_level_sensor;
    const float4 p{transformed(T[0], x, y, z), transformed(T[1], x, y, z),
                   transformed(T[2], x, y, z)};
    const float scale = GRID_SCALE / sqrtf(length_of(p.x, p.y) + GRID_CORE);
    const int cell =
        int(p.y * scale + COLUMN_SIDE / 2) * COLUMN_SIDE + int(p.x * scale + COLUMN_SIDE / 2);
    job.levelled[i] = p;
    job.cells[i] = cell;
    u64* lowest = &job.lowest[patch_of(cell)];
    if (sort_key(p.z, i) < __ldcg(lowest)) atomicMin(lowest, sort_key(p.z, i));
    ++in_reach;
  }
  in_reach = rank_threads(in_reach).total;
  if (threadIdx.x == 0) atomicAdd(&job.counts->points, in_reach);
}

// Gives each patch its lowest point, and finds whether a surface rises from it.
__device__ void start_patches(const Job& job) {
  FOR_EACH(i, job.points.rows) {
    if (job.cells[i] == NONE) continue;
    const int index = patch_of(job.cells[i]);
    const int lowest = (int)job.lowest[index];
    const float4 p = job.levelled[i], foot = job.levelled[lowest];
    Patch& patch = job.patches[index];
    if (i == lowest) {
      patch.x = p.x;
      patch.y = p.y;
      patch.z = p.z;
      patch.footing = RAISED;
      job.used_patches[atomicAdd(&job.counts->patches, 1)] = index;
    }
    const float rise = p.z - foot.z;
    const bool is_steep = length_of(p.x - foot.x, p.y - foot.y) < UPRIGHT_LEAN * rise;
    if (is_steep && rise > job.scene.min_height && rise < UPRIGHT_HEIGHT) patch.is_upright = 1;
  }
}

// Tells a reflection in a wet road or a shiny floor: few patches near it are as low.
__device__ bool is_sunken(const Patch* patches, int index, float min_height) {
  const Patch patch = patches[index];
  if (fabsf(patch.z) < ON_PLANE * min_height) return false;
  int alike = 0, above = 0;
  for_neighbours<SUNKEN_WINDOW>(patches, index, [&](const Patch& other) {
    const float limit = STEP * min_height + STEEPEST * distance(patch, other);
    alike += fabsf(other.z - patch.z) <= limit;
    // What is above the dominant plane may be an obstacle, and proves nothing.
    above += other.z - patch.z > limit && other.z < ON_PLANE * min_height;
  });
  return warp_sum(above - alike) >= 0;
}

// Tells the roof of the lidar's own vehicle. It is no obstacle, and no ground for others.
__device__ bool is_roof(const Patch* patches, int index, const Scene& scene) {
  const Patch patch = patches[index];
  const bool is_near =
      length_of(patch.x, patch.y) < ROOF_REACH && patch.z > HILL && patch.z < sensor_height(scene);
  if (patch.is_upright || !is_near) return false;
  int level = 0;
  for_neighbours<ROOF_WINDOW>(patches, ORIGIN_PATCH, [&](const Patch& other) {
    level += fabsf(other.z - patch.z) < ON_PLANE * scene.min_height && !other.is_upright;
  });
  return warp_sum(level) >= FEWEST_ROOF_PATCHES;
}

// Returns by how much a run may rise or fall from one patch to the next. Along the line of sight it
// may hardly fall, or it would cross an obstacle's shadow.
__device__ inline float leeway(const Patch& patch, const Patch& other, float step) {
  if (other.z > patch.z) return step + RUN_CLIMB * distance(patch, other);
  const float across = fabsf(patch.x * other.y - patch.y * other.x) / length_of(patch.x, patch.y);
  return ROUGHNESS * step + RUN_FALL * across;
}

struct Run {
  float length;
  bool is_walled;
};

// Follows a smooth surface from a patch, in one direction of the grid.
__device__ Run run_from(const Patch* patches, int start, int forward, int sideways, float step) {
  int index = start;
  float length = 0;
  for (int steps = 0; steps < RUN_STEPS && length < LONG_RUN; ++steps) {
    const Patch patch = patches[index];
    int smoothest = NONE;
    float least_rise = FAR;
    for (int turn = -1; turn <= 1; ++turn) {
      const Patch other = patches[index + forward + turn * sideways];
      const float rise = fabsf(other.z - patch.z);
      if (other.footing != EMPTY && rise < fminf(least_rise, leeway(patch, other, step))) {
        smoothest = index + forward + turn * sideways;
        least_rise = rise;
      }
    }
    if (smoothest == NONE) break;
    index = smoothest;
    if (patches[index].is_upright) return {length, true};
    length = distance(patches[start], patches[index]);
  }
  return {length, false};
}

// Tells ground from the top or underside of an obstacle.
__device__ bool is_seed(const Patch* patches, int index, const Scene& scene) {
  const Patch patch = patches[index];
  if (fabsf(patch.z) < ON_PLANE * scene.min_height) return true;
  const float reach = length_of(patch.x, patch.y);
  const bool is_ceiling = patch.z > fmaxf(sensor_height(scene), 0) + STEEPEST * reach;
  if (patch.is_upright || is_ceiling) return false;
  const float step = STEP * scene.min_height;
  bool is_level = patch.z < ON_PLANE * scene.min_height + PLANE_ERROR * reach;
  bool is_too_steep = false;
  for_neighbours<WINDOW>(patches, index, [&](const Patch& other) {
    if (other.footing == SUNKEN) return;
    const float rise = patch.z - other.z - step;
    is_too_steep |= rise > STEEPEST * distance(patch, other);
    is_level &= rise <= 0;
  });
  if (__any_sync(ALL_LANES, is_too_steep)) return false;
  const bool is_hilly = (patch.z > HILL && patch.z < STEEPEST * reach) || patch.z < VALLEY;
  if (__all_sync(ALL_LANES, is_level) || is_hilly || reach > RUN_REACH) return true;
  // Lanes 0 and 1 run both ways along x, and lanes 2 and 3 along y.
  const int forward = lane() & 2 ? PATCH_SIDE : 1, sideways = lane() & 2 ? 1 : PATCH_SIDE;
  const Run run = run_from(patches, index, lane() & 1 ? -forward : forward, sideways, step);
  const float length = run.length + __shfl_xor_sync(ALL_LANES, run.length, 1);
  const bool is_lane = __shfl_xor_sync(ALL_LANES, (int)run.is_walled, 1) && run.is_walled;
  return __any_sync(ALL_LANES, length >= (is_lane ? NARROWEST_LANE : LONG_RUN));
}

struct Ground {
  float z, slope;
};

// Takes a patch's ground from the least-squares plane of the seeds round it.
__device__ Ground fit_to_seeds(const Patch* patches, int index, float min_height) {
  constexpr float spread = SHORT_SPREAD * SHORT_SPREAD;
  const Patch patch = patches[index];
  float total = 0, sx = 0, sy = 0, sz = 0, sxx = 0, sxy = 0, syy = 0, sxz = 0, syz = 0;
  for_neighbours<WINDOW>(patches, index, [&](const Patch& other) {
    const float x = other.x - patch.x, y = other.y - patch.y, z = other.z - patch.z;
    const bool is_overhead = z > STEP * min_height + STEEPEST * distance(patch, other);
    if (other.footing != SEED || (is_overhead && patch.footing == RAISED)) return;
    const float squared_distance = x * x + y * y + spread;
    const float weight = 1 / (squared_distance * squared_distance);
    total += weight;
    sx += weight * x;
    sy += weight * y;
    sz += weight * z;
    sxx += weight * x * x;
    sxy += weight * x * y;
    syy += weight * y * y;
    sxz += weight * x * z;
    syz += weight * y * z;
  });
  total = warp_sum(total);
  // With no ground in sight, the patch has a glimpse of it or is wholly above it.
  if (!total) return {fminf(0, patch.z < min_height ? patch.z : patch.z - 2 * min_height), 0};
  const auto mean = [=](float sum) { return warp_sum(sum) / total; };
  const float x = mean(sx), y = mean(sy), z = mean(sz);
  const float xx = mean(sxx) - x * x + spread;
  const float xy = mean(sxy) - x * y;
  const float yy = mean(syy) - y * y + spread;
  const float xz = mean(sxz) - x * z;
  const float yz = mean(syz) - y * z;
  const float determinant = xx * yy - xy * xy;
  const float slope_x = (xz * yy - yz * xy) / determinant;
  const float slope_y = (yz * xx - xz * xy) / determinant;
  const float rise = z - slope_x * x - slope_y * y;
  return {patch.z + (patch.footing == SUNKEN ? rise : fminf(rise, 0)),
          fminf(length_of(slope_x, slope_y), STEEPEST)};
}

// Returns the steepest slope from a seed to those next to it.
__device__ float slope_at(const Patch* patches, int index) {
  const Patch seed = patches[index];
  float slope = 0;
  for_neighbours<1>(patches, index, [&](const Patch& other) {
    if (other.footing == SEED)
      slope = fabsf(other.z - seed.z) / (distance(seed, other) + SHORT_BASE);
  });
  for (int step = 16; step; step /= 2)
    slope = fmaxf(slope, __shfl_xor_sync(ALL_LANES, slope, step));
  return fminf(slope, STEEPEST);
}

// Neither of these two changes a footing in a way that the same stage can tell.
__device__ void mark_sunken(const Job& job) {
  FOR_EACH_PATCH(k, job) {
    const int index = job.used_patches[k];
    if (is_sunken(job.patches, index, job.scene.min_height) && !lane())
      job.patches[index].footing = SUNKEN;
  }
}

__device__ void mark_seeds(const Job& job) {
  FOR_EACH_PATCH(k, job) {
    const int index = job.used_patches[k];
    if (job.patches[index].footing == SUNKEN) continue;
    int footing = RAISED;
    if (is_roof(job.patches, index, job.scene)) footing = ROOF;
    else if (is_seed(job.patches, index, job.scene)) footing = SEED;
    if (!lane()) job.patches[index].footing = footing;
  }
}

// Gives each patch its ground, and the slope at which that may rise.
__device__ void place_ground(const Job& job) {
  FOR_EACH_PATCH(k, job) {
    const int index = job.used_patches[k];
    Patch& patch = job.patches[index];
    const Ground ground = patch.footing == SEED || patch.footing == ROOF
                              ? Ground{patch.z, slope_at(job.patches, index)}
                              : fit_to_seeds(job.patches, index, job.scene.min_height);
    if (lane()) continue;
    patch.ground = ground.z;
    patch.slope = ground.slope;
  }
}
