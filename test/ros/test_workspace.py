import subprocess
import sys

import harness
from test_nodes import CAR

from lidar_detection_py.detection import DecoderConfig
from lidar_detection_py.ros.conversion import pack_tensors
from lidar_detection_py.simulation import render_head


def test_a_symlink_install_runs_and_colcon_test_passes(probe, tmp_path):
    workspace = harness.colcon_build(tmp_path, "--symlink-install")
    with harness.launched(workspace, tmp_path, "detector", 1, {}):
        objects = probe.inbox("/detector_node/output/objects", harness.OBJECTS_TYPE)
        send, header = probe.sender("/tensors"), harness.cloud(1, CAR[:, :3]).header
        head = pack_tensors(render_head(CAR, [0], DecoderConfig()), header)
        assert len(harness.exchange(lambda: send(head), objects, 1).detections) == 1
    options = "--return-code-on-test-failure", "--pytest-args", "test/core/test_settings.py"
    subprocess.check_output(
        [sys.executable, "-m", "colcon", "test", *options], cwd=tmp_path, env=workspace
    )
    assert 'failures="0"' in (tmp_path / "build/lidar_detection_py/pytest.xml").read_text()


def test_the_example_producer_feeds_the_detector(launch, probe, street, tmp_path):
    from lidar_detection_py.detection.models import STARTER

    config = tmp_path / "starter.yaml"
    config.write_text(f"/**: {{ros__parameters: {{autoware_params: '{STARTER}'}}}}")
    launch("detector", config=config)
    with subprocess.Popen([sys.executable, harness.ROOT / "docs/tensor_producer.py"]) as producer:
        try:
            objects = probe.inbox("/detector_node/output/objects", harness.OBJECTS_TYPE)
            harness.wait_until(lambda: probe.node.count_publishers("/tensors"), harness.PATIENCE)
            send = probe.sender("/points", readers=2)
            scan = harness.cloud(1, street)
            assert len(harness.exchange(lambda: send(scan), objects, 1).detections) >= 5
        finally:
            producer.kill()
