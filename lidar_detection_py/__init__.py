"""CenterPoint decoding and NDT localization for lidar, on a GPU or a CPU."""

import os

__version__ = "0.2.0"

# Without this, importing ONNX Runtime stores a device id and reports to Microsoft. It is set here
# so that it also holds for a program that goes on to import ONNX Runtime by itself.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
