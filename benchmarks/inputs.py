"""The scans on which the figures are stated, and the check of a pose."""

import numpy as np
import reference_data

from lidar_detection_py.core import transforms

dataset = reference_data.dataset()  # real if the reference data is there, or else simulated


def check_pose(T: np.ndarray, expected: np.ndarray, metres: float = 0.05) -> str:
    """Assert that a pose is right, and return its error as text."""
    distance, angle = transforms.separation(T, expected)
    assert distance <= metres, distance
    assert np.degrees(angle) <= 1, angle
    return f"{100 * distance:.1f} cm, {np.degrees(angle):.2f} deg"


def even_sample(points: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` of the points, at even steps through the scan."""
    if len(points) <= count:
        return points
    return points[np.linspace(0, len(points) - 1, count).astype(int)]


def denser(points: np.ndarray, factor: int) -> np.ndarray:
    """Return `factor` noisy copies of the points."""
    noise = np.random.default_rng(0).normal(0, 0.005, (factor, len(points), 3))
    return (points[:, :3] + noise).reshape(-1, 3).astype(np.float32)


def side_by_side(map_points: np.ndarray, count: int) -> np.ndarray:
    """Return a map of at least `count` points, made of copies of this one 256 m apart."""
    copies = np.arange(-(-count // len(map_points)))
    shifts = 256 * np.column_stack([copies // 7, copies % 7, np.zeros_like(copies)])
    return (map_points + shifts[:, None].astype(np.float32)).reshape(-1, 3)
