"""The pipelines as stages of a replay, wired by the same table as the ROS nodes."""

import contextlib
import copy

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import Fields, geometry
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Builder
from lidar_detection_py.pipelines.pipeline import Pipeline
from lidar_detection_py.pipelines.topics import (
    DETECTOR,
    INPUTS,
    LOCALIZER,
    TF,
    TF_TYPE,
    Message,
    Output,
    Wiring,
)
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.recording import Record
from lidar_detection_py.recordings.trajectories import pose_text
from lidar_detection_py.replay.chain import Facts
from lidar_detection_py.replay.frames import Frame, TrackingNote
from lidar_detection_py.replay.loaded import Loaded
from lidar_detection_py.replay.output_bag import Publication
from lidar_detection_py.replay.transport import Parcel


class _OfflineNode:
    """A pipeline's outlet and its TF tree, in place of ROS.

    Args:
        wiring: The pipeline's.
        has_bag: Whether anything reads its messages.
        is_first: Whether it is the first stage, which adds the recorded TF to the bag.
    """

    def __init__(self, wiring: Wiring, has_bag: bool, is_first: bool) -> None:
        self._wiring = wiring
        self._has_bag = has_bag
        self._is_first = is_first
        self._tf_tree = TransformTree()
        self._outbox: list[Publication] = []
        self._tf_heard: list[Record] = []  # recorded or its own, in their order

    def wants(self, topic: str) -> bool:
        return self._has_bag and self._wiring.outputs[topic].type in types.ros2().types

    def send(self, topic: str, message: Fields | bytes) -> None:
        if topic == TF and isinstance(message, bytes):  # as the broadcaster always sends it
            links: Message = types.ros2().deserialize_cdr(message, TF_TYPE)
            self._tf_tree.add_message(links, is_static=False)
            self._tf_heard.append(Record(0, TF, Parcel(links)))
        self._post(topic, message)

    def send_later(self, topic: str, build: Builder) -> None:
        self._post(topic, build)

    def _post(self, topic: str, message: object) -> None:
        if self.wants(topic):
            name = topic.replace("~", f"/{self._wiring.node}")
            self._outbox.append(Publication(name, self._wiring.outputs[topic], message, None))

    def _deliver(self, frame: Frame, pipeline: Pipeline) -> None:
        """Hand the pipeline those of the frame's other messages that are its inputs."""
        self._tf_heard = []
        for record in frame.records:
            source = INPUTS[record.role]
            if source.type == TF_TYPE:
                self._tf_heard.append(record)
                if self._has_bag and self._is_first:
                    output = Output(TF_TYPE, latched=source.latched)
                    time = None if source.latched else record.time
                    self._outbox.append(Publication(record.role, output, record.read, time))
            if record.role in self._wiring.inputs:
                try:
                    source.handler_of(pipeline)(record.read())
                except InputError as error:
                    frame.refusals.append(str(error))

    def _take_outbox(self) -> list[Publication]:
        taken = self._outbox
        self._outbox = []
        return taken


class OfflineLocalizer(_OfflineNode):
    """The first stage, since the detector may use its TF.

    Args:
        config: The settings.
        has_bag: Whether anything reads its messages.
        loaded: The maps of earlier runs.
    """

    def __init__(self, config: LocalizerNodeConfig, has_bag: bool, loaded: Loaded) -> None:
        super().__init__(LOCALIZER, has_bag, is_first=True)
        self._pipeline = LocalizationPipeline(
            config, self._tf_tree, self, wait_for_tiles=True, source=loaded.map(config)
        )

    def warm_up(self) -> None:
        self._pipeline.warm_up()

    def process(self, frame: Frame) -> Frame:
        self._deliver(frame, self._pipeline)
        if frame.has_cloud:
            self._localize(frame)
        if frame.scan:
            is_coasting = frame.row.get("state") == "coasting"  # a state, which the summary counts
            for subject, (_, text) in self._pipeline.health.report().items():
                if not (is_coasting and subject == "pose"):
                    frame.warnings.append(text)
            frame.localizer_publications = Parcel(self._take_outbox())
        frame.records = self._tf_heard  # the detector takes no other
        return frame

    def facts(self, is_final: bool) -> Facts:
        base_frame = self._pipeline.config.base_frame
        mountings = {name: pose_text(T) for name, T in self._tf_tree.fixed_to(base_frame).items()}
        map_points = self._pipeline.map_points() if is_final else np.zeros((0, 3))
        summary = {"base_frame": base_frame, "mountings": mountings}
        return Facts(self._pipeline.device, summary, map_points)

    def _localize(self, frame: Frame) -> None:
        estimate = None
        if frame.cloud:
            with frame.attempt("localizer_ms"):
                estimate = self._pipeline.on_cloud(frame.cloud)
        if estimate is None:
            frame.row["state"] = "error"
            return
        frame.row["state"] = str(self._pipeline.health.values["state"])
        frame.T_map_base = estimate.T_map_base
        if self._pipeline.has_result:
            frame.pose_link = (self._pipeline.config.map_frame, self._pipeline.config.base_frame)
        if estimate.fit:
            frame.row["score"] = round(estimate.fit.score, 4)
        if not estimate.ok:
            frame.rejection = estimate.reason
        elif frame.snapshot:
            frame.snapshot = frame.snapshot._replace(on_map=self._pipeline.aligned_points())


class OfflineDetector(_OfflineNode):
    """The stage that detects and tracks.

    Args:
        config: The settings.
        has_bag: Whether anything reads its messages.
        loaded: The networks of earlier runs.
        is_first: Whether it runs without the localizer.
        has_real_frames: As the recording says.
    """

    def __init__(
        self,
        config: DetectorNodeConfig,
        has_bag: bool,
        loaded: Loaded,
        is_first: bool,
        has_real_frames: bool,
    ) -> None:
        super().__init__(DETECTOR, has_bag, is_first)
        self._pipeline = DetectionPipeline(
            config, self._tf_tree, self, loaded.network, has_real_frames
        )

    def warm_up(self) -> None:
        self._pipeline.warm_up()

    def process(self, frame: Frame) -> Frame:
        self._deliver(frame, self._pipeline)
        if frame.scan:
            self._hear_localizer(frame)
            self._detect(frame)
            self._add_to_snapshot(frame)
            frame.warnings[:0] = [text for _, text in self._pipeline.health.report().values()]
            frame.publications = self._take_outbox()
        frame.records = []
        frame.tensors = None
        return frame

    def facts(self, is_final: bool) -> Facts:
        summary: dict[str, object] = {"classes": list(self._pipeline.class_names)}
        if model := self._pipeline.config.model:
            summary |= {"model": model, "provider": self._pipeline.health.values["provider"]}
        return Facts(self._pipeline.device, summary)

    def _hear_localizer(self, frame: Frame) -> None:
        """As the node does, for a robot whose TF lacks a fixed frame."""
        T = frame.T_map_base
        if frame.pose_link and T is not None:
            sample = [*T[:3, 3].tolist(), *transforms.quaternion_of(T).tolist()]
            self._pipeline.fixed_frame.add_pose(*frame.pose_link, float(frame.row["stamp"]), sample)

    def _detect(self, frame: Frame) -> None:
        pipeline = self._pipeline
        if frame.cloud and pipeline.config.detects_in_clouds:
            with frame.attempt("detector_ms"):
                frame.found = pipeline.on_cloud(frame.cloud)
        elif frame.cloud:
            with frame.attempt():
                pipeline.on_cloud(copy.deepcopy(frame.cloud))  # it may wait there for its tensors
        if frame.tensors:
            with frame.attempt("detector_ms"):
                frame.found = pipeline.on_tensors(frame.tensors)
        if frame.found is None:
            return
        frame.row["objects"] = len(frame.found)
        if pipeline.tracking and (tracked := pipeline.tracking.latest):
            frame.tracked = tracked
            last_id = int(tracked.tracks.ids.max(initial=0))
            is_relative = len(tracked.tracks) > 0 and not tracked.is_fixed
            frame.tracking = TrackingNote(tracked.frame, last_id, is_relative)

    def _add_to_snapshot(self, frame: Frame) -> None:
        """Add the boxes, and move the points into their frame."""
        if not (frame.snapshot and frame.cloud):
            return
        config = self._pipeline.config
        points = frame.snapshot.points
        if config.detects_in_clouds and config.target_frame:
            sensor = geometry.frame_of(frame.cloud.header.frame_id)
            stamp = geometry.seconds_of(frame.cloud.header)
            with contextlib.suppress(InputError):  # then there are no boxes either
                T = self._tf_tree.lookup(config.target_frame, sensor, stamp, may_hold=True)
                points = transforms.apply(T, points)
        frame.snapshot = frame.snapshot._replace(
            points=points, found=frame.found, tracked=frame.tracked
        )
