"""Choosing ONNX Runtime's providers, and their options."""

import ctypes
import hashlib
from pathlib import Path
from typing import Any

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))

Provider = tuple[str, dict[str, Any]]


def best_providers(network: Path, device: str, may_round: bool) -> list[Provider]:
    """Return those present, best first. `may_round` allows products of float16's precision."""
    import onnxruntime

    present = onnxruntime.get_available_providers()
    if device == "cpu" or CUDA not in present:
        return [(CPU, {})]
    import cupy

    onnxruntime.preload_dlls()  # pip puts CUDA and cuDNN where the loader does not look
    gpu = {"device_id": cupy.cuda.Device().id}
    # Left to itself, it always rounds to TF32. That runs on tensor cores, which want channels last.
    cuda = dict.fromkeys(("use_tf32", "prefer_nhwc"), int(may_round))
    providers: list[Provider] = [(CUDA, gpu | cuda), (CPU, {})]
    if may_round and TENSORRT in present and _has_tensorrt():  # it cannot be kept from rounding
        providers.insert(0, (TENSORRT, gpu | tensorrt_options(network)))
    return providers


def tensorrt_options(network: Path) -> dict[str, Any]:
    # An engine's own name leaves out the weights, so a retrained model would get the old one.
    digest = hashlib.sha256(network.read_bytes()).hexdigest()
    engines = Path.home() / ".cache/lidar_detection_py" / digest
    engines.mkdir(parents=True, exist_ok=True)
    return {
        "trt_fp16_enable": True,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(engines),
    }


def _has_tensorrt() -> bool:
    """ONNX Runtime lists it even where it is missing, and then drops CUDA's options with it."""
    try:
        ctypes.CDLL("libnvinfer.so.10")
        ctypes.CDLL("libnvonnxparser.so.10")
    except OSError:
        return False
    return True
