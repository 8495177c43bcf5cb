"""The tracker: one frame's steps, from detections to tracks."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.tracking import appearance, chains, clusters, existence, modes, motion
from lidar_detection_py.tracking.association import NONE, associate
from lidar_detection_py.tracking.frames import FrameFollower
from lidar_detection_py.tracking.layout import (
    STANDING,
    STATE_SIZE,
    TRACK,
    UNCLASSIFIED,
    VX,
    VY,
    YAW,
    YAW_RATE,
    X,
    Y,
    inner,
)
from lidar_detection_py.tracking.measurements import checked, kinds_of, measure
from lidar_detection_py.tracking.scores import ScoreScale
from lidar_detection_py.tracking.tracks import Tracks

_LATEST = 0.5  # seconds by which a frame may come late; beyond that, time has started again
_LARGEST_STAMP = 1e11  # the year 5138 in seconds, but 1973 in milliseconds
_IDENTITY = np.eye(4)

# A detector's error lasts from frame to frame, so no filter removes it or knows of it.
# These standard deviations are added to the reported covariance.
_CENTRE_BIAS = 0.33  # metres
_VELOCITY_BIAS = 0.03  # as a share of the speed
_LEAST_VELOCITY_BIAS = 0.05  # m/s


class ObjectTracker:
    """Gives detected objects identities and velocities, online. For one thread at a time.

    Args:
        class_names: The detector's classes. Those named like road vehicles, such as CAR or
            bicycle, are taken to move along their heading. UNKNOWN is a box with no class.
    """

    def __init__(self, class_names: Sequence[str]) -> None:
        self.class_names = tuple(class_names)
        if isinstance(class_names, str) or not all(isinstance(n, str) for n in self.class_names):
            raise InputError(f"class_names must be a list of names, not {class_names!r}")
        self._kinds = kinds_of(self.class_names)
        self._scale = ScoreScale(len(self.class_names))
        self._scene = np.zeros(1, existence.SCENE)
        self._follower = FrameFollower()
        self._model = modes.SENSOR_FRAME
        self._pool = np.zeros(0, TRACK)  # the tracks, and room for more
        self._count = 0
        self._last_id = 0
        self._stamp = -math.inf

    def update(
        self,
        boxes: ArrayLike,
        scores: ArrayLike,
        labels: ArrayLike | None,
        stamp: float,
        T_world_frame: ArrayLike | None = None,
        velocities: ArrayLike | None = None,
        variances: ArrayLike | None = None,
    ) -> Tracks:
        """Take one frame's detections. Call it for a frame with none too.

        Args:
            boxes: (N, 7): x, y, z, length, width, height, yaw, in the sensor's or vehicle's frame.
            scores: From 0 to 1.
            labels: Indices into `class_names`. -1 is a box with no class; None says so of all.
            stamp: In seconds, at any intervals. After a gap of over 2 s, or a step back of over
                0.5 s, all tracks start again with new ids.
            T_world_frame: The pose of the boxes' frame in a fixed frame, whose z is up.
            velocities: (N, 2) from the head, along the x and y of the boxes' frame.
            variances: (N, 9) from the head: of the box, then of the velocity.

        Returns:
            The tracks at `stamp`: in the fixed frame if there is one, and otherwise in the boxes'
            frame, with velocities relative to it.

        Raises:
            InputError: An argument has the wrong shape or range. The tracker is unchanged.
        """
        detected = checked(boxes, scores, labels, velocities, variances, len(self.class_names))
        stamp = _checked_stamp(stamp)
        if T_world_frame is None:
            T_world_frame = _IDENTITY
            model = modes.SENSOR_FRAME
        else:
            T_world_frame = transforms.checked(T_world_frame, "T_world_frame")
            model = modes.FIXED_FRAME

        kinds = self._kinds[detected.labels]
        doubts = self._scale.rate(detected.scores, detected.labels, kinds != UNCLASSIFIED)
        measurements = measure(detected, kinds, doubts, T_world_frame, model)

        dt = self._advance_clock(stamp)
        tracks = self._pool[: self._count]
        motion.predict(tracks, dt, self._model, motion.mode_transitions(self._model, dt))
        if model.is_fixed or self._model.is_fixed:
            self._follower.follow(tracks, measurements, T_world_frame, dt, model is not self._model)
        self._model = model

        matches = associate(tracks, measurements)
        chains.count_support(tracks, measurements, matches)
        matches = self._with_new_tracks(matches, len(measurements))
        self._count, self._last_id, reported = _update_tracks(
            self._pool, matches, measurements, model, self._scene, T_world_frame, self._last_id
        )
        return self._report(reported)

    def _advance_clock(self, stamp: float) -> float:
        """Return the seconds since the last frame, and drop all tracks if they cannot bridge it."""
        dt = stamp - self._stamp
        self._stamp = stamp
        if -_LATEST <= dt <= existence.LIFETIME:
            return dt
        self._count = 0
        return 0.0

    def _with_new_tracks(self, matches: np.ndarray, measurement_count: int) -> np.ndarray:
        """Add a blank track for each measurement that is left, and return all tracks' matches."""
        is_left = np.ones(measurement_count + 1, bool)
        is_left[matches] = False  # NONE lands on the extra entry
        matches = np.concatenate([matches, is_left[:-1].nonzero()[0]])
        if len(matches) > len(self._pool):
            self._pool = np.resize(self._pool, 2 * len(matches))
        self._pool[self._count : len(matches)].view(np.uint8).fill(0)
        return matches

    def _report(self, count: int) -> Tracks:
        ids = np.empty(count, np.int64)
        labels = np.empty(count, np.int64)
        boxes = np.empty((count, 7))
        states = np.empty((count, STATE_SIZE))
        covariances = np.empty((count, STATE_SIZE, STATE_SIZE))
        scores, standing, unseen = np.empty((3, count))
        tracks = self._pool[: self._count]
        order = np.argsort(tracks["id"])
        rows = (ids, labels, boxes, states, covariances, scores, standing, unseen)
        _gather(tracks, order, self._model.is_fixed, *rows)
        return Tracks(
            ids=ids,
            boxes=boxes,
            velocities=states[:, VX : VY + 1],
            labels=labels,
            scores=scores,
            covariances=covariances[:, :YAW, :YAW],
            yaw_rates=states[:, YAW_RATE],
            yaw_covariances=covariances[:, YAW : YAW_RATE + 1, YAW : YAW_RATE + 1],
            is_stationary=standing > 0.5,
            unseen=unseen,
            class_names=self.class_names,
        )


def _checked_stamp(stamp: float) -> float:
    try:
        if math.fabs(stamp) < _LARGEST_STAMP:
            return float(stamp)
    except (TypeError, OverflowError):
        pass
    raise InputError(f"stamp must be in seconds, and under {_LARGEST_STAMP:g}, not {stamp!r}")


@jit()
def _update_tracks(
    pool: np.ndarray,
    matches: np.ndarray,
    measurements: np.ndarray,
    model: modes.MotionModel,
    scenes: np.ndarray,
    T_world_frame: np.ndarray,
    last_id: int,
) -> tuple[int, int, int]:
    """Apply each track's match, and close the gaps that ended tracks leave in the pool.

    Returns:
        The number of tracks left, the last id given, and the number of tracks to report.
    """
    scene = scenes[0]
    existence.begin_frame(scene, len(measurements))
    do_walls_stand = model.is_fixed or clusters.do_most_stand(pool[: len(matches)])
    scratch = np.empty(STATE_SIZE)
    count = 0
    reported = 0
    for i in range(len(matches)):
        track = pool[i]
        if matches[i] == NONE:
            if not existence.note_miss(track, scene, _bearing(track.state, T_world_frame)):
                continue
        else:
            measurement = measurements[matches[i]]
            if not track.hits:
                motion.start(track, measurement, model)
            appearance.align(track, measurement)
            old_length = track.size[0]
            old_width = track.size[1]
            appearance.blend(track, measurement)
            if track.hits:
                appearance.hold_near_end(track, measurement, old_length, old_width)
            motion.correct(track, measurement, model, scratch)
            chains.judge_speed(track, measurement, do_walls_stand)
            if track.kind == UNCLASSIFIED:
                clusters.judge_motion(track, measurement)
            appearance.choose_front(track, model.is_fixed)
            existence.note_hit(track, measurement, scene, model.is_fixed)
        if track.is_reported:
            reported += 1
            if not track.id:
                last_id += 1
                track.id = last_id
        if count < i:
            pool[count] = track
        count += 1
    return count, last_id, reported


@inner
def _bearing(state: np.ndarray, T_world_frame: np.ndarray) -> float:
    """Return a track's direction as the sensor sees it."""
    T = T_world_frame
    dx = state[X] - T[0, 3]
    dy = state[Y] - T[1, 3]
    return math.atan2(T[0, 1] * dx + T[1, 1] * dy, T[0, 0] * dx + T[1, 0] * dy)


@jit()
def _gather(
    tracks: np.ndarray,
    order: np.ndarray,
    is_frame_fixed: bool,
    ids: np.ndarray,
    labels: np.ndarray,
    boxes: np.ndarray,
    states: np.ndarray,
    covariances: np.ndarray,
    scores: np.ndarray,
    standing: np.ndarray,
    unseen: np.ndarray,
) -> None:
    """Write a row of each array for each reported track."""
    # From a moving sensor, walls do have a velocity.
    do_walls_stand = is_frame_fixed or clusters.do_most_stand(tracks)
    row = 0
    for i in order:
        track = tracks[i]
        if not track.is_reported:
            continue
        ids[row] = track.id
        labels[row] = track.label
        scores[row] = track.score
        standing[row] = track.mode_probabilities[STANDING]
        unseen[row] = abs(track.unseen)
        boxes[row, 0] = track.state[X]
        boxes[row, 1] = track.state[Y]
        boxes[row, 2] = track.z
        for axis in range(3):
            boxes[row, 3 + axis] = track.size[axis]
        boxes[row, 6] = (track.state[YAW] + math.pi) % (2 * math.pi) - math.pi
        for a in range(STATE_SIZE):
            states[row, a] = track.state[a]
            for b in range(STATE_SIZE):
                covariances[row, a, b] = track.covariance[a, b]
        speed = math.hypot(track.state[VX], track.state[VY])
        velocity_bias = max(_VELOCITY_BIAS * speed, _LEAST_VELOCITY_BIAS)
        for axis in range(2):
            covariances[row, X + axis, X + axis] += _CENTRE_BIAS * _CENTRE_BIAS
            covariances[row, VX + axis, VX + axis] += velocity_bias * velocity_bias
        if do_walls_stand and clusters.only_seems_to_move(track):
            _withhold_motion(states[row], covariances[row])
            standing[row] = 1
        row += 1


@inner
def _withhold_motion(state: np.ndarray, covariance: np.ndarray) -> None:
    """Set the velocity to zero, and widen its covariance to hold the filters' estimate."""
    for a in (VX, VY):
        for b in (VX, VY):
            covariance[a, b] += state[a] * state[b]
    state[VX] = state[VY] = state[YAW_RATE] = 0
