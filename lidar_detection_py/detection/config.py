"""The detector's settings. The defaults are those of Autoware's base CenterPoint model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import Settings, setting

MAX_CELLS = 2048 * 2048
MAX_SWEEPS = 16
FEATURES_WITH_INTENSITY = 11  # the most that a point has


class Convention(NamedTuple):
    """How a training framework encodes a box."""

    width_first: bool  # dim holds width, length, height, and the yaw is -angle - pi/2
    cosine_first: bool


CONVENTIONS = {
    "autoware": Convention(width_first=True, cosine_first=False),
    "centerpoint": Convention(width_first=True, cosine_first=False),
    "mmdet3d": Convention(width_first=False, cosine_first=False),
    "openpcdet": Convention(width_first=False, cosine_first=True),
}


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Settings):
    """How a head's tensors become objects."""

    convention: str = setting(
        "autoware",
        "The framework whose order of sizes and angle the head follows.",
        choices=tuple(CONVENTIONS),
    )
    class_names: tuple[str, ...] = setting(
        ("CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN"),
        "The heatmap's channels, task after task.",
    )
    point_cloud_range: tuple[float, ...] = setting(
        (-76.8, -76.8, -4.0, 76.8, 76.8, 6.0),
        "The model's lowest x, y, z and highest x, y, z, in metres.",
    )
    voxel_size: tuple[float, ...] = setting(
        (0.32, 0.32, 10.0), "The model's pillar size in x, y and z, in metres.", above=0
    )
    downsample_factor: int = setting(1, "Pillars along the side of one head cell.", at_least=1)
    score_threshold: float | tuple[float, ...] | tuple[tuple[float, ...], ...] = setting(
        0.35,
        "The lowest score kept: one number, one per class, or for each class one per distance bin.",
        at_least=0,
        at_most=1,
        live=True,
    )
    distance_bins: tuple[float, ...] = setting(
        (),
        "Rising upper limits of the distance bins, in metres. Objects past the last are dropped.",
        above=0,
        live=True,
    )
    yaw_norm_thresholds: float | tuple[float, ...] = setting(
        (0.3, 0.3, 0.3, 0.3, 0.0),
        "The shortest (sine, cosine) vector kept: one number, or one per class.",
        at_least=0,
        at_most=1,
        live=True,
    )
    circle_nms_distance: float | None = setting(
        0.5, "An object removes weaker ones nearer than this, in metres.", at_least=0, live=True
    )
    iou_nms_threshold: float | None = setting(
        0.1,
        "Then it removes those with a higher IoU, unless just one of the two is a pedestrian.",
        at_least=0,
        at_most=1,
        live=True,
    )
    max_objects: int = setting(
        2000, "The most objects in a frame. The best are kept.", at_least=1, live=True
    )
    class_remapper: str = setting(
        "", "Autoware's detection_class_remapper.param.yaml, to relabel objects by their area."
    )
    has_twist: bool = setting(
        False, "The model was trained for velocity, so Autoware's objects carry it as their twist."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.class_names or len(set(self.class_names)) < len(self.class_names):
            raise InputError(f"class_names must be distinct names, not {self.class_names}")
        if len(self.point_cloud_range) != 6 or len(self.voxel_size) != 3:
            raise InputError("point_cloud_range must have 6 numbers, and voxel_size 3")
        if min(self.grid) < 1 or self.grid[0] * self.grid[1] > MAX_CELLS:
            raise InputError(
                f"point_cloud_range, voxel_size and downsample_factor give a grid of {self.grid}, "
                f"which must have 1 to {MAX_CELLS:,} cells"
            )
        if (np.diff(self.distance_bins) <= 0).any():
            raise InputError(f"distance_bins must rise, not {self.distance_bins}")
        # These raise where the thresholds do not fit the classes.
        self.score_table()
        self.yaw_norm_table()

    @property
    def pillar_grid(self) -> tuple[int, int]:
        """The pillars' rows (along y) and columns (along x)."""
        low, high = self.point_cloud_range[:3], self.point_cloud_range[3:]
        columns = (high[0] - low[0]) / self.voxel_size[0]
        rows = (high[1] - low[1]) / self.voxel_size[1]
        return round(min(max(rows, 0), 1e9)), round(min(max(columns, 0), 1e9))  # never infinite

    @property
    def grid(self) -> tuple[int, int]:
        """The head's rows and columns."""
        rows, columns = self.pillar_grid
        return rows // self.downsample_factor, columns // self.downsample_factor

    @property
    def cell_size(self) -> tuple[float, float]:
        """A head cell's metres in x and y."""
        x, y, _ = self.voxel_size
        return x * self.downsample_factor, y * self.downsample_factor

    def score_table(self) -> np.ndarray:
        """Return the thresholds by class and distance bin."""
        classes = len(self.class_names)
        bins = len(self.distance_bins) or 1
        given = np.array(self.score_threshold, dtype=object)
        is_ragged = any(isinstance(value, tuple) for value in given.flat)
        if is_ragged or given.shape not in ((), (classes,), (classes * bins,), (classes, bins)):
            raise InputError(
                f"score_threshold must be one number, one for each of the {classes} classes, or "
                f"for each class one per entry of distance_bins; it has shape {given.shape}"
            )
        rows = given.astype(float).reshape(classes if given.ndim else 1, -1)
        return np.broadcast_to(rows, (classes, bins))

    def yaw_norm_table(self) -> np.ndarray:
        """Return the yaw norm thresholds by class."""
        classes = len(self.class_names)
        if np.shape(self.yaw_norm_thresholds) not in ((), (classes,)):
            raise InputError(
                f"yaw_norm_thresholds must be one number, or one for each of the {classes} "
                f"classes, not {self.yaw_norm_thresholds}"
            )
        return np.broadcast_to(self.yaw_norm_thresholds, classes)


@dataclass(frozen=True, kw_only=True)
class DetectorConfig(DecoderConfig):
    """Adds how points become pillars, and how the networks run."""

    point_features: int = setting(
        9,
        "The encoder's features for each point: 9, 10, or 11 with intensity.",
        at_least=9,
        at_most=FEATURES_WITH_INTENSITY,
    )
    max_pillars: int = setting(
        40_000, "The most pillars. Those with the largest x are kept.", at_least=1, at_most=10**6
    )
    past_sweeps: int = setting(
        1, "Earlier clouds that join each new one.", at_least=0, at_most=MAX_SWEEPS - 1
    )
    cloud_capacity: int = setting(
        2_000_000, "The most points of all sweeps together.", at_least=1, at_most=2**24
    )
    precision: str = setting(
        "fp32",
        "With fp16, a GPU may round the head's products, and runs it faster.",
        choices=("fp32", "fp16"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pillar_grid[0] * self.pillar_grid[1] > 4 * MAX_CELLS:
            raise InputError(f"the grid of {self.pillar_grid} is past {4 * MAX_CELLS:,} pillars")
