// NDT alignment, from the guess to convergence in one launch. Mirrors cpu.py and layout.py.
#include "localization/tally.cuh"

constexpr int MAX_STAGES = 4;
constexpr int SUMS = 27;  // the gradient, then the Hessian's upper triangle
constexpr float DAMPING = 1e-3f, LONGEST_STEP = 0.5f, WIDEST_TURN = 0.15f, LEVER = 10.f;

struct Stage {
  float level, points, iterations, sharpness, epsilon;
};

struct Result {
  double pose[3][4], derivatives[32], tally[32], scatter[32], iterations, converged, matches, unused;
};

struct Job {
  Map map;
  const float4* scan;
  const int* count;
  float* partial_sums;  // two rows of 32 for each block
  unsigned* gate;
  u64* patches;     // 6 x PATCHES for each result; zero between launches
  Result* results;  // their poses start as the guesses
  Match* matches;   // of a single guess, or null
  double resolution;
  Stage stages[MAX_STAGES];
  float hold[6][6];  // added to the Hessian, to keep the pose still along some directions
  float3 velocity, spin;
  float time;
  int stage_count;
};

// A pose as whole cells and a float32 remainder, which is as exact anywhere on the map.
struct Placed {
  float rotation[3][3], remainder[3];
  int cell[3];

  __device__ void set(const double (&pose)[3][4], double size) {
    const double per_metre = 1 / size;
    for (int a = 0; a < 3; ++a) {
      for (int b = 0; b < 3; ++b) rotation[a][b] = pose[a][b] * per_metre;
      const double at = fmin(fmax(pose[a][3] * per_metre, -1e9), 1e9), whole = floor(at);
      cell[a] = whole, remainder[a] = at - whole;
    }
  }
};

// One point against one of the eight voxels around it.
struct Pair {
  float3 arm;
  float lag;
  float3 error, pull;
  float weight, bend;
  const Voxel* voxel;
  int index;
  bool is_own;  // the point lies in this cell
};

__device__ inline Pair pair_up(const Job& job, const Stage& stage, const Placed& placed, int point,
                               int corner) {
  const float4 raw = job.scan[point];
  const float lag = raw.w - job.time;
  const float3 first = lag * (job.velocity + cross(job.spin, {raw.x, raw.y, raw.z}));
  const float3 second = lag / 2 * cross(job.spin, first);
  const float3 p = float3{raw.x, raw.y, raw.z} + first + second + lag / 3 * cross(job.spin, second);

  float arm[3], inside[3], share = 1;
  i64 cell[3];
  bool is_own = true;
  for (int a = 0; a < 3; ++a) {
    arm[a] = dot(vector(placed.rotation[a]), p);
    const float at = arm[a] + placed.remainder[a] - 0.5f, whole = floorf(at);
    const int side = corner >> a & 1;
    share *= side ? at - whole : 1 - (at - whole);
    is_own &= side == (at - whole >= 0.5f);
    inside[a] = at - whole + 0.5f - side, cell[a] = (i64)placed.cell[a] + (int)whole + side;
  }
  Pair pair{vector(arm), lag};
  pair.index = index_of(job.map, key_of(stage.level, cell[0], cell[1], cell[2]));
  pair.is_own = is_own;
  if (pair.index < 0) return pair;
  pair.voxel = job.map.voxels + pair.index;
  const Voxel voxel = *pair.voxel;
  const float* P = voxel.information;
  const float3 e = pair.error = vector(inside) - vector(voxel.mean);
  pair.pull = {dot(vector(P), e), dot({P[1], P[3], P[4]}, e), dot({P[2], P[4], P[5]}, e)};
  const float squared = dot(e, pair.pull), fade = 1 / (1 + stage.sharpness * squared / 4);
  pair.weight = share * fade * fade;
  pair.bend = 0.5f * fminf(stage.sharpness * fade, 1 / fmaxf(squared, 1e-9f));
  return pair;
}

__device__ inline void add_pair(const Pair& pair, float* sums) {
  const float* P = pair.voxel->information;
  const float3 a = pair.arm, f = pair.pull, bent = pair.bend * f;
  const float3 x = pair.weight * (vector(P) - f.x * bent);
  const float3 y = pair.weight * (float3{P[1], P[3], P[4]} - f.y * bent);
  const float3 z = pair.weight * (float3{P[2], P[4], P[5]} - f.z * bent);
  const float3 force = pair.weight * f, torque = cross(a, force);
  const float3 ax = cross(a, x), ay = cross(a, y), az = cross(a, z);
  const float3 u = cross(a, {ax.x, ay.x, az.x}), v = cross(a, {ax.y, ay.y, az.y});
  const float terms[SUMS] = {
      force.x, force.y, force.z, torque.x, torque.y, torque.z,
      x.x, x.y, x.z, ax.x, ax.y, ax.z,
      y.y, y.z, ay.x, ay.y, ay.z,
      z.z, az.x, az.y, az.z,
      u.x, u.y, u.z,
      v.y, v.z,
      a.x * ay.z - a.y * ax.z};
  for (int k = 0; k < SUMS; ++k) sums[k] += terms[k];
}

// Takes one damped Newton step, turning about the sensor. Returns its length in metres.
__device__ float step(const Job& job, const float* sums, float size, double (&pose)[3][4]) {
  float H[6][7];
#pragma unroll
  for (int a = 0, k = 6; a < 6; ++a) {
    H[a][6] = -sums[a];
#pragma unroll
    for (int b = a; b < 6; ++b) H[a][b] = sums[k++];
  }
  const float traces[] = {H[0][0] + H[1][1] + H[2][2], H[3][3] + H[4][4] + H[5][5]};
  float x[6], inverse[6];
#pragma unroll
  for (int a = 0; a < 6; ++a) {
    H[a][a] += DAMPING * traces[a / 3] + 1e-6f;
#pragma unroll
    for (int b = a; b < 6; ++b) H[a][b] += job.hold[a][b];
  }
#pragma unroll
  for (int a = 0; a < 6; ++a) {
    inverse[a] = 1 / H[a][a];
#pragma unroll
    for (int b = a + 1; b < 6; ++b)
#pragma unroll
      for (int c = b; c < 7; ++c) H[b][c] -= H[a][b] * inverse[a] * H[a][c];
  }
#pragma unroll
  for (int a = 5; a >= 0; --a) {
#pragma unroll
    for (int b = a + 1; b < 6; ++b) H[a][6] -= H[a][b] * x[b];
    x[a] = H[a][6] * inverse[a];
  }
  const float shift = norm3df(x[0], x[1], x[2]), turn = norm3df(x[3], x[4], x[5]);
  if (!isfinite(shift + turn)) return 0;
  const float scale = 1 / fmaxf(1, fmaxf(shift / LONGEST_STEP, turn / WIDEST_TURN));

  // Cayley's rotation needs no sine, and is orthogonal.
  const double g[] = {0.5 * scale * x[3], 0.5 * scale * x[4], 0.5 * scale * x[5]};
  const double factor = 2 / (1 + g[0] * g[0] + g[1] * g[1] + g[2] * g[2]);
  for (int b = 0; b < 3; ++b) {
    double once[3];
    for (int a = 0; a < 3; ++a)
      once[a] = g[(a + 1) % 3] * pose[(a + 2) % 3][b] - g[(a + 2) % 3] * pose[(a + 1) % 3][b];
    for (int a = 0; a < 3; ++a)
      pose[a][b] += factor * (once[a] + g[(a + 1) % 3] * once[(a + 2) % 3] - g[(a + 2) % 3] * once[(a + 1) % 3]);
    pose[b][3] += scale * x[b] * size;
  }
  return fmaxf(shift * size, turn * LEVER);
}

// Eight neighbouring lanes hold one point. It is matched with the voxel that pulls it hardest,
// and only that voxel's lane returns true.
__device__ inline bool match_up(const Pair& pair, Match& match) {
  float3 force = pair.weight * pair.pull;
  unsigned rank = pair.voxel ? (__float_as_uint(pair.weight) | 15) - lane() % 8 : pair.is_own;
  const unsigned own = rank;
  for (int step = 1; step < 8; step *= 2) {
    force.x += __shfl_xor_sync(ALL_LANES, force.x, step);
    force.y += __shfl_xor_sync(ALL_LANES, force.y, step);
    force.z += __shfl_xor_sync(ALL_LANES, force.z, step);
    rank = max(rank, __shfl_xor_sync(ALL_LANES, rank, step));
  }
  const float3 normal = pair.voxel ? vector(pair.voxel->normal) : float3{};
  const float thickness = pair.voxel ? pair.voxel->thickness : pair.index;
  match = {pair.arm, force, normal, dot(normal, pair.error), thickness, pair.lag};
  return own == rank;
}

// Returns in each lane the team's total of the sum with that lane's number.
template <bool WHOLE_GRID>
__device__ inline float sum_over_team(const Job& job, float (&sums)[32], int round) {
  float total = sum_over_warps(transpose_sums(sums));
  if (!WHOLE_GRID) return total;
  float* rows = job.partial_sums + round % 2 * gridDim.x * 32;
  if (threadIdx.x < 32) rows[blockIdx.x * 32 + lane()] = total;
  sync_grid(job.gate);
  total = 0;
#pragma unroll 16
  for (int k = threadIdx.x; k < gridDim.x * 32; k += THREADS) total += __ldcg(rows + k);
  return sum_over_warps(total);
}

// A team is the whole grid or one block. Each block of it takes the same steps from the same sums.
template <bool WHOLE_GRID>
__device__ void align(const Job& job) {
  __shared__ double pose[3][4];
  __shared__ Placed placed;
  __shared__ float totals[32], moved;
  const int guess = WHOLE_GRID ? 0 : blockIdx.x, block = WHOLE_GRID ? blockIdx.x : 0;
  const int team = (WHOLE_GRID ? gridDim.x : 1) * THREADS, member = block * THREADS + threadIdx.x;
  Result& result = job.results[guess];
  if (threadIdx.x < 12) pose[threadIdx.x / 4][threadIdx.x % 4] = result.pose[threadIdx.x / 4][threadIdx.x % 4];
  if (threadIdx.x < 32) totals[lane()] = 0;
  const unsigned available = *job.count;

  int iterations = 0, points = 0;
  bool converged = false;
  Stage stage;
  for (int s = 0; s < job.stage_count; ++s) {
    stage = job.stages[s];
    points = min(available, (unsigned)stage.points);
    const double size = job.resolution * (1 << (int)stage.level);
    __syncthreads();
    if (threadIdx.x == 0) placed.set(pose, size);
    __syncthreads();
    converged = false;
    for (int i = 0; i < stage.iterations && !converged; ++i, ++iterations) {
      float sums[32] = {};
      for (int k = member; k < 8 * points; k += team) {
        const Pair pair = pair_up(job, stage, placed, k / 8 * available / points, k % 8);
        if (pair.voxel) add_pair(pair, sums);
      }
      const float total = sum_over_team<WHOLE_GRID>(job, sums, iterations);
      if (threadIdx.x < 32) totals[lane()] = total;
      __syncwarp();
      if (threadIdx.x == 0) {
        moved = step(job, totals, size, pose);
        placed.set(pose, size);
      }
      __syncthreads();
      converged = moved < stage.epsilon;
    }
  }

  float sums[32] = {}, scatter[32] = {};
  u64* patches = job.patches + guess * 6 * PATCHES;
  for (int k = member; k - lane() < 8 * points; k += team) {
    const int point = min(k / 8, points - 1);
    Match match;
    if (!match_up(pair_up(job, stage, placed, point * available / points, k % 8), match)) continue;
    if (k >= 8 * points) continue;
    tally(match, job.resolution, sums, patches);
    if (job.matches) job.matches[point] = match;
  }
  const float tallied = sum_over_team<WHOLE_GRID>(job, sums, iterations);
  if (block) return;
  add_scatter(patches, scatter);
  const float scattered = sum_over_warps(transpose_sums(scatter));
  const int t = threadIdx.x;
  if (t < 32) result.derivatives[t] = totals[t], result.tally[t] = tallied, result.scatter[t] = scattered;
  if (t < 12) result.pose[t / 4][t % 4] = pose[t / 4][t % 4];
  if (t == 0) result.iterations = iterations, result.converged = converged, result.matches = points;
}

KERNEL align_one(const __grid_constant__ Job job) { align<true>(job); }
KERNEL align_each(const __grid_constant__ Job job) { align<false>(job); }
