"""What both back ends of the pillars share: their contract, constants and structs."""

from typing import NamedTuple, Protocol

import numpy as np

from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.structs import pointer, struct
from lidar_detection_py.detection.config import MAX_SWEEPS

SLOTS = 32  # points in a pillar, and lanes in the warp that fills it

# A full pillar keeps the points with the lowest keys: an even sample that is the same on every run.
# A point's key is its index times SHUFFLE, modulo 2 ** 32, and UNSHUFFLE gives the index back.
SHUFFLE = 2654435761
UNSHUFFLE = pow(SHUFFLE, -1, 2**32)


class Sweep(NamedTuple):
    """One of the clouds that make up a frame."""

    points: Array  # from Backend.pack
    T_target_sensor: np.ndarray
    lag: float  # seconds before the frame's stamp


class Backend(Protocol):
    """The class of this name in cpu.py or cuda.py, which is made from a DetectorConfig."""

    def pack(self, points: Array, intensity: Array | None) -> Array:
        """Return a copy on the device, as float32 rows of x, y, z, intensity."""

    def gather(self, sweeps: list[Sweep]) -> tuple[Array, Array, int]:
        """Return `Pillars.padded`, `Pillars.index_of_cell` and the number of occupied cells.

        A point's features are x, y, z, its intensity if there are 11, its lag, its offset from the
        mean of its pillar's points, and its offset from the pillar's centre, without z if there
        are 9.
        """

    def scatter(self, encoded: Array, index_of_cell: Array) -> Array:
        """Spread (pillars, C) over a zero float32 (1, C, rows, columns) canvas."""


SWEEP = struct(
    "Sweep",
    points=pointer("const float4"),
    T=("f8", (3, 4)),
    lag="f4",
    end="i4",  # of its points, counted over all sweeps
)

# Where a point went.
PLACE = struct("Place", cell="i4", arrival="i4")  # cell is -1 for a point outside the grid

# The kernel numbers the cells from the largest x down, and within one x by y.
JOB = struct(
    "Job",
    sweeps=(SWEEP, MAX_SWEEPS),
    points="i4",  # of all sweeps
    used_before="i4",  # the last frame's pillars, which must be cleared
    # By point.
    moved=pointer("float4"),  # into the target frame
    places=pointer("Place"),
    keys=pointer("unsigned"),  # cell after cell
    # By cell.
    counts=pointer("int"),  # zero between launches
    starts=pointer("int"),  # in keys
    index_of_cell=pointer("int"),  # by row and column, as callers take it
    # By pillar.
    cell_of_pillar=pointer("int"),
    features=pointer("float"),
    # For the launch as a whole.
    block_totals=pointer("int"),
    gate=pointer("unsigned"),
    occupied=pointer("int"),
    # The settings.
    low=("f4", 3),
    high=("f4", 3),
    size=("f4", 3),
    rows="i4",
    columns="i4",
    max_pillars="i4",
    feature_count="i4",
)
