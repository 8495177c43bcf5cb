"""The settings of NDT, and of the localizer around it."""

from dataclasses import dataclass

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class NdtConfig(Settings):
    """The settings of aligning one scan."""

    resolution: float = setting(
        1.0,
        "The edge of the smallest NDT voxel, in metres.",
        when="Raise it if the map's points are over 0.4 m apart. Lower it for tight rooms.",
        at_least=0.05,
        at_most=20,
    )
    epsilon: float = setting(
        0.002,
        "Alignment has converged when a step is shorter than this, in metres.",
        when="Rarely. A higher value saves a few iterations, and costs accuracy.",
        above=0,
    )
    max_iterations: int = setting(
        150,
        "The most iterations of one alignment, over all voxel sizes.",
        when="Rarely. Raise it if alignments from poor guesses do not converge.",
        at_least=1,
        at_most=10_000,
    )
    max_points: int = setting(
        4096,
        "A scan is thinned to at most this many points before alignment.",
        when="Lower it if the localizer is too slow. Raise it if few points lie on walls.",
        at_least=64,
        at_most=65_535,
    )
    min_score: float = setting(
        0.4,
        "The fraction of a scan's non-ground points that must lie on the map for a pose to be "
        "accepted.",
        when="Lower it if the site has changed much since mapping. Wrong poses then become more "
        "likely.",
        at_least=0,
        at_most=1,
    )


@dataclass(frozen=True, kw_only=True)
class LocalizerConfig(NdtConfig):
    """The settings of the localizer: how scans are cropped, and how far it searches."""

    min_range: float = setting(
        1.0,
        "Points closer to the sensor are dropped, in metres.",
        when="Raise it if the lidar sees its own vehicle. Lower it in narrow spaces.",
        at_least=0,
    )
    max_range: float = setting(
        100.0,
        "Points farther from the sensor are dropped, in metres.",
        when="Raise it on open ground, where the only structures are far away.",
        above=0,
        at_most=2000,
    )
    body_box: tuple[float, ...] = setting(
        (),
        "Points in this box are dropped: lowest x, y, z, then highest x, y, z, in the base frame.",
        when="The lidar sees parts of the robot beyond min_range.",
    )
    accumulate_scans: int = setting(
        1,
        "The number of recent scans that are merged and aligned together.",
        when="Raise it for a sparse or non-repeating lidar, such as a Livox.",
        at_least=1,
        at_most=50,
    )
    max_speed: float = setting(
        40.0,
        "The vehicle's top speed, in m/s. It limits the search after a gap in the scans.",
        when="Lower it for a slow robot, so that fewer similar places are in reach.",
        above=0,
    )
    search_radius: float = setting(
        100.0,
        "A lost vehicle is searched for up to this far from its predicted position, in metres.",
        when="Raise it if the vehicle may travel farther while it is lost.",
        above=0,
    )
    max_drift: float = setting(
        5.0,
        "Off the map, the vehicle counts as lost once the standard deviation of its position "
        "exceeds this, in metres.",
        when="Lower it to the largest error that your planner tolerates.",
        above=0,
    )
    map_radius: float = setting(
        150.0,
        "The tiles of a tiled map are loaded within this distance of the vehicle, in metres.",
        when="Keep it above max_range. Lower both if memory is short.",
        above=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_range >= self.max_range:
            raise InputError("min_range must be below max_range")
        box = self.body_box
        if box and (len(box) != 6 or any(box[i] >= box[i + 3] for i in range(3))):
            raise InputError(f"body_box must be 3 low and 3 higher numbers, not {box}")
