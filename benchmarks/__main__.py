"""Check, time, print and plot: python -m benchmarks [SECTION ...]"""

import argparse
import importlib
import importlib.util
import platform
from pathlib import Path

from benchmarks import timing
from benchmarks.inputs import dataset
from lidar_detection_py.compute.device import gpu_problem

SECTIONS = {
    "gpu": "the kernels against their peers",
    "cpu": "the same on the CPU",
    "networks": "from points to objects on the GPU; needs PyTorch",
    "nodes": "from publishing the input to receiving the output; needs ROS 2",
    "files": "reading a PCD of 10 million points, against Open3D",
    "accuracy": "convergence, search and covariance",
    "starter": "the starter model on labelled scans, and from other mountings and lidars",
    "robustness": "wrong poses in 20,000 scans on damaged maps; coasting; covariance",
    "tracking": "HOTA on KITTI, velocities on the simulated drive, time and memory",
    "obstacles": "obstacles without a model, against Patchwork++ with grid clustering",
    "mapping": "building a map with no poses, against KISS-ICP",
    "replay": "one long bag of full scans through both pipelines",
    "suite": "200 short bags as a suite, against a shell loop",
    "commands": "each command on a small recording, and on two ten times as large",
    "growth": "time and memory at ten times each size, and on a 50-million-point map",
    "soak": "memory over 100,000 frames",
    "traffic": "whether the detector's static points help the localizer",
}
USUAL_SECTIONS = ["gpu", "cpu", "nodes"]
NEEDED_MODULES = {"networks": "torch", "nodes": "rclpy", "suite": "distributed"}


def obstacle(section):
    """Return why this machine cannot run the section, or None."""
    if section in ("gpu", "networks") and gpu_problem():
        return gpu_problem()
    module = NEEDED_MODULES.get(section)
    if module and not importlib.util.find_spec(module):
        return f"{module} is not installed"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    summary = "; ".join(f"{name}: {text}" for name, text in SECTIONS.items())
    parser.add_argument("sections", nargs="*", default=USUAL_SECTIONS, help=summary)
    parser.add_argument("--out", type=Path, default=Path("out/benchmark.png"))
    arguments = parser.parse_args()
    if not set(arguments.sections) <= set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}")

    print(f"{platform.machine()}, {timing.CORES} cores; {timing.gpu_name()}; {dataset.name} scans")
    timed_rows = []
    for section in arguments.sections:
        print(f"\n{section}: {SECTIONS[section]}", flush=True)
        if reason := obstacle(section):
            print(f"Skipped: {reason}")
            continue
        for row in importlib.import_module(f"benchmarks.{section}").rows():
            print(row, flush=True)
            if isinstance(row, timing.Row):
                timed_rows.append(row)
    if timed_rows:
        timing.plot(timed_rows, arguments.out)


if __name__ == "__main__":
    main()
