"""A ray-cast lidar in a small town, with exact truth: for the demo, tests and training."""

from lidar_detection_py.simulation.lidar import Lidar, Scan
from lidar_detection_py.simulation.tensors import render_head
from lidar_detection_py.simulation.town import Drive, Frame

__all__ = ["Drive", "Frame", "Lidar", "Scan", "render_head"]
