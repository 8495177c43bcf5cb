"""One scan against one map: the schedules of voxel sizes that alignment goes through."""

import dataclasses
from typing import Any

import numpy as np

from lidar_detection_py.compute.device import backend_of, choose_device
from lidar_detection_py.core import transforms
from lidar_detection_py.localization.config import NdtConfig
from lidar_detection_py.localization.fit import Fit, assess, twist_error
from lidar_detection_py.localization.layout import (
    ARM,
    CONVERGED,
    GRADIENT,
    ITERATIONS,
    LEVER,
    MATCHES,
    POSE,
    Stage,
    Sweep,
)
from lidar_detection_py.localization.maps.voxel_map import VoxelMap

FINE, NEAR, WIDE = (0,), (1, 0), (3, 2, 1, 0)  # levels

_COARSE_POINTS, _COARSE_ITERATIONS, _FINE_ITERATIONS = 1000, 15, 60
_PER_LAUNCH = 1024  # guesses
_STRAIGHTENINGS = 10
_BENT = 0.05  # metres by which a wrong velocity must move points to be worth another pass
_LEVERS = np.repeat([1, LEVER], 3)
_FREE, _IDENTITY = np.zeros((6, 6)), np.eye(4)


class Matcher:
    """Aligns the scan in `backend.sifter` with `grid`. For one thread at a time."""

    grid: VoxelMap

    def __init__(self, config: NdtConfig, device: str) -> None:
        self.config, self.sweep = config, Sweep()
        self.device = choose_device(device)
        self.backend = backend_of(__package__, self.device).Backend()

    def voxelise(self, points: Any, corner: np.ndarray | None = None) -> VoxelMap:
        return VoxelMap.of(points, self.config.resolution, self.backend.build, corner)

    def trusts(self, fit: Fit) -> bool:
        return fit.converged and fit.score >= self.config.min_score

    def align(self, guess: np.ndarray) -> Fit:
        """Try the fine voxels alone, which is enough for a good guess, and then coarser ones."""
        cap = self.config.max_iterations
        best = self.settle(guess, FINE, min(cap, _COARSE_ITERATIONS), guess)
        spent = best.iterations
        for levels in (WIDE, NEAR):
            if self.trusts(best) or spent >= cap:
                break
            fit = self.settle(guess, levels, cap - spent, guess)
            spent += fit.iterations
            best = max(fit, best, key=lambda fit: (self.trusts(fit), fit.score))
        return best if spent == best.iterations else dataclasses.replace(best, iterations=spent)

    def settle(
        self, guess: np.ndarray, levels: tuple[int, ...], budget: int, prediction: np.ndarray
    ) -> Fit:
        """Align once, and keep the prediction along any direction that the scene leaves open."""
        fit = self._straighten(guess, self.stages(levels, budget, self.config.max_points))
        if not fit.degenerate or not fit.score:
            return fit
        T = fit.T_map_scan.copy()
        turn = transforms.rotation_vector(prediction[:3, :3] @ T[:3, :3].T)
        back = fit.weak @ np.concatenate([prediction[:3, 3] - T[:3, 3], turn])
        T[:3, :3] = transforms.exp(np.concatenate([np.zeros(3), back[3:]]))[:3, :3] @ T[:3, :3]
        T[:3, 3] += back[:3]
        left = budget - fit.iterations
        if left < 1:
            return dataclasses.replace(fit, T_map_scan=T)
        in_cells = fit.weak * np.repeat([self.grid.resolution, 1], 3)
        hold = 1e4 * fit.points * in_cells.T @ in_cells / np.abs(in_cells[:3]).max(initial=1) ** 2
        stages = self.stages(FINE, left, self.config.max_points)
        (held,) = self.run(T[None], stages, self.sweep._replace(twist=fit.twist), hold)
        return dataclasses.replace(held, iterations=fit.iterations + held.iterations, weak=fit.weak)

    def stages(self, levels: tuple[int, ...], budget: int, points: int) -> tuple[Stage, ...]:
        each = min(_COARSE_ITERATIONS, budget // len(levels))
        few, edge = min(points, _COARSE_POINTS), self.grid.resolution
        coarse = [Stage(level, few, each, 0.2, 0.03 * edge * 2**level) for level in levels[:-1]]
        rest = min(_FINE_ITERATIONS, budget - each * len(coarse))
        return (*coarse, Stage(0, points, rest, 0.4, self.config.epsilon))

    def run(
        self,
        guesses: np.ndarray,
        stages: tuple[Stage, ...],
        sweep: Sweep | None = None,
        hold: np.ndarray = _FREE,
    ) -> list[Fit]:
        """Align from each of (N, 4, 4) guesses at once."""
        grid, sweep, local, fits = self.grid, sweep or self.sweep, guesses[:, :3].copy(), []
        local[:, :, 3] -= grid.origin
        for start in range(0, len(local), _PER_LAUNCH):
            results = self.backend.align(
                grid, local[start : start + _PER_LAUNCH], stages, sweep, hold
            )
            for result in results:
                T = _IDENTITY.copy()
                T[:3] = result[POSE:GRADIENT].reshape(3, 4)
                T[:3, 3] += grid.origin
                score, covariance, weak = assess(result, grid.resolution)
                converged, iterations = bool(result[CONVERGED] and score), int(result[ITERATIONS])
                fits.append(
                    Fit(
                        T,
                        converged,
                        iterations,
                        score,
                        int(result[MATCHES]),
                        covariance,
                        weak,
                        sweep.twist,
                    )
                )
        return fits

    def placed(self, fit: Fit) -> np.ndarray:
        """Return the scan's points in the map frame."""
        no_step = Stage(0, self.config.max_points, 0, 0, 0)
        self.run(fit.T_map_scan[None], (no_step,), self.sweep._replace(twist=fit.twist))
        return (
            self.backend.matches()[:, ARM : ARM + 3] * self.grid.resolution + fit.T_map_scan[:3, 3]
        )

    def _straighten(self, guess: np.ndarray, stages: tuple[Stage, ...]) -> Fit:
        """Align, and correct the sweep's velocity for as long as the scan looks bent."""
        (fit,) = self.run(guess[None], stages)
        for _ in range(_STRAIGHTENINGS if self.sweep.duration else 0):
            sample = self.backend.matches()[:: fit.points // 1500 + 1].copy()
            error = twist_error(sample, fit.T_map_scan, self.grid.resolution)
            if np.abs(error) @ _LEVERS * self.sweep.duration < _BENT:
                break
            (again,) = self.run(
                fit.T_map_scan[None], stages[-1:], self.sweep._replace(twist=fit.twist + error)
            )
            if again.score <= fit.score:
                break
            fit = again
        return fit
