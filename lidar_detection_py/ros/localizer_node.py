"""The localizer node."""

import functools
from typing import Any

from std_srvs.srv import SetBool, Trigger

from lidar_detection_py.pipelines.base import CLOUD, ERROR, IMU, IMU_TYPE
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localization_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.pose_outputs import TOPICS
from lidar_detection_py.ros.conversion import fill, interface
from lidar_detection_py.ros.node import PipelineNode, run

_POSE_TYPE = "geometry_msgs/msg/PoseWithCovarianceStamped"
_ALIGN_TYPE = "autoware_internal_localization_msgs/srv/PoseWithCovarianceStamped"


class LocalizerNode(PipelineNode):
    def __init__(self) -> None:
        super().__init__("localizer_node", LocalizerNodeConfig, TOPICS)
        self._pipeline = pipeline = LocalizationPipeline(self.config, self.frames, self)
        self.start(pipeline)
        self.listen_to_tf(also=pipeline.on_tf)
        self.create_service(Trigger, "~/relocalize", self._on_relocalize)
        self.create_service(SetBool, "~/trigger", self._on_trigger)
        if align := interface(_ALIGN_TYPE):
            self.create_service(align, "~/align", self.on_align)
        self.listen(
            "/initialpose", _POSE_TYPE, pipeline.on_initial_pose, reliable=True, queued=True
        )
        self.listen("~/input/prediction", _POSE_TYPE, pipeline.on_prediction, depth=100)
        self.listen("~/input/gnss", _POSE_TYPE, pipeline.on_gnss)
        self.listen(IMU, IMU_TYPE, pipeline.on_imu, depth=200)
        self.listen_to_frames(CLOUD, pipeline.on_cloud)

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
