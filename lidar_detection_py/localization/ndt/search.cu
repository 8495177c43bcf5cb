// A cheap first look at very many poses.
#include "localization/maps/voxels.cuh"

// For each anchor (3 x 4, in cells) and each turned copy of the probe, counts the points that fall
// in a voxel that is not flat ground.
KERNEL count_hits(Map map, int level, const double* anchors, int anchor_count, const float* probes,
                  int turns, int points, short* hits) {
  for (int job = warp_index(); job < anchor_count * turns; job += warp_count()) {
    float anchor[3][4];
    for (int k = 0; k < 12; ++k) anchor[k / 4][k % 4] = anchors[(i64)(job / turns) * 12 + k];
    int count = 0;
    for (int i = lane(); i < points; i += 32) {
      const float* p = probes + (job % turns * points + i) * 3;
      i64 cell[3];
      for (int a = 0; a < 3; ++a)
        cell[a] = floorf(anchor[a][0] * p[0] + anchor[a][1] * p[1] + anchor[a][2] * p[2] + anchor[a][3]);
      const int index = index_of(map, key_of(level, cell[0], cell[1], cell[2]));
      count += index >= 0 && fabsf(map.voxels[index].normal[2]) < STEEP;
    }
    count = warp_sum(count);
    if (lane() == 0) hits[job] = count;
  }
}
