// Picks the points that plane.py fits the ground to.
#include "compute/grid.cuh"

KERNEL sample(Table points, int picks, float* picked) {
  FOR_EACH(j, picks) {
    const i64 start = (i64)j * points.rows / picks;
    const i64 end = (j + 1ll) * points.rows / picks;
    const int i = start + (scramble(j) * (end - start) >> 32);
    for (int axis = 0; axis < 3; ++axis) picked[3 * j + axis] = points(i, axis);
  }
}
