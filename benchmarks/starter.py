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
    yield (
        f"{'':30}{'Cars':>12}{'found':>7}{'facing right':>14}"
        f"{'Pedestrians':>13}{'precision':>11}{'Cycles':>12}"
    )
    for name, versions in cases():
        yield row(name, [labelled_scans.Scores(detector, scans) for scans in versions])


def row(name, results):
    """Return the means of the `Scores` on some versions of the same scans."""

    def mean(kind, field):
        return np.mean([getattr(scores.of(kind), field) for scores in results])

    def ap(kind):
        return f"{mean(kind, 'ap'):.2f} of {mean(kind, 'labelled'):.0f}"

    facing_right = np.mean([scores.facing_right() for scores in results])
    return (
        f"{name:30}{ap('CAR'):>12}{mean('CAR', 'recall'):7.0%}{facing_right:14.0%}"
        f"{ap('PEDESTRIAN'):>13}{mean('PEDESTRIAN', 'precision'):11.0%}{ap('BICYCLE'):>12}"
    )


def cases():
    """Yield each row's name, and the versions of its scans."""
    scans = labelled_scans.from_folder(dataset.objects)
    yield "KITTI" if dataset.is_real else "Simulated, as KITTI", [scans]
    yield "  mean of 8 turns", labelled_scans.turned(scans, 8)
    for name, T in [
        ("in a frame 6 m up", transforms.from_xyz_rpy(z=1.73 - 6)),
        ("in a frame pitched 10 deg", transforms.from_xyz_rpy(pitch=np.radians(-10))),
    ]:
        yield f"  {name}", [[labelled_scans.moved(scan, T) for scan in scans]]
    yield "  thinned to 16 beams", [list(map(labelled_scans.with_16_beams, scans))]
    if dataset.is_real:
        scans = labelled_scans.argoverse()
        yield "Argoverse", [scans]
        yield "  mean of 32 turns", labelled_scans.turned(scans, 32)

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
        yield name, [labelled_scans.simulated(lidar, T_base_sensor, SIMULATED_SCANS)]
