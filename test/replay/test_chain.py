"""A long replay's stages in processes of their own."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import small_world
from sample_bags import write_bag

from lidar_detection_py.core.files import digest_of
from lidar_detection_py.recordings.bags import TruncatedError
from lidar_detection_py.replay import chain, report, results, stages, transport
from lidar_detection_py.replay.frames import Frame


class Fragile:
    """A last stage that the frames tell how to fail."""

    def warm_up(self):
        pass

    def process(self, frame):
        if frame.scan == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if frame.scan == "bug":
            raise ZeroDivisionError
        return frame

    def facts(self, is_final):
        return chain.Facts("cpu", {})


def ended_by(ending, count):
    for number in range(count):
        size = 9_000_000 if number == 3 else 200_000  # one is too large for its slot
        yield Frame(scan=str(number), cloud=np.full(size, number, np.uint8))
    if ending == "cut":
        raise TruncatedError("it is cut short")
    while True:
        yield Frame(scan=ending)


@pytest.fixture(scope="module")
def chains():
    """They start side by side, which is quicker."""
    started = [chain.Chain([], Fragile, 1) for _ in range(4)]
    for each in started:
        each.load()
    yield started.copy()
    for each in started:
        each.close()


@pytest.mark.parametrize(
    ("ending", "error", "text"),
    [
        ("cut", TruncatedError, "cut short"),
        ("kill", OSError, "was killed"),
        ("bug", RuntimeError, "(?s)in process.*ZeroDivisionError"),
    ],
)
def test_a_failure_comes_after_every_frame_before_it(chains, ending, error, text):
    count = 3 * transport.SLOTS
    frames = chains.pop().process(ended_by(ending, count))
    done = [next(frames) for _ in range(count)]
    with pytest.raises(error, match=text):
        next(frames)
    assert [np.unique(frame.cloud).tolist() for frame in done] == [[i] for i in range(count)]


def test_a_run_that_is_stopped_reads_little_further(chains):
    unread = (Frame(scan=str(number)) for number in range(1000))
    frames = chains.pop().process(unread)
    assert next(frames).scan == "0"
    frames.close()
    assert int(next(unread).scan) <= transport.SLOTS + 2


def test_processes_give_the_result_of_one(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_image", lambda *_: "")  # drawing takes most of a run's time
    monkeypatch.chdir(tmp_path)
    np.save("map.npy", small_world.yard(40_000))
    messages = [small_world.tf("/tf_static", "base_link", "lidar")]
    messages += [small_world.cloud(i, points=small_world.scan(i, 12_000)) for i in range(5)]
    write_bag(Path("in.bag"), messages)
    Path("tf.yaml").write_text("localizer_node: {ros__parameters: {tf_mode: map_base}}")
    options = ("in.bag", "--map", "map.npy", "--initial-pose", "0 0 0", "--config", "tf.yaml")
    assert small_world.run("replay", *options, "--out", "one") == 0
    monkeypatch.setattr(stages, "_LONG_RUN", 0)
    monkeypatch.setattr(stages, "CORES", 4)
    monkeypatch.delattr(stages.OfflineLocalizer, "process")  # so that it cannot run here
    assert small_world.run("replay", *options, "--out", "many") == 0

    one = results.read_summary(Path("one"))
    many = results.read_summary(Path("many"))
    assert one["tracking_frames"] == ["map"]  # so the detector got the localizer's TF
    for name in (results.TRAJECTORY, results.OBJECTS, results.TRACKS, "bag/bag.mcap"):
        assert one["files"][name] == many["files"][name] == digest_of(Path("many", name))
    for name in one.keys() - {"files", "seconds", "localizer_ms", "detector_ms"}:
        assert one[name] == many[name]
