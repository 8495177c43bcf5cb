"""Finding a scan with no good guess: count hits for very many poses, then align the best."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.core import transforms
from lidar_detection_py.localization.fit import Fit
from lidar_detection_py.localization.layout import STEEP
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.matcher import FINE, NEAR, Matcher

HYPOTHESES = 200

_TURNS = 36
_PROBE_POINTS, _ROUGH_POINTS, _FINALISTS = 192, 400, 8
_ANCHORS_PER_LAUNCH, _MOST_FINE_ANCHORS = 2**17, 20_000
_RIVAL = 0.85  # a place that scores this share of the best one's score is as likely
_CLEAR = 1.3  # times min_score
_SAME_METRES, _SAME_RADIANS = 0.3, 0.05
_YAWS = Rotation.from_euler("z", np.arange(_TURNS)[:, None] * 2 * np.pi / _TURNS).as_matrix()


@dataclass(frozen=True)
class Area:
    """Where the sensor may be, with any heading."""

    T_map_sensor: np.ndarray  # the likeliest pose
    radius: float
    climb: float  # how far above or below

    def holds(self, positions: np.ndarray, margin: float = 0) -> np.ndarray:
        offsets = positions - self.T_map_sensor[:3, 3]
        near = np.hypot(offsets[..., 0], offsets[..., 1]) <= self.radius + margin
        return near & (np.abs(offsets[..., 2]) <= self.climb + margin)


def find_places(matcher: Matcher, R_level_sensor: np.ndarray, area: Area | None) -> list[Fit]:
    """Return the distinct places where the scan fits about as well as anywhere, best first.

    `R_level_sensor` is the sensor's rough tilt. With no area, the whole map is searched.
    """
    guesses = _hypotheses(matcher, R_level_sensor, area)
    rough = matcher.run(guesses, matcher.stages(NEAR, 24, _ROUGH_POINTS))
    if area:
        rough = [fit for fit in rough if area.holds(fit.T_map_scan[:3, 3], 1) or fit.degenerate]
    rough = _distinct([fit for fit in rough if fit.score >= 0.5 * matcher.config.min_score])
    rough = [fit for fit in rough if fit.score >= 0.7 * rough[0].score]
    starts = [fit.T_map_scan for fit in rough[:_FINALISTS]]
    if area:  # among many look-alikes, the nearest must not be left out
        by_distance = sorted(rough[_FINALISTS:], key=lambda fit: remoteness(fit, area))
        starts += [area.T_map_sensor, *(fit.T_map_scan for fit in by_distance[:3])]
    cap = matcher.config.max_iterations
    fits = [matcher.settle(T, FINE, cap, area.T_map_sensor if area else T) for T in starts]
    fits = [fit for fit in fits if not area or area.holds(fit.T_map_scan[:3, 3])]
    fits = _distinct(fits)
    if not fits or not matcher.trusts(fits[0]):
        return []
    places = [fit for fit in fits if fit.score >= _RIVAL * fits[0].score]
    # A poor fit that others come close to is chance, as when just one long wall matches.
    is_poor = fits[0].score < _CLEAR * matcher.config.min_score
    return [] if is_poor and fits[1:] and fits[1].score >= 0.75 * fits[0].score else places


def remoteness(fit: Fit, area: Area) -> float:
    metres, radians = transforms.separation(fit.T_map_scan, area.T_map_sensor)
    return metres + 2 * radians


def _distinct(fits: list[Fit]) -> list[Fit]:
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.score - 0.03 * fit.converged):
        gaps = (transforms.separation(fit.T_map_scan, other.T_map_scan) for other in kept)
        if all(metres > _SAME_METRES or radians > _SAME_RADIANS for metres, radians in gaps):
            kept.append(fit)
    return kept


def _hypotheses(matcher: Matcher, R_level_sensor: np.ndarray, area: Area | None) -> np.ndarray:
    """Stand the scan on each piece of the map's ground, and float it around the likeliest pose."""
    grid, points = matcher.grid, matcher.backend.sifter.kept()[:, :3].astype(np.float64)
    T_ground_sensor = _stand_up(points, R_level_sensor)
    heights = transforms.apply(T_ground_sensor, points)[:, 2]
    standing = points[np.abs(heights) > 0.5] if (np.abs(heights) > 0.5).sum() > 16 else points
    ranges = np.linalg.norm(standing, axis=1)
    level = int(np.median(ranges) > 8 * grid.resolution)
    probe = standing[ranges <= max(40 * grid.resolution, np.median(ranges))]
    probe = probe[one_per_cell(probe, grid.resolution * 2**level * 0.75)[0]]
    probe = probe[np.linspace(0, len(probe) - 1, _PROBE_POINTS).astype(int)]

    anchors = _ground(grid)
    if area:
        anchors = anchors[area.holds(anchors[:, :3, 3] + (0, 0, T_ground_sensor[2, 3]), 1)]
    if len(anchors) > _MOST_FINE_ANCHORS:
        anchors = anchors[one_per_cell(anchors[:, :3, 3], 2 * grid.resolution)[0]]
    guesses = [_best_poses(matcher, anchors, T_ground_sensor, probe, level, HYPOTHESES)]
    if area:  # there may be no ground in view, or in the map
        steps = np.indices((9, 9)).reshape(2, -1).T - 4
        floating = np.tile(np.eye(4), (len(steps), 1, 1))
        floating[:, :3, 3] = area.T_map_sensor[:3, 3]
        floating[:, :2, 3] += steps * min(grid.resolution, area.radius / 4)
        attitude = area.T_map_sensor * [1, 1, 1, 0] + np.diag([0, 0, 0, 1])
        guesses.append(_best_poses(matcher, floating, attitude, probe, level, HYPOTHESES // 8))
    return np.concatenate(guesses)


def _best_poses(
    matcher: Matcher,
    anchors: np.ndarray,
    T_anchor_sensor: np.ndarray,
    probe: np.ndarray,
    level: int,
    count: int,
) -> np.ndarray:
    """Return the poses with the most hits, at most one for each small patch and sector."""
    if not len(anchors):
        return anchors
    grid, turned = matcher.grid, np.tile(T_anchor_sensor, (_TURNS, 1, 1))
    turned[:, :3] = _YAWS @ T_anchor_sensor[:3]
    probes = np.stack([transforms.apply(T, probe) for T in turned]).astype(np.float32)
    in_cells = anchors[:, :3].copy()
    in_cells[:, :, 3] -= grid.origin
    in_cells /= grid.resolution * 2**level
    hits = np.concatenate(
        [
            matcher.backend.count_hits(grid, level, in_cells[i : i + _ANCHORS_PER_LAUNCH], probes)
            for i in range(0, len(anchors), _ANCHORS_PER_LAUNCH)
        ]
    ).ravel()
    enough = np.searchsorted(np.bincount(hits)[::-1].cumsum(), 20 * count)
    (best,) = np.nonzero(hits >= hits.max() - enough)
    where, turn = np.divmod(best[np.argsort(-hits[best], kind="stable")][: 40 * count], _TURNS)
    patches = np.column_stack([anchors[where, :3, 3] / (grid.resolution * 2**level), turn / 2])
    firsts = np.sort(one_per_cell(patches, 1)[0])[:count]
    return anchors[where[firsts]] @ turned[turn[firsts]]


def _stand_up(points: np.ndarray, R_level_sensor: np.ndarray) -> np.ndarray:
    """Return T_ground_sensor, for the fullest plane below the sensor that is roughly level."""
    rng, up = np.random.default_rng(0), R_level_sensor[2]
    below = points[points @ up < 0]
    T = np.eye(4)
    T[:3, :3] = R_level_sensor
    if len(below) < 16:
        return T
    sample = points[:: len(points) // 512 + 1]
    a, b, c = below[rng.integers(len(below), size=(3, 512))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    normals *= np.sign(normals @ up)[:, None]
    heights = -(a * normals).sum(axis=1)
    (level,) = np.nonzero((normals @ up > STEEP) & (heights > 0.03))
    if not len(level):
        return T
    above = normals[level] @ sample.T + heights[level, None]
    # Nothing lies under the ground, which tells it from a table top or a cut through the walls.
    best = level[((np.abs(above) < 0.1).sum(axis=1) - (above < -0.3).sum(axis=1)).argmax()]
    T[:3, :3] = _tilts(R_level_sensor @ normals[best][:, None])[0].T @ R_level_sensor
    T[2, 3] = heights[best]
    return T


@functools.lru_cache(maxsize=1)
def _ground(grid: VoxelMap) -> np.ndarray:
    """Return T_map_ground for each level voxel, tilted as it and its neighbours are."""
    means, normals = grid.surface
    level = np.abs(normals[:, 2]) > math.cos(0.45)
    means, normals = means[level], normals[level] * np.sign(normals[level, 2:])
    if not len(means):
        return np.zeros((0, 4, 4))
    patch = one_per_cell(means * (1, 1, 4), 4 * grid.resolution)[1]
    sums = np.stack([np.bincount(patch, column) for column in normals.T])
    tilts = _tilts(sums / np.linalg.norm(sums, axis=0))
    # The ground is spread sideways, since traffic in the map hides it just where vehicles drive.
    shifts = (
        2 * grid.resolution * np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)])
    )
    spread = (means + shifts[:, None]).reshape(-1, 3)
    firsts = one_per_cell(np.floor((spread - grid.origin) / grid.resolution), 1)[0]
    anchors = np.tile(np.eye(4), (len(firsts), 1, 1))
    anchors[:, :3, :3], anchors[:, :3, 3] = tilts[patch[firsts % len(means)]], spread[firsts]
    return anchors


def _tilts(normals: np.ndarray) -> np.ndarray:
    """Return the shortest rotations from straight up to each column of `normals`."""
    x, y, z = normals
    return Rotation.from_quat(np.column_stack([-y, x, np.zeros_like(z), 1 + z])).as_matrix()
