"""Noticing that a drive has come back to a place, by looking for its scans in earlier submaps."""

from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import acceptance
from lidar_detection_py.localization.config import NdtConfig
from lidar_detection_py.localization.hypotheses import Area
from lidar_detection_py.localization.local_map import KEYFRAMES, Keyframe, LocalMap
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import NEAR, Matcher
from lidar_detection_py.localization.search import find_places
from lidar_detection_py.mapping.pose_graph import Loop, PoseGraph

_SUBMAP_STEP = KEYFRAMES // 2  # nodes
_SAME_PLACE = 0.8  # of a scan's reach: from farther away it sees too little of a submap
_SLACK = 0.3  # metres: a fit this near to its prediction is no look-alike
_SLACK_RADIANS = 0.05
_VEER = 0.03  # radians for each metre of drift
_RIVALS_WITHIN = 12.0  # metres beyond the drift
_WITNESS = 3  # keyframes back: the second viewpoint, which must agree
_SEARCH_STEP = 2  # nodes between two searches, which are slow
_WORTH_OPTIMISING = 0.5 * _SLACK


class _Submap(NamedTuple):
    """The local map as it once was, in odometry's frame."""

    voxels: VoxelMap
    nodes: range


class LoopCloser:
    """Makes each keyframe a node of a pose graph, and joins it to earlier ones.

    Submaps are kept of new places only, so that memory follows the area and not the time.
    """

    def __init__(self, config: NdtConfig, device: str) -> None:
        self.graph = PoseGraph()
        self._matcher = Matcher(config, device)
        self._min_score = config.min_score
        self._submaps: list[_Submap] = []
        self._new_nodes = 0  # without a loop, since the last submap
        self._next_search = 0

    def add(self, local_map: LocalMap, newest: Keyframe, reach: float, drift: float) -> None:
        """Take the newest scan as a node.

        Args:
            local_map: Odometry's, up to this scan.
            newest: The scan, at its pose by odometry.
            reach: How far away its points typically are.
            drift: The metres that odometry can have drifted since the start.
        """
        node = self.graph.add(newest.T_local_sensor, drift)
        if not self._close(node, newest, local_map, reach):
            self._new_nodes += 1
        if self._new_nodes >= _SUBMAP_STEP and node + 1 >= KEYFRAMES:
            nodes = range(node + 1 - KEYFRAMES, node + 1)
            self._submaps.append(_Submap(local_map.voxels(), nodes))
            self._new_nodes = 0

    def _close(self, node: int, newest: Keyframe, local_map: LocalMap, reach: float) -> bool:
        """Join a node to the nearest earlier place, if its scan is surely there."""
        graph = self.graph
        # What odometry still aligns with is no loop.
        submaps = [submap for submap in self._submaps if submap.nodes[-1] <= node - KEYFRAMES]
        if not submaps:
            return False
        drifts = graph.drifts_from(node)
        positions = np.array(graph.map_poses)[:, :3, 3]
        distances = np.linalg.norm(positions - positions[node], axis=1)
        members = np.array([submap.nodes for submap in submaps])
        row, column = np.unravel_index(distances[members].argmin(), members.shape)
        earlier = int(members[row, column])
        if distances[earlier] > _SAME_PLACE * reach + drifts[earlier]:
            return False

        voxels = submaps[row].voxels
        guess = transforms.inverse(graph.correction(earlier)) @ graph.map_poses[node]
        fit = self._near(voxels, newest, guess)
        if fit is None and node >= self._next_search:
            self._next_search = node + _SEARCH_STEP
            fit = self._search(voxels, newest, guess, drifts[earlier])
        if fit is None:
            return False
        witness = local_map.keyframes[-1 - _WITNESS]
        T_newest_witness = transforms.inverse(newest.T_local_sensor) @ witness.T_local_sensor
        if self._near(voxels, witness, fit.T_map_scan @ T_newest_witness) is None:
            return False

        T_earlier_later = transforms.inverse(graph.odometry_poses[earlier]) @ fit.T_map_scan
        graph.loops.append(Loop(earlier, node, T_earlier_later))
        if not acceptance.is_within(fit.T_map_scan, guess, _WORTH_OPTIMISING, _SLACK_RADIANS / 4):
            graph.optimise()
        return True

    def _near(self, voxels: VoxelMap, keyframe: Keyframe, guess: np.ndarray) -> Fit | None:
        """Return a firm fit that agrees with the guess."""
        fit = self._matcher.refine(voxels, keyframe.scan, guess, NEAR)
        agrees = acceptance.is_within(fit.T_map_scan, guess, _SLACK, _SLACK_RADIANS)
        is_firm = acceptance.is_firm(fit, self._min_score) and not fit.degenerate
        return fit if agrees and is_firm else None

    def _search(
        self, voxels: VoxelMap, keyframe: Keyframe, guess: np.ndarray, drift: float
    ) -> Fit | None:
        """Return the scan's only place in a wide area, if drift can explain it."""
        area = Area(guess, drift + _RIVALS_WITHIN, climb=1 + drift)
        places = find_places(self._matcher, voxels, keyframe.scan, area)
        if len(places) != 1:
            return None
        (place,) = places
        fit = place.fit
        points = keyframe.scan.deskewed()
        is_clear = acceptance.is_clear(place, points, self._min_score)
        is_firm = acceptance.is_firm(fit, self._min_score) and not fit.degenerate
        limits = _SLACK + drift, _SLACK_RADIANS + _VEER * drift
        is_possible = acceptance.is_within(fit.T_map_scan, guess, *limits)
        return fit if is_clear and is_firm and is_possible else None
