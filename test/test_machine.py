"""What the product does to a user's machine, and on one that lacks something."""

import os
import subprocess
import sys

import pytest

DETECT = """
from lidar_detection_py.detection import Detector
Detector.load("starter", "cpu")
"""
COMMAND = "import sys; from lidar_detection_py.cli import main; sys.exit(main(sys.argv[1:]))"
WITHOUT_ONNX = f"import sys; sys.modules['onnxruntime'] = None; {COMMAND}"


def python(program, *arguments, **variables):
    """Run as a new user would: ONNX Runtime also keeps quiet where it sees signs of CI."""
    kept = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "program", [DETECT, COMMAND, "import lidar_detection_py, onnxruntime"], ids=range(3)
)
def test_onnx_runtime_stores_no_id_and_queues_no_report(tmp_path, program):
    pytest.importorskip("onnxruntime")
    assert "Traceback" not in python(program, "doctor", HOME=tmp_path).stderr
    assert not [path for path in tmp_path.rglob("*") if "onnxruntime" in path.name]


def test_demo_and_doctor_say_that_onnx_runtime_is_missing(tmp_path):
    demo = python(WITHOUT_ONNX, "demo", "--out", tmp_path / "demo")
    assert demo.returncode == 2
    assert "extra onnx" in demo.stderr
    assert not demo.stdout  # it had not begun
    doctor = python(WITHOUT_ONNX, "doctor")
    assert doctor.returncode == 1
    assert "pip install --upgrade onnxruntime" in doctor.stdout


def test_doctor_says_that_nothing_can_be_cached(tmp_path):
    blocked = tmp_path / "file"  # in a folder's place, which stops even root
    blocked.touch()
    doctor = python(COMMAND, "doctor", HOME=blocked, NUMBA_CACHE_DIR=blocked)
    assert "set NUMBA_CACHE_DIR" in " ".join(doctor.stdout.split())
    assert "CuPy cannot be imported ([Errno" not in doctor.stdout


def test_the_gpu_works_with_nowhere_to_cache_its_kernels(cupy, tmp_path):
    blocked = tmp_path / "file"
    blocked.touch()
    program = """
from lidar_detection_py.detection import DetectorConfig, Pillarizer
print(Pillarizer(DetectorConfig(), "cuda")([[1, 2, 0], [9, 9, 0]]).count)
"""
    assert python(program, HOME=blocked).stdout == "2\n"
