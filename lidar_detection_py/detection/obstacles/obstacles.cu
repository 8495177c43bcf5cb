// From points to the bounds of obstacles in one launch. layout.py explains the terms.
#include "detection/obstacles/boxes.cuh"

// Hands the results to the host, and leaves the grids empty for the next launch.
__device__ void finish(const Job& job, const Counts& counts) {
  // Wide, even writes cross to the host fastest.
  FOR_EACH(i, (job.points.rows + 15) / 16)
    ((int4*)job.host_is_obstacle)[i] = ((int4*)job.is_obstacle)[i];
  constexpr int words = sizeof(Bounds) / sizeof(int);
  FOR_EACH(i, counts.boxes * words) ((int*)job.host_bounds)[i] = ((int*)job.bounds)[i];
  FOR_EACH(k, counts.columns) job.columns[job.used_columns[k]] = {};
  FOR_EACH(k, counts.patches) {
    job.patches[job.used_patches[k]] = {};
    job.lowest[job.used_patches[k]] = NO_KEY;
  }
  if (is_first_thread()) {
    *job.host_counts = counts;
    *job.counts = {};
  }
}

KERNEL find_obstacles(const Job job) {
  level_points(job);
  sync_grid(job.gate);
  start_patches(job);
  sync_grid(job.gate);
  mark_sunken(job);
  sync_grid(job.gate);
  mark_seeds(job);
  sync_grid(job.gate);
  place_ground(job);
  sync_grid(job.gate);

  fill_columns(job);
  sync_grid(job.gate);
  judge_columns(job);
  sync_grid(job.gate);
  link_columns(job);
  sync_grid(job.gate);
  list_clusters(job);
  sync_grid(job.gate);

  for (int round = 0; round < ROUNDS && job.counts->pieces[round]; ++round) {
    fit_pieces(job, round);
    sync_grid(job.gate);
  }
  enclose_points(job);
  const Counts counts = *job.counts;
  sync_grid(job.gate);
  finish(job, counts);
}
