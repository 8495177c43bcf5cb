"""One scan against one map: the schedules of voxel sizes that alignment goes through."""

import dataclasses
from typing import Protocol

import numpy as np

from lidar_detection_py.compute.device import backend_of
from lidar_detection_py.core import transforms
from lidar_detection_py.localization.config import NdtConfig
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt.fit import Fit, fit_of
from lidar_detection_py.localization.ndt.layout import LEVER, Stage
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.localization.ndt.skew import twist_error

Levels = tuple[int, ...]
FINE: Levels = (0,)
NEAR: Levels = (1, 0)
WIDE: Levels = (3, 2, 1, 0)

WEAK_RATIO = 0.004  # a direction that a smaller share of the inliers faces is not measured

_COARSE_POINTS = 1000
_COARSE_ITERATIONS = 15
_FINE_ITERATIONS = 60
_COARSE_SHARPNESS = 0.2
_FINE_SHARPNESS = 0.4
_GUESSES_PER_LAUNCH = 1024
_DESKEWING_PASSES = 10
_BENT = 0.05  # metres by which a wrong velocity must move points to be worth another pass
_LEVERS = np.repeat([1, LEVER], 3)
_NO_PRIOR = np.zeros((6, 6))


class Backend(Protocol):
    """The contract of cpu.py and cuda.py. For one thread at a time."""

    def align(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        guesses: np.ndarray,
        stages: tuple[Stage, ...],
        prior: np.ndarray,
        with_matches: bool,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a RESULT for each 3 x 4 guess, and if asked, each MATCH of a single guess.

        The guesses are relative to the map's origin. `prior` is added to the Hessian. The next
        call may overwrite the results.
        """

    def count_hits(
        self, voxel_map: VoxelMap, level: int, anchors: np.ndarray, probes: np.ndarray
    ) -> np.ndarray:
        """For each anchor and probe, count the points that fall in a voxel that is not level.

        An anchor is a 3 x 4 transform into cells, and a probe is float32 points.
        """


class Matcher:
    """Aligns scans with maps on one device, and remembers neither. For one thread at a time."""

    def __init__(self, config: NdtConfig, device: str, weak_ratio: float = WEAK_RATIO) -> None:
        self.config = config
        self._weak_ratio = weak_ratio
        self._backend: Backend = backend_of(__package__, device).Backend()
        self.count_hits = self._backend.count_hits

    def trusts(self, fit: Fit) -> bool:
        return fit.converged and fit.score >= self.config.min_score

    def align(self, voxel_map: VoxelMap, scan: PreparedScan, guess: np.ndarray) -> Fit:
        """Try the fine voxels alone, which is enough for a good guess, and then coarser ones."""
        cap = self.config.max_iterations
        best = self.refine(voxel_map, scan, guess, FINE, min(cap, _COARSE_ITERATIONS))
        spent = best.iterations
        for levels in (WIDE, NEAR):
            if self.trusts(best) or spent >= cap:
                break
            fit = self.refine(voxel_map, scan, guess, levels, cap - spent)
            spent += fit.iterations
            best = max(fit, best, key=lambda fit: (self.trusts(fit), fit.score))
        return best if spent == best.iterations else dataclasses.replace(best, iterations=spent)

    def refine(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        guess: np.ndarray,
        levels: Levels = FINE,
        iterations: int | None = None,
        prediction: np.ndarray | None = None,
    ) -> Fit:
        """Align once, through these levels.

        Along any direction that the scene leaves open, the pose is the `prediction`'s, which by
        default is the guess.
        """
        iterations = iterations or self.config.max_iterations
        stages = self._stages(voxel_map, levels, iterations, self.config.max_points)
        fit = self._align_and_deskew(voxel_map, scan, guess, stages)
        if not fit.degenerate or not fit.score:
            return fit
        T = _moved_back(fit, guess if prediction is None else prediction)
        if fit.iterations >= iterations:
            return dataclasses.replace(fit, T_map_scan=T)
        scan = scan.moving_at(fit.twist)
        held = self.settle(voxel_map, scan, T, fit.weak, fit.points, iterations - fit.iterations)
        return dataclasses.replace(held, iterations=fit.iterations + held.iterations, weak=fit.weak)

    def settle(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        guess: np.ndarray,
        held: np.ndarray,
        points: int,
        iterations: int,
    ) -> Fit:
        """Align once, and hold still the directions onto which a 6 x 6 matrix projects.

        The hold is made stiff enough to outweigh this number of `points`.
        """
        held_in_cells = held * np.repeat([voxel_map.resolution, 1], 3)
        held_in_cells /= np.abs(held_in_cells[:3]).max(initial=1)
        prior = 1e4 * points * held_in_cells.T @ held_in_cells
        stages = self._stages(voxel_map, FINE, iterations, self.config.max_points)
        (fit,), _ = self._run(voxel_map, scan, guess[None], stages, prior)
        return fit

    def align_batch(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        guesses: np.ndarray,
        levels: Levels,
        iterations: int,
        points: int,
    ) -> list[Fit]:
        """Align from each of (N, 4, 4) guesses at once."""
        stages = self._stages(voxel_map, levels, iterations, points)
        fits = []
        for start in range(0, len(guesses), _GUESSES_PER_LAUNCH):
            some = guesses[start : start + _GUESSES_PER_LAUNCH]
            fits += self._run(voxel_map, scan, some, stages)[0]
        return fits

    def matches(self, voxel_map: VoxelMap, scan: PreparedScan, fit: Fit) -> np.ndarray:
        """Return the MATCH of each of the scan's points, at a fit's pose and twist."""
        no_step = Stage(0, self.config.max_points, 0, _FINE_SHARPNESS, 0.0)
        scan = scan.moving_at(fit.twist)
        _, matches = self._run(voxel_map, scan, fit.T_map_scan[None], (no_step,), with_matches=True)
        assert matches is not None
        return matches

    def _stages(
        self, voxel_map: VoxelMap, levels: Levels, iterations: int, points: int
    ) -> tuple[Stage, ...]:
        each = min(_COARSE_ITERATIONS, iterations // len(levels))
        stages = []
        for level in levels[:-1]:
            epsilon = 0.03 * voxel_map.resolution * 2**level
            stages.append(
                Stage(level, min(points, _COARSE_POINTS), each, _COARSE_SHARPNESS, epsilon)
            )
        rest = min(_FINE_ITERATIONS, iterations - each * len(stages))
        return (*stages, Stage(0, points, rest, _FINE_SHARPNESS, self.config.epsilon))

    def _align_and_deskew(
        self, voxel_map: VoxelMap, scan: PreparedScan, guess: np.ndarray, stages: tuple[Stage, ...]
    ) -> Fit:
        """Align, and correct the sweep's velocity for as long as the scan looks bent."""
        has_times = scan.duration > 0
        (fit,), matches = self._run(voxel_map, scan, guess[None], stages, with_matches=has_times)
        for _ in range(_DESKEWING_PASSES):
            if matches is None:
                break
            error = twist_error(matches, fit.T_map_scan, voxel_map.resolution)
            if np.abs(error) @ _LEVERS * scan.duration < _BENT:
                break
            corrected = scan.moving_at(fit.twist + error)
            (again,), matches = self._run(
                voxel_map, corrected, fit.T_map_scan[None], stages[-1:], with_matches=True
            )
            if again.score <= fit.score:
                break
            fit = again
        return fit

    def _run(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        guesses: np.ndarray,
        stages: tuple[Stage, ...],
        prior: np.ndarray = _NO_PRIOR,
        with_matches: bool = False,
    ) -> tuple[list[Fit], np.ndarray | None]:
        origin, resolution = voxel_map.origin, voxel_map.resolution
        from_origin = guesses[:, :3].copy()
        from_origin[:, :, 3] -= origin
        results, matches = self._backend.align(
            voxel_map, scan, from_origin, stages, prior, with_matches
        )
        fits = [
            fit_of(results[i], origin, resolution, self._weak_ratio, scan.twist)
            for i in range(len(results))
        ]
        return fits, matches


def _moved_back(fit: Fit, prediction: np.ndarray) -> np.ndarray:
    """Return the fit's pose, with the prediction's along the weak directions."""
    return transforms.shifted(
        fit.T_map_scan, fit.weak @ transforms.difference(prediction, fit.T_map_scan)
    )
