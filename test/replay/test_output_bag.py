"""The bag of a replay's outputs, as other readers see it."""

import numpy as np
import pytest
from mcap.reader import NonSeekingReader, SeekingReader
from rosbags.highlevel import AnyReader
from rosbags.interfaces import QosDurability

from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, POSE_TYPE, Output
from lidar_detection_py.recordings import types
from lidar_detection_py.replay.hashed_file import has_digest
from lidar_detection_py.replay.output_bag import OutputBag, Publication


def test_each_reader_gets_every_message_and_the_digest_is_the_files(tmp_path, rng):
    bag = OutputBag(tmp_path)
    expected = []
    for time, count in enumerate([0, 3, 100_000, 7, 6000, 800_000, *[1] * 10], start=1):
        header = geometry.header(time, "f" * time)
        cloud = clouds.cloud_fields(header, clouds.xyz_columns(rng.random((count, 3), np.float32)))
        publications = [
            Publication("/now", Output(CLOUD_TYPE), cloud, None),
            Publication("/later", Output(CLOUD_TYPE), cloud.copy, None),
            Publication("/pose", Output(POSE_TYPE, latched=True), {"header": header}, None),
        ]
        bag.add(publications, time)
        for topic, output, message, _ in publications:
            built = types.build(output.type, message() if callable(message) else message)
            expected.append((topic, time, bytes(types.ros2().serialize_cdr(built, output.type))))
    bag.close()

    path = tmp_path / "bag/bag.mcap"
    assert has_digest(path, bag.digest)
    for reader in (SeekingReader, NonSeekingReader):
        with path.open("rb") as file:
            messages = reader(file, validate_crcs=True).iter_messages()
            assert [(c.topic, m.log_time, m.data) for _, c, m in messages] == expected
    for source in (path.parent, path):
        with AnyReader([source]) as reader:
            assert [(c.topic, time, data) for c, time, data in reader.messages()] == expected
            assert (reader.start_time, reader.message_count) == (1, len(expected))
            [qos] = reader.topics["/pose"].connections[0].ext.offered_qos_profiles
            assert qos.durability is QosDurability.TRANSIENT_LOCAL


def test_a_bug_on_another_thread_is_raised_and_leaves_no_bag(tmp_path):
    bag = OutputBag(tmp_path)
    bag.add([Publication("/later", Output(CLOUD_TYPE), lambda: 1 / 0, None)], 1)
    with pytest.raises(ZeroDivisionError):
        bag.close()
    assert not list(tmp_path.iterdir())
