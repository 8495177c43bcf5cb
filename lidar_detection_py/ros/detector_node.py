"""The detector node."""

from typing import Any

from rcl_interfaces.msg import SetParametersResult

from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.topics import CLOUD, DETECTOR, TENSORS
from lidar_detection_py.ros.node import PipelineNode, run


class DetectorNode(PipelineNode):
    def __init__(self) -> None:
        super().__init__(DETECTOR.node, DetectorNodeConfig, DETECTOR.outputs)
        self._pipeline = pipeline = DetectionPipeline(self.config, self.frames, self)
        self.start(pipeline)
        self.add_on_set_parameters_callback(self._on_parameters)
        self.subscribe(DETECTOR, pipeline, {TENSORS, CLOUD} if self.config.model else {TENSORS})

    def _on_parameters(self, parameters: list[Any]) -> SetParametersResult:
        changes = {p.name: p.value for p in parameters if p.name in self.config.about()}
        try:
            config = self.config = self.config.updated(changes)
        except ValueError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.worker.submit(
            "settings", lambda: self.guarded("settings", self._pipeline.reconfigure, config)
        )
        return SetParametersResult(successful=True)


def main() -> None:
    run(DetectorNode)


if __name__ == "__main__":
    main()
