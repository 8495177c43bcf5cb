"""The localizer node's settings, and Autoware's as a source of them."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import likely_meant, read_parameters, setting
from lidar_detection_py.localization import LocalizerConfig
from lidar_detection_py.pipelines.node_config import NodeConfig

# For each of ndt_scan_matcher's parameters: our setting, and how to convert its value.
AUTOWARE: dict[str, tuple[str, Callable[[Any], object]]] = {
    "frame.base_frame": ("base_frame", str),
    "frame.map_frame": ("map_frame", str),
    "ndt.trans_epsilon": ("epsilon", float),
    "ndt.max_iterations": ("max_iterations", float),
    # Its voxels are our second finest, and the ones that its scores are computed on.
    "ndt.resolution": ("resolution", lambda edge: float(edge) / 2),
    "dynamic_map_loading.map_radius": ("map_radius", float),
    "dynamic_map_loading.lidar_radius": ("max_range", float),
    "covariance.output_pose_covariance": ("min_variances", lambda matrix: matrix[::7]),  # diagonal
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LocalizerNodeConfig(LocalizerConfig, NodeConfig):
    map: str = setting(
        "",
        "The map: a point file, such as a .pcd or .laz, or a folder of Autoware's tiles.",
        when="Always set it.",
    )
    initial_pose: tuple[float, ...] = setting(
        (),
        "A rough pose at the start: x, y, yaw; or x, y, z, roll, pitch, yaw; or x, y, z, qx, qy, "
        "qz, qw. If false, the whole map is searched.",
        when="The map is very large, or has places that look alike.",
    )
    pose_file: str = setting(
        "",
        "A file in which the last good pose is saved. That pose is tried first at the next start.",
        when="The robot usually starts where it was switched off.",
    )
    map_frame: str = setting(
        "map", "The name of the map's frame.", when="Your TF tree uses another name."
    )
    odom_frame: str = setting(
        "odom", "The name of the odometry's frame.", when="Your TF tree uses another name."
    )
    base_frame: str = setting(
        "base_link",
        "The frame whose pose is published.",
        when="Your robot's frame has another name, such as base_footprint.",
    )
    tf_mode: str = setting(
        "map_odom",
        "The transform to broadcast: map to odom, map to base, or none.",
        when="Use map_base if there is no odometry, and none if a filter broadcasts the pose.",
        choices=("map_odom", "map_base", "none"),
    )
    transform_tolerance: float = setting(
        1.0,
        "The map to odom transform stays valid for this many seconds after the next scan is due.",
        when="Raise it if other nodes' TF lookups fail with extrapolation errors.",
        at_least=0,
        at_most=60,
    )
    planar_tf: bool = setting(
        False,
        "Whether to broadcast only x, y and yaw, as AMCL does.",
        when="2D costmaps use the transform. nav2.launch.py turns it on.",
    )
    stands_in_for: str = setting(
        "none",
        "The node whose services and diagnostics this one also offers.",
        when="Leave it to nav2.launch.py and autoware.launch.py.",
        choices=("none", "amcl", "ndt_scan_matcher"),
    )
    min_variances: tuple[float, ...] = setting(
        (),
        "Lower limits for the six variances of the published pose.",
        when="Your filter trusts the pose too much.",
        at_least=0,
    )
    map_fixes_only: bool = setting(
        False,
        "Whether to publish only poses that come from the map, and none while coasting.",
        when="The pose feeds a filter that does its own dead reckoning.",
    )
    start_active: bool = setting(
        True,
        "Whether to localize from the start. If false, the node waits for ~/trigger.",
        when="Another node decides when localization begins.",
    )
    autoware_params: str = setting(
        "",
        "The parameter file of Autoware's ndt_scan_matcher.",
        when="You replace Autoware's localizer and want to keep its settings.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        frames = (self.map_frame, self.odom_frame, self.base_frame)
        are_distinct = len(set(frames)) == 3 and all(frames)
        if not are_distinct or any(frame.startswith("/") for frame in frames):
            raise InputError(
                f"the map, odom and base frames must differ, with no slash first: {frames}"
            )
        if len(self.min_variances) not in (0, 6):
            raise InputError(f"min_variances must have 6 numbers, not {len(self.min_variances)}")
        self.initial_transform()  # refuses a bad one now

    @classmethod
    def of(cls, parameters: Mapping[str, object]) -> "LocalizerNodeConfig":
        """Take the settings of Autoware's file, then the parameters."""
        given = cls._own(parameters)
        if not given.get("map"):
            _warn_of_other_names_for_map(parameters.keys() - given.keys())
        file = cls().updated({"autoware_params": given.get("autoware_params", "")}).autoware_params
        from_file = _read_autoware(file) if file else {}
        return cls().updated(from_file | given)

    def initial_transform(self) -> np.ndarray | None:
        """Return initial_pose as T_map_base, or None if it is off."""
        match self.initial_pose:
            case ():
                return None
            case (x, y, yaw):
                return transforms.from_xyz_rpy(x, y, yaw=yaw)
            case (x, y, z, roll, pitch, yaw):
                return transforms.from_xyz_rpy(x, y, z, roll, pitch, yaw)
            case (x, y, z, *quaternion) if len(quaternion) == 4:
                return transforms.from_position_quaternion((x, y, z), quaternion)
        raise InputError(f"initial_pose must have 3, 6 or 7 numbers, not {len(self.initial_pose)}")


def _warn_of_other_names_for_map(ignored: Iterable[str]) -> None:
    """Other packages call it map_path, pcd_file or the like, which are no misspellings."""
    for name in sorted(ignored):
        if re.search("map|pcd", name, re.IGNORECASE) and not likely_meant(name, ["map"]):
            _log.warning("The parameter %r is ignored; is 'map' meant?", name)


def _read_autoware(path: str) -> dict[str, object]:
    theirs = read_parameters(path)
    settings = {}
    for grouped, (name, convert) in AUTOWARE.items():
        # Until 2024, the files had no groups.
        spellings = (grouped, grouped.replace(".", "_"), grouped.partition(".")[2])
        if key := next((each for each in spellings if each in theirs), ""):
            try:
                settings[name] = convert(theirs.pop(key))
            except (TypeError, ValueError, OverflowError):
                raise InputError(f"{key} in {path} has the wrong type") from None
    if not settings:
        raise InputError(f"{path} holds none of ndt_scan_matcher's parameters")
    if theirs:
        _log.info("These keys of %s have no meaning here: %s", path, ", ".join(theirs))
    return settings
