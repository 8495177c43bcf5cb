"""The constants and structs of both back ends."""

import math

from lidar_detection_py.compute.structs import pointer, struct

# A scan's range image covers the whole sphere.
COLUMNS = 720
ROWS = COLUMNS // 2
PIXELS_PER_RADIAN = COLUMNS / math.tau
WIDEST_GAP = 8  # rows between a pixel and the next beam
FOOTPRINT = 0.12  # metres to each side that a return is taken to fill
WIDEST_FOOTPRINT = 10  # columns
MARGIN = 0.2  # metres by which a ray must pass a point
MARGIN_PER_METRE = 0.01
NEAR = 5.0  # metres: a view's weight falls with its distance, from about here on

STEPS_PER_CELL = 2**20  # the GPU sums fixed-point integers, so their order does not matter

SCAN = struct(
    "Scan", rows=pointer("const float4"), count=pointer("const int"), twist=("f4", 6), time="f4"
)
TRANSFORM = struct("Transform", matrix=("f8", (3, 4)))
CELL = struct("Cell", key="i8", steps=("u8", 3), count="u8")
# What the views say of one map point. A view sees it, or sees through it, or tells nothing.
EVIDENCE = struct(
    "Evidence",
    seen="f4",  # the weight of the views that saw it
    passed="f4",  # and of those that saw through it
    changes="i4",  # how often a view differed from the last
    last="i4",  # 1 for seen, -1 for passed, 0 before the first
)
TALLY = struct("Tally", cells="i4", beyond_keys="i4")
