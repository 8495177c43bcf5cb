// A scan's points, deskewed and placed.
#include "localization/ndt/vectors.cuh"
#include "mapping/fusion/layout.py"

struct Scan {
  FIELDS(Scan)

  __device__ float3 operator[](int i) const {
    const float4 row = rows[i];
    return deskew({row.x, row.y, row.z}, row.w - time, twist);
  }
};

struct Transform {
  FIELDS(Transform)

  // Returns one coordinate of the transformed point.
  __device__ double operator()(float3 p, int axis) const {
    const double* row = matrix[axis];
    return row[0] * p.x + row[1] * p.y + row[2] * p.z + row[3];
  }
};
