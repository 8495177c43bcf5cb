"""Show the device and the versions, say how to mend them, and inspect a running system."""

import argparse
import ctypes
import importlib
import importlib.metadata
import os
import platform
import shlex
import sys
from collections.abc import Mapping

from lidar_detection_py import __version__
from lidar_detection_py.cli import terminal
from lidar_detection_py.core.errors import InputError

_SHOWN = ("numpy", "numba", "scipy", "cupy", "onnxruntime", "open3d", "rosbags")
_RUNTIMES = {"onnxruntime", "onnxruntime-gpu"}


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
    names = ((d.metadata["Name"] or "", d.version) for d in importlib.metadata.distributions())
    versions = {
        name.lower(): version
        for name, version in reversed(list(names))
        if name.lower().startswith(_SHOWN)
    }
    ros, driver = os.environ.get("ROS_DISTRO"), _driver_cuda()
    rows = [
        ("lidar_detection_py", __version__),
        ("Python", f"{platform.python_version()} ({sys.executable})"),
    ]
    rows += [*sorted(versions.items()), ("ROS 2", ros or "not sourced")]
    rows.append(("NVIDIA driver", f"for CUDA {driver}" if driver else "none"))
    problems = []
    for module in ("numpy", "numba", "scipy.spatial", "open3d"):
        try:
            importlib.import_module(module)
        except Exception as error:  # a mismatched extension fails in many ways
            problems.append(f"{module} cannot be imported: {error}")
    gpu_problem = "NumPy is missing"
    if "numpy" in sys.modules:
        from lidar_detection_py.compute import device

        gpu_problem = device.gpu_problem() or ""
    rows.append(("Device", f"CPU, since {gpu_problem}" if gpu_problem else "GPU"))
    if driver and gpu_problem:
        problems.append("there is an NVIDIA driver, but the GPU is not used")
    if versions.keys() >= _RUNTIMES:
        problems.append("onnxruntime and onnxruntime-gpu overwrite each other's files")
    mends = remedies(versions, driver if gpu_problem else 0, bool(ros), problems)
    if arguments.live:
        try:
            from lidar_detection_py.ros.inspection import inspect
        except ImportError as error:
            raise InputError(f"--live needs a sourced ROS 2: {error}") from None
        problems += inspect(arguments.live)
    findings = [("Problem", text) for text in problems] + [("Run", command) for command in mends]
    terminal.print_rows(rows + (findings or [("No problem", "")]))
    return int(bool(findings))


def remedies(
    versions: Mapping[str, str], cuda: int, has_ros: bool, problems: list[str]
) -> list[str]:
    """Return the commands that mend the packages. `cuda` is the driver's, if CuPy fails on it."""
    pip, commands = [sys.executable, "-m", "pip"], []
    numpy = tuple(map(int, versions.get("numpy", "0.0").split(".")[:2]))
    # The extensions of an apt ROS 2 need NumPy 1, and CuPy 14 needs NumPy 2.
    wanted = ["numpy>=1.26,<2" if has_ros else "numpy>=1.26", "numba>=0.59", "scipy>=1.11"]
    is_broken = numpy < (1, 26) or any(text.startswith(("num", "scipy")) for text in problems)
    if cuda:
        if installed := [name for name in versions if name.startswith("cupy")]:
            commands.append([*pip, "uninstall", "-y", *installed])
        major = min(cuda, 12)  # newer drivers run it too
        wanted += [f"cupy-cuda{major}x{'<14' if has_ros or major < 12 else ''}"]
        wanted += [f"nvidia-cuda-nvrtc-cu{major}", f"nvidia-cuda-runtime-cu{major}"]
    if cuda or is_broken:
        commands.append([*pip, "install", "--upgrade", *wanted])
    if versions.keys() >= _RUNTIMES:
        commands.append([*pip, "uninstall", "-y", *sorted(_RUNTIMES)])
        gpu_build = f"onnxruntime-gpu[cuda,cudnn]=={versions['onnxruntime-gpu']}"
        commands.append([*pip, "install", gpu_build])
    if any(text.startswith("open3d") for text in problems):
        has_open3d = any(name.startswith("open3d") for name in versions)
        libraries = ["sudo", "apt", "install", "libegl1", "libgl1", "libgomp1", "libusb-1.0-0"]
        commands.append(libraries if has_open3d else [*pip, "install", "open3d"])
    return [shlex.join(command) for command in commands]


def _driver_cuda() -> int:
    """Return the newest CUDA major version that the driver runs, or 0 without a GPU."""
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    return (
        0
        if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version))
        else version.value // 1000
    )
