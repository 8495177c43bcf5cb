"""Choosing ONNX Runtime's providers, and their options."""

import ctypes
import hashlib
from pathlib import Path

from lidar_detection_py.compute import caches
from lidar_detection_py.detection.networks.runtime import onnx_runtime

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

Options = dict[str, int | str]
Provider = tuple[str, Options]


def best_providers(network: Path, device: str, may_round: bool) -> list[Provider]:
    """Return those present, best first. `may_round` allows products of float16's precision."""
    runtime = onnx_runtime()
    present = runtime.get_available_providers()
    if device == "cpu" or CUDA not in present:
        return [(CPU, {})]
    import cupy

    # pip puts CUDA and cuDNN where the loader does not look. Builds before 1.21, such as those for
    # Jetson, lack this call, and use the system's.
    if hasattr(runtime, "preload_dlls"):
        runtime.preload_dlls()
    gpu: Options = {"device_id": cupy.cuda.Device().id}
    # Left to itself, it always rounds to TF32. That runs on tensor cores, which want channels last.
    rounding: Options = {"use_tf32": int(may_round), "prefer_nhwc": int(may_round)}
    providers: list[Provider] = [(CUDA, gpu | rounding), (CPU, {})]
    if may_round and TENSORRT in present and _has_tensorrt():  # it cannot be kept from rounding
        providers.insert(0, (TENSORRT, gpu | tensorrt_options(network)))
    return providers


def tensorrt_options(network: Path) -> Options:
    """Return TensorRT's options, with a cache for its engines where one can be had."""
    options: Options = {"trt_fp16_enable": True}
    engines = engine_folder(network)
    # TensorRT fails on a damaged engine, and does not build it again.
    if caches.reopen(engines):
        options["trt_engine_cache_enable"] = True
        options["trt_engine_cache_path"] = str(engines)
    return options


def engine_folder(network: Path) -> Path:
    """Return where a network's TensorRT engines are kept. Seal it once they have run."""
    # An engine's own name leaves out the weights, so a retrained model would get the old one.
    digest = hashlib.sha256(network.read_bytes())
    if (weights := network.with_name(f"{network.name}.data")).is_file():  # as PyTorch names them
        digest.update(weights.read_bytes())
    return caches.user_folder() / digest.hexdigest()


def _has_tensorrt() -> bool:
    """ONNX Runtime lists it even where it is missing, and then drops CUDA's options with it."""
    try:
        ctypes.CDLL("libnvinfer.so.10")
        ctypes.CDLL("libnvonnxparser.so.10")
    except OSError:
        return False
    return True
