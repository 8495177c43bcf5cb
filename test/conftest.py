import os

import numpy as np
import pytest
import reference_data

from lidar_detection_py.compute.device import gpu_problem
from lidar_detection_py.detection.networks.providers import CUDA
from lidar_detection_py.simulation import Drive


def pytest_report_header():
    return f"GPU tests are skipped: {gpu_problem()}" if gpu_problem() else "GPU tests run"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


def lacking(reason):
    (pytest.fail if os.environ.get("LIDAR_NEEDS_GPU") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def cupy():
    if problem := gpu_problem():
        lacking(f"no GPU: {problem}")
    import cupy

    return cupy


@pytest.fixture(scope="session")
def onnx_gpu(cupy):
    if CUDA not in pytest.importorskip("onnxruntime").get_available_providers():
        lacking("ONNX Runtime is built for the CPU alone")


@pytest.fixture(scope="session")
def put(device, request):
    """Return a function that places an array on the device under test."""
    return request.getfixturevalue("cupy").asarray if device == "cuda" else np.asarray


@pytest.fixture(scope="session")
def shared():
    if not reference_data.SHARED.is_dir():
        pytest.skip(f"no reference data at {reference_data.SHARED}; set LIDAR_SHARED")
    return reference_data.SHARED


@pytest.fixture(scope="session")
def workloads(shared):
    return reference_data.module("bench/workloads.py")


@pytest.fixture(scope="session")
def kitti(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitti")
    reference_data.module("data/unpack.py").main(folder)
    return folder


@pytest.fixture(scope="session")
def drive(kitti):
    return reference_data.Drive.read(kitti / "drive")


@pytest.fixture(scope="session")
def street(kitti):
    return reference_data.read_bin(kitti / "objects/scans/000008.bin")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def room(rng):
    """Three walls, a floor and a slanted board."""
    points = rng.uniform(-1, 1, (5, 1500, 3)) * (5, 4, 1.5)
    points[0, :, 0], points[1, :, 1], points[2, :, 1], points[3, :, 2] = 5, 4, -4, -1.5
    points[4, :, 0], points[4, :, 1] = points[4, :, 1] / 3 - 3, points[4, :, 1] / 3 + 1
    return rng.permutation(points.reshape(-1, 3))


@pytest.fixture(scope="session")
def open3d():
    return pytest.importorskip("open3d")


@pytest.fixture(scope="session")
def town():
    return Drive()


@pytest.fixture(scope="session")
def pair(shared):
    return dict(np.load(shared / "data/pairs/velodyne.npz"))
