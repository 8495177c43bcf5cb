"""The arrays that both backends share. Mirrors voxels.cuh, tally.cuh and align.cu.

Lengths in the kernels are in cells of the level at hand, so that no constant depends on the
resolution.
"""

from typing import NamedTuple

import numpy as np

LEVELS = 4  # each has cells twice the size of the one before
AXIS_BITS = 20  # a key is the level, then x, y and z, each with this many bits
BIAS = 2 ** (AXIS_BITS - 1)
FRACTION_BITS = 10  # moments are sums of integers, so their order does not matter
EMPTY = -1  # the key and index of a free slot
SPARSE = -2  # the index of a voxel with too few points
MAX_LOAD = 0.4

# The columns of a voxel. INFORMATION is xx, xy, xz, yy, yz, zz.
MEAN, INFORMATION, NORMAL, THICKNESS, COUNT, VOXEL_LENGTH = 0, 3, 9, 12, 13, 16
MOMENTS = 10  # the count, three sums, and six sums of products

# For level 0, then for the others: the fewest points, the variance added to every voxel, the
# variance added over its count, and the share of its weakest information that is taken out.
# Coarse voxels are widened so that they pull from afar. Fine ones lose their pull along a surface,
# which tells only where the voxel's edges are.
SHAPING = np.array([[6, 0.02**2, 0.02, 0.99], [5, 0.05**2, 0.25, 0]])

# The columns of a match between a scan point and a fine voxel.
# With no voxel around the point, MATCH_THICKNESS is the index of its own cell: EMPTY or SPARSE.
ARM, FORCE, MATCH_NORMAL, DISTANCE, MATCH_THICKNESS, LAG, MATCH_LENGTH = 0, 3, 6, 9, 10, 11, 12
# The columns of a result. The pose is 3 x 4, in metres from the map's origin. Matrices are upper
# triangles, over x, y, z and turns about the map's axes through the sensor.
POSE, GRADIENT, HESSIAN = 0, 12, 18
HOLDING = 44  # the directions that the points on a surface hold
FACING = 65  # the directions, without turns, that all matched points face
GROUND, STRUCTURE = 71, 72  # the points on a level surface, and on any other
UNMAPPED = 73  # the points in a SPARSE cell
REACH = 74  # the squared arms of the points on a surface
SCATTER = 76  # of the force and torque on each patch of points
ITERATIONS, CONVERGED, MATCHES, RESULT_LENGTH = 108, 109, 110, 112

ON_SURFACE = 0.1  # metres, beside the surface's own thickness
THICKEST = 0.1  # metres: a point inside a thicker voxel, such as a bush, proves little
PATCHES = 256  # buckets, for cubes of two cells a side
STEEP = 0.8  # a voxel whose normal has a larger z is ground or ceiling
DAMPING = 1e-3
LONGEST_STEP, WIDEST_TURN = 0.5, 0.15  # cells, radians
LEVER = 10.0  # metres: a turn has converged when a point this far away has


MAX_STAGES = 4


class Stage(NamedTuple):
    level: int
    points: int
    iterations: int
    sharpness: float  # how fast a point's pull fades with its distance from a voxel
    epsilon: float  # metres


class Sweep(NamedTuple):
    """How the sensor moved while it scanned."""

    twist: np.ndarray = np.zeros(6)  # in its own frame
    time: float = 0.0  # the instant to which all points are moved
    duration: float = 0.0
