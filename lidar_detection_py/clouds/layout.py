"""The constants and structs of cropping and thinning, for both back ends."""

from lidar_detection_py.compute.layout import TABLE
from lidar_detection_py.compute.structs import pointer, struct

KEY_BITS = 13  # of each axis, in a voxel's key
INDEX_BITS = 25  # of a point's index, which the GPU stores below the key

SIEVE = struct(
    "Sieve",
    most="i8",  # points that are kept
    voxels_per_metre="f8",  # 0: no thinning
    min_squared_range="f8",
    max_squared_range="f8",
    centre=("f8", 3),
    body=("f8", (3, 4)),
)

JOB = struct(
    "Job",
    points=TABLE,
    times=TABLE,
    sieve=SIEVE,
    firsts=pointer("u64"),  # the first point of each voxel, hashed; all bits set between launches
    slot_mask="i8",
    slots=pointer("int"),  # each point's place in `firsts`
    block_totals=pointer("int"),
    gate=pointer("unsigned"),
    kept=pointer("float4"),
    count=pointer("int"),
)
