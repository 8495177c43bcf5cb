"""Reading, cropping and thinning points."""

from lidar_detection_py.clouds.files import read_fields, read_points, write_pcd
from lidar_detection_py.clouds.sieve import MAX_POINTS, Sieve, as_points

__all__ = ["MAX_POINTS", "Sieve", "as_points", "read_fields", "read_points", "write_pcd"]
