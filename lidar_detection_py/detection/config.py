"""The detector's settings. The defaults are those of Autoware's base CenterPoint model."""

import math
from dataclasses import dataclass

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import Settings, setting
from lidar_detection_py.detection.decode.config import (
    MAX_CELLS,
    MODELS_OWN,
    DecoderConfig,
    check_box,
)

MAX_SWEEPS = 16
MAX_FEATURES = 16  # of a point
_MAX_FEATURE_VALUES = 2**29  # of all pillars: 2 GiB

POSITION = ("x", "y", "z")
FROM_MEAN = ("x_from_mean", "y_from_mean", "z_from_mean")  # of the pillar's points
FROM_CENTRE = ("x_from_centre", "y_from_centre", "z_from_centre")  # of the pillar
FEATURES = (*POSITION, *FROM_MEAN, *FROM_CENTRE, "intensity", "time_lag", "elongation", "distance")
AUTOWARE_FEATURES = {
    9: (*POSITION, "time_lag", *FROM_MEAN, *FROM_CENTRE[:2]),
    10: (*POSITION, "time_lag", *FROM_MEAN, *FROM_CENTRE),
    11: (*POSITION, "intensity", "time_lag", *FROM_MEAN, *FROM_CENTRE),
}


@dataclass(frozen=True, kw_only=True)
class BodyConfig(Settings):
    """The robot's own body, which no detector is to report."""

    body_box: tuple[float, ...] = setting(
        (),
        "Points in this box are dropped: lowest x, y, z, then highest x, y, z, in the base frame.",
        when="The lidar sees parts of its own robot.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_box("body_box", self.body_box)


@dataclass(frozen=True, kw_only=True)
class DetectorConfig(BodyConfig, DecoderConfig):
    """The settings of a whole model: how points become pillars, and how the networks run."""

    point_features: int | tuple[str, ...] = setting(
        9,
        "The encoder's input features for each point: a list of names, or the size of one of "
        "Autoware's sets (9, 10, or 11 with intensity).",
        when=MODELS_OWN,
        at_least=min(AUTOWARE_FEATURES),
        at_most=max(AUTOWARE_FEATURES),
    )
    intensity_scale: float = setting(
        1.0,
        "The factor from the lidar's intensity to the range that the model was trained on.",
        when="The node warns about the intensity. For a model trained on 0 to 1 and a lidar that "
        "gives 0 to 255, use 0.0039.",
        above=0,
    )
    trained_intensity: float | None = setting(
        None,
        "The usual highest intensity in the training data, such as 1 or 255. It serves only to "
        "warn of a wrong intensity_scale.",
        when=MODELS_OWN,
        above=0,
    )
    tanh_features: tuple[str, ...] = setting(
        (),
        "The features to which tanh is applied, after any scaling.",
        when=MODELS_OWN,
        choices=("intensity", "elongation"),
    )
    points_per_pillar: int = setting(
        32,
        "The most points in a pillar. It is read from an ONNX encoder.",
        when=MODELS_OWN,
        at_least=1,
        at_most=256,
    )
    pillar_sampling: str = setting(
        "even",
        "Which points a full pillar keeps: an even sample, or the first ones.",
        when=MODELS_OWN,
        choices=("even", "first"),
    )
    max_pillars: int = setting(
        40_000,
        "The most pillars in a frame. If there are more, those with the largest x are kept.",
        when="The diagnostics say that it dropped pillars.",
        at_least=1,
        at_most=10**6,
    )
    past_sweeps: int = setting(
        1,
        "The number of earlier clouds that are merged into each new one.",
        when=MODELS_OWN,
        at_least=0,
        at_most=MAX_SWEEPS - 1,
    )
    world_frame: str = setting(
        "map",
        "The fixed frame in which past sweeps are merged. Objects are also tracked in it if TF "
        "has no odometry frame.",
        when="Your fixed frame has another name, or there is no localizer: then use odom.",
    )
    min_range: float = setting(
        1.0,
        "Points closer to the sensor are dropped, in metres. Unless it is 0, so is an object that "
        "the sensor is mounted on.",
        when="Raise it if the lidar sees its own vehicle. Lower it on a small robot.",
        at_least=0,
    )
    level_ground: bool = setting(
        False,
        "Each cloud is moved so that its fitted ground plane is at z = 0 before the network sees "
        "it. Objects are still given in the target frame.",
        when="Set it for a model that was trained with the ground at z = 0, as the starter was.",
    )
    cloud_capacity: int = setting(
        2_000_000,
        "The most points in a frame, past sweeps included.",
        when="Your clouds are refused as too large.",
        at_least=1,
        at_most=2**24,
    )
    precision: str = setting(
        "fp32",
        "The precision of the head network on a GPU. fp16 is faster, and rounds its products.",
        when="Use fp16 if the detector is too slow, and fp32 to match the CPU's results.",
        choices=("fp32", "fp16"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pillar_grid[0] * self.pillar_grid[1] > 4 * MAX_CELLS:
            raise InputError(f"the grid of {self.pillar_grid} is past {4 * MAX_CELLS:,} pillars")
        names = self.feature_names
        if not 0 < len(names) <= MAX_FEATURES or not set(names) <= set(FEATURES):
            raise InputError(
                f"point_features must be 1 to {MAX_FEATURES} of {', '.join(FEATURES)}; not {names}"
            )
        if math.prod(self.pillars_shape) > _MAX_FEATURE_VALUES:
            raise InputError(
                f"max_pillars, points_per_pillar and point_features give {self.pillars_shape}, "
                f"which is past {_MAX_FEATURE_VALUES:,} numbers"
            )

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The encoder's features for each point, in order."""
        features = self.point_features
        return AUTOWARE_FEATURES[features] if isinstance(features, int) else features

    @property
    def pillars_shape(self) -> tuple[int, int, int]:
        """The shape of the encoder's input when all pillars are in use."""
        return self.max_pillars, self.points_per_pillar, len(self.feature_names)
