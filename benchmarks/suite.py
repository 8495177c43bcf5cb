"""Many short bags through `suite`, against a shell loop of `replay` and `evaluate`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import sample_bags
import yaml

from benchmarks.inputs import dataset
from lidar_detection_py.core import transforms
from lidar_detection_py.recordings.trajectories import tum_line
from lidar_detection_py.replay import results

BAGS = 200
SCANS = 10  # in each
JOBS = 2
LOOPED = 10  # bags before the suite, and as many after it. The loop's time is scaled up from them.
DEFAULTS = {"map": "map.npy", "model": "starter", "poses": "drive.tum", "max_rmse": 0.1}


def rows():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        runs = write_suite(folder, BAGS)
        sample = runs[:: BAGS // (2 * LOOPED)]
        loop(folder, runs[-1:])  # compiles the kernels
        looped = loop(folder, sample[::2])
        suite = ("suite", "suite.yaml", "--out", "results", "--jobs", JOBS)
        first = seconds_of(folder, *suite)
        looped += loop(folder, sample[1::2])
        second = seconds_of(folder, *suite)
        for run in sample:
            for table in (results.TRAJECTORY, results.OBJECTS, results.TRACKS):
                ours, single = (
                    folder / out / run["recording"] / table for out in ("results", "loop")
                )
                assert ours.read_bytes() == single.read_bytes(), ours
    whole_loop = looped * BAGS / len(sample)
    yield f"A shell loop over {BAGS} bags of {SCANS} scans, from {len(sample)}: {whole_loop:.0f} s"
    yield f"The suite with {JOBS} workers: {first:.0f} s, {whole_loop / first:.1f}x"
    yield f"The suite again, with nothing changed: {second:.1f} s"


def write_suite(folder, bags):
    """Write stretches of the drive as bags, with their map and suite.yaml. Return the runs."""
    drive = dataset.drive
    np.save(folder / "map.npy", drive.map)
    poses = zip(drive.stamps, drive.poses, strict=True)
    (folder / "drive.tum").write_text("".join(tum_line(round(t * 1e9), T) for t, T in poses))
    messages = list(sample_bags.kitti_messages(drive, len(drive.scans)))
    runs = []
    for number in range(bags):
        start = number % (len(messages) - SCANS)
        bag = sample_bags.write_bag(folder / f"bag_{number:03d}", messages[start : start + SCANS])
        T = drive.poses[start]
        pose = [*T[:3, 3], *transforms.quaternion_of(T)]
        runs.append({"recording": bag.name, "initial_pose": " ".join(f"{n:.6f}" for n in pose)})
    (folder / "suite.yaml").write_text(yaml.safe_dump({"defaults": DEFAULTS, "runs": runs}))
    return runs


def loop(folder, runs):
    """Return the seconds that the two commands take for these runs, one after the other."""
    seconds = 0.0
    for run in runs:
        out = f"loop/{run['recording']}"
        sources = ("--map", DEFAULTS["map"], "--model", DEFAULTS["model"])
        start = f"--initial-pose={run['initial_pose']}"
        seconds += seconds_of(folder, "replay", run["recording"], *sources, start, "--out", out)
        limit = ("--max-rmse", DEFAULTS["max_rmse"])
        seconds += seconds_of(folder, "evaluate", out, "--poses", DEFAULTS["poses"], *limit)
    return seconds


def seconds_of(folder, *words):
    """Run the command in a folder, check that it passes, and return how long it took."""
    command = [sys.executable, "-m", "lidar_detection_py.cli", *map(str, words)]
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - began
