"""Objects to tracks: identities and velocities over time."""

from lidar_detection_py.tracking.tracker import ObjectTracker
from lidar_detection_py.tracking.tracks import Tracks

__all__ = ["ObjectTracker", "Tracks"]
