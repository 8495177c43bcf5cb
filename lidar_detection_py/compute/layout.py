"""The constants and structs that all kernels share."""

from lidar_detection_py.compute.structs import pointer, struct

THREADS = 256  # per block
WARPS = THREADS // 32
MAX_BLOCKS = 1024  # of a Kernel.together launch
HASH_FACTOR = 0x9E3779B97F4A7C15  # Fibonacci hashing: 2 ** 64 over the golden ratio

# A caller's float32 or float64 vector or matrix, read where it lies. Strides are in bytes.
TABLE = struct(
    "Table",
    data=pointer("const char"),
    row_stride="i8",
    column_stride="i8",
    rows="i4",
    itemsize="i4",
)
