"""RViz's markers, written as CDR. As message objects, those of 100 boxes would take 14 ms."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from lidar_detection_py.detection import Detections
from lidar_detection_py.detection.classes import UNKNOWN
from lidar_detection_py.messages import cdr
from lidar_detection_py.messages.objects import colour_of

Numbers = Sequence[float]

# Marker types, and actions.
ARROW = 0
CUBE = 1
LINE_STRIP = 4
TEXT = 9
_ADD = 0
_DELETE_ALL = 3

_LABEL_HEIGHT = 1.0  # metres
_WHITE = (1.0, 1.0, 1.0, 1.0)
_SLOWEST_ARROW = 0.5  # m/s
_LIFETIME = (1, 500_000_000)  # so that markers go when the node or its input does
_ORIGIN = (0.0, 0.0, 0.0)

# The pose, the scale, the colour, the lifetime, frame_locked and the number of points.
_BODY = struct.Struct("<7d3d4fiI?3xI")
_NO_TEXT = cdr.text("")
_NO_ITEMS = bytes(4)
# colors, texture_resource, texture (a header, a format and data) and uv_coordinates.
_NO_TEXTURE = _NO_ITEMS + _NO_TEXT + cdr.header(0, "") + _NO_TEXT + _NO_ITEMS + _NO_ITEMS
# mesh_resource, mesh_file (a name and data) and mesh_use_embedded_materials.
_NO_MESH = _NO_TEXT + _NO_TEXT + _NO_ITEMS + b"\0"


class Drawing:
    """A MarkerArray that replaces the last one.

    Args:
        nanoseconds: The stamp.
        frame: The frame that the markers are in.
    """

    def __init__(self, nanoseconds: int, frame: str) -> None:
        self._header = cdr.header(nanoseconds, frame)
        self._out = bytearray(_NO_ITEMS)  # the number of markers, once it is known
        self._count = 0
        self.add("", 0, ARROW, _ORIGIN, (0, 0, 0, 0), action=_DELETE_ALL)

    def add(
        self,
        group: str,
        number: int,
        shape: int,
        scale: Numbers,
        colour: Numbers,
        position: Numbers = _ORIGIN,
        yaw: float = 0.0,
        points: Sequence[Numbers] | np.ndarray = (),
        text: str = "",
        action: int = _ADD,
    ) -> None:
        """Add a Marker. `group` is its ns, `number` its id and `shape` its type; RGBA is 0 to 1."""
        out = self._out
        out += bytes(-len(out) % 4)
        out += self._header + cdr.text(group) + struct.pack("<3i", number, shape, action)
        out += bytes(-len(out) % 8)
        orientation = (0, 0, math.sin(yaw / 2), math.cos(yaw / 2))
        out += _BODY.pack(*position, *orientation, *scale, *colour, *_LIFETIME, False, len(points))
        if len(points):
            out += np.asarray(points, "<f8").tobytes()
        out += _NO_TEXTURE + cdr.text(text) + _NO_MESH
        self._count += 1

    def add_object(
        self, number: int, box: Numbers, colour: Numbers, label: str, velocity: Numbers | None
    ) -> None:
        """Add a box in an RGB colour, with any velocity (x, y), its label and its heading.

        An obstacle has an empty label, and gets no heading either: there are hundreds of them.
        """
        x, y, z, length, width, height, yaw = box
        solid = (*colour, 1.0)
        top = z + height / 2
        self.add("boxes", number, CUBE, (length, width, height), (*colour, 0.5), (x, y, z), yaw)
        if label:
            above = (x, y, top + _LABEL_HEIGHT)
            self.add("labels", number, TEXT, (0, 0, _LABEL_HEIGHT), _WHITE, above, text=label)
        if velocity is not None and math.hypot(*velocity) > _SLOWEST_ARROW:
            in_a_second = [(x, y, z), (x + velocity[0], y + velocity[1], z)]
            self.add("velocities", number, ARROW, (0.15, 0.4, 0), solid, points=in_a_second)
        if not label:
            return
        # A chevron on the roof, with its tip at the front.
        chevron = [(0, width / 2, 0), (length / 2, 0, 0), (0, -width / 2, 0)]
        self.add("headings", number, LINE_STRIP, (0.15, 0, 0), _WHITE, (x, y, top), yaw, chevron)

    def serialized(self) -> bytes:
        struct.pack_into("<I", self._out, 0, self._count)
        return cdr.LITTLE_ENDIAN + self._out


def of_detections(nanoseconds: int, frame: str, found: Detections) -> bytes:
    """Return the MarkerArray that shows one frame's objects."""
    drawing = Drawing(nanoseconds, frame)
    colours: dict[int, Numbers] = {}
    rows = zip(found.boxes.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
    for i, (box, label, score) in enumerate(rows):
        if label not in colours:
            colours[label] = colour_of(found, i)
        velocity = None if found.velocities is None else found.velocities[i].tolist()
        name = found.class_names[label]
        text = "" if name == UNKNOWN else f"{name} {score:.2f}"
        drawing.add_object(i, box, colours[label], text, velocity)
    return drawing.serialized()


def header_of_markers(markers: bytes) -> tuple[int, str]:
    """Return the stamp, in nanoseconds, and the frame of a serialized `Drawing`."""
    return cdr.header_of(markers[:4] + markers[8:])  # without the number of markers
