import subprocess
import sys

import harness


def test_colcon_test_replays_a_bag_in_a_symlink_install(tmp_path):
    workspace = harness.colcon_build(tmp_path, "--symlink-install")
    options = "--return-code-on-test-failure", "--event-handlers", "console_direct+"
    subprocess.run(
        [sys.executable, "-m", "colcon", "test", *options], cwd=tmp_path, env=workspace, check=True
    )
    report = (tmp_path / "build/lidar_detection_py/pytest.xml").read_text()
    assert 'errors="0" failures="0" skipped="0" tests="1"' in report


def test_the_example_producer_feeds_the_detector(launch, probe, street, tmp_path):
    from lidar_detection_py.detection.models import STARTER

    config = tmp_path / "starter.yaml"
    config.write_text(f"/**: {{ros__parameters: {{autoware_params: '{STARTER}'}}}}")
    launch("detector", config=config)
    with subprocess.Popen([sys.executable, harness.ROOT / "docs/tensor_producer.py"]) as producer:
        try:
            objects = probe.inbox("/detector_node/output/objects", harness.OBJECTS_TYPE)
            harness.wait_until(lambda: probe.node.count_publishers("/tensors"), harness.PATIENCE)
            send = probe.sender("/points", readers=2, reliable=False)
            scan = harness.cloud(1, street)
            assert len(harness.exchange(lambda: send(scan), objects, 1).detections) >= 5
        finally:
            producer.kill()
