"""Show the device and the versions, say how to mend them, and inspect a running system."""

import argparse
import ctypes
import importlib
import importlib.metadata
import os
import platform
import shlex
import sys
from collections.abc import Mapping, Sequence

from lidar_detection_py import __version__
from lidar_detection_py.cli import terminal
from lidar_detection_py.compute import caches, gpus
from lidar_detection_py.core.errors import InputError

_SHOWN = ("numpy", "numba", "scipy", "cupy", "nvidia-cudnn", "onnxruntime", "open3d", "rosbags")
_RUNTIMES = {"onnxruntime", "onnxruntime-gpu"}
# The distributions that the package needs, each with a module that loads its extensions.
_NUMERICS = {"numpy": "numpy", "numba": "lidar_detection_py.compute.jit", "scipy": "scipy.spatial"}
_OTHERS = {
    "laspy": "laspy",
    "matplotlib": "matplotlib.figure",
    "mcap": "mcap.reader",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "plyfile": "plyfile",
    "pyyaml": "yaml",
    "rosbags": "rosbags.highlevel",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--live",
        type=terminal.positive,
        nargs="?",
        const=5.0,
        metavar="SECONDS",
        help="also listen to the running ROS 2 system; default: 5 s",
    )


def run(arguments: argparse.Namespace) -> int:
    """Print the findings, and return 1 if any of them is a problem."""
    versions = _installed_versions()
    ros = os.environ.get("ROS_DISTRO")
    driver = _driver_cuda()
    broken = _import_failures()
    gpu_problem = gpus.gpu_problem()

    rows = [
        ("lidar_detection_py", __version__),
        ("Python", f"{platform.python_version()} ({sys.executable})"),
        *sorted(versions.items()),
        ("ROS 2", ros or "not sourced"),
        ("NVIDIA driver", f"for CUDA {driver}" if driver else "none"),
        ("Device", f"CPU, since {gpu_problem}" if gpu_problem else "GPU"),
    ]
    if "numba" not in broken:
        rows.append(("CPU code cache", _numba_cache()))
    if not gpu_problem:
        rows.append(("GPU code cache", _cupy_cache()))

    problems = [f"{name} cannot be imported: {reason}" for name, reason in broken.items()]
    if "onnxruntime" in broken:
        problems.append(
            "without ONNX Runtime, from the extra onnx, no model runs, and nor does demo"
        )
    if driver and gpu_problem:
        problems.append("there is an NVIDIA driver, but the GPU is not used")
    if versions.keys() >= _RUNTIMES:
        problems.append("onnxruntime and onnxruntime-gpu overwrite each other's files")
    if arguments.live:
        problems += _inspect_ros(arguments.live)
    commands = remedies(versions, driver if gpu_problem else 0, bool(ros), list(broken))
    if not gpu_problem and not _has_cudnn():
        problems.append("cuDNN 9 cannot be loaded, so models run slowly")
        cuda = gpus.load_cupy().cuda.runtime.runtimeGetVersion() // 1000
        commands.append(shlex.join([sys.executable, "-m", "pip", "install", *_cudnn_for(cuda)]))

    findings = [("Problem", text) for text in problems] + [("Run", text) for text in commands]
    terminal.print_rows(rows + (findings or [("No problem", "")]))
    return 1 if findings else 0


def remedies(
    versions: Mapping[str, str], cuda: int, has_ros: bool, broken: Sequence[str]
) -> list[str]:
    """Return the shell commands that mend the packages.

    Args:
        versions: Of the installed distributions, by name.
        cuda: The driver's CUDA major version if CuPy fails on it, or else 0.
        has_ros: Whether a ROS 2 is sourced.
        broken: The distributions that cannot be imported.
    """
    pip = [sys.executable, "-m", "pip"]
    commands = []
    # The extensions of an apt ROS 2 need NumPy 1, and CuPy 14 needs NumPy 2.
    numpy = "numpy>=1.26,<2" if has_ros else "numpy>=1.26"
    wanted = [numpy, "numba>=0.59", "scipy>=1.11"]
    if cuda:
        if installed := [name for name in versions if name.startswith("cupy")]:
            commands.append([*pip, "uninstall", "-y", *installed])
        major = min(cuda, 12)  # newer drivers run it too
        limit = "<14" if has_ros or major < 12 else ""
        wanted.append(f"cupy-cuda{major}x{limit}")
        wanted += [f"nvidia-cuda-nvrtc-cu{major}", f"nvidia-cuda-runtime-cu{major}"]
        wanted += _cudnn_for(major)
    numpy_version = tuple(map(int, versions.get("numpy", "0.0").split(".")[:2]))
    if cuda or numpy_version < (1, 26) or any(name in _NUMERICS for name in broken):
        commands.append([*pip, "install", "--upgrade", *wanted])

    others = [name for name in broken if name in _OTHERS]
    if "onnxruntime-gpu" in versions and ("onnxruntime" in versions or "onnxruntime" in broken):
        commands.append([*pip, "uninstall", "-y", *sorted(_RUNTIMES)])
        gpu_build = f"onnxruntime-gpu[cuda,cudnn]=={versions['onnxruntime-gpu']}"
        commands.append([*pip, "install", gpu_build])
        others = [name for name in others if name != "onnxruntime"]
    if others:
        commands.append([*pip, "install", "--upgrade", *others, numpy])
    return [shlex.join(command) for command in commands]


def _cudnn_for(cuda: int) -> list[str]:
    """Return the distributions that bring cuDNN. A Jetson has its own."""
    is_jetson = "tegra" in platform.release()
    return ["cuda-pathfinder>=1.8", *([] if is_jetson else [f"nvidia-cudnn-cu{cuda}>=9.5,<10"])]


def _has_cudnn() -> bool:
    from lidar_detection_py.compute import cudnn  # needs NumPy, which may be what is broken

    try:
        cudnn.library()
    except cudnn.CudnnError:
        return False
    return True


def _installed_versions() -> dict[str, str]:
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        name = (distribution.metadata["Name"] or "").lower()
        if name.startswith(_SHOWN):
            versions.setdefault(name, distribution.version)  # the first on the path is imported
    return versions


def _import_failures() -> dict[str, str]:
    """Return why each needed distribution that cannot be imported fails."""
    failures = {}
    for name, module in (_NUMERICS | _OTHERS).items():
        try:
            importlib.import_module(module)
        except Exception as error:  # a mismatched extension fails in many ways
            failures[name] = str(error)
    return failures


def _numba_cache() -> str:
    from lidar_detection_py.compute.numba_setup import cache_folders

    for folder in cache_folders(caches.PACKAGE / "compute/jit.py"):
        if caches.has_room(folder):
            return f"in {caches.PACKAGE if folder.name == '__pycache__' else folder}"
    return _cannot_cache("NUMBA_CACHE_DIR")


def _cupy_cache() -> str:
    if gpus.cupy_can_cache():
        return f"in {gpus.cupy_cache_folder()}"
    return _cannot_cache("CUPY_CACHE_DIR")


def _cannot_cache(variable: str) -> str:
    return (
        "read-only or full, so code that is not yet cached compiles at each start. "
        f"To avoid that, set {variable} to a folder that can be written"
    )


def _inspect_ros(seconds: float) -> list[str]:
    try:
        from lidar_detection_py.ros.inspection import inspect
    except ImportError as error:
        raise InputError(f"--live needs a sourced ROS 2: {error}") from None
    return inspect(seconds)


def _driver_cuda() -> int:
    """Return the newest CUDA major version that the driver runs, or 0 without a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)):
        return 0
    return version.value // 1000
