"""The decoder's settings. The defaults are those of Autoware's base CenterPoint model."""

# In a setting's type, None comes before a tuple, so that ROS's false is read as None.
# ruff: noqa: RUF036

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import Settings, setting

MAX_CELLS = 2048 * 2048
MODELS_OWN = "Leave it to the model's folder. With tensors as input, match your network."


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
    """The settings of decoding: how a head's tensors become objects."""

    convention: str = setting(
        "autoware",
        "The training framework, which fixes the order of a box's sizes and the sense of its "
        "angle.",
        when="Boxes have the right centres, but lie across cars or turn the wrong way.",
        choices=tuple(CONVENTIONS),
    )
    class_names: tuple[str, ...] = setting(
        ("CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN"),
        "The class of each heatmap channel, in order over all tasks.",
        when=MODELS_OWN,
    )
    task_sizes: tuple[int, ...] = setting(
        (),
        "The number of classes in each task of the head. If false, the tensors tell it.",
        when=MODELS_OWN,
        at_least=1,
    )
    point_cloud_range: tuple[float, ...] = setting(
        (-76.8, -76.8, -4.0, 76.8, 76.8, 6.0),
        "The space that the model covers: lowest x, y, z, then highest x, y, z, in metres.",
        when=MODELS_OWN,
    )
    voxel_size: tuple[float, ...] = setting(
        (0.32, 0.32, 10.0),
        "The size of a pillar in x, y and z, in metres.",
        when=MODELS_OWN,
        above=0,
    )
    downsample_factor: int = setting(
        1, "The number of pillars along the side of one heatmap cell.", when=MODELS_OWN, at_least=1
    )
    score_threshold: float | tuple[float, ...] | tuple[tuple[float, ...], ...] = setting(
        0.35,
        "Objects with a lower score are dropped. Give one number, one per class, or for each "
        "class one per distance bin.",
        when="Raise it if there are false objects. Lower it if real ones are missed.",
        at_least=0,
        at_most=1,
        live=True,
    )
    distance_bins: tuple[float, ...] = setting(
        (),
        "The upper limits of the distance bins, in metres and in rising order. Objects beyond the "
        "last are dropped.",
        when="Far objects need a lower score threshold than near ones.",
        above=0,
        live=True,
    )
    yaw_norm_thresholds: float | tuple[float, ...] = setting(
        (0.3, 0.3, 0.3, 0.3, 0.0),
        "Objects whose predicted (sine, cosine) vector is shorter are dropped, since their "
        "heading is uncertain. Give one number, or one per class.",
        when="Lower it if objects with no clear front are missed.",
        at_least=0,
        at_most=1,
        live=True,
    )
    circle_nms_distance: float | None | tuple[float, ...] = setting(
        0.5,
        "Of two objects whose centres are closer than this, in metres, the lower-scoring one is "
        "dropped. Give one number, or one per task.",
        when="Lower it if people in a crowd merge. Raise it if objects come twice.",
        at_least=0,
        live=True,
    )
    iou_nms_threshold: float | None | tuple[float, ...] = setting(
        0.1,
        "Of two objects whose bird's-eye IoU is above this, the lower-scoring one is dropped. "
        "Give one number, or one per task.",
        when="Raise it if close neighbours are missed. Lower it if boxes overlap.",
        at_least=0,
        at_most=1,
        live=True,
    )
    nms_groups: str = setting(
        "autoware",
        "Which objects can suppress each other: those of one task, or of one class. With class, "
        "NMS settings are per class. autoware is like task, but IoU NMS never compares a "
        "pedestrian with another class.",
        when=MODELS_OWN,
        choices=("autoware", "task", "class"),
    )
    top_k: int | None = setting(
        None,
        "Decode only this many of each task's best (class, cell) pairs. If false, each cell's "
        "best class is decoded.",
        when=MODELS_OWN,
        at_least=1,
    )
    centre_range: tuple[float, ...] = setting(
        (),
        "Objects whose centre is outside this box are dropped: lowest x, y, z, then highest x, y, "
        "z, in metres.",
        when="You want objects only from a part of the model's range.",
    )
    iou_rectifier: float | None | tuple[float, ...] = setting(
        None,
        "For a head that predicts IoU: the exponent r in score^(1 - r) * iou^r, which replaces "
        "the score. Give one number, or one per class.",
        when=MODELS_OWN,
        at_least=0,
        at_most=1,
    )
    rectified_score_threshold: float | tuple[float, ...] = setting(
        0.0,
        "Objects with a lower score after iou_rectifier are dropped. Give one number, or one per "
        "class.",
        when=MODELS_OWN,
        at_least=0,
    )
    nms_pre_max: int | None | tuple[int, ...] = setting(
        None,
        "The most objects that enter NMS. Give one number, or one per task.",
        when=MODELS_OWN,
        at_least=1,
    )
    nms_post_max: int | None | tuple[int, ...] = setting(
        None,
        "The most objects that NMS keeps. Give one number, or one per task.",
        when=MODELS_OWN,
        at_least=1,
    )
    max_objects: int = setting(
        2000,
        "The most objects in a frame. Those with the highest scores are kept.",
        when="The diagnostics say that it dropped objects.",
        at_least=1,
        live=True,
    )
    class_remapper: str = setting(
        "",
        "The path of Autoware's detection_class_remapper.param.yaml, which changes an object's "
        "class by its area.",
        when="You want Autoware's relabelling, as of a very large car to a truck.",
    )
    has_twist: bool = setting(
        False,
        "Whether the model was trained to predict velocity. If so, the tracker uses it, and "
        "Autoware's objects carry it.",
        when=MODELS_OWN,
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
        if self.task_sizes and sum(self.task_sizes) != len(self.class_names):
            raise InputError(
                f"task_sizes {self.task_sizes} must add up to the {len(self.class_names)} classes"
            )
        check_box("centre_range", self.centre_range)
        # These raise where the thresholds do not fit the classes.
        self.by_class("iou_rectifier")
        self.by_class("rectified_score_threshold")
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

    def check_tasks(self, class_counts: tuple[int, ...]) -> None:
        """Raise InputError unless a head with these classes in its tasks fits `task_sizes`."""
        if self.task_sizes not in ((), class_counts):
            raise InputError(
                f"the head's tasks have {class_counts} classes, but task_sizes is {self.task_sizes}"
            )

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
        default = DecoderConfig.yaw_norm_thresholds
        if self.yaw_norm_thresholds == default and len(self.class_names) != np.size(default):
            # The default's rule, for other classes: a pedestrian need have no clear heading.
            return np.where(self.are_pedestrians(), 0.0, np.max(default))
        return np.array(self.by_class("yaw_norm_thresholds"))

    def are_pedestrians(self) -> list[bool]:
        """Return, for each class, whether it is the pedestrians'."""
        return [name.upper() == "PEDESTRIAN" for name in self.class_names]

    def by_class(self, name: str) -> tuple[float | None, ...]:
        """Return the value of a setting for each class."""
        return self.one_each(name, len(self.class_names), "classes")

    def one_each(self, name: str, count: int, things: str) -> tuple[float | None, ...]:
        """Return `count` values of a setting that is either one value or a list of them."""
        value = getattr(self, name)
        if not isinstance(value, tuple):
            return (value,) * count
        if len(value) != count:
            raise InputError(
                f"{name} must be one number, or one for each of the {count} {things}, not {value}"
            )
        return value


def check_box(name: str, box: tuple[float, ...]) -> None:
    """Raise InputError unless a setting is empty, or a box by its lowest and highest corner."""
    if box and (len(box) != 6 or any(box[i] >= box[i + 3] for i in range(3))):
        raise InputError(f"{name} must be 3 low and 3 higher numbers, not {box}")
