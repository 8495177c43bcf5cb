"""The constants and structs of obstacle detection, for both back ends. Lengths are in metres.

All work is done in the level frame, where the dominant ground plane is z = 0 and the sensor is
above the origin. Seen from above, a point at x, y and range r falls into the *column* at
(x, y) * GRID_SCALE / sqrt(r + GRID_CORE). So columns grow as returns thin out, most of all along
the line of sight: they are 0.1 m wide at the sensor, and 0.3 by 0.6 m at 40 m. A square of
columns is a *patch*, whose ground is judged by its lowest point.
"""

import enum
import math
from typing import NamedTuple, Protocol

import numpy as np

from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.layout import TABLE
from lidar_detection_py.compute.structs import pointer, struct

REACH = 120.0
GRID_SCALE = 21.0
GRID_CORE = 4.0
PATCH_WIDTH = 4  # columns
WINDOW = 4  # patches to each side that bear on a patch's ground. The grid has as many to spare.
PATCH_SIDE = 128  # enough for REACH, and a power of two, which is quick to divide by
PATCHES = PATCH_SIDE**2
COLUMN_SIDE = PATCH_SIDE * PATCH_WIDTH
COLUMNS = COLUMN_SIDE**2
ORIGIN_PATCH = (PATCHES + PATCH_SIDE) // 2
NONE = -1  # in place of an index

# The ground. A patch whose lowest point lies on it is a *seed*.
ON_PLANE = 0.35  # of min_height: a lowest point this near to z = 0 is always a seed
STEP = 0.8  # of min_height: the step that the ground may take besides its slope, as at a kerb
STEEPEST = 0.35  # the ground's greatest slope against the dominant plane
PLANE_ERROR = 0.002  # a seed that is higher than this slope adds must be part of a long run
LONG_RUN = 6.0  # a *run* is a smooth row of patches, and this one is longer than a car
NARROWEST_LANE = 0.8  # enough for a run that has a wall at both ends
RUN_STEPS = 12  # the most patches that a run is followed for
RUN_CLIMB = 0.16  # the slope at which a run may rise, besides a step
RUN_FALL = 0.2  # and at which it may fall across the line of sight,
ROUGHNESS = 0.25  # besides this share of a step
RUN_REACH = 50.0  # further away, rings break up too often for a short run to mean anything
HILL = 1.5  # likewise this high above the dominant plane, where crests show only in glimpses
VALLEY = -3.0  # and this far below it, where the ground falls away along the line of sight
ROOF_REACH = 2.5  # a patch above HILL and this near may be the roof under the lidar,
ROOF_WINDOW = 3  # if it is level with the patches up to so many from the origin,
FEWEST_ROOF_PATCHES = 6  # or with this many of them, which is more than a head covers
SUNKEN_WINDOW = 2  # patches to each side that show a reflection to be one
UPRIGHT_HEIGHT = 1.8  # a point up to this far above a patch's lowest shows an upright surface,
UPRIGHT_LEAN = 0.5  # unless it is further to the side than this share of its rise
SHORT_BASE = 0.3  # added to the distance between two seeds, so that noise makes no slope
SHORT_SPREAD = 0.5  # and likewise to the spread of the seeds that a plane is fitted to

# Columns and clusters
LAYER = 0.15  # the height of one bit of a column
LAYERS = 32
TALLEST = (LAYERS - 1) * LAYER - 0.01  # higher points are left out; a layer is spare for the shift
GAP = 0.6  # a vertical gap that parts an obstacle from what hangs above it,
GAP_PER_METRE = 0.04  # and its growth with range, as between beams 2 degrees apart
LINK_WINDOW = 3  # columns to each side
LINK_ACROSS = 0.3  # columns this near across the line of sight are one obstacle,
LINK_ACROSS_PER_METRE = 0.006
LINK_ALONG = 0.35  # and this near along it
LINK_ALONG_PER_METRE = 0.012
FEWEST_POINTS = 3  # of a cluster
KNOWN_MARGIN = 0.3  # round a known box, since a network's boxes are not exact
MILLIMETRES = 1000.0  # positions are summed as integers, which any order adds up alike

# Boxes
TRIALS = 32  # headings or cuts that are tried at once: one for each lane of a warp
CUTS = TRIALS // 2  # along each axis
HEADING_STEP = math.pi / 2 / TRIALS
REFINED_LENGTH = 3.0  # a longer box has its heading searched again, in finer steps
EDGE = 0.1  # columns this near to a box's side count about the same for its heading
CLOSENESS_UNIT = 256.0  # closeness is summed as an integer too
LONGEST = 20.0  # a longer or wider box is no vehicle, and is cut
WIDEST = 3.2
SHALLOW = 0.6  # a vehicle's columns lie on average this near to the sides that face the sensor
LEAST_SAVING = 1.0  # square metres that any other cut must free,
LEAST_SAVED_SHARE = 0.3  # and their share of the box
PARTED = 1.2  # a box is cut where it has such a gap
BALANCE = 0.01  # favours cuts into equal lengths
ROUNDS = 12  # of cutting

# Free space. TRIALS *probes* are spread over a box, and the sensor sees some of them to be free.
PROBE_STRIDE = 7  # probe k lies in strip k along the box, and in strip k times this across it
BESIDE = 0.4  # a probe this near to a column is not free,
SHADOW_WIDTH = 0.2  # nor is one whose line of sight passes this near, in the column's shadow
SHADOW_HEIGHT = 0.3  # added to a column's height for its shadow, since glass returns nothing
MOST_FREE_AREA = 0.5  # square metres. A box with more is cut,
MOST_FREE_PROBES = 1  # if it also has more than this


class Footing(enum.IntEnum):
    """What a patch's lowest point lies on."""

    EMPTY = 0
    SEED = 1  # the ground
    RAISED = 2  # an obstacle
    SUNKEN = 3  # nothing: it is a reflection, below the ground
    ROOF = 4  # the vehicle that carries the lidar


SCENE = struct(
    "Scene",
    T_level_sensor=("f4", (3, 4)),
    T_target_level=("f4", (3, 4)),
    body=("f4", (3, 4)),  # drops the sensor's points that it maps into the cube of +-1
    min_squared_range="f4",
    min_height="f4",
    overhead_layer="i4",  # the first that the robot passes under
    layer_shift="f4",  # added to heights, so that this layer starts just at the clearance
)

PATCH = struct(
    "Patch",
    x="f4",  # of its lowest point
    y="f4",
    z="f4",
    footing="i4",
    is_upright="i4",
    ground="f4",  # the ground's z at x, y
    slope="f4",  # at which the ground may rise from there, in any direction
)

# The points of a column that are above the ground.
COLUMN = struct(
    "Column",
    sum_x="i8",  # millimetres
    sum_y="i8",
    points="i4",
    cell="i4",  # its place in the grid
    layers="u4",  # a bit for each layer that has points
    x="f4",  # the mean
    y="f4",
    shadow="f4",  # the range up to which it hides the ground
    top_layer="i4",  # of the obstacle that stands here, or NONE
    parent="i4",  # towards the first column of its cluster; NONE if it is in no cluster
    members="i4",  # of a cluster's first column: how many columns the cluster has
    start="i4",  # and where they go in the list of members
    box="i4",
)

MEMBER = struct("Member", x="f4", y="f4", shadow="f4", column="i4", points="i4")
PIECE = struct("Piece", start="i4", end="i4")  # a cluster, or a part of one, in the members

# In the target frame, along the box's heading, across it, and up.
BOUNDS = struct(
    "Bounds",
    yaw="f4",
    cos="f4",
    sin="f4",
    low=("f4", 3),
    high=("f4", 3),
    points="i4",
    rank="i8",  # its first cell less COLUMNS times its points: low for the best, and never tied
)

COUNTS = struct(
    "Counts",
    points="i4",  # that are in reach
    patches="i4",
    columns="i4",
    members="i4",
    boxes="i4",
    pieces=("i4", ROUNDS),
)

JOB = struct(
    "Job",
    points=TABLE,
    known=TABLE,
    scene=SCENE,
    levelled=pointer("float4"),  # each point's x, y, z, and then its height above the ground
    cells=pointer("int"),
    is_obstacle=pointer("bool"),  # padded to 16 bytes, as is the host's
    lowest=pointer("u64"),  # each patch's lowest z and that point; all bits set between launches
    patches=pointer("Patch"),  # zero between launches
    used_patches=pointer("int"),
    columns=pointer("Column"),  # zero between launches
    used_columns=pointer("int"),
    members=pointer("Member"),  # two lists, which the rounds read and write in turn
    pieces=pointer("Piece"),  # likewise
    bounds=pointer("Bounds"),
    counts=pointer("Counts"),  # zero between launches
    gate=pointer("unsigned"),
    host_counts=pointer("Counts"),
    host_bounds=pointer("Bounds"),
    host_is_obstacle=pointer("bool"),
)


class Found(NamedTuple):
    """What a back end found, on the host."""

    bounds: np.ndarray  # of BOUNDS, in any order. The next frame may overwrite them.
    is_obstacle: np.ndarray
    points_in_reach: int


class Backend(Protocol):
    """The contract of cpu.py and cuda.py. For one thread at a time."""

    def load(self, points: Array) -> np.ndarray:
        """Start to bring (N, 3) points to the device, and return them as `find` takes them."""

    def find(self, loaded: np.ndarray, scene: np.ndarray, known: np.ndarray) -> Found:
        """Find the obstacles in the points, given one SCENE and (M, 7) float32 known boxes."""
