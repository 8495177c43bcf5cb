"""The localizer node."""

from typing import Any

from lifecycle_msgs.msg import State
from lifecycle_msgs.srv import GetState
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import JumpThreshold
from rclpy.duration import Duration
from rclpy.task import Future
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
_NDT_STATUS_PERIOD = 0.1  # seconds
_LONGEST_WAIT_FOR_MOUNTING = 3.0  # seconds


class LocalizerNode(PipelineNode[LocalizerNodeConfig, LocalizationPipeline]):
    """Finds each cloud's pose in a map. It takes the arguments of rclpy's Node."""

    def __init__(self, node_name: str = LOCALIZER.node, **options: Any) -> None:
        super().__init__(LOCALIZER, LocalizerNodeConfig, node_name, **options)
        self.create_service(Trigger, "~/relocalize", self._on_relocalize)
        self.create_service(SetBool, "~/trigger", self._on_trigger)
        if align_service := interface(_ALIGN_TYPE):
            # In a group of its own, so that the other callbacks go on while it waits.
            group = MutuallyExclusiveCallbackGroup()
            self.create_service(align_service, "~/align", self._on_align, callback_group=group)
        stands_in_for = self.pipeline.config.stands_in_for
        if stands_in_for == "amcl":
            self.create_service(GetState, "~/get_state", self._on_get_state)
        elif stands_in_for == "ndt_scan_matcher":
            self.every(_NDT_STATUS_PERIOD, self.diagnostics.report_as_ndt_scan_matcher)
        # `ros2 bag play` sets /clock back once before its first message, and at each loop.
        going_back = JumpThreshold(min_forward=None, min_backward=Duration(nanoseconds=-1))
        self._jump_handle = self.get_clock().create_jump_callback(
            going_back, post_callback=lambda _: self.pipeline.repeat_map()
        )
        self._saver = self.new_worker()  # a disk may take seconds

    def destroy_node(self) -> None:
        """Stop the node's threads, and save the pose to `pose_file`."""
        self._jump_handle.unregister()
        super().destroy_node()
        self.pipeline.save()

    def _make_pipeline(
        self, config: LocalizerNodeConfig, frames: TransformTree, outlet: Outlet
    ) -> LocalizationPipeline:
        return LocalizationPipeline(config, frames, outlet, tf_patience=_LONGEST_WAIT_FOR_MOUNTING)

    def _main_topics(self, config: LocalizerNodeConfig) -> set[str]:
        return {CLOUD}

    def _tick(self) -> None:
        super()._tick()
        self._saver.submit("save", self.pipeline.save)
        self._submit("scores", self.pipeline.tick)

    async def _on_align(self, request: Message, response: Message) -> Message:
        answered = Future(executor=self.executor)

        def align() -> None:
            fill(response, self.pipeline.align(request.pose_with_covariance))

        def answer() -> None:
            # After a failure the response is as it came, with `success` false.
            self.diagnostics.attempt("~/align", align, lasting=False)
            answered.set_result(response)
            if self.executor:  # older executors poll a waiting callback only when they wake
                self.executor.wake()

        self.worker.submit("~/align", answer)
        return await answered

    def _on_get_state(self, _: GetState.Request, response: GetState.Response) -> GetState.Response:
        """Nav2's waitUntilNav2Active() asks this of AMCL."""
        response.current_state = State(id=State.PRIMARY_STATE_ACTIVE, label="active")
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
