"""Importing ONNX Runtime and ONNX, which are optional."""

from types import ModuleType

from lidar_detection_py.core.errors import InputError


def onnx_runtime() -> ModuleType:
    """Return the module, with its telemetry off. Raise InputError if either is missing."""
    try:
        import onnx  # noqa: F401 - it reads the graphs
        import onnxruntime
    except ImportError as error:
        raise InputError(
            f"a model needs ONNX Runtime and ONNX, and one cannot be imported ({error}). Install "
            "this package with its extra onnx, or run: pip install onnxruntime onnx"
        ) from None
    # The package's ORT_DISABLE_TELEMETRY comes too late where the program imported it first.
    onnxruntime.disable_telemetry_events()
    return onnxruntime
