"""The benchmarks. They share the tests' oracles, reference data and ROS harness."""

import sys
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("test/support", "test/ros")]
