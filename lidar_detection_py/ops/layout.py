"""What both back ends of the box operations share: their contract, constants and structs."""

from enum import IntEnum
from typing import Protocol

from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.structs import struct

# The columns of a box.
BOX_X, BOX_Y, BOX_Z, BOX_LENGTH, BOX_WIDTH, BOX_HEIGHT, BOX_YAW = range(7)
BOX_COLUMNS = 7

# A circle's radius over its diameter, and a little more, so that rounding never hides an overlap.
SAFE_HALF = 0.50001

# Neighbours are found in hashed square cells.
CELL_KEY_STRIDE = 0x1000003  # a cell's key is its column times this, plus its row
FARTHEST_CELL = 10**15  # keeps a cell's column and row within an integer

TILE_ROWS = 32  # of the pair matrix, for one block of the GPU


class Measure(IntEnum):
    """What a pair matrix holds."""

    OVERLAP_BEV = 0
    IOU_BEV = 1
    IOU_3D = 2


class Shape(IntEnum):
    """How NMS compares two boxes."""

    ROTATED = 0
    ALIGNED = 1
    CIRCLE = 2


class Backend(Protocol):
    """cpu.py or cuda.py. Arrays lie on its device, and have been checked."""

    def pairwise(self, a: Array, b: Array, measure: Measure) -> Array:
        """Return the (N, M) float32 measure of each pair of boxes."""

    def nms(
        self, boxes: Array, scores: Array, labels: Array | None, shape: Shape, limit: float
    ) -> Array:
        """Return the kept indices, best first. Raise InputError if a score is NaN."""

    def points_in_boxes(self, points: Array, boxes: Array) -> Array:
        """Return, as int32, the lowest index of a box that holds each point, or -1."""


# A box seen from above, with the cosine and sine of its yaw.
FOOTPRINT = struct(
    "Footprint", x="f8", y="f8", half_length="f8", half_width="f8", cos="f8", sin="f8"
)

# A box as the GPU's NMS sees it.
CONTENDER = struct(
    "Contender",
    x="f8",
    y="f8",
    rank="i8",  # higher is better
    radius="f4",  # rivals' circles overlap; 0 for a box that can have no rival
    index="i4",
)

# The counts of a list of contenders. All are zero when it is empty.
ROSTER_TALLY = struct(
    "RosterTally",
    count="i4",
    largest_radius="i4",  # a float's bits, which sort alike when it is positive
    placed="i4",  # how many have been given room in their cell
)

# A stretch of the contenders, once they are sorted by cell.
BUCKET = struct("Bucket", start="i4", length="i4")

# The working memory that NMS needs for each contender. It keeps each field in an array of its own.
ARENA_SHARE = struct(
    "ArenaShare",
    first=CONTENDER,
    second=CONTENDER,
    by_cell=CONTENDER,
    buckets=(BUCKET, 2),
    place="i4",
    state="i4",
)

NMS_COUNTERS = struct("NmsCounters", nan_scores="i4", all=ROSTER_TALLY, kept=ROSTER_TALLY)

# Kept from launch to launch. Each uses one set of counters, and clears the other for the next.
NMS_STATE = struct("NmsState", gate="u4", counters=(NMS_COUNTERS, 2))

NMS_SUMMARY = struct("NmsSummary", kept="i4", nan_scores="i4")
