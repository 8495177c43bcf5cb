"""The settings of obstacle detection. They describe the robot, and none the sensor or the place."""

from dataclasses import dataclass

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import setting
from lidar_detection_py.detection.config import BodyConfig


@dataclass(frozen=True, kw_only=True)
class ObstacleConfig(BodyConfig):
    """What counts as an obstacle."""

    obstacle_min_height: float = setting(
        0.25,
        "Anything lower than this counts as ground, in metres.",
        when="Lower it to 0.1 on a smooth floor. Raise it in long grass.",
        at_least=0.05,
        at_most=1,
    )
    obstacle_clearance: float = setting(
        2.0,
        "What hangs this many metres above the ground is no obstacle.",
        when="Set it a little above the height of your robot, if that is taller.",
        at_most=4.5,
    )
    obstacle_min_range: float = setting(
        0.3,
        "Points closer to the sensor are no obstacle, in metres.",
        when="Raise it, or set body_box, if the lidar sees its own vehicle.",
        at_least=0,
        at_most=100,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.obstacle_clearance <= self.obstacle_min_height:
            raise InputError(
                f"obstacle_clearance is {self.obstacle_clearance:g}, and must be above "
                f"obstacle_min_height, which is {self.obstacle_min_height:g}"
            )
