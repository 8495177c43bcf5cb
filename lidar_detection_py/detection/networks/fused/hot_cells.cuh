// The cells that need a box, and the square patches around them.
#include "compute/grid.cuh"
#include "detection/networks/fused/layout.py"

struct HotCells {
  FIELDS(HotCells)

  // Returns the grid's cell at a place in the patch around `centre`, or -1 outside the grid.
  __device__ int cell_near(int centre, int down, int across, int side) const {
    const int row = centre / columns + down - side / 2;
    const int column = centre % columns + across - side / 2;
    const bool is_inside = 0 <= row && row < rows && 0 <= column && column < columns;
    return is_inside ? row * columns + column : -1;
  }
};
