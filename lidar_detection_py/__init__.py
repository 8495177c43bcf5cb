"""CenterPoint decoding and NDT localization for lidar, on a GPU or a CPU."""

__version__ = "0.1.0"
