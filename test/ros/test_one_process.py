"""Nodes that a user's own program builds, and spins under one executor."""

import contextlib
import functools
import logging
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import rclpy
from harness import OBJECTS_TYPE, POSE_TYPE, cloud, exchange, wait_until
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.executors import MultiThreadedExecutor, SingleThreadedExecutor
from rclpy.parameter import Parameter
from sample_heads import SMALL, blank, light
from std_srvs.srv import Trigger

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.health import WARN
from lidar_detection_py.pipelines.saved_pose import load_pose
from lidar_detection_py.pipelines.topics import CLOUD_TYPE
from lidar_detection_py.ros.conversion import build, pack_tensors
from lidar_detection_py.ros.detector_node import DetectorNode
from lidar_detection_py.ros.localizer_node import LocalizerNode

CLOCK_TYPE = "rosgraph_msgs/msg/Clock"
TRIGGER_TYPE = "std_srvs/srv/Trigger"
SMALL_HEAD = {name: SMALL.as_parameters()[name] for name in ("point_cloud_range", "voxel_size")}


@pytest.fixture
def context():
    context = rclpy.Context()
    rclpy.init(context=context)
    yield context
    context.shutdown()


@pytest.fixture
def make(context):
    """Return a function that builds a node, whose other keywords are its parameters."""
    with contextlib.ExitStack() as cleanup:

        def build(node_class, namespace=None, cli_args=None, **parameters):
            overrides = [Parameter(name, value=value) for name, value in parameters.items()]
            node = node_class(
                context=context,
                namespace=namespace,
                cli_args=cli_args,
                parameter_overrides=overrides,
            )
            cleanup.callback(node.destroy_node)
            return node

        yield build


@contextlib.contextmanager
def spinning(executor, nodes):
    """Spin in the background, and yield the list that takes what the executor raises."""
    raised = []
    is_done = threading.Event()

    def spin():
        try:
            while not is_done.is_set():
                executor.spin_once(0.05)
        except Exception as error:
            raised.append(error)

    for node in nodes:
        executor.add_node(node)
    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield raised
    finally:
        is_done.set()
        thread.join()
        executor.shutdown()


def process_state():
    log = logging.getLogger("lidar_detection_py")
    return list(log.handlers), log.level, log.propagate, os.environ.get("CUDA_VISIBLE_DEVICES")


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "worker"}


def one_object(stamp):
    return pack_tensors(light(blank(), 5, 5), cloud(stamp, np.ones((1, 3))).header)


@pytest.mark.parametrize("executor_class", [SingleThreadedExecutor, MultiThreadedExecutor])
def test_two_of_each_kind_keep_to_themselves(
    make, context, probe, device, room, tmp_path, executor_class
):
    np.save(tmp_path / "room.npy", room)
    before = process_state()
    nodes = []
    for side, threshold in [("left", 0.1), ("right", 1.0)]:
        shared_topic = ["--ros-args", "-r", "~/input/tensors:=/tensors"]
        settings = SMALL_HEAD | {"device": device, "score_threshold": threshold}
        nodes.append(make(DetectorNode, side, shared_topic, **settings))
        settings = {"map": str(tmp_path / "room.npy"), "device": device, "tf_mode": "none"}
        settings |= {"initial_pose": [0.0] * 3, "pose_file": str(tmp_path / f"{side}.yaml")}
        nodes.append(make(LocalizerNode, side, **settings))
    assert process_state() == before

    with spinning(executor_class(context=context), nodes) as raised:
        send_tensors = functools.partial(probe.sender("/tensors", readers=2), one_object(1))
        for side, count, x in [("left", 1, 0.3), ("right", 0, -0.4)]:
            objects = probe.inbox(f"/{side}/detector_node/output/objects", OBJECTS_TYPE)
            assert len(exchange(send_tensors, objects, 1).detections) == count
            poses = probe.inbox(f"/{side}/localizer_node/output/pose", POSE_TYPE)
            send = probe.sender(f"/{side}/localizer_node/input/pointcloud")
            answer = exchange(functools.partial(send, cloud(1, room - (x, 0, 0))), poses, 1)
            found = geometry.pose_from_message(answer.pose.pose)
            assert transforms.separation(found, transforms.from_xyz_rpy(x))[0] < 0.05

        send(cloud(2, room, "nowhere"))
        probe.status("right/localizer_node", "'nowhere'", bad_inputs="1")
        probe.status("left/localizer_node", bad_inputs="0", state="tracking")
    assert not raised
    assert load_pose(tmp_path / "left.yaml")[0, 3] == pytest.approx(0.3, abs=0.05)


def test_a_full_memory_is_survived_and_a_bug_reaches_the_executor(make, context, probe):
    node = make(DetectorNode, device="cpu", **SMALL_HEAD)

    def faulty(message):
        if message.header.stamp.sec == 1:
            np.empty(2**60, np.uint8)
        np.ones(2).reshape(3)

    node.pipeline.on_tensors = faulty
    with spinning(SingleThreadedExecutor(context=context), [node]) as raised:
        send = probe.sender("/detector_node/input/tensors")
        send(one_object(1))
        probe.status("detector_node", "out of memory", bad_inputs="1")
        assert not raised
        send(one_object(2))
        wait_until(lambda: raised)
    with pytest.raises(ValueError, match="cannot reshape") as caught:
        raise raised[0]
    assert caught.traceback[-1].name == "faulty"


def test_a_refused_node_leaves_no_thread(make):
    before = workers()
    with pytest.raises(InputError, match="score_threshold must be"):
        make(DetectorNode, score_threshold=7.0)
    with pytest.raises(InputError, match="device is 'cuda', but GPU 99"):
        make(DetectorNode, device="cuda", gpu=99)
    assert workers() == before


def test_a_missing_gpu_sends_only_its_own_node_to_the_cpu(make):
    before = process_state()
    assert make(DetectorNode, gpu=99, **SMALL_HEAD).pipeline.device == "cpu"
    assert process_state() == before


def test_gpu_moves_the_node_and_not_its_maker(cupy, make):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    node = make(DetectorNode, device="cuda", gpu=last, **SMALL_HEAD)
    assert node.worker.call(cupy.cuda.runtime.getDevice) == last
    assert cupy.cuda.runtime.getDevice() == 0


def test_neither_aligning_nor_saving_holds_up_the_executor(make, context, probe, yard_map):
    node = make(LocalizerNode, map=str(yard_map), device="cpu")
    begun = {"align": threading.Event(), "save": threading.Event()}
    may_end = threading.Event()

    def stalled(name, *_):
        begun[name].set()
        may_end.wait(60)
        return {"success": True}

    async def align(_, response):  # under a type that is always installed
        return await node._on_align(SimpleNamespace(pose_with_covariance=None), response)

    node.pipeline.align = functools.partial(stalled, "align")
    node.pipeline.save = functools.partial(stalled, "save")
    node.create_service(Trigger, "/align", align, callback_group=MutuallyExclusiveCallbackGroup())
    with spinning(SingleThreadedExecutor(context=context), [node]) as raised:
        answers = []
        caller = threading.Thread(target=lambda: answers.append(probe.call("/align", TRIGGER_TYPE)))
        caller.start()
        wait_until(lambda: all(event.is_set() for event in begun.values()))
        assert probe.call("/localizer_node/relocalize", TRIGGER_TYPE).success
        assert not answers
        may_end.set()
        caller.join()
    assert (answers[0].success, raised) == (True, [])


def test_a_node_waits_for_the_clock_and_shows_the_map_again_when_it_goes_back(
    make, context, probe, yard_map
):
    node = make(LocalizerNode, map=str(yard_map), device="cpu", use_sim_time=True)
    with spinning(SingleThreadedExecutor(context=context), [node]):
        maps = probe.inbox("/localizer_node/output/map", CLOUD_TYPE, latched=True)
        maps.next()
        probe.status("localizer_node", "waiting for /clock", level=WARN)
        send = probe.sender("/clock", CLOCK_TYPE)
        for nanoseconds in (2 * 10**9, 2 * 10**9 - 10**7):
            send(build(CLOCK_TYPE, {"clock": geometry.stamp(nanoseconds)}))
            wait_until(lambda now=nanoseconds: node.get_clock().now().nanoseconds == now)
        assert maps.next().width
