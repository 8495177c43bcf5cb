"""Recordings in, results out, and how good they are. Nothing here needs ROS."""
