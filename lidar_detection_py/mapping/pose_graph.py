"""The poses of a drive, joined by odometry and by loops."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from lidar_detection_py.core import transforms

_LOOP_DRIFT = 0.01  # metres: a loop is as good as odometry that can have drifted this far
_LEVER = 20.0  # metres at which an edge's turn is as uncertain as its shift
_MOST_OPTIMISED = 300  # nodes, since Open3D's Hessian is dense


class Loop(NamedTuple):
    earlier: int  # nodes
    later: int
    T_earlier_later: np.ndarray


class PoseGraph:
    """A chain of nodes. Each has a pose by odometry, and one in the map, which loops correct."""

    def __init__(self) -> None:
        self.odometry_poses: list[np.ndarray] = []
        self.map_poses: list[np.ndarray] = []
        self.loops: list[Loop] = []
        self._drifts: list[float] = []

    def add(self, T_local_node: np.ndarray, drift: float) -> int:
        """Add a node, and return its number. `drift` bounds odometry's error since the start."""
        T_map_local = self.correction(-1) if self.map_poses else np.eye(4)
        self.map_poses.append(transforms.chained(T_map_local, T_local_node))
        self.odometry_poses.append(T_local_node)
        self._drifts.append(drift)
        return len(self.map_poses) - 1

    def correction(self, node: int) -> np.ndarray:
        """Return T_map_local around a node."""
        return self.map_poses[node] @ transforms.inverse(self.odometry_poses[node])

    def drifts_from(self, node: int) -> np.ndarray:
        """Return the metres by which each node can be off, as seen from this one."""
        count = len(self._drifts)
        starts = [*range(count - 1), *(loop.earlier for loop in self.loops)]
        ends = [*range(1, count), *(loop.later for loop in self.loops)]
        lengths = [*np.diff(self._drifts) + 1e-9, *(_LOOP_DRIFT for _ in self.loops)]
        graph = coo_array((lengths, np.array([starts, ends], np.int32)), (count, count))
        return dijkstra(graph.tocsr(), directed=False, indices=node)

    def optimise(self) -> None:
        """Spread the loops' corrections over the map poses. The first node stays."""
        if not self.loops:
            return
        import open3d  # slow to load, and needed for nothing else

        registration = open3d.pipelines.registration
        stride = math.ceil(len(self.map_poses) / _MOST_OPTIMISED)
        kept = range(0, len(self.map_poses), stride)
        graph = registration.PoseGraph()
        for node in kept:
            graph.nodes.append(registration.PoseGraphNode(self.map_poses[node]))

        def join(earlier: int, later: int, T_earlier_later: np.ndarray, drift: float) -> None:
            # Open3D orders an error as turn, then shift. Its variance grows with the drift.
            information = np.diag(np.repeat([_LEVER**2, 1], 3)) * 1e4 / max(drift, 1e-3)
            edge = later // stride, earlier // stride, T_earlier_later, information
            graph.edges.append(registration.PoseGraphEdge(*edge, uncertain=False))

        for earlier, later in itertools.pairwise(kept):
            drift = self._drifts[later] - self._drifts[earlier]
            join(earlier, later, self._by_odometry(earlier, later), drift)
        for loop in self.loops:
            earlier = loop.earlier - loop.earlier % stride
            later = loop.later - loop.later % stride
            T_earlier_later = (
                self._by_odometry(earlier, loop.earlier)
                @ loop.T_earlier_later
                @ self._by_odometry(loop.later, later)
            )
            if earlier != later:
                join(earlier, later, T_earlier_later, _LOOP_DRIFT)

        with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
            registration.global_optimization(
                graph,
                registration.GlobalOptimizationLevenbergMarquardt(),
                registration.GlobalOptimizationConvergenceCriteria(),
                registration.GlobalOptimizationOption(reference_node=0),
            )
        optimised = [np.array(node.pose) for node in graph.nodes]
        self.map_poses = [
            transforms.chained(
                optimised[node // stride], self._by_odometry(node - node % stride, node)
            )
            for node in range(len(self.map_poses))
        ]

    def _by_odometry(self, start: int, end: int) -> np.ndarray:
        return transforms.inverse(self.odometry_poses[start]) @ self.odometry_poses[end]
