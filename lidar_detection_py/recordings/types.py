"""Building, reading and writing messages with rosbags."""

import functools
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.interfaces.typing import FieldDesc
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from lidar_detection_py.messages import Fields
from lidar_detection_py.pipelines.topics import TF_TYPE, Message

OLD_TF_TYPE = "tf/msg/tfMessage"  # from before tf2, with the same layout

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
    """Return ROS 2's message types. Those that are read here are alike from Foxy to Rolling."""
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, layout in _VISION.items():
        store.register(get_types_from_msg("\n".join(layout), f"vision_msgs/msg/{name}"))
    return store


@functools.cache
def ros1() -> Typestore:
    """Return ROS 1's message types."""
    store = get_typestore(Stores.ROS1_NOETIC)
    for name in (TF_TYPE, OLD_TF_TYPE):
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


def build(kind: str, fields: Fields, store: Typestore | None = None) -> Message:
    """Return a message object, with ROS's defaults for the fields that are left out.

    Args:
        kind: The type, as package/msg/Name.
        fields: The values. Nested messages are dictionaries.
        store: Where the type is defined; by default `ros2()`.
    """
    store = store or ros2()
    if kind == "geometry_msgs/msg/Quaternion":
        fields = {"w": 1.0} | fields
    _, layout = store.fielddefs[kind]
    values = {name: _value(field, fields.get(name), store) for name, field in layout}
    if unknown := fields.keys() - values.keys():
        raise KeyError(f"{kind} has no field {min(unknown)}")
    return store.types[kind](**values)


def _value(field: FieldDesc, given: Any, store: Typestore) -> Any:
    """Return one field's value in the form that rosbags serializes."""
    if field[0] == Nodetype.BASE:
        primitive, _ = field[1]
        default = "" if primitive == "string" else 0
        return default if given is None else given
    if field[0] == Nodetype.NAME:
        return build(field[1], given or {}, store)
    element, length = field[1]
    if element[0] == Nodetype.NAME:
        return [build(element[1], item, store) for item in given or []]
    if given is None:
        given = np.zeros(length if field[0] == Nodetype.ARRAY else 0)
    primitive, _ = element[1]
    return np.ascontiguousarray(given, primitive)
