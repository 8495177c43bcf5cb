"""A node that plays a recording or the simulated drive, with /clock, once the nodes listen.

It hands a bag to `ros2 bag play` where that is installed and would play the same, and exits at the
recording's end.
"""

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from rclpy.duration import Duration

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import (
    CLOUD,
    INPUTS,
    TENSORS,
    TF_STATIC,
    TF_TYPE,
    Message,
    played_as,
)
from lidar_detection_py.recordings import bag_play, types
from lidar_detection_py.recordings.opening import open_recording
from lidar_detection_py.recordings.recording import Recording, drop_children_of
from lidar_detection_py.recordings.simulated import simulated
from lidar_detection_py.recordings.topic_options import TOPIC_OPTIONS
from lidar_detection_py.ros.conversion import build, interface
from lidar_detection_py.ros.lifetime import WITH_PARENT
from lidar_detection_py.ros.node import WorkerNode
from lidar_detection_py.ros.process import run
from lidar_detection_py.ros.qos import qos
from lidar_detection_py.simulation import town

_CLOCK_TYPE = "rosgraph_msgs/msg/Clock"
_SIMULATED_SCAN_RATE = 10  # Hz
_LAST_RESULTS = 1.0  # seconds that the nodes get for the last frame


class PlayerNode(WorkerNode):
    """Publishes each of the pipelines' inputs that a recording holds.

    It takes the arguments of rclpy's Node. Its parameters are:
        recording: A bag or a folder of scans. Empty: one lap of the simulated drive.
        cloud_topic, imu_topic and the other `TOPIC_OPTIONS`: The bag's topic for each input.
        tf_namespace: Whose TF to play from a bag of several robots. Empty: the cloud's.
        localized_frame: The frame whose recorded children are left out of TF.
        rate: The speed of playing.
        loop: Whether to start again at the end.
        listeners: The names of the nodes that must read the clouds before playing starts.
    """

    def __init__(self, node_name: str = "player_node", **options: Any) -> None:
        super().__init__(node_name, **options)
        with self._destroyed_on_error():
            self._path: str = self.declare_parameter("recording", "").value
            self._bag_topics = {
                option: self.declare_parameter(option, "").value for option in TOPIC_OPTIONS
            }
            self._tf_namespace: str = self.declare_parameter("tf_namespace", "").value
            self._localized_frame: str = self.declare_parameter("localized_frame", "").value
            self._rate: float = self.declare_parameter("rate", 1.0).value
            self._loop: bool = self.declare_parameter("loop", False).value
            self._listeners = set(self.declare_parameter("listeners", [""]).value) - {""}
            if not self._rate > 0:
                raise InputError(f"rate must be above 0, not {self._rate}")
        self._outputs = {
            topic: self.create_publisher(
                interface(entry.type),
                played_as(topic),
                qos(max(entry.depth, bag_play.LEAST_DEPTH), latched=entry.latched),
            )
            for topic, entry in INPUTS.items()
        }
        self._clock_output = self.create_publisher(interface(_CLOCK_TYPE), "/clock", qos(10))
        self.worker.submit("play", self._play)

    def _open(self) -> contextlib.AbstractContextManager[Recording]:
        if self._path:
            return open_recording(
                Path(self._path), tf_namespace=self._tf_namespace, **self._bag_topics
            )
        drive = town.Drive()
        scans = int(_SIMULATED_SCAN_RATE * town.LAP / drive.speed)
        # From 1 s on, since ROS takes a time of 0 for no time at all.
        return contextlib.nullcontext(simulated(drive, scans, start=10**9))

    def _play(self) -> None:
        with self._open() as recording:
            main_input = CLOUD if CLOUD in recording.counts else TENSORS
            is_for_rosbag2 = self._suits_rosbag2(recording)
            self._await_listeners(self._outputs[main_input].topic_name)
            if is_for_rosbag2:
                self._play_with_rosbag2(recording)
            else:
                self._play_itself(recording)
        self._sleep_until(time.monotonic() + _LAST_RESULTS)
        if not self.worker.is_stopped:
            self.get_logger().info("The recording has ended")
        self.is_done = True

    def _await_listeners(self, topic: str) -> None:
        while not self.worker.is_stopped and not self._are_listening(topic):
            time.sleep(0.1)
        time.sleep(1)  # for them to find this node in turn

    def _are_listening(self, topic: str) -> bool:
        names = {reader.node_name for reader in self.get_subscriptions_info_by_topic(topic)}
        return bool(names) and self._listeners <= names

    def _suits_rosbag2(self, recording: Recording) -> bool:
        can_play = bag_play.can_play(Path(self._path))
        return can_play and bag_play.suits(recording, self._localized_frame)

    def _play_with_rosbag2(self, recording: Recording) -> None:
        path = Path(self._path)
        topics = {role: output.topic_name for role, output in self._outputs.items()}
        with tempfile.TemporaryDirectory() as folder:
            qos_file = Path(folder, "qos.yaml")
            self._run(bag_play.command(path, recording, topics, self._rate, self._loop, qos_file))

    def _run(self, command: list[str]) -> None:
        self.get_logger().info(f"Playing with: {' '.join(command)}")
        with subprocess.Popen([*WITH_PARENT, *command], stdin=subprocess.DEVNULL) as player:
            while player.poll() is None and not self.worker.is_stopped:
                time.sleep(0.1)
            player.terminate()
        if player.returncode and not self.worker.is_stopped:
            raise InputError(f"ros2 bag play has failed with status {player.returncode}")

    def _play_itself(self, recording: Recording) -> None:
        self._play_once(recording)
        while self._loop and not self.worker.is_stopped:
            self._play_once(recording)
        for output in self._outputs.values():
            output.wait_for_all_acked(Duration(seconds=1))

    def _play_once(self, recording: Recording) -> None:
        origin = None  # the steady clock's time at the recording's time 0
        for record in recording.records():
            try:
                message = record.read()
            except InputError as error:
                self.get_logger().error(str(error))
                continue
            if record.role != TF_STATIC:  # those come first, whenever they were recorded
                due = record.time / 1e9 / self._rate
                if origin is None:
                    origin = time.monotonic() - due
                self._sleep_until(origin + due)
                clock = build(_CLOCK_TYPE, {"clock": geometry.stamp(record.time)})
                self._clock_output.publish(clock)
            if self.worker.is_stopped:
                return
            self._publish(record.role, message)

    def _sleep_until(self, moment: float) -> None:
        while not self.worker.is_stopped and (remaining := moment - time.monotonic()) > 0:
            time.sleep(min(remaining, 0.1))

    def _publish(self, topic: str, message: Message) -> None:
        message_type = INPUTS[topic].type
        if message_type == TF_TYPE:
            drop_children_of(self._localized_frame, message)
        self._outputs[topic].publish(bytes(types.ros2().serialize_cdr(message, message_type)))


def main() -> None:
    run(PlayerNode)


if __name__ == "__main__":
    main()
