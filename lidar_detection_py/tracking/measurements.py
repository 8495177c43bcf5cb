"""Checking a frame's detections, and turning them into measurements in the tracking frame."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.tracking.layout import FREE, MEASUREMENT, UNCLASSIFIED, WHEELED, inner
from lidar_detection_py.tracking.modes import MotionModel

MAX_BOXES = 20_000  # in a frame
NO_CLASS = -1

_WHEELED_NAME = re.compile(
    r"(\b|_)(car|van|truck|lorry|bus|trailer|tram|vehicle|forklift|\w*(cycle|cyclist|bike))s?(\b|_)"
)
_LARGEST = 1e9  # of any number in a box
_SMALLEST_SIZE = 0.05  # metres; a cluster may be flat
_CAR_LENGTH = 4.0
_NOISE_BY_SIZE = 0.08  # the centre's noise is this much larger for each metre of the box's side
_CLUSTER_NOISE = 1.6  # relative to a network's box
_YAW_DOUBT_EXPONENT = 2.0  # the worst score has e to this power times the yaw noise
_VELOCITY_NOISE = 0.4  # m/s, of a head's velocity with the best score
_LEAST_VARIANCE = 4e-4  # that a head's own estimate is believed to have


class Detected(NamedTuple):
    """One frame's detections as checked, contiguous arrays."""

    boxes: np.ndarray  # (N, 7)
    scores: np.ndarray
    labels: np.ndarray
    velocities: np.ndarray  # (N, 2), or (0, 2) if there are none
    variances: np.ndarray  # (N, 9), or (0, 9)


def kinds_of(class_names: Sequence[str]) -> np.ndarray:
    """Return the kind of each label. The last entry is that of NO_CLASS."""
    return np.array([*map(_kind_of, class_names), UNCLASSIFIED], np.int64)


def _kind_of(name: str) -> int:
    if name.lower() == "unknown":
        return UNCLASSIFIED
    return WHEELED if _WHEELED_NAME.search(name.lower()) else FREE


def checked(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    velocities: ArrayLike | None,
    variances: ArrayLike | None,
    class_count: int,
) -> Detected:
    """Return the arguments of `ObjectTracker.update` as arrays, or raise InputError."""
    count = _length(boxes)
    boxes = _array("boxes", boxes, (count, 7))
    scores = _array("scores", scores, (count,))
    labels = np.full(count, NO_CLASS) if labels is None else _array("labels", labels, (count,))
    if count:
        if not np.abs(boxes).max() < _LARGEST or boxes[:, 3:6].min() < 0:
            raise InputError("boxes must be finite, and have no negative size")
        if not (scores.min() >= 0 and scores.max() <= 1):
            raise InputError("scores must be from 0 to 1; apply a sigmoid to logits")
        if not (labels.min() >= NO_CLASS and labels.max() < class_count) or (labels % 1).any():
            raise InputError(f"labels must be indices of the {class_count} classes, or {NO_CLASS}")

    velocities = _optional("velocities", velocities, (count, 2))
    if not velocities.any():  # a head that was not trained for velocity gives zeros
        velocities = velocities[:0]
    variances = _optional("variances", variances, (count, 9))
    return Detected(boxes, scores, labels.astype(np.int64), velocities, variances)


def _length(boxes: ArrayLike) -> int:
    try:
        count = len(boxes)  # type: ignore[arg-type]
    except TypeError:
        raise InputError("boxes must have shape (N, 7)") from None
    if count > MAX_BOXES:
        raise InputError(f"there are {count:,} boxes to track; the limit is {MAX_BOXES:,}")
    return count


def _optional(name: str, values: ArrayLike | None, shape: tuple[int, int]) -> np.ndarray:
    return np.empty((0, shape[1])) if values is None else _array(name, values, shape)


def _array(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return a copy, so that the compiled code sees one type whatever it was given."""
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if array.shape == shape:
        return array
    if array.size == shape[0] == 0:
        return array.reshape(shape)
    raise InputError(f"{name} must have shape {shape}, not {array.shape}")


def measure(
    detected: Detected,
    kinds: np.ndarray,
    doubts: np.ndarray,
    T_world_frame: np.ndarray,
    model: MotionModel,
) -> np.ndarray:
    """Return a MEASUREMENT for each detection. The doubts come from `ScoreScale.rate`."""
    measurements = np.empty(len(kinds), MEASUREMENT)
    _measure(*detected, kinds, doubts, T_world_frame, model, measurements)
    return measurements


@jit()
def _measure(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    velocities: np.ndarray,
    variances: np.ndarray,
    kinds: np.ndarray,
    doubts: np.ndarray,
    T: np.ndarray,
    model: MotionModel,
    measurements: np.ndarray,
) -> None:
    for i in range(len(boxes)):
        out = measurements[i]
        out.label = labels[i]
        out.kind = kinds[i]
        out.score = scores[i]
        out.doubt = doubts[i]

        x, y, z = boxes[i, 0], boxes[i, 1], boxes[i, 2]
        out.distance = math.sqrt(x * x + y * y)
        out.x = T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3]
        out.y = T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3]
        out.z = T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3]
        out.to_sensor[0] = T[0, 3] - out.x
        out.to_sensor[1] = T[1, 3] - out.y
        cos = math.cos(boxes[i, 6])
        sin = math.sin(boxes[i, 6])
        out.yaw = math.atan2(T[1, 0] * cos + T[1, 1] * sin, T[0, 0] * cos + T[0, 1] * sin)
        for axis in range(3):
            out.size[axis] = max(boxes[i, 3 + axis], _SMALLEST_SIZE)
        for axis in range(2):
            out.velocity[axis] = math.nan
            if len(velocities):
                out.velocity[axis] = T[axis, 0] * velocities[i, 0] + T[axis, 1] * velocities[i, 1]
        if not abs(out.velocity[0]) + abs(out.velocity[1]) < _LARGEST:
            out.velocity[0] = out.velocity[1] = math.nan

        factor = math.exp(model.doubt_exponent * out.doubt)
        if out.kind == UNCLASSIFIED:
            factor = _CLUSTER_NOISE
        along = model.centre_noise * factor * (0.75 + _NOISE_BY_SIZE * out.size[0])
        across = model.centre_noise * factor * (0.75 + _NOISE_BY_SIZE * out.size[1])
        yaw = model.yaw_noise * math.exp(_YAW_DOUBT_EXPONENT * out.doubt)
        yaw *= _CAR_LENGTH / min(max(out.size[0], 0.5), _CAR_LENGTH)
        out.along_variance = along * along
        out.across_variance = across * across
        out.yaw_variance = yaw * yaw
        out.velocity_variance = _VELOCITY_NOISE * _VELOCITY_NOISE * factor * factor
        if len(variances):
            own = variances[i]
            along = own[0] * cos * cos + own[1] * sin * sin
            across = own[0] * sin * sin + own[1] * cos * cos
            out.along_variance = _preferred(along, out.along_variance)
            out.across_variance = _preferred(across, out.across_variance)
            out.yaw_variance = _preferred(own[6], out.yaw_variance)
            out.velocity_variance = _preferred((own[7] + own[8]) / 2, out.velocity_variance)


@inner
def _preferred(heads: float, assumed: float) -> float:
    """Return the head's own variance, if it is one."""
    return max(heads, _LEAST_VARIANCE) if 0 < heads < _LARGEST else assumed
