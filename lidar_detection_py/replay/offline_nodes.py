"""The pipelines of a replay, wired by the same table as the ROS nodes."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import Fields
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Builder
from lidar_detection_py.pipelines.topics import (
    CLOUD,
    DETECTOR,
    INPUTS,
    LOCALIZER,
    TENSORS,
    TF,
    TF_TYPE,
    Message,
    Output,
    Wiring,
)
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.recording import Record, Recording, drop_children_of
from lidar_detection_py.replay import base_frame
from lidar_detection_py.replay.loaded import Loaded
from lidar_detection_py.replay.output_bag import Publication


class OfflineNode(NamedTuple):
    wiring: Wiring
    pipeline: DetectionPipeline | LocalizationPipeline


class OfflineNodes:
    """The detector, the localizer or both, with one TF tree and an outbox in place of ROS.

    Args:
        recording: What they will be fed.
        detector: The detector node's parameters. With neither a model nor tensors, it finds
            obstacles, unless they turn that off.
        localizer: The localizer node's parameters. It runs if they name a map.
        has_bag: Whether anything reads the outbox.
        loaded: The maps and networks of earlier runs.
    """

    def __init__(
        self,
        recording: Recording,
        detector: Mapping[str, object],
        localizer: Mapping[str, object],
        has_bag: bool,
        loaded: Loaded,
    ) -> None:
        self.tf_tree = TransformTree()
        self.outbox: list[Publication] = []
        self.has_bag = has_bag
        self.all: list[OfflineNode] = []
        self.localizer: LocalizationPipeline | None = None
        self.detector: DetectionPipeline | None = None
        self._reversed_links: set[base_frame.Link] = set()
        has_network = bool(detector.get("model")) or TENSORS in recording.counts
        detector = {"obstacles": not has_network, **detector}
        if has_network or detector["obstacles"]:
            config = DetectorNodeConfig.of(detector)
            outlet = _Outlet(self, DETECTOR)
            self.detector = DetectionPipeline(config, self.tf_tree, outlet, loaded.network)
            self.all.append(OfflineNode(DETECTOR, self.detector))
        if localizer.get("map"):
            self.localizer = self._new_localizer(recording, localizer, loaded)
            self.all.append(OfflineNode(LOCALIZER, self.localizer))
        if not self.all:
            raise InputError(
                "the recording has no tensors, and obstacles are off; give a map or a model"
            )
        self.uses_tensors = bool(self.detector and not self.detector.config.detects_in_clouds)
        if CLOUD not in recording.counts and (self.localizer or not self.uses_tensors):
            raise InputError(
                "the recording has tensors, but no cloud for the map, the model or obstacles"
            )

    def deliver(self, record: Record) -> None:
        """Hand a message that is no frame to each pipeline that has that input.

        Raises:
            InputError: The message is broken, or a pipeline refuses it.
        """
        message = record.read()
        source = INPUTS[record.role]
        if source.type == TF_TYPE:
            if self.localizer:
                drop_children_of(self.localizer.config.map_frame, message)
                base_frame.reverse_links(self._reversed_links, message)
            if self.has_bag:
                output = Output(TF_TYPE, latched=source.latched)
                time = None if source.latched else record.time
                self.outbox.append(Publication(record.role, output, message, time))
        for wiring, pipeline in self.all:
            if record.role in wiring.inputs:
                wiring.inputs[record.role].handler_of(pipeline)(message)

    def _new_localizer(
        self, recording: Recording, parameters: Mapping[str, object], loaded: Loaded
    ) -> LocalizationPipeline:
        # Nothing would trigger it, and a replay must not touch the vehicle's saved pose.
        config = dataclasses.replace(
            LocalizerNodeConfig.of(parameters), start_active=True, pose_file=""
        )
        config, self._reversed_links = base_frame.fitted_to_tf(config, recording)
        outlet = _Outlet(self, LOCALIZER)
        return LocalizationPipeline(
            config, self.tf_tree, outlet, wait_for_tiles=True, source=loaded.map(config)
        )


class _Outlet:
    """Puts a pipeline's messages into the outbox, and its transforms into the TF tree."""

    def __init__(self, nodes: OfflineNodes, wiring: Wiring) -> None:
        self._nodes = nodes
        self._wiring = wiring

    def wants(self, topic: str) -> bool:
        return self._nodes.has_bag and self._wiring.outputs[topic].type in types.ros2().types

    def send(self, topic: str, message: Fields | bytes) -> None:
        if topic == TF and isinstance(message, bytes):  # as the broadcaster always sends it
            links: Message = types.ros2().deserialize_cdr(message, TF_TYPE)
            self._nodes.tf_tree.add_message(links, is_static=False)
        self._post(topic, message)

    def send_later(self, topic: str, build: Builder) -> None:
        self._post(topic, build)

    def _post(self, topic: str, message: object) -> None:
        if self.wants(topic):
            name = topic.replace("~", f"/{self._wiring.node}")
            self._nodes.outbox.append(Publication(name, self._wiring.outputs[topic], message, None))
