"""The names that data sets give to classes, and Autoware's labels for them."""

import functools
import re

# The values of autoware_perception_msgs/ObjectClassification.
LABELS = ("UNKNOWN", "CAR", "TRUCK", "BUS", "TRAILER", "MOTORCYCLE", "BICYCLE", "PEDESTRIAN")
UNKNOWN = LABELS[0]  # the class of obstacles

# What KITTI, nuScenes, Waymo and Argoverse call the same thing, the usual name first.
SYNONYMS = (
    ("CAR", "VEHICLE", "VAN", "REGULAR_VEHICLE", "VEHICLE_CAR", "TYPE_VEHICLE", "PASSENGER_CAR"),
    ("TRUCK", "LORRY", "BOX_TRUCK", "VEHICLE_TRUCK"),
    ("BUS", "SCHOOL_BUS", "ARTICULATED_BUS", "VEHICLE_BUS_RIGID", "VEHICLE_BUS_BENDY"),
    ("TRAILER", "VEHICULAR_TRAILER", "VEHICLE_TRAILER"),
    ("BICYCLE", "CYCLIST", "BICYCLIST", "BIKE", "VEHICLE_BICYCLE", "TYPE_CYCLIST"),
    ("MOTORCYCLE", "MOTORBIKE", "MOTORCYCLIST", "VEHICLE_MOTORCYCLE"),
    (
        "PEDESTRIAN",
        "PERSON",
        "PERSON_SITTING",
        "HUMAN",
        "HUMAN_PEDESTRIAN_ADULT",
        "HUMAN_PEDESTRIAN_CHILD",
        "TYPE_PEDESTRIAN",
    ),
)
# Autoware has no label of their own for these.
_NEAREST = {"CONSTRUCTION_VEHICLE": "TRUCK", "LARGE_VEHICLE": "TRUCK"}


def spelling_of(name: str) -> str:
    """Return a name's words, joined by underscores."""
    return "_".join(re.findall(r"[^\W_]+", name))


@functools.lru_cache(maxsize=256)  # messages ask for each object
def autoware_label(class_name: str) -> int:
    """Return the index in LABELS of a class, or that of UNKNOWN."""
    name = spelling_of(class_name.upper())
    usual = next((group[0] for group in SYNONYMS if name in group), _NEAREST.get(name, name))
    return LABELS.index(usual) if usual in LABELS else 0
