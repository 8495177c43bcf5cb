"""What both back ends of the pillars share: their contract, constants and structs."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.layout import TABLE
from lidar_detection_py.compute.structs import pointer, struct
from lidar_detection_py.detection.config import MAX_FEATURES, MAX_SWEEPS, DetectorConfig

# A full pillar keeps the points with the lowest keys, the same on every run. A point's key is its
# index times one of these, modulo 2 ** 32.
KEY_FACTORS = {"even": 2654435761, "first": 1}


class Feature(IntEnum):
    """What an encoder may take for a point. The names are those of `point_features`."""

    X = 0
    Y = 1
    Z = 2
    X_FROM_MEAN = 3
    Y_FROM_MEAN = 4
    Z_FROM_MEAN = 5
    X_FROM_CENTRE = 6
    Y_FROM_CENTRE = 7
    Z_FROM_CENTRE = 8
    INTENSITY = 9
    TIME_LAG = 10
    ELONGATION = 11
    DISTANCE = 12


FEATURE_KINDS = len(Feature)


def feature_order(config: DetectorConfig) -> np.ndarray:
    """Return the `Feature` of each of the encoder's columns."""
    return np.array([Feature[name.upper()] for name in config.feature_names], np.int32)


def first_centre(config: DetectorConfig) -> np.ndarray:
    """Return the centre of the pillar at the lowest x and y, rounded as the frameworks do."""
    return np.float32(config.point_cloud_range[:3] + np.divide(config.voxel_size, 2))  # type: ignore[return-value]


class Packed(NamedTuple):
    """A copy of a cloud on the device, in float32."""

    points: Array  # rows of x, y, z, intensity. Those that are dropped have x, y, z = 0.
    elongation: Array | None


class Sweep(NamedTuple):
    """One of the clouds that make up a frame."""

    cloud: Packed
    T_target_sensor: np.ndarray
    lag: float  # seconds before the frame's stamp


class Backend(Protocol):
    """The class of this name in cpu.py or cuda.py, which is made from a DetectorConfig."""

    def pack(
        self, points: Array, intensity: Array | None, elongation: Array | None, intake: np.ndarray
    ) -> Packed:
        """Copy a cloud as `intake`, an array of one INTAKE, says.

        The copy is complete after the next `gather`, which must have it as its first sweep.
        """

    def gather(self, sweeps: list[Sweep]) -> tuple[Array, Array, Callable[[], int]]:
        """Return the first three fields of `Pillars`."""

    def scatter(self, encoded: Array, index_of_cell: Array) -> Array:
        """Spread (pillars, C) over a zero float32 (1, C, rows, columns) canvas."""


# What is done to a cloud as it arrives.
INTAKE = struct(
    "Intake",
    body=("f8", (3, 4)),  # drops the points that it maps into the cube of +-1
    min_squared_range="f8",
    intensity_scale="f4",
    tanh_intensity="i4",
    tanh_elongation="i4",
)

SWEEP = struct(
    "Sweep",
    points=pointer("float4"),
    elongation=pointer("float"),  # or null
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
    # The cloud that has just arrived, which becomes the first sweep.
    new_points=TABLE,
    new_intensity=TABLE,
    new_elongation=TABLE,
    intake=INTAKE,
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
    occupied=pointer("int"),  # on the host
    used=pointer("int2"),  # this frame's pillars, and the last one's, which must be cleared
    # The settings.
    low=("f4", 3),
    high=("f4", 3),
    size=("f4", 3),
    rows="i4",
    columns="i4",
    max_pillars="i4",
    first_centre=("f4", 3),
    slots="i4",  # points in a pillar
    key_factor="u4",
    key_inverse="u4",  # a key times this is the point's index
    feature_count="i4",
    feature_order=("i4", MAX_FEATURES),
)
