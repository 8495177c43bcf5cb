"""The cost that NDT minimises here, and the constants and structs of both back ends.

A scan point p, placed by the pose (R, t), is paired with each of the eight voxels around it:

    residual   e = R p + t - mean            in cells of the level at hand
    distance   m = eᵀ Ω e                    squared Mahalanobis, with Ω the voxel's information
    cost       ½ s m / (1 + k m / 4)         Geman-McClure, so that outliers lose their influence

The shares s are trilinear weights that add up to 1, which makes the cost smooth across cell edges.
k is the stage's sharpness. A step moves the pose by x, y, z and rotates it about the map's axes
through the sensor, so a point's Jacobian is J = [I, -[R p]x]. With f = 1 / (1 + k m / 4):

    gradient   g = Σ s f² Jᵀ Ω e
    Hessian    H = Σ s f² Jᵀ (Ω - c Ω e eᵀ Ω) J,   c = ½ min(k f, 1 / m)

The exact Hessian has c = k f. The smaller c keeps H positive definite, so no line search is needed.
Symmetric matrices are stored as their upper triangles, row by row.
"""

from typing import NamedTuple

from lidar_detection_py.compute.layout import THREADS
from lidar_detection_py.compute.structs import pointer, struct
from lidar_detection_py.localization.maps.layout import MAP

MAX_STAGES = 4
DAMPING = 1e-3  # Levenberg's, as a share of the Hessian's trace
LONGEST_STEP = 0.5  # cells
WIDEST_TURN = 0.15  # radians in a step
LEVER = 10.0  # metres: a rotation has converged when a point this far away has

INLIER_DISTANCE = 0.1  # metres from a surface, beside the surface's own thickness
THICKEST = 0.1  # metres: a point inside a thicker voxel, such as a bush, proves little
PATCHES = THREADS  # hash buckets, for cubes of two cells a side


class Stage(NamedTuple):
    """Newton's steps on the voxels of one size."""

    level: int
    points: int  # at most
    iterations: int  # at most
    sharpness: float
    epsilon: float  # metres: a shorter step ends the stage


STAGE = struct("Stage", level="i4", points="i4", iterations="i4", sharpness="f4", epsilon="f4")

# A scan point and the fine voxel with the largest weight for it. Lengths are in cells.
MATCH = struct(
    "Match",
    arm=("f4", 3),  # R p: from the sensor to the point, along the map's axes
    gradient=("f4", 3),  # of the point's cost, by its position
    normal=("f4", 3),
    residual="f4",  # along the normal
    thickness="f4",  # with no voxel around the point, its own cell's index: EMPTY or SPARSE
    time="f4",  # seconds after the instant that the scan was deskewed to
)

# Sums over a scan's matches. The GPU adds them up 32 at a time, hence the padding.
STATISTICS = struct(
    "Statistics",
    inlier_information=("f4", 21),  # Σ Jᵀ n nᵀ J over the inliers, with n the normal
    matched_normals=("f4", 6),  # Σ n nᵀ over all points that have a voxel
    inlier_moments=("f4", 10),  # Σ a aᵀ over the inliers, with a = (1, arm)
    ground_inliers="f4",  # on a level surface
    structure_inliers="f4",  # on any other
    in_sparse_cells="f4",  # points with no voxel around, in a cell that has some map points
    in_empty_cells="f4",  # and in one that has none
    padding=("f4", 23),
)

RESULT = struct(
    "Result",
    pose=("f8", (3, 4)),  # in metres from the map's origin; it starts as the guess
    hessian=("f4", 21),
    patch_scatter=("f4", 21),  # Σ g gᵀ over the patches, with g a patch's summed gradient
    statistics=STATISTICS,
    iterations="i4",
    converged="i4",
    points="i4",
)

JOB = struct(
    "Job",
    map=MAP,
    resolution="f8",
    scan=pointer("const float4"),
    count=pointer("const int"),
    partial_sums=pointer("float"),  # two rows of 32 for each block
    gate=pointer("unsigned"),
    patches=pointer("u64"),  # 6 x PATCHES for each result; zero between launches
    results=pointer("Result"),
    matches=pointer("Match"),  # of a single guess, or null
    stages=(STAGE, MAX_STAGES),
    stage_count="i4",
    prior=("f4", (6, 6)),  # added to the Hessian, to keep the pose still along some directions
    twist=("f4", 6),
    time="f4",
)
