"""The settings of NDT, and of the localizer around it."""

from dataclasses import dataclass

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class NdtConfig(Settings):
    resolution: float = setting(
        1.0,
        "The finest voxel's edge, in metres. Raise it for a sparse map, lower it for tight rooms.",
        at_least=0.05,
        at_most=20,
    )
    epsilon: float = setting(
        0.002, "Alignment has converged when a step is shorter than this, in metres.", above=0
    )
    max_iterations: int = setting(
        150, "The most steps of one alignment, over all voxel sizes.", at_least=1, at_most=10_000
    )
    max_points: int = setting(
        4096, "The most points of a scan that are aligned.", at_least=64, at_most=65_535
    )
    min_score: float = setting(
        0.4,
        "The share of a scan's structure that must lie on the map for a pose to be trusted.",
        at_least=0,
        at_most=1,
    )


@dataclass(frozen=True, kw_only=True)
class LocalizerConfig(NdtConfig):
    min_range: float = setting(1.0, "Nearer points are dropped, in metres.", at_least=0)
    max_range: float = setting(100.0, "Farther points are dropped.", above=0, at_most=2000)
    body_box: tuple[float, ...] = setting(
        (), "The robot's lowest x, y, z and highest x, y, z in its base frame. Points in it go."
    )
    accumulate_scans: int = setting(
        1,
        "How many of the latest scans are aligned together. Raise it for a sparse sensor.",
        at_least=1,
        at_most=50,
    )
    max_speed: float = setting(
        40.0, "The vehicle's top speed in m/s, which bounds the search after a gap.", above=0
    )
    search_radius: float = setting(
        100.0, "How far from its prediction a lost vehicle is looked for, in metres.", above=0
    )
    max_drift: float = setting(
        5.0,
        "Off the map, the vehicle is lost once its position's standard deviation passes this.",
        above=0,
    )
    map_radius: float = setting(
        150.0, "The tiles of a tiled map are loaded this far around the vehicle.", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_range >= self.max_range:
            raise InputError("min_range must be below max_range")
        box = self.body_box
        if box and (len(box) != 6 or any(box[i] >= box[i + 3] for i in range(3))):
            raise InputError(f"body_box must be 3 low and 3 higher numbers, not {box}")
