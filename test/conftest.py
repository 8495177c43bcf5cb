import importlib
import os

import numpy as np
import pytest
import reference_data

from lidar_detection_py.compute.device import gpu_problem
from lidar_detection_py.detection.networks.onnx import CUDA
from lidar_detection_py.simulation import Drive


def pytest_report_header():
    gpu = f"GPU tests are skipped: {gpu_problem()}" if gpu_problem() else "GPU tests run"
    return f"{gpu}; the scans are {reference_data.dataset().name}"


def pytest_ignore_collect(collection_path, config):
    """`colcon test` runs test/colcon alone, since the rest needs the extra `test`."""
    is_colcon = config.getoption("junitprefix", None) == "lidar_detection_py"
    if not collection_path.name.startswith("test_"):
        return None
    return True if is_colcon != (collection_path.parent.name == "colcon") else None


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


def lacking(reason, need="GPU"):
    """Skip the test, or fail it if LIDAR_NEEDS_GPU or LIDAR_NEEDS_DATA asks for what it lacks."""
    if os.environ.get(f"LIDAR_NEEDS_{need}"):
        pytest.fail(reason)
    pytest.skip(reason)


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
    """The reference data, for a test that means nothing without it."""
    if not reference_data.SHARED.is_dir():
        lacking(f"no reference data at {reference_data.SHARED}; set LIDAR_SHARED", "DATA")
    return reference_data.SHARED


@pytest.fixture(scope="session")
def dataset():
    return reference_data.dataset()


@pytest.fixture(scope="session")
def drive(dataset):
    return dataset.drive


@pytest.fixture(scope="session")
def street(dataset):
    return dataset.street


@pytest.fixture(scope="session")
def pair(dataset):
    return dataset.pair


@pytest.fixture(scope="session")
def workloads():
    return importlib.import_module("workloads")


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
