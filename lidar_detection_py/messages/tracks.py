"""Tracks as vision_msgs, as a cloud of velocities, as Autoware's objects, and as RViz markers."""

import math
import uuid

import numpy as np

from lidar_detection_py.detection.autoware import LABELS, autoware_label
from lidar_detection_py.detection.classes import UNKNOWN
from lidar_detection_py.messages import clouds, objects
from lidar_detection_py.messages.geometry import Fields, vector
from lidar_detection_py.messages.markers import LINE_STRIP, Drawing
from lidar_detection_py.tracking import Tracks
from lidar_detection_py.tracking.trails import Trails, points_of

# The values of TrackedObjectKinematics.orientation_availability.
_UNAVAILABLE = 0
_SIGN_UNKNOWN = 1
# The tracker does not estimate these, but a zero would claim that they are exact.
_Z_VARIANCE = 0.04  # m²
_TILT_VARIANCE = 0.01  # rad², of roll and pitch


def serialized_tracks(nanoseconds: int, frame: str, tracks: Tracks) -> bytes:
    """Return a Detection3DArray in CDR, in which each detection has its track's id."""
    ids = [str(number) for number in tracks.ids.tolist()]
    return objects.serialized_boxes(nanoseconds, frame, tracks, _pose_covariances(tracks), ids)


def velocity_cloud(header: Fields, tracks: Tracks) -> Fields:
    """Return a PointCloud2 with a point for each track: its id, centre and velocity."""
    values = clouds.xyz_columns(tracks.boxes[:, :3]) | {
        "vx": tracks.velocities[:, 0],
        "vy": tracks.velocities[:, 1],
        "yaw_rate": tracks.yaw_rates,
        "var_vx": tracks.covariances[:, 2, 2],
        "var_vy": tracks.covariances[:, 3, 3],
        "cov_vx_vy": tracks.covariances[:, 2, 3],
    }
    columns = {name: column.astype(np.float32) for name, column in values.items()}
    return clouds.cloud_fields(header, columns | {"id": tracks.ids.astype(np.uint32)})


def autoware_tracks(header: Fields, tracks: Tracks, run_id: uuid.UUID) -> Fields:
    """Return Autoware's TrackedObjects. Each one's UUID is made from `run_id` and its id."""
    poses = objects.poses_of(tracks)
    covariances = _pose_covariances(tracks)
    tracked = []
    for i, number in enumerate(tracks.ids.tolist()):
        label = autoware_label(tracks.class_names[tracks.labels[i]])
        twist = objects.twist_fields(
            tracks.boxes[i, 6], tracks.velocities[i], tracks.covariances[i, 2:, 2:]
        )
        twist["twist"]["angular"] = {"z": float(tracks.yaw_rates[i])}
        twist["covariance"][-1] = tracks.yaw_covariances[i, 1, 1]
        pose = {"pose": objects.pose_fields(poses[i]), "covariance": covariances[i]}
        has_heading = LABELS[label] != "UNKNOWN"
        object_id = uuid.uuid5(run_id, str(number))
        tracked.append(
            {
                "object_id": {"uuid": np.array(list(object_id.bytes), np.uint8)},
                "existence_probability": float(tracks.scores[i]),
                "classification": [{"label": label, "probability": 1.0}],
                "kinematics": {
                    "pose_with_covariance": pose,
                    "twist_with_covariance": twist,
                    "orientation_availability": _SIGN_UNKNOWN if has_heading else _UNAVAILABLE,
                    "is_stationary": bool(tracks.is_stationary[i]),
                },
                "shape": {"dimensions": vector(tracks.boxes[i, 3:6])},
            }
        )
    return {"header": header, "objects": tracked}


def markers(nanoseconds: int, frame: str, tracks: Tracks, trails: Trails, is_fixed: bool) -> bytes:
    """Return a MarkerArray in CDR: each track's box, id, speed, velocity arrow and trail.

    Unless the frame `is_fixed`, every wall and tree moves in it, so obstacles get only their box.
    """
    drawing = Drawing(nanoseconds, frame)
    for i, number in enumerate(tracks.ids.tolist()):
        colour = objects.colour_of(tracks, i)
        velocity = tracks.velocities[i].tolist()
        name = tracks.class_names[tracks.labels[i]]
        if name == UNKNOWN and not is_fixed:
            drawing.add_object(number, tracks.boxes[i].tolist(), colour, "", None)
            continue
        label = f"{name} {number}\n{math.hypot(*velocity):.1f} m/s"
        if name == UNKNOWN and tracks.is_stationary[i]:
            label = ""
        drawing.add_object(number, tracks.boxes[i].tolist(), colour, label, velocity)
        trail = points_of(trails[number])
        if len(trail) > 1:
            # Relative to the newest point, since RViz draws points in float32.
            points = trail - trail[-1]
            look = ((0.1, 0, 0), (*colour, 0.8))
            drawing.add("trails", number, LINE_STRIP, *look, position=trail[-1], points=points)
    return drawing.serialized()


def _pose_covariances(tracks: Tracks) -> np.ndarray:
    """Return flat 6 x 6 covariances."""
    covariances = np.zeros((len(tracks), 6, 6))
    covariances[:, :2, :2] = tracks.covariances[:, :2, :2]
    covariances[:, 2, 2] = _Z_VARIANCE
    covariances[:, 3, 3] = covariances[:, 4, 4] = _TILT_VARIANCE
    covariances[:, 5, 5] = tracks.yaw_covariances[:, 0, 0]
    return covariances.reshape(-1, 36)
