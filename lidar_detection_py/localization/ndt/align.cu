// NDT alignment, from the guess to convergence in one launch.
#include "localization/ndt/cost.cuh"

// Takes one damped Newton step, turning about the sensor. Returns its length in metres.
__device__ float step(const Job& job, const float* sums, float cell_size, double (&pose)[3][4]) {
  float H[6][7];  // the Hessian's upper triangle, beside the negative gradient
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
    for (int b = a; b < 6; ++b) H[a][b] += job.prior[a][b];
  }
  // Gaussian elimination, then back substitution.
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
    pose[b][3] += scale * x[b] * cell_size;
  }
  return fmaxf(shift * cell_size, turn * LEVER);
}

// Eight neighbouring lanes hold one point. It is matched with the voxel that has the largest weight
// for it, and only that voxel's lane returns true.
__device__ inline bool match_up(const Pair& pair, Match& match) {
  float3 gradient = pair.weight * pair.gradient;
  const unsigned rank = pair.voxel ? (__float_as_uint(pair.weight) | 15) - lane() % 8 : pair.is_own;
  unsigned best = rank;
  for (int step = 1; step < 8; step *= 2) {
    gradient.x += __shfl_xor_sync(ALL_LANES, gradient.x, step);
    gradient.y += __shfl_xor_sync(ALL_LANES, gradient.y, step);
    gradient.z += __shfl_xor_sync(ALL_LANES, gradient.z, step);
    best = max(best, __shfl_xor_sync(ALL_LANES, best, step));
  }
  const float3 normal = pair.voxel ? vector(pair.voxel->normal) : float3{};
  store(pair.arm, match.arm);
  store(gradient, match.gradient);
  store(normal, match.normal);
  match.residual = dot(normal, pair.residual);
  match.thickness = pair.voxel ? pair.voxel->thickness : pair.index;
  match.time = pair.time;
  return rank == best;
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
  __shared__ PoseInCells in_cells;
  __shared__ float totals[32], step_length;
  const int t = threadIdx.x;
  const int guess = WHOLE_GRID ? 0 : blockIdx.x;
  const int block = WHOLE_GRID ? blockIdx.x : 0;
  const int team_size = (WHOLE_GRID ? gridDim.x : 1) * THREADS;
  const int member = block * THREADS + t;
  const unsigned available = *job.count;
  Result& result = job.results[guess];
  if (t < 12) pose[t / 4][t % 4] = result.pose[t / 4][t % 4];
  if (t < 32) totals[t] = 0;

  int iterations = 0, points = 0;
  bool converged = false;
  Stage stage;
  for (int s = 0; s < job.stage_count; ++s) {
    stage = job.stages[s];
    points = min(available, (unsigned)stage.points);
    const double cell_size = job.resolution * (1 << stage.level);
    __syncthreads();
    if (t == 0) in_cells.set(pose, cell_size);
    __syncthreads();
    converged = false;
    for (int i = 0; i < stage.iterations && !converged; ++i, ++iterations) {
      float sums[32] = {};
      for (int k = member; k < 8 * points; k += team_size) {
        const Pair pair = pair_up(job, stage, in_cells, k / 8 * available / points, k % 8);
        if (pair.voxel) accumulate(pair, sums);
      }
      const float total = sum_over_team<WHOLE_GRID>(job, sums, iterations);
      if (t < 32) totals[t] = total;
      __syncwarp();
      if (t == 0) {
        step_length = step(job, totals, cell_size, pose);
        in_cells.set(pose, cell_size);
      }
      __syncthreads();
      converged = step_length < stage.epsilon;
    }
  }

  // One more pass, at the final pose, gives the matches and their statistics.
  union {
    Statistics named;
    float halves[2][32];
  } statistics{};
  u64* patches = job.patches + guess * 6 * PATCHES;
  for (int k = member; k - lane() < 8 * points; k += team_size) {
    const int point = min(k / 8, points - 1);
    const Pair pair = pair_up(job, stage, in_cells, point * available / points, k % 8);
    Match match;
    if (!match_up(pair, match) || k >= 8 * points) continue;
    add_to_patch(match, patches);
    add_match(match, job.resolution, statistics.named);
    if (job.matches) job.matches[point] = match;
  }
  const float first_half = sum_over_team<WHOLE_GRID>(job, statistics.halves[0], iterations);
  const float second_half = sum_over_team<WHOLE_GRID>(job, statistics.halves[1], iterations + 1);
  if (block) return;

  float scatter[32] = {};
  add_patch_scatter(patches, scatter);
  const float scatter_total = sum_over_warps(transpose_sums(scatter));
  if (t < 12) result.pose[t / 4][t % 4] = pose[t / 4][t % 4];
  if (t < 21) {
    result.hessian[t] = totals[6 + t];
    result.patch_scatter[t] = scatter_total;
  }
  if (t < 64) ((float*)&result.statistics)[t] = t < 32 ? first_half : second_half;
  if (t == 0) {
    result.iterations = iterations;
    result.converged = converged;
    result.points = points;
  }
}

KERNEL align_one(const __grid_constant__ Job job) { align<true>(job); }
KERNEL align_each(const __grid_constant__ Job job) { align<false>(job); }
