"""A node that plays a recording or the simulated drive, with /clock, once the nodes listen."""

import contextlib
import time
from pathlib import Path

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import CLOUD, INPUTS, TENSORS, TF, TF_STATIC
from lidar_detection_py.recordings import recording as recordings
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.opening import open_recording
from lidar_detection_py.recordings.simulated import simulated
from lidar_detection_py.ros.conversion import build, interface
from lidar_detection_py.ros.node import WorkerNode
from lidar_detection_py.ros.process import run
from lidar_detection_py.ros.qos import qos
from lidar_detection_py.simulation import town

_CLOCK_TYPE = "rosgraph_msgs/msg/Clock"
_PARAMETERS = {
    "recording": "",  # none: the simulated drive
    "cloud_topic": "",
    "imu_topic": "",
    "localized_frame": "",  # whose recorded children are left out of TF
    "rate": 1.0,
    "loop": False,
    "listeners": 1,
}


class PlayerNode(WorkerNode):
    def __init__(self) -> None:
        super().__init__("player_node")
        self._given = given = {
            name: self.declare_parameter(name, value).value for name, value in _PARAMETERS.items()
        }
        if not given["rate"] > 0:
            raise InputError(f"rate must be above 0, not {given['rate']}")
        self._outputs = {
            role: self.create_publisher(
                interface(entry.type),
                role.replace("input", "output"),
                qos(max(entry.depth, 10), latched=entry.latched),
            )
            for role, entry in INPUTS.items()
        }
        self._clock_output = self.create_publisher(interface(_CLOCK_TYPE), "/clock", qos(10))
        self.worker.submit("play", self._play)

    def _open(self) -> contextlib.AbstractContextManager[recordings.Recording]:
        path, cloud, imu = (self._given[name] for name in ("recording", "cloud_topic", "imu_topic"))
        if path:
            return open_recording(Path(path), cloud, imu_topic=imu)
        drive = town.Drive()
        return contextlib.nullcontext(
            simulated(drive, int(10 * town.LAP / drive.speed), start=10**9)
        )

    def _play(self) -> None:
        with self._open() as recording:
            self._await_listeners(
                self._outputs[CLOUD if CLOUD in recording.counts else TENSORS].topic_name
            )
            self._play_once(recording)
            while self._given["loop"] and not self.worker.is_stopped:
                self._play_once(recording)
        self.get_logger().info("The recording has ended")

    def _await_listeners(self, topic: str) -> None:
        while not self.worker.is_stopped:
            readers = self.get_subscriptions_info_by_topic(topic)
            if (
                sum(not reader.node_name.startswith("rviz") for reader in readers)
                >= self._given["listeners"]
            ):
                break
            time.sleep(0.2)
        time.sleep(1)  # for them to find this node in turn

    def _play_once(self, recording: recordings.Recording) -> None:
        start = None
        for record in recording.records():
            try:
                message = record.read()
            except ValueError as error:
                self.get_logger().error(str(error))
                continue
            if record.role in (TF, TF_STATIC):
                recordings.drop_children_of(self._given["localized_frame"], message)
            if record.role != TF_STATIC:
                due = record.time / 1e9 / self._given["rate"]
                start = time.monotonic() - due if start is None else start
                while (wait := start + due - time.monotonic()) > 0 and not self.worker.is_stopped:
                    time.sleep(min(wait, 0.1))
                self._clock_output.publish(
                    build(_CLOCK_TYPE, {"clock": geometry.stamp(record.time)})
                )
            if self.worker.is_stopped:
                return
            self._outputs[record.role].publish(
                bytes(types.ros2().serialize_cdr(message, INPUTS[record.role].type))
            )


def main() -> None:
    run(PlayerNode)


if __name__ == "__main__":
    main()
