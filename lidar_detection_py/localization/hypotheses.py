"""Poses worth aligning from: stand the scan on the map's ground, and count what it hits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.core import transforms
from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.localization.maps.ground import tilts
from lidar_detection_py.localization.maps.layout import STEEP
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt.matcher import Matcher

HYPOTHESES = 200

_HEADINGS = 36
_YAWS = Rotation.from_euler("z", np.arange(_HEADINGS)[:, None] * math.tau / _HEADINGS).as_matrix()
_PROBE_POINTS = 192
_ANCHORS_PER_LAUNCH = 2**17
_MOST_FINE_ANCHORS = 20_000


@dataclass(frozen=True)
class Area:
    """Where the sensor may be, with any heading."""

    T_map_sensor: np.ndarray  # the likeliest pose
    radius: float
    climb: float  # how far above or below
    stances: Sequence[np.ndarray] = ()  # T_surface_sensor, for other ways in which it may be held

    @property
    def R_level_sensor(self) -> np.ndarray:
        return self.T_map_sensor[:3, :3]

    def holds(self, positions: np.ndarray, margin: float = 0) -> np.ndarray:
        offsets = positions - self.T_map_sensor[:3, 3]
        is_near = np.hypot(offsets[..., 0], offsets[..., 1]) <= self.radius + margin
        return is_near & (np.abs(offsets[..., 2]) <= self.climb + margin)

    def remoteness(self, T_map_sensor: np.ndarray) -> float:
        """Return how far a pose is from the likeliest, with a radian counted as two metres."""
        metres, radians = transforms.separation(T_map_sensor, self.T_map_sensor)
        return metres + 2 * radians


@dataclass(frozen=True)
class Anywhere:
    """The sensor may be over any level surface of the map, with any heading."""

    R_level_sensor: np.ndarray  # its rough tilt
    stances: Sequence[np.ndarray] = ()  # T_surface_sensor, for other ways in which it may be held


Where = Area | Anywhere


def hypotheses(
    matcher: Matcher, voxel_map: VoxelMap, points: np.ndarray, where: Where
) -> np.ndarray:
    """Return (N, 4, 4) guesses of T_map_sensor for a scan's points."""
    resolution = voxel_map.resolution
    area = where if isinstance(where, Area) else None

    def standing(T_surface_sensor: np.ndarray) -> np.ndarray:
        anchors = voxel_map.ground
        if area:
            sensors = anchors[:, :3, 3] + (0, 0, T_surface_sensor[2, 3])
            anchors = anchors[area.holds(sensors, margin=1)]
        if len(anchors) > _MOST_FINE_ANCHORS:
            anchors = anchors[one_per_cell(anchors[:, :3, 3], 2 * resolution)[0]]
        probe, level = _probe(points, T_surface_sensor, resolution)
        return _best_poses(matcher, voxel_map, anchors, T_surface_sensor, probe, level, HYPOTHESES)

    T_ground_sensor = find_ground(points, where.R_level_sensor)
    guesses = [standing(T) for T in (T_ground_sensor, *where.stances)]
    if not area:
        return np.concatenate(guesses)

    # There may be no ground in view, or in the map, so also try around the likeliest pose.
    steps = np.indices((9, 9)).reshape(2, -1).T - 4
    anchors = np.tile(np.eye(4), (len(steps), 1, 1))
    anchors[:, :3, 3] = area.T_map_sensor[:3, 3]
    anchors[:, :2, 3] += steps * min(resolution, area.radius / 4)
    attitude = area.T_map_sensor.copy()
    attitude[:3, 3] = 0
    probe, level = _probe(points, T_ground_sensor, resolution)
    floating = _best_poses(matcher, voxel_map, anchors, attitude, probe, level, HYPOTHESES // 8)
    return np.concatenate([*guesses, floating])


def _probe(
    points: np.ndarray, T_ground_sensor: np.ndarray, resolution: float
) -> tuple[np.ndarray, int]:
    """Return a few well-spread points off the ground, and the level of voxels that suits them."""
    is_raised = np.abs(transforms.apply(T_ground_sensor, points)[:, 2]) > 0.5
    if is_raised.sum() > 16:
        points = points[is_raised]
    ranges = np.linalg.norm(points, axis=1)
    level = int(np.median(ranges) > 8 * resolution)
    points = points[ranges <= max(40 * resolution, np.median(ranges))]
    points = points[one_per_cell(points, 0.75 * resolution * 2**level)[0]]
    return points[np.linspace(0, len(points) - 1, _PROBE_POINTS).astype(int)], level


def _best_poses(
    matcher: Matcher,
    voxel_map: VoxelMap,
    anchors: np.ndarray,
    T_anchor_sensor: np.ndarray,
    probe: np.ndarray,
    level: int,
    count: int,
) -> np.ndarray:
    """Try every heading at every anchor. Return the poses with the most hits."""
    if not len(anchors):
        return anchors
    cell_size = voxel_map.resolution * 2**level
    turned = np.tile(T_anchor_sensor, (_HEADINGS, 1, 1))
    turned[:, :3] = _YAWS @ T_anchor_sensor[:3]
    probes = np.stack([transforms.apply(T, probe) for T in turned]).astype(np.float32)
    in_cells = anchors[:, :3].copy()
    in_cells[:, :, 3] -= voxel_map.origin
    in_cells /= cell_size
    parts = np.split(in_cells, range(_ANCHORS_PER_LAUNCH, len(anchors), _ANCHORS_PER_LAUNCH))
    hits = np.concatenate([matcher.count_hits(voxel_map, level, part, probes) for part in parts])
    hits = hits.ravel()

    # Sorting all of them would take longer than counting did.
    shortfall = np.searchsorted(np.bincount(hits)[::-1].cumsum(), 20 * count)
    (best,) = np.nonzero(hits >= hits.max() - shortfall)
    best = best[np.argsort(-hits[best], kind="stable")][: 40 * count]
    anchor, heading = np.divmod(best, _HEADINGS)
    # Neighbours would converge to the same pose, so one is kept for each cell and sector.
    places = np.column_stack([anchors[anchor, :3, 3] / cell_size, heading / 2])
    distinct = np.sort(one_per_cell(places, 1)[0])[:count]
    return anchors[anchor[distinct]] @ turned[heading[distinct]]


def find_ground(points: np.ndarray, R_level_sensor: np.ndarray) -> np.ndarray:
    """Return T_ground_sensor, by RANSAC for the fullest roughly level plane below the sensor."""
    T_ground_sensor = np.eye(4)
    T_ground_sensor[:3, :3] = R_level_sensor
    up = R_level_sensor[2]
    below = points[points @ up < 0]
    if len(below) < 16:
        return T_ground_sensor
    a, b, c = below[np.random.default_rng(0).integers(len(below), size=(3, 512))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    normals *= np.sign(normals @ up)[:, None]
    sensor_heights = -(a * normals).sum(axis=1)
    (level,) = np.nonzero((normals @ up > STEEP) & (sensor_heights > 0.03))
    if not len(level):
        return T_ground_sensor

    sample = at_most(points, 512)
    heights = normals[level] @ sample.T + sensor_heights[level, None]
    # Nothing lies under the ground, which tells it from a table top or a cut through the walls.
    support = (np.abs(heights) < 0.1).sum(axis=1) - (heights < -0.3).sum(axis=1)
    best = level[support.argmax()]
    (R_level_ground,) = tilts((R_level_sensor @ normals[best])[None])
    T_ground_sensor[:3, :3] = R_level_ground.T @ R_level_sensor
    T_ground_sensor[2, 3] = sensor_heights[best]
    return T_ground_sensor
