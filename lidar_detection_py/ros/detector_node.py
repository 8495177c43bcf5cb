"""The detector node."""

import functools
from typing import Any

from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import CLOUD, DETECTOR, LOCALIZER, ODOMETRY, TENSORS
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.ros.conversion import interface
from lidar_detection_py.ros.node import PipelineNode
from lidar_detection_py.ros.parameters import follow_changes
from lidar_detection_py.ros.process import run
from lidar_detection_py.ros.qos import qos

_LOCALIZED = ODOMETRY.replace("~", LOCALIZER.node)  # of the localizer in this namespace


class DetectorNode(PipelineNode[DetectorNodeConfig, DetectionPipeline]):
    """Turns tensors or clouds into objects. It takes the arguments of rclpy's Node."""

    def __init__(self, node_name: str = DETECTOR.node, **options: Any) -> None:
        super().__init__(DETECTOR, DetectorNodeConfig, node_name, **options)
        follow_changes(self, self.pipeline.config, self._on_settings)
        self._follows_localizer = False
        self._logged_frame = ""

    def _make_pipeline(
        self, config: DetectorNodeConfig, frames: TransformTree, outlet: Outlet
    ) -> DetectionPipeline:
        return DetectionPipeline(config, frames, outlet)

    def _main_topics(self, config: DetectorNodeConfig) -> set[str]:
        if config.model:
            return {TENSORS, CLOUD}
        return {CLOUD} if config.obstacles else {TENSORS}

    def _tick(self) -> None:
        super()._tick()
        tracking = self.pipeline.tracking
        tracked = tracking.latest if tracking else None
        if tracked and tracked.frame != self._logged_frame:
            self._logged_frame = tracked.frame
            basis = "over the ground" if tracked.is_fixed else "relative to the sensor"
            self.get_logger().info(f"Tracking in {tracked.frame}: velocities are {basis}")
        # Only on need, since the localizer builds this message only if it has a reader.
        fixed_frame = self.pipeline.fixed_frame
        if fixed_frame.is_missing and not self._follows_localizer:
            self._follows_localizer = True
            message_type = interface(LOCALIZER.outputs[ODOMETRY].type)
            self.create_subscription(message_type, _LOCALIZED, fixed_frame.on_localized, qos(10))

    def _on_settings(self, config: DetectorNodeConfig) -> None:
        self._submit("settings", functools.partial(self.pipeline.reconfigure, config))


def main() -> None:
    run(DetectorNode)


if __name__ == "__main__":
    main()
