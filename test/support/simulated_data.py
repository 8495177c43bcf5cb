"""Simulated stand-ins for the reference data, of the same sizes and in the same files.

As in KITTI, the lidar has 64 beams and stands 1.73 m above the road, the scans are deskewed, the
map's origin is at the lidar as the drive starts, and the boxes are in the lidar's frame.
"""

import dataclasses

import numpy as np

from lidar_detection_py.clouds import write_pcd
from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.core import transforms
from lidar_detection_py.simulation import Drive, Lidar, town

FULL_LIDAR = Lidar(beams=64, columns=1950, elevations=(-24.8, 2.0), period=0)
SPARSE_LIDAR = dataclasses.replace(FULL_LIDAR, columns=700)  # for scans that are thinned anyway
FRONT_LIDAR = dataclasses.replace(FULL_LIDAR, columns=455, view=84)  # what a camera sees
T_BASE_LIDAR = transforms.from_xyz_rpy(z=1.73)
CLASSES = ["Car", "Truck", "Truck", "Cyclist", "Pedestrian"]  # KITTI's names for our labels

SPEED = 4.6  # m/s, so that the drive is 71 m long
START = 6.0  # seconds into the lap, so that the drive takes in a bend
EPOCH = 1_300_000_000.25
SCAN_NUMBERS = [number for number in range(154) if number % 5]  # every fifth scan is dropped
SEEDS = {"drive": 0, "objects": 11, "pair": 12}  # each is another town


def thinned(points, voxel):
    return points[np.sort(one_per_cell(points, voxel)[0])]


def _drive(name, lidar, traffic=1):
    return Drive(SEEDS[name], lidar, SPEED, traffic, T_BASE_LIDAR)


def _time_of(number):
    return START + number / 10


def _write_scan(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.pad(points, ((0, 0), (0, 1))).astype("<f4").tofile(path)


def _write_scans_and_boxes(folder, frames, voxel=None):
    """Write frames by number. Road users are labelled if they are near and well seen."""
    lines = ["scan,class,x,y,z,length,width,height,yaw"]
    for number, frame in frames.items():
        points = thinned(frame.points, voxel) if voxel else frame.points
        _write_scan(folder / f"scans/{number:06}.bin", points)
        is_seen = (frame.point_counts >= 30) & (np.hypot(*frame.boxes[:, :2].T) < 50)
        for box, label in zip(frame.boxes[is_seen], frame.labels[is_seen], strict=True):
            numbers = box - np.pad(T_BASE_LIDAR[:3, 3], (0, 4))
            lines.append(f"{number:06},{CLASSES[label]}," + ",".join(f"{n:.3f}" for n in numbers))
    (folder / "boxes.csv").write_text("\n".join(lines) + "\n")


def write_drive(folder):
    """Write scans/, boxes.csv, times.txt, reference.tum and map.pcd."""
    drive = _drive("drive", SPARSE_LIDAR)
    frames = {number: drive.frame(_time_of(number)) for number in SCAN_NUMBERS}
    _write_scans_and_boxes(folder, frames, voxel=0.25)

    T_map_town = transforms.inverse(drive.pose(START) @ T_BASE_LIDAR)
    rows = []
    for number, frame in frames.items():
        T = T_map_town @ frame.T_map_base @ T_BASE_LIDAR
        rows.append([EPOCH + number / 10, *T[:3, 3], *transforms.quaternion_of(T)])
    np.savetxt(folder / "reference.tum", rows, "%.6f")
    np.savetxt(folder / "times.txt", np.array(rows)[:, 0], "%.6f")

    # The map is made of the scans that the drive drops.
    parts = []
    for frame in (drive.frame(_time_of(number)) for number in range(0, 155, 5)):
        parts.append(transforms.apply(T_map_town @ frame.T_map_base @ T_BASE_LIDAR, frame.points))
    write_pcd(folder / "map.pcd", thinned(np.concatenate(parts), 0.2).astype(np.float32))


def write_full_scans(folder):
    """Write some of the drive's scans at full density, about 120,000 points each."""
    drive = _drive("drive", FULL_LIDAR)
    for number in (1, 2, 77):
        _write_scan(folder / f"{number:06}.bin", drive.frame(_time_of(number)).points)


def write_objects(folder):
    """Write scans/ and boxes.csv of the view ahead, from all round another town."""
    drive = _drive("objects", FRONT_LIDAR, traffic=2)
    _write_scans_and_boxes(folder, {number: drive.frame(5.0 * number) for number in range(12)})


def pair():
    """Return two scans half a metre apart, and 50 guesses at each of four offsets."""
    rng = np.random.default_rng(0)
    scenery = _drive("pair", SPARSE_LIDAR).scenery
    lidar = Lidar(beams=48, columns=400, elevations=(-15, 20), reach=35)
    x, y, yaw = town.roadside(5)
    T_town_target = transforms.from_xyz_rpy(x, y, 1.73, yaw=yaw)
    T_target_source = transforms.from_xyz_rpy(0.49, 0.12, -0.02, 0.002, -0.002, -0.012)

    guesses = np.empty((4, 50, 4, 4))
    for row, (metres, degrees) in enumerate([(0.5, 5), (1, 10), (2, 20), (3, 30)]):
        for column, bearing in enumerate(rng.uniform(-np.pi, np.pi, 50)):
            shift = metres * np.array([np.cos(bearing), np.sin(bearing)])
            turn = np.radians(degrees) * rng.choice([-1, 1])
            guesses[row, column] = T_target_source @ transforms.from_xyz_rpy(*shift, yaw=turn)
    return {
        "target": thinned(lidar.scan(scenery, T_town_target, rng).points, 0.1),
        "source": thinned(lidar.scan(scenery, T_town_target @ T_target_source, rng).points, 0.1),
        "T_target_source": T_target_source,
        "guesses": guesses,
    }
