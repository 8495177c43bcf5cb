"""The localizer node."""

import functools
from typing import Any

from std_srvs.srv import SetBool, Trigger

from lidar_detection_py.pipelines.health import ERROR
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.topics import CLOUD, LOCALIZER
from lidar_detection_py.ros.conversion import fill, interface
from lidar_detection_py.ros.node import PipelineNode, run

_ALIGN_TYPE = "autoware_internal_localization_msgs/srv/PoseWithCovarianceStamped"


class LocalizerNode(PipelineNode):
    def __init__(self) -> None:
        super().__init__(LOCALIZER.node, LocalizerNodeConfig, LOCALIZER.outputs)
        self._pipeline = pipeline = LocalizationPipeline(self.config, self.frames, self)
        self.start(pipeline)
        self.create_service(Trigger, "~/relocalize", self._on_relocalize)
        self.create_service(SetBool, "~/trigger", self._on_trigger)
        if align := interface(_ALIGN_TYPE):
            self.create_service(align, "~/align", self.on_align)
        self.subscribe(LOCALIZER, pipeline, {CLOUD})

    def tick(self) -> None:
        super().tick()
        self._pipeline.save()
        self.worker.submit(
            "tick", lambda: self.guarded("scores", lambda _: self._pipeline.tick(), None)
        )

    def close(self) -> None:
        super().close()
        self._pipeline.save()

    def on_align(self, request: Any, response: Any) -> Any:
        job = functools.partial(self._pipeline.align, request.pose_with_covariance)
        try:
            return fill(response, self.worker.call(job))
        except (ValueError, MemoryError) as error:
            self.health.note("align", f"~/align failed: {error}", ERROR)
            self.health.note("align", None)
            return response

    def _on_relocalize(self, _: Any, response: Any) -> Any:
        self.worker.submit("relocalize", self._pipeline.relocalize)
        return fill(
            response, {"success": True, "message": "the next scan is searched for on the whole map"}
        )

    def _on_trigger(self, request: Any, response: Any) -> Any:
        self._pipeline.trigger(request.data)
        return fill(response, {"success": True})


def main() -> None:
    run(LocalizerNode)


if __name__ == "__main__":
    main()
