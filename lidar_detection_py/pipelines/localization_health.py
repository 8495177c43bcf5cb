"""The localizer's state, figures and problems, as its diagnostics give them."""

from lidar_detection_py.localization import Estimate
from lidar_detection_py.pipelines.health import ERROR, WARN, Health


class LocalizationHealth:
    """Writes what became of each scan into a pipeline's Health."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self.consecutive_rejections = 0

    def note_estimate(self, estimate: Estimate, has_tracked: bool, tile_problem: str) -> None:
        """Take one scan's result. Without a pose, a localizer that `has_tracked` is lost."""
        health = self._health
        fit = estimate.fit
        if fit:
            state = "tracking"
            self.consecutive_rejections = 0
            health.values |= {"score": fit.score, "iterations": fit.iterations}
            health.clear("pose")
        elif estimate.ok:
            state = "coasting"
            self.consecutive_rejections = 0
            health.note("pose", "coasting: the scan is off the map, and odometry carries the pose")
        else:
            state = "lost" if has_tracked else "searching"
            self.consecutive_rejections += 1
            health.note("pose", f"{state}: {estimate.reason}", ERROR if has_tracked else WARN)
        health.values |= {"state": state, "consecutive_rejections": self.consecutive_rejections}
        health.note("weak", "the scene leaves a direction unmeasured", when=fit and fit.degenerate)
        health.note("tiles", tile_problem, ERROR, when=tile_problem)

    def note_inactive(self) -> None:
        self._health.values["state"] = "inactive"
        self._health.note("pose", "inactive: no pose is sent until ~/trigger switches it on")

    def note_autoware_scores(self, probability: float, likelihood: float) -> None:
        self._health.values["transform_probability"] = probability
        self._health.values["nearest_voxel_transformation_likelihood"] = likelihood
