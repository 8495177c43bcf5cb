"""The starter model's table: AP within 40 m, for centres under 1 m apart."""

import labelled_scans
import numpy as np

from benchmarks.inputs import dataset
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import Detector
from lidar_detection_py.simulation import Lidar

SIMULATED_SCANS = 20


def rows():
    detector = Detector.load("starter")
    yield f"{'':42}{'Cars':>12}{'found':>7}{'facing right':>14}{'Pedestrians':>13}{'Cycles':>12}"
    for name, scans in cases():
        yield row(name, labelled_scans.Scores(detector, scans))


def row(name, scores):
    cars, pedestrians, cycles = map(scores.of, ("CAR", "PEDESTRIAN", "BICYCLE"))
    return (
        f"{name:42}{cell(cars):>12}{cars.recall:7.0%}{scores.facing_right():14.0%}"
        f"{cell(pedestrians):>13}{cell(cycles):>12}"
    )


def cell(scores):
    return f"{scores.ap:.2f} of {scores.labelled}"


def cases():
    scans = labelled_scans.from_folder(dataset.objects)
    yield "KITTI" if dataset.is_real else "Simulated, as KITTI", scans
    for name, T in [
        ("in a frame 6 m up", transforms.from_xyz_rpy(z=1.73 - 6)),
        ("in a frame pitched 10 deg", transforms.from_xyz_rpy(pitch=np.radians(-10))),
    ]:
        yield f"  {name}", [labelled_scans.moved(scan, T) for scan in scans]
    yield "  thinned to 16 beams", list(map(labelled_scans.with_16_beams, scans))
    if dataset.is_real:
        yield "Argoverse", labelled_scans.argoverse()

    # A moved cloud keeps its viewpoint. These are scanned from where the lidar stands.
    usual = Lidar(beams=64, period=0)
    roof = transforms.from_xyz_rpy(z=1.8)
    for name, lidar, T_base_sensor in [
        ("Simulated town, 64 beams", usual, roof),
        ("  from 6 m up", usual, transforms.from_xyz_rpy(z=6)),
        ("  pitched 10 deg", usual, transforms.from_xyz_rpy(z=1.8, pitch=np.radians(10))),
        ("  16 beams", Lidar(beams=16, columns=1800, elevations=(-15, 15), period=0), roof),
        ("  solid-state, 120 deg", Lidar(view=120, repeats=False, period=0), roof),
    ]:
        yield name, labelled_scans.simulated(lidar, T_base_sensor, SIMULATED_SCANS)
