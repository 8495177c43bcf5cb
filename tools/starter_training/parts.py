"""The parts that shapes are made of. A part is a row: three half axes, centre, kind, material."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lidar_detection_py.simulation.shapes import PEDESTRIAN
from starter_training.layout import BOX, CYLINDER, PART, SCENERY, SPHERE, TRIANGLE

Vector = Sequence[float] | np.ndarray
Part = list[float]


class Material(NamedTuple):
    """See `layout.PART`."""

    opacity: float = 1
    depth: float = 0
    reflectivity: float = 0.3
    gloss: float = 0.5
    painted: float = 0


MATT = Material()
PAINT = Material(reflectivity=1, gloss=1, painted=1)
RUBBER = Material(reflectivity=0.04)
REFLECTOR = Material(reflectivity=3)


class Shape(NamedTuple):
    """Something that faces +x and stands on z = 0."""

    parts: np.ndarray  # of `layout.PART`, about the centre of the box round them
    centre: np.ndarray
    size: np.ndarray
    label: int


def box(
    centre: Vector, size: Vector, material: Material = MATT, yaw: float = 0, kind: int = BOX
) -> Part:
    """Return an upright box, or the solid of another kind that fills it."""
    x, y, z = (extent / 2 for extent in size)
    cosine, sine = math.cos(yaw), math.sin(yaw)
    return [x * cosine, x * sine, 0, -y * sine, y * cosine, 0, 0, 0, z, *centre, kind, *material]


def blob(centre: Vector, size: Vector, material: Material = MATT, yaw: float = 0) -> Part:
    """Return an ellipsoid."""
    return box(centre, size, material, yaw, SPHERE)


def post(x: float, y: float, girth: float, height: float, material: Material = MATT) -> Part:
    """Return a cylinder that stands on the ground."""
    return box((x, y, height / 2), (girth, girth, height), material, kind=CYLINDER)


def rod(
    start: Vector, end: Vector, girth: float, material: Material = MATT, kind: int = CYLINDER
) -> Part:
    """Return a cylinder, or another solid, from one point to another."""
    x, y, z = ((b - a) / 2 for a, b in zip(start, end, strict=True))
    bearing = math.atan2(y, x)
    slope = math.atan2(z, math.hypot(x, y))
    radius = girth / 2
    across = -radius * math.sin(bearing), radius * math.cos(bearing), 0
    lean = -radius * math.sin(slope)
    over = lean * math.cos(bearing), lean * math.sin(bearing), radius * math.cos(slope)
    centre = start[0] + x, start[1] + y, start[2] + z
    return [*across, *over, x, y, z, *centre, kind, *material]


def wheel(x: float, y: float, diameter: float, width: float, material: Material = RUBBER) -> Part:
    """Return a wheel that rolls along x."""
    height = diameter / 2
    return rod((x, y - width / 2, height), (x, y + width / 2, height), diameter, material)


def skin(rings: np.ndarray, materials: np.ndarray | Material) -> list[Part]:
    """Return the triangles that join closed outlines, each to the next.

    Args:
        rings: (rings, corners, 3).
        materials: One, or (rings - 1, corners, 5) for the face that follows each corner.
    """
    following = np.roll(rings, -1, axis=1)
    corners = np.stack([rings[:-1], following[1:]])
    first_edges = np.stack([following[:-1], rings[1:]]) - corners
    second_edges = np.stack([rings[1:], following[:-1]]) - corners
    normals = np.cross(first_edges, second_edges)
    areas = np.linalg.norm(normals, axis=-1, keepdims=True)
    normals /= np.maximum(areas, 1e-12)
    kinds = np.full_like(areas, TRIANGLE)
    looks = np.broadcast_to(materials, (*corners.shape[:-1], len(MATT)))
    rows = np.concatenate([first_edges, second_edges, normals, corners, kinds, looks], axis=-1)
    return list(rows[areas[..., 0] > 1e-5])


def shape(parts: list[Part], label: int = SCENERY) -> Shape:
    """Return the parts as one shape."""
    rows = np.array(parts)
    axes = rows[:, :9].reshape(-1, 3, 3)
    centres = rows[:, 9:12]
    kinds = rows[:, 12:13]

    reach = np.abs(axes).sum(axis=1)
    reach = np.where(kinds == SPHERE, np.linalg.norm(axes, axis=1), reach)
    cylinder_reach = np.linalg.norm(axes[:, :2], axis=1) + np.abs(axes[:, 2])
    reach = np.where(kinds == CYLINDER, cylinder_reach, reach)
    below = np.where(kinds == TRIANGLE, axes[:, :2].min(axis=1).clip(max=0), -reach)
    above = np.where(kinds == TRIANGLE, axes[:, :2].max(axis=1).clip(min=0), reach)
    low = (centres + below).min(axis=0)
    low[2] = 0
    high = (centres + above).max(axis=0)
    middle = (low + high) / 2

    packed = np.zeros(len(rows), PART)
    inverses = np.linalg.inv(axes.transpose(0, 2, 1))
    packed["to_unit"][:, :, :3] = inverses
    packed["to_unit"][:, :, 3] = np.einsum("nij,nj->ni", inverses, middle - centres)
    for name, column in zip(("kind", *Material._fields), rows[:, 12:].T, strict=True):
        packed[name] = column
    size = high - low
    if label == PEDESTRIAN:
        size = np.maximum(size, 0.55)  # as data sets label people
    return Shape(packed, middle, size, label)
