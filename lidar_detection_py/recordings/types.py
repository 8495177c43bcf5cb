"""Building, reading and writing messages with rosbags."""

import functools
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from lidar_detection_py.messages import Fields

# The layouts of vision_msgs 4.1, which rosbags does not bring.
_VISION = {
    "Detection3DArray": ["std_msgs/Header header", "Detection3D[] detections"],
    "Detection3D": [
        "std_msgs/Header header",
        "ObjectHypothesisWithPose[] results",
        "BoundingBox3D bbox",
        "string id",
    ],
    "ObjectHypothesisWithPose": [
        "ObjectHypothesis hypothesis",
        "geometry_msgs/PoseWithCovariance pose",
    ],
    "ObjectHypothesis": ["string class_id", "float64 score"],
    "BoundingBox3D": ["geometry_msgs/Pose center", "geometry_msgs/Vector3 size"],
}


@functools.cache
def ros2() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, layout in _VISION.items():
        store.register(get_types_from_msg("\n".join(layout), f"vision_msgs/msg/{name}"))
    return store


@functools.cache
def ros1() -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC)
    layout = "geometry_msgs/TransformStamped[] transforms"
    for name in ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"):
        store.register(get_types_from_msg(layout, name))
    return store


def build(kind: str, fields: Fields, store: Typestore | None = None) -> Any:
    store = store or ros2()
    layout: Any = store.fielddefs[kind][1]
    values: Fields = {"w": 1.0} if kind == "geometry_msgs/msg/Quaternion" else {}
    for name, (form, detail) in layout:
        given = fields.get(name, values.get(name))
        if form == Nodetype.BASE:
            values[name] = ("" if detail[0] == "string" else 0) if given is None else given
        elif form == Nodetype.NAME:
            values[name] = build(detail, given or {}, store)
        elif detail[0][0] == Nodetype.NAME:
            values[name] = [build(detail[0][1], item, store) for item in given or []]
        else:
            empty = np.zeros(detail[1] if form == Nodetype.ARRAY else 0)
            values[name] = np.ascontiguousarray(empty if given is None else given, detail[0][1][0])
    if unknown := fields.keys() - values.keys():
        raise KeyError(f"{kind} has no field {min(unknown)}")
    return store.types[kind](**values)
