"""The constants and structs of a voxel map, for both back ends.

The voxels of all sizes share one hash table. A voxel's lengths are in cells of its own level, so
that no constant depends on the resolution.
"""

import numpy as np

from lidar_detection_py.compute.structs import pointer, struct

LEVELS = 4  # each has cells twice the size of the one before
AXIS_BITS = 20  # a key is the level, then x, y and z, each with this many bits
BIAS = 2 ** (AXIS_BITS - 1)  # makes every cell's coordinates positive
FRACTION_BITS = 10  # moments are sums of fixed-point integers, so their order does not matter
MOMENTS = 10  # of a voxel's points: the count, three sums, and six sums of products
MAX_LOAD = 0.4  # of the hash table

EMPTY = -1  # the key and index of a free slot
SPARSE = -2  # the index of a cell whose points are too few to give a surface
STEEP = 0.8  # a voxel whose normal has a larger z is ground or ceiling

SLOT = struct("Slot", key="i8", index="i8")

VOXEL = struct(
    "Voxel",
    mean=("f4", 3),  # from the cell's lowest corner
    information=("f4", 6),  # the inverse covariance: xx, xy, xz, yy, yz, zz
    normal=("f4", 3),
    thickness="f4",  # the points' standard deviation along the normal
    count="f4",
    deducted="f4",  # from the information's diagonal; see SHAPING
    padding="f4",
)

MAP = struct("Map", slots=pointer("Slot"), slot_mask="i8", voxels=pointer("Voxel"))

# How the n points of a cell, with the sample covariance C, become a voxel:
#   covariance = C + (floor + widening / n) I
#   information = covariance⁻¹ - (sliding / largest eigenvalue of the covariance) I
# A cell is SPARSE with under `fewest_points`. With under `fewest_in_clutter` it is so too, unless
# its points form a plane: one whose lesser width is at least LEAST_WIDTH, and FLATNESS times its
# thickness, all as standard deviations.
SHAPING = struct(
    "Shaping", fewest_points="f8", fewest_in_clutter="f8", floor="f8", widening="f8", sliding="f8"
)
LEAST_WIDTH = 0.12  # cells
FLATNESS = 4.0
# Fine voxels lose their information along the surface, which tells only where the cell's edges
# are. Coarse ones are widened, so that they attract points from afar.
FINE_SHAPING = np.array([(6, 6, 0.02**2, 0.02, 0.99)], SHAPING)[0]
COARSE_SHAPING = np.array([(5, 5, 0.05**2, 0.25, 0)], SHAPING)[0]

RECIPE = struct(
    "Recipe",
    origin=("f8", 3),
    steps_per_metre="f8",  # of the fixed-point coordinates
    fine=SHAPING,
    coarse=SHAPING,
)
