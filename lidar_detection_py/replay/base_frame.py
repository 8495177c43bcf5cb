"""Localizing a bare sensor: a recording with no TF, or with only the lidar driver's."""

import dataclasses
from collections.abc import Collection, Mapping

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.protocols import TFMessage
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.mounting import VEHICLE_FRAMES
from lidar_detection_py.pipelines.topics import TF_TYPE
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.recording import Recording

Link = tuple[str, str]  # parent and child


def fitted_to_tf(
    config: LocalizerNodeConfig, recording: Recording
) -> tuple[LocalizerNodeConfig, set[Link]]:
    """Make the sensor the base frame, if the recording's TF has no vehicle.

    Returns:
        The settings to run with, and the links above the sensor that `reverse_links` must turn
        round, so that the map can be the sensor's only parent.

    Raises:
        InputError: TF lacks a base frame that the user named, or has a vehicle by another name.
    """
    sensor = recording.cloud_frame or config.base_frame
    is_sensor_named = config.base_frame == sensor
    # The settings.yaml of a bare sensor's run says this, and must repeat that run.
    is_stated_bare = is_sensor_named and config.tf_mode == "map_base"
    parents = {}
    for parent, child in recording.tf_links():
        if parent == config.map_frame:  # a recorded localizer's, which is left out
            continue
        if config.base_frame in (parent, child) and not is_stated_bare:
            return config, set()
        parents[child] = parent

    is_default = config.base_frame == LocalizerNodeConfig.base_frame
    if parents and not is_default and not is_sensor_named:
        known = ", ".join(sorted({*parents, *parents.values()})[:20])
        raise InputError(
            f"the recording's TF has no base frame {config.base_frame!r}, only {known}"
        )

    links = _links_above(sensor, parents)
    for parent, _ in sorted(links):
        if parent.rpartition("/")[2] in VEHICLE_FRAMES and not is_sensor_named:
            raise InputError(
                f"the recording's TF has no {config.base_frame!r}, but it has {parent!r}; "
                f"give --base-frame {parent}, or {sensor} for the sensor's pose"
            )
    has_odometry = any(parent == config.odom_frame for parent, _ in links)
    if has_odometry:
        return dataclasses.replace(config, base_frame=sensor), set()
    tf_mode = "none" if config.tf_mode == "none" else "map_base"
    return dataclasses.replace(config, base_frame=sensor, tf_mode=tf_mode), links


def _links_above(frame: str, parents: Mapping[str, str]) -> set[Link]:
    links: set[Link] = set()
    while frame in parents and (parents[frame], frame) not in links:
        links.add((parents[frame], frame))
        frame = parents[frame]
    return links


def reverse_links(links: Collection[Link], message: TFMessage) -> None:
    """Replace these links in a TFMessage by their inverses."""
    for index, entry in enumerate(message.transforms):
        parent, child = geometry.link_of(entry)
        if (parent, child) in links:
            T_child_parent = transforms.inverse(geometry.transform_from_message(entry))
            stamp = geometry.nanoseconds_of(entry.header)
            inverse = {"transforms": [geometry.transform(stamp, child, parent, T_child_parent)]}
            message.transforms[index] = types.build(TF_TYPE, inverse).transforms[0]
