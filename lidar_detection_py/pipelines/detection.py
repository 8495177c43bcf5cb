"""Tensors or clouds in; objects, markers and the cloud without the objects out."""

import collections
from typing import Any

import numpy as np

from lidar_detection_py import ops
from lidar_detection_py.compute.device import choose_device
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection import (
    BoxDecoder,
    Detections,
    Detector,
)
from lidar_detection_py.detection.decode.heads import CHANNELS
from lidar_detection_py.detection.models import find_model
from lidar_detection_py.detection.networks.onnx import OnnxNetwork
from lidar_detection_py.messages import clouds, geometry, objects
from lidar_detection_py.messages.tensors import tensors_from_message
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import (
    AUTOWARE_OBJECTS,
    MARKERS,
    OBJECTS,
    STATIC_POINTS,
)
from lidar_detection_py.pipelines.transform_tree import MissingTransformError, TransformTree

_WAITING = 10  # clouds for their tensors, and objects for their cloud


class DetectionPipeline:
    def __init__(self, config: DetectorNodeConfig, frames: TransformTree, outlet: Outlet) -> None:
        self.config, self.health, self._frames, self._outlet = config, Health(), frames, outlet
        self.device = choose_device(config.device)
        self._detector = None
        if config.model:
            network = OnnxNetwork(find_model(config.model), config, self.device)
            self._detector = Detector(network, config, self.device)
            self.health.values["provider"] = network.provider
        self._decoder = (
            self._detector.decoder if self._detector else BoxDecoder(config, self.device)
        )
        self._clouds: collections.deque[Any] = collections.deque(maxlen=_WAITING)
        self._found: collections.deque[tuple[int, str, Detections]] = collections.deque(
            maxlen=_WAITING
        )

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._decoder.class_names

    def warm_up(self) -> None:
        config, point = self.config, np.array([(*self.config.point_cloud_range[:3], 1)], "f4")
        head = {
            name: np.ones((count, *config.grid), np.float32) for name, count in CHANNELS.items()
        }
        head["heatmap"] = np.full((len(config.class_names), *config.grid), -20, np.float32)
        head["heatmap"][:, 0, :2] = 20
        self._decoder.decode(head)
        ops.points_in_boxes(point[:, :3], np.ones((1, 7), np.float32))
        if self._detector:
            self._detector.detect(point)

    def reconfigure(self, config: DetectorNodeConfig) -> None:
        self.config = self._decoder.config = config

    def on_tf(self, message: Any) -> None:
        self._frames.add_message(message, is_static=False)

    def on_tf_static(self, message: Any) -> None:
        self._frames.add_message(message, is_static=True)

    def on_tensors(self, message: Any) -> Detections:
        found = self._decoder.decode(tensors_from_message(message, self.config.grid))
        stamp, frame = (
            geometry.nanoseconds_of(message.header),
            geometry.frame_of(message.header.frame_id),
        )
        self._publish(stamp, frame, found)
        cloud = next(
            (c for c in reversed(self._clouds) if geometry.nanoseconds_of(c.header) == stamp), None
        )
        if cloud is None:
            self._found.append((stamp, frame, found))
        else:
            self._found.clear()
            while self._clouds.popleft() is not cloud:
                pass
            self._remove_objects(cloud, frame, found)
        wanted = self._outlet.wants(STATIC_POINTS) and len(self._found) == _WAITING
        self.health.note(
            "pairing", wanted and "static_points needs a cloud with the tensors' stamp"
        )
        return found

    def on_cloud(self, message: Any) -> Detections | None:
        if self._detector:
            return self._detect(self._detector, message)
        stamp = geometry.nanoseconds_of(message.header)
        for i, (theirs, frame, found) in enumerate(self._found):
            if theirs == stamp:
                for _ in range(i + 1):
                    self._found.popleft()
                self._remove_objects(message, frame, found)
                return None
        if self._outlet.wants(STATIC_POINTS):
            self._clouds.append(message)
        return None

    def _detect(self, detector: Detector, message: Any) -> Detections:
        cloud, stamp = clouds.cloud_from_message(message), geometry.seconds_of(message.header)
        sensor = geometry.frame_of(message.header.frame_id)
        target = self.config.target_frame or sensor
        T_target_sensor, T_world_sensor = (
            self._frames.lookup(target, sensor, stamp, may_hold=True),
            None,
        )
        if self.config.past_sweeps:
            try:
                T_world_sensor = self._frames.lookup(self.config.world_frame, sensor, stamp)
                self.health.note("sweeps", None)
            except MissingTransformError as error:
                self.health.note("sweeps", f"past sweeps are left out: {error}; see world_frame")
        intensity = clouds.single_field(cloud, "intensity", "reflectivity")
        found = detector.detect(
            clouds.xyz_of(cloud), stamp, T_world_sensor, T_target_sensor, intensity
        )
        if not found.pillars:  # a blind sensor must not read as a clear road
            raise InputError("the cloud has no point inside point_cloud_range")
        self._publish(geometry.nanoseconds_of(message.header), target, found)
        self._remove_objects(message, target, found)
        self.health.values |= {"points": len(cloud), "pillars": found.pillars}
        self.health.note(
            "pillars", found.dropped_pillars and f"max_pillars dropped {found.dropped_pillars}"
        )
        return found

    def _publish(self, stamp: int, frame: str, found: Detections) -> None:
        outlet, header = self._outlet, geometry.header(stamp, frame)
        outlet.send(OBJECTS, objects.serialized_detections(stamp, frame, found))
        if outlet.wants(AUTOWARE_OBJECTS):
            outlet.send(
                AUTOWARE_OBJECTS, objects.autoware_objects(header, found, self.config.has_twist)
            )
        if outlet.wants(MARKERS):
            outlet.send(MARKERS, objects.markers(header, found))
        self.health.values["objects"] = len(found)
        self.health.count("invalid_cells", found.invalid_cells)
        self.health.note(
            "cells", found.invalid_cells and f"{found.invalid_cells} cells were invalid"
        )
        self.health.note(
            "overflow", found.overflow and f"max_objects dropped {found.overflow} objects"
        )

    def _remove_objects(self, message: Any, frame: str, found: Detections) -> None:
        self.health.note("pairing", None)
        if not self._outlet.wants(STATIC_POINTS):
            return
        points, sensor = (
            clouds.xyz_of(clouds.cloud_from_message(message)),
            geometry.frame_of(message.header.frame_id),
        )
        if sensor != frame:
            T = self._frames.lookup(
                frame, sensor, geometry.seconds_of(message.header), may_hold=True
            )
            with np.errstate(invalid="ignore", over="ignore"):
                points = transforms.apply(T, points).astype(np.float32)
        grown = found.boxes + self.config.static_margin * np.array([0, 0, 0.5, 2, 2, 1, 0], "f4")
        keep = (ops.points_in_boxes(points, grown) < 0) & np.isfinite(points).all(axis=1)
        header = geometry.header(geometry.nanoseconds_of(message.header), sensor)
        self._outlet.send(STATIC_POINTS, clouds.some_points(message, header, keep))
