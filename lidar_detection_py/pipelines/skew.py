"""Moving boxes to where they are at the cloud's stamp, since the lidar moves during its sweep.

The boxes are corrected and not the points. That takes far less time, and does not smear the
vehicle's own body over the road.
"""

import dataclasses
import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import Detections
from lidar_detection_py.messages import clouds

_SAMPLE = 2000  # about so many points tell when the lidar looked in each direction
_SECTORS = 120
_FASTEST = 100.0  # m/s. Anything faster is a jump of the fixed frame.
_FASTEST_TURN = 10.0  # rad/s


def sample_with_times(cloud: np.ndarray, stamp: float) -> np.ndarray | None:
    """Return some of a structured array's points as rows of x, y and seconds after the stamp."""
    if clouds.single_field(cloud, *clouds.TIME_FIELDS) is None:
        return None
    # An odd step does not stay on one beam, since lidars have an even number of them.
    sample = cloud[:: len(cloud) // _SAMPLE | 1]
    times = clouds.point_times(sample, stamp)
    if times is None:
        return None
    return np.column_stack([clouds.xyz_of(sample)[:, :2], times]).astype(np.float64)


def deskewed(
    found: Detections, sample: np.ndarray, twist: np.ndarray, T_target_sensor: np.ndarray
) -> Detections:
    """Return the objects, each moved by the sensor's motion from the stamp until it was seen.

    Args:
        found: Objects in the target frame, as the skewed cloud shows them.
        sample: From `sample_with_times`.
        twist: The sensor's velocity, in its own frame.
        T_target_sensor: At the stamp.
    """
    if math.hypot(*twist[:3]) > _FASTEST or math.hypot(*twist[3:]) > _FASTEST_TURN:
        return found
    boxes = found.boxes.astype(np.float64)
    centres = transforms.apply(transforms.inverse(T_target_sensor), boxes[:, :3])
    lags = _times_seen(sample, centres, np.hypot(boxes[:, 3], boxes[:, 4]) / 2)
    _move(boxes, centres, lags, twist, T_target_sensor)
    return dataclasses.replace(found, boxes=boxes.astype(found.boxes.dtype))


@jit(short_loops=True)
def _times_seen(sample: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return, for each circle, the mean time of the sample's points in its directions.

    For a lidar that does not spin, that is the middle of the sweep.
    """
    per_radian = _SECTORS / math.tau
    sums = np.zeros(_SECTORS)
    counts = np.zeros(_SECTORS)
    for i in range(len(sample)):
        x, y, time = sample[i]
        if 0 < abs(x) + abs(y) < math.inf and math.isfinite(time):
            sector = math.floor(math.atan2(y, x) * per_radian) % _SECTORS
            sums[sector] += time
            counts[sector] += 1

    times = np.zeros(len(centres))
    for i in range(len(centres)):
        x, y, _ = centres[i]
        middle = math.floor(math.atan2(y, x) * per_radian)
        half_width = math.atan2(radii[i], math.hypot(x, y)) * per_radian
        total = 0.0
        count = 0
        for offset in range(_SECTORS // 2):
            if count and offset > half_width:
                break
            for sector in ((middle - offset) % _SECTORS, (middle + offset) % _SECTORS):
                if counts[sector]:
                    total += sums[sector] / counts[sector]
                    count += 1
        times[i] = total / max(count, 1)
    return times


@jit(short_loops=True)
def _move(
    boxes: np.ndarray,
    centres: np.ndarray,
    lags: np.ndarray,
    twist: np.ndarray,
    T_target_sensor: np.ndarray,
) -> None:
    """Change the boxes in place. `centres` are theirs in the sensor's frame."""
    yaw_rate = 0.0
    for axis in range(3):
        yaw_rate += T_target_sensor[2, axis] * twist[3 + axis]
    for i in range(len(boxes)):
        T_stamp_seen = transforms.exp(lags[i] * twist)
        x, y, z = _applied(T_stamp_seen, centres[i, 0], centres[i, 1], centres[i, 2])
        boxes[i, 0], boxes[i, 1], boxes[i, 2] = _applied(T_target_sensor, x, y, z)
        boxes[i, 6] = (boxes[i, 6] + lags[i] * yaw_rate + math.pi) % math.tau - math.pi


@jit(short_loops=True)
def _applied(T: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3],
        T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3],
        T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3],
    )
