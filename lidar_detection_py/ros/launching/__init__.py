"""What the launch files share. It runs in `ros2 launch`'s Python, so it imports nothing heavy.

A launch file is a function from its arguments to a list of `NodePlan`s. `describe` declares the
arguments, starts the planned nodes and RViz, and looks after their ends.
"""

from lidar_detection_py.ros.launching.arguments import DETECTOR, LOCALIZER, is_true
from lidar_detection_py.ros.launching.description import describe
from lidar_detection_py.ros.launching.plans import detector, has_map, localizer, player
from lidar_detection_py.ros.launching.processes import scratch_folder

__all__ = [
    "DETECTOR",
    "LOCALIZER",
    "describe",
    "detector",
    "has_map",
    "is_true",
    "localizer",
    "player",
    "scratch_folder",
]
