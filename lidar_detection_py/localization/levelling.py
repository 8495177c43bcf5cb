"""Finding the floor, which tells how a lidar with no mounting and no IMU is held."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.localization.hypotheses import find_ground

_Z = np.array([0.0, 0.0, 1.0])
_TURNED_OVER = np.diag([1.0, -1, -1, 1])
# Towards the faces and the edges of a cube. Any plane faces within 36 degrees of one of them.
_DIRECTIONS = [d for d in itertools.product((0, 1, -1), repeat=3) if 0 < np.abs(d).sum() < 3]
_MOST_POINTS = 60_000
_FARTHEST = 1000.0  # metres: no lidar sees farther
_NEAR = 12.0  # metres around the sensor in which the floor is looked for
_CELL = 0.25  # metres: one point in each, so that a count is an area
_ON_PLANE = 0.08  # metres
_BEHIND_PLANE = 0.3
_FEWEST_POINTS = 20
_AS_EXPECTED = math.cos(math.radians(30))
_UPRIGHT = math.cos(math.radians(50))
_SIDEWAYS_ODDS = 0.15  # that a lidar lies on its side, so that what seems a wall is the floor
_LEAST_SIDEWAYS = 0.25  # the share of the scene that such a floor must have
_LEAST_OPPOSITE = 0.1  # of a plane's area, which one that faces it must have
_NEAR_LIDAR = 0.5  # metres
_LEAST_CONTRAST = 1.5  # between the points on a plane that near, and those just beside it
_WALL = (0.16, 0.6)  # metres above a plane
_LEAST_BARE = 0.15  # the share of a floor with nothing at those heights
_LOWEST_HOLD = 0.05  # metres above the floor
_HIGHEST_HOLD = 2.5  # indoors, a lidar is seldom higher


class Plane(NamedTuple):
    normal: np.ndarray  # towards the sensor
    height: float  # of the sensor above it

    def heights(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal + self.height


def level_rotation(up: np.ndarray) -> np.ndarray:
    """Return R_level_sensor. Its x is the sensor's, unless that points up or down."""
    forward = np.eye(3)[0 if abs(up[0]) < 0.95 else 2]
    left = np.cross(up, forward)
    left /= np.linalg.norm(left)
    return np.array([np.cross(left, up), left, up])


def find_floor(
    points: np.ndarray, up: np.ndarray | None, is_upturned: bool = False
) -> Plane | None:
    """Return the floor under a sensor, or None if no plane can be it.

    If only a ceiling is in view, the result is parallel to that, at a height of 0.

    Args:
        points: (N, 3) points around the sensor, in its frame.
        up: Roughly where up is, if that is known.
        is_upturned: If it is not, whether the lidar's z points down rather than up.
    """
    planes = _floor_and_ceiling(points, up)
    if not planes:
        return None
    if up is not None or abs(planes[0].normal[2]) < _UPRIGHT:
        return planes[0]
    for plane in planes:
        if (plane.normal[2] < 0) == is_upturned:
            return plane
    return Plane(-planes[0].normal, 0.0)


def unusual_stances(points: np.ndarray, T_base_sensor: np.ndarray) -> list[np.ndarray]:
    """Return each T_surface_sensor of a lidar that may not stand over a floor as it is mounted.

    The surface is the floor if a lidar with no mounting is far from upright, and the ceiling if no
    floor is in view. Its z is up. Floor and ceiling look much alike, so the map has to choose.
    """
    R_base_sensor = T_base_sensor[:3, :3]
    has_mounting = not np.array_equal(T_base_sensor, np.eye(4))
    planes = _floor_and_ceiling(points, R_base_sensor[2] if has_mounting else None)
    unusual = [plane for plane in planes if plane.normal @ R_base_sensor[2] <= _AS_EXPECTED]
    stances = [_standing_on(plane) for plane in unusual]
    if len(unusual) == len(planes):
        T_ceiling_sensor = find_ground(points, _TURNED_OVER[:3, :3] @ R_base_sensor)
        if T_ceiling_sensor[2, 3]:
            stances.append(_TURNED_OVER @ T_ceiling_sensor)
    return stances


def _standing_on(floor: Plane) -> np.ndarray:
    T_floor_sensor = np.eye(4)
    T_floor_sensor[:3, :3] = level_rotation(floor.normal)
    T_floor_sensor[2, 3] = floor.height
    return T_floor_sensor


def _floor_and_ceiling(points: np.ndarray, up: np.ndarray | None) -> list[Plane]:
    """Return the largest plane with nothing behind it, if there is one, and any that faces it.

    A wall is told from them by the lidar's axis. With `up`, only a floor is looked for.
    """
    points = at_most(points, _MOST_POINTS)
    points = points[np.linalg.norm(points, axis=1) < _FARTHEST]
    if len(points) < _FEWEST_POINTS:
        return []
    ranges = np.linalg.norm(points, axis=1)
    points = points[ranges <= max(_NEAR, np.percentile(ranges, 25))]
    sample = points[one_per_cell(points, _CELL)[0]]
    directions = _DIRECTIONS if up is None else [up]
    planes = [_lowest_plane(sample, np.array(d) / np.linalg.norm(d)) for d in directions]
    scored = [(_score(plane, sample, up), plane) for plane in planes if plane]
    score, largest = max(scored, key=lambda item: item[0], default=(0, None))
    if largest is None or score <= 0:
        return []

    found = [largest]
    opposite = [item for item in scored if item[1].normal @ largest.normal < -0.99]
    other_score, other = max(opposite, key=lambda item: item[0], default=(0, None))
    if other and other_score > _LEAST_OPPOSITE * score:
        found.append(other)
    return [_refined(plane, points, _ON_PLANE / 2) for plane in found]


def _lowest_plane(points: np.ndarray, up: np.ndarray) -> Plane | None:
    """Return the plane that most of the lowest points lie on."""
    R_level_sensor = level_rotation(up)
    level = points @ R_level_sensor.T
    order = np.argsort(level[:, 2], kind="stable")
    lowest = order[one_per_cell(level[order, :2], 2 * _CELL)[0]]
    T_ground_sensor = find_ground(points[lowest], R_level_sensor)
    if not T_ground_sensor[2, 3]:
        return None
    return _refined(Plane(T_ground_sensor[2, :3], T_ground_sensor[2, 3]), points, _ON_PLANE)


def _refined(plane: Plane, points: np.ndarray, tolerance: float) -> Plane:
    """Fit a plane to the points near it, by least squares."""
    for _ in range(4):
        near = points[np.abs(plane.heights(points)) < tolerance]
        if len(near) < _FEWEST_POINTS:
            break
        normal = np.linalg.eigh(np.cov(near.T))[1][:, 0]
        normal *= np.sign(normal @ plane.normal)
        plane = Plane(normal, float(-normal @ near.mean(axis=0)))
    return plane


def _score(plane: Plane, points: np.ndarray, up: np.ndarray | None) -> float:
    """Return the area of a plane, less what speaks against it. A cut through walls has none."""
    heights = plane.heights(points)
    on_plane = np.count_nonzero(np.abs(heights) < _ON_PLANE)
    if on_plane < _FEWEST_POINTS or plane.height < _LOWEST_HOLD or _is_cut(plane, points):
        return 0.0
    if up is not None and plane.normal @ up < _AS_EXPECTED:
        return 0.0
    score = float(on_plane - np.count_nonzero(heights < -_BEHIND_PLANE))
    if up is None and abs(plane.normal @ _Z) < _UPRIGHT:
        # Where no floor is in view, any wall would win otherwise.
        is_like_a_floor = plane.height < _HIGHEST_HOLD and score > _LEAST_SIDEWAYS * len(points)
        return _SIDEWAYS_ODDS * score if is_like_a_floor else 0.0
    return score


def _is_cut(plane: Plane, points: np.ndarray) -> bool:
    """Return whether a plane is only where the edge of the lidar's view cuts walls and clutter."""
    heights = plane.heights(points)
    is_on_plane = np.abs(heights) < _ON_PLANE
    beside = np.count_nonzero(~is_on_plane & (np.abs(heights) < 3 * _ON_PLANE))
    if plane.height < _NEAR_LIDAR and is_on_plane.sum() < _LEAST_CONTRAST * beside:
        return True
    columns = _columns_over(plane, points)
    covered = columns[(heights > _WALL[0]) & (heights < _WALL[1])]
    return bool(np.mean(~np.isin(columns[is_on_plane], covered)) < _LEAST_BARE)


def _columns_over(plane: Plane, points: np.ndarray) -> np.ndarray:
    """Return the number of each point's cell in a grid on the plane."""
    return one_per_cell(points @ level_rotation(plane.normal)[:2].T, 2 * _CELL)[1]
