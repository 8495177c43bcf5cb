"""The detector node."""

import functools
from typing import Any

from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import CLOUD, DETECTOR, TENSORS
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.ros.node import PipelineNode
from lidar_detection_py.ros.parameters import follow_changes
from lidar_detection_py.ros.process import run


class DetectorNode(PipelineNode[DetectorNodeConfig, DetectionPipeline]):
    """Turns tensors or clouds into objects. It takes the arguments of rclpy's Node."""

    def __init__(self, node_name: str = DETECTOR.node, **options: Any) -> None:
        super().__init__(DETECTOR, DetectorNodeConfig, node_name, **options)
        follow_changes(self, self.pipeline.config, self._on_settings)

    def _make_pipeline(
        self, config: DetectorNodeConfig, frames: TransformTree, outlet: Outlet
    ) -> DetectionPipeline:
        return DetectionPipeline(config, frames, outlet)

    def _main_topics(self, config: DetectorNodeConfig) -> set[str]:
        if config.model:
            return {TENSORS, CLOUD}
        return {CLOUD} if config.obstacles else {TENSORS}

    def _on_settings(self, config: DetectorNodeConfig) -> None:
        self._submit("settings", functools.partial(self.pipeline.reconfigure, config))


def main() -> None:
    run(DetectorNode)


if __name__ == "__main__":
    main()
