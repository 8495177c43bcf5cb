"""The localizer node."""

from typing import Any

from std_srvs.srv import SetBool, Trigger

from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import CLOUD, LOCALIZER, Message
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.ros.conversion import fill, interface
from lidar_detection_py.ros.node import PipelineNode
from lidar_detection_py.ros.process import run

_ALIGN_TYPE = "autoware_internal_localization_msgs/srv/PoseWithCovarianceStamped"


class LocalizerNode(PipelineNode[LocalizerNodeConfig, LocalizationPipeline]):
    """Finds each cloud's pose in a map. It takes the arguments of rclpy's Node."""

    def __init__(self, node_name: str = LOCALIZER.node, **options: Any) -> None:
        super().__init__(LOCALIZER, LocalizerNodeConfig, node_name, **options)
        self.create_service(Trigger, "~/relocalize", self._on_relocalize)
        self.create_service(SetBool, "~/trigger", self._on_trigger)
        if align_service := interface(_ALIGN_TYPE):
            self.create_service(align_service, "~/align", self._on_align)

    def destroy_node(self) -> None:
        super().destroy_node()
        self.pipeline.save()

    def _make_pipeline(
        self, config: LocalizerNodeConfig, frames: TransformTree, outlet: Outlet
    ) -> LocalizationPipeline:
        return LocalizationPipeline(config, frames, outlet)

    def _main_topics(self, config: LocalizerNodeConfig) -> set[str]:
        return {CLOUD}

    def _tick(self) -> None:
        super()._tick()
        self.pipeline.save()
        self._submit("scores", self.pipeline.tick)

    def _on_align(self, request: Message, response: Message) -> Message:
        def align() -> None:
            fill(response, self.pipeline.align(request.pose_with_covariance))

        # After a failure the response is as it came, with `success` false.
        self.worker.call(lambda: self.diagnostics.attempt("~/align", align, lasting=False))
        return response

    def _on_relocalize(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._submit("~/relocalize", self.pipeline.relocalize)
        response.success = True
        response.message = "the next scan is searched for on the whole map"
        return response

    def _on_trigger(self, request: SetBool.Request, response: SetBool.Response) -> SetBool.Response:
        self.pipeline.trigger(request.data)
        response.success = True
        return response


def main() -> None:
    run(LocalizerNode)


if __name__ == "__main__":
    main()
