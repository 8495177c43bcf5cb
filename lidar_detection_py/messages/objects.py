"""Detections as vision_msgs and as Autoware's objects."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from lidar_detection_py.detection import Detections
from lidar_detection_py.detection.classes import LABELS, UNKNOWN, autoware_label
from lidar_detection_py.messages import cdr
from lidar_detection_py.messages.geometry import Fields, vector
from lidar_detection_py.tracking import Tracks

# By Autoware's label.
_COLOURS = (
    (0.8, 0.8, 0.8), (0.12, 0.56, 1.0), (0.58, 0.4, 0.9), (0.0, 0.75, 0.75),
    (0.65, 0.45, 0.3), (0.9, 0.4, 0.7), (0.3, 0.8, 0.3), (1.0, 0.55, 0.1),
)  # fmt: skip
_OBSTACLE_COLOUR = (0.9, 0.25, 0.25)
_VEHICLES = ("CAR", "TRUCK", "BUS", "TRAILER")
_SIGN_UNKNOWN = 1


def serialized_detections(nanoseconds: int, frame: str, found: Detections) -> bytes:
    """Return a Detection3DArray in CDR. Message objects would cost forty times the decoding."""
    return serialized_boxes(nanoseconds, frame, found, _covariances(found), [""] * len(found))


def serialized_boxes(
    nanoseconds: int,
    frame: str,
    found: Detections | Tracks,
    covariances: np.ndarray,
    ids: Sequence[str],
) -> bytes:
    """Return a Detection3DArray in CDR, with these flat 6 x 6 covariances and these ids."""
    poses = poses_of(found)
    numbers = np.hstack([found.scores[:, None], poses, covariances, poses, found.boxes[:, 3:6]])
    header = cdr.header(nanoseconds, frame)
    # What each Detection3D starts with, by class: a header, and one hypothesis's class_id.
    heads = [header + struct.pack("<I", 1) + cdr.text(name) for name in found.class_names]
    tails = {text: cdr.text(text) for text in set(ids)}
    out = bytearray(header + struct.pack("<I", len(found)))
    for label, row, text in zip(found.labels.tolist(), numbers.astype("<f8"), ids, strict=True):
        out += heads[label]
        out += bytes(-len(out) % 8)  # CDR aligns float64
        out += row.tobytes() + tails[text]
    return cdr.LITTLE_ENDIAN + out


def autoware_objects(header: Fields, found: Detections, has_twist: bool) -> Fields:
    """Return Autoware's DetectedObjects. With `has_twist`, it carries any velocities."""
    objects = []
    for i, (pose, covariance) in enumerate(zip(poses_of(found), _covariances(found), strict=True)):
        label = autoware_label(found.class_names[found.labels[i]])
        kinematics: Fields = {
            "pose_with_covariance": {"pose": pose_fields(pose), "covariance": covariance},
            "has_position_covariance": found.variances is not None,
            "orientation_availability": _SIGN_UNKNOWN if LABELS[label] in _VEHICLES else 0,
        }
        if has_twist and found.velocities is not None and np.isfinite(found.velocities[i]).all():
            variances = (0, 0) if found.variances is None else found.variances[i, 7:]
            twist = twist_fields(found.boxes[i, 6], found.velocities[i], np.diag(variances))
            kinematics |= {
                "twist_with_covariance": twist,
                "has_twist": True,
                "has_twist_covariance": found.variances is not None,
            }
        objects.append(
            {
                "existence_probability": float(found.scores[i]),
                "classification": [{"label": label, "probability": 1.0}],
                "kinematics": kinematics,
                "shape": {"dimensions": vector(found.boxes[i, 3:6])},
            }
        )
    return {"header": header, "objects": objects}


def colour_of(found: Detections | Tracks, index: int) -> tuple[float, float, float]:
    """Return the RGB colour, from 0 to 1, of one object's class."""
    label = found.labels[index]
    if found.class_names[label] == UNKNOWN:
        return _OBSTACLE_COLOUR
    return _COLOURS[autoware_label(found.class_names[label]) or label % len(_COLOURS)]


def twist_fields(yaw: float, velocity: np.ndarray, velocity_covariance: np.ndarray) -> Fields:
    """Return a TwistWithCovariance in the object's own frame, as Autoware expects."""
    to_object = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])
    covariance = np.zeros((6, 6))
    covariance[:2, :2] = to_object @ velocity_covariance @ to_object.T
    return {"twist": {"linear": vector(to_object @ velocity)}, "covariance": covariance.ravel()}


def poses_of(found: Detections | Tracks) -> np.ndarray:
    """Return rows of position and quaternion."""
    half_yaw = found.boxes[:, 6].astype(np.float64) / 2
    poses = np.zeros((len(found), 7))
    poses[:, :3] = found.boxes[:, :3]
    poses[:, 5] = np.sin(half_yaw)
    poses[:, 6] = np.cos(half_yaw)
    return poses


def pose_fields(pose: np.ndarray) -> Fields:
    """Return a row of `poses_of` as a Pose."""
    return {"position": vector(pose[:3]), "orientation": vector(pose[3:])}


def _covariances(found: Detections) -> np.ndarray:
    """Return flat 6 x 6 covariances, with the variances of x, y, z and yaw on the diagonal."""
    covariances = np.zeros((len(found), 36))
    if found.variances is not None:
        covariances[:, [0, 7, 14, 35]] = found.variances[:, [0, 1, 2, 6]]
    return covariances
