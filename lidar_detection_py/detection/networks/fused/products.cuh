// Matrix products on tensor cores, with weights in the order of weights.fragments.
#include "detection/networks/fused/layout.py"

constexpr int ROW_BLOCKS = TILE_OUTPUTS / 16;
constexpr int COLUMN_BLOCKS = TILE_CELLS / 8;
constexpr int LANE_OUTPUTS = 2 * ROW_BLOCKS;

// Adds the product of a 16 x 16 and a 16 x 8 matrix of float16 to a warp's sums. A lane holds four
// numbers of the column lane / 4, and the same four of the rows lane / 4 and lane / 4 + 8, pair by
// pair. It gets those rows' sums in the column 2 * (lane % 4) and the next.
__device__ inline void multiply_add(float (&sums)[4], uint4 rows, uint2 column) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(column.x), "r"(column.y));
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(column.x), "r"(column.y));
#endif
}

// A lane loads eight inputs of a cell at once, which serve two products.
__device__ inline uint2 half_of(uint4 inputs, bool is_second) {
  return is_second ? uint2{inputs.z, inputs.w} : uint2{inputs.x, inputs.y};
}
