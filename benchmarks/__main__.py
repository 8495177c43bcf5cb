"""Check, time, print and plot: python -m benchmarks [SECTION ...]"""

import argparse
import importlib
import importlib.util
import os
import platform
from pathlib import Path

from benchmarks import timing
from lidar_detection_py.compute.device import gpu_problem

SECTIONS = {
    "gpu": "the kernels against their peers",
    "cpu": "the same on the CPU",
    "networks": "from points to objects on the GPU; needs PyTorch and the extra onnx-gpu",
    "nodes": "from publishing the input to receiving the output; needs ROS 2",
    "accuracy": "convergence, search, covariance and the starter model",
    "growth": "time and memory at ten times each size, and on a 50-million-point map",
    "soak": "memory over 100,000 frames",
    "traffic": "whether the detector's static points help the localizer",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help="; ".join(f"{k}: {v}" for k, v in SECTIONS.items()))
parser.add_argument("--out", type=Path, default=Path("out/benchmark.png"))
arguments = parser.parse_args()
usual = (
    ["gpu"] * (not gpu_problem()) + ["cpu"] + ["nodes"] * bool(importlib.util.find_spec("rclpy"))
)
print(f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores; {timing.gpu_name()}")
rows = []
for section in arguments.sections or usual:
    if section not in SECTIONS:
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    print(f"\n{section}: {SECTIONS[section]}", flush=True)
    for row in importlib.import_module(f"benchmarks.{section}").rows():
        print(row, flush=True)
        rows += [row] * isinstance(row, timing.Row)
if rows:
    timing.plot(rows, arguments.out)
