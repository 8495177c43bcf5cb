"""What `colcon test` runs. launch_testing's own pytest plugin breaks with newer pytest."""

import os
import subprocess
import sys
from pathlib import Path


def test_a_bag_is_replayed_through_both_nodes(tmp_path):
    loopback = {
        "ROS_DOMAIN_ID": str(20 + os.getpid() % 80),
        "ROS_LOCALHOST_ONLY": "1",
        "ROS_LOG_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    test = Path(__file__).with_name("replay_launch.py")
    command = [sys.executable, "-m", "launch_testing.launch_test", test]
    subprocess.run(command, env=os.environ | loopback, cwd=tmp_path, check=True)
