"""The dominant ground plane near the sensor, by RANSAC on a sample of the scan.

The sample is so small that the host fits it sooner than a kernel would start, so both devices
share this code.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds import as_points
from lidar_detection_py.compute.device import Array, PointsInput, callers_stream
from lidar_detection_py.compute.jit import FAST, for_any_rows, jit, scramble
from lidar_detection_py.core import transforms
from lidar_detection_py.detection.obstacles import least_squares

_SAMPLE = 2048  # points
_REACH = 80.0  # metres. From a 10 m pole, a 16-beam lidar first meets the ground at 37 m.
_NEAR = 15.0  # metres, at which a cell's vote is halved
_BODY = 0.7  # and likewise near the sensor, where the robot's own deck may be in view
_CELLS_PER_ROOT_METRE = 2.5  # cells grow with the root of the range: 0.4 m wide at 1 m, 2 m at 25 m
_SIDE = 2 * math.ceil(_CELLS_PER_ROOT_METRE * math.sqrt(_REACH)) + 2

_TRIPLES = 1024  # the most that are drawn
_CANDIDATES = 96  # the most planes that are scored
_FEWEST_CANDIDATES = 32  # enough where the ground is ample
_REFINEMENTS = 3
_STEEPEST = math.tan(math.radians(52))
_HIGHEST = 0.5  # metres above the origin: a cloud in the base frame has the ground near z = 0
_TOLERANCE = 0.1  # metres to either side of the plane
_BELOW_PENALTY = 0.5  # tables and roofs have points beneath them, and the ground has few

_FEWEST_VOTES = 3.0
_AMPLE_VOTES = 20.0  # more than walls give, so this is ground even if it is rolling
_SIGNIFICANCE = 1.4  # standard deviations by which a surface outvotes the layers next to it
_SIGNIFICANCE_IF_LOWEST = 0.9  # if no more than stray points lie below it
_STRAY = 0.03  # of its votes
_NARROWEST = 0.15  # metres: the standard deviation of the inliers, across their main direction

# A lidar's beams draw planes through it on any walls. But a cloud in the base frame has its ground
# there too, so such a plane counts if it is the lowest, or very large.
_VOTES_THROUGH_LIDAR = 2 * _AMPLE_VOTES

# Telling the ground above an upturned lidar from a ceiling
_LOWEST_UPTURNED = 0.2  # metres. A nearer plane is the edge of the lidar's view.
_FEWEST_VOTES_UPTURNED = 2 * _FEWEST_VOTES
LOWEST_CEILING = 0.5  # metres above the lidar
_UNEVEN = 0.03  # the slope by which far ground may leave its plane
_TALL = 3.0  # metres past the lidar, where a room would have its floor
_DOWNWARD = 0.07  # the slope of a beam that looks for the floor
_FAR = 12.0  # metres
_WIDE = 0.1  # the share of the votes that open ground has further away,
_BARE = 0.15  # or that is left for all else

_HIGHEST_GUESS = 1.5  # metres. With more, what is level with the sensor might count as overhead.

_IDENTITY = np.eye(4)
T_ROLLED_OVER = np.diag([1.0, -1.0, -1.0, 1.0])


@dataclass(frozen=True, slots=True)
class GroundPlane:
    """The points p of the sensor's frame for which `normal @ p + height` is 0."""

    normal: np.ndarray  # a unit vector that points up
    height: float  # of the sensor above the plane

    @property
    def T_ground_sensor(self) -> np.ndarray:
        """The smallest turn that levels the cloud, and the lift that puts the ground at z = 0."""
        x, y, z = self.normal.tolist()
        if z < 0:  # an upturned sensor: roll it over first
            upright = GroundPlane(np.array([x, -y, -z]), self.height)
            return upright.T_ground_sensor * (1, -1, -1, 1)
        k = 1 / (1 + z)
        return np.array(
            [
                [1 - k * x * x, -k * x * y, -x, 0],
                [-k * x * y, 1 - k * y * y, -y, 0],
                [x, y, z, self.height],
                [0, 0, 0, 1],
            ]
        )


def find_ground(
    points: PointsInput, T_target_sensor: ArrayLike | None = None
) -> GroundPlane | None:
    """Fit the dominant ground plane near the sensor, at any height and up to 50 degrees of tilt.

    Args:
        points: (N, 3) or wider, in the sensor's frame, on the host or a GPU.
        T_target_sensor: To a frame whose z is roughly up, if the sensor's own is not.

    Returns:
        The plane in the sensor's frame, or None if the scan shows no ground.
    """
    T_target = _IDENTITY
    if T_target_sensor is not None:
        T_target = transforms.checked(T_target_sensor, "T_target_sensor")
    with callers_stream(points):
        return fit_plane(as_points(points), T_target, may_be_upturned=T_target_sensor is None)


def fit_plane(
    rows: Array, T_target_sensor: np.ndarray, may_be_upturned: bool = False
) -> GroundPlane | None:
    """As `find_ground`, for arguments that are already checked.

    With `may_be_upturned`, ground that is not found below the sensor is looked for above it.
    """
    ground = _plane_of(*_sample_of(rows, T_target_sensor), T_target_sensor)
    if may_be_upturned and (ground is None or ground.height < -_TOLERANCE):
        return _upturned_ground(rows, T_target_sensor) or ground
    return ground


def _upturned_ground(rows: Array, T_target_sensor: np.ndarray) -> GroundPlane | None:
    """Return the dominant plane above the sensor, unless it could be a ceiling."""
    T_rolled_sensor = T_ROLLED_OVER @ T_target_sensor
    sample, count = _sample_of(rows, T_rolled_sensor)
    ground = _plane_of(sample, count, T_rolled_sensor)
    if ground is None or ground.height < _LOWEST_UPTURNED:
        return None
    heights = T_rolled_sensor[:3, :3] @ ground.normal @ sample[:3, :count] + ground.height
    ranges = np.hypot(sample[0, :count], sample[1, :count])
    votes = sample[3, :count]
    if votes[np.abs(heights) < _TOLERANCE].sum() < _FEWEST_VOTES_UPTURNED:
        return None
    shares = votes / votes.sum()
    is_standing = heights > 3 * _TOLERANCE
    standing = shares[is_standing].sum()
    beyond = shares[heights < -3 * _TOLERANCE - _UNEVEN * ranges].sum()
    if beyond > _STRAY or beyond >= standing:
        return None
    past_lidar = heights - ground.height
    if ground.height < LOWEST_CEILING or np.mean(past_lidar > _TALL) > _STRAY / 10:
        return ground
    # Under a wide ceiling, a lidar may not see the floor for furniture. But then it looks down.
    is_open = standing < _BARE or shares[~is_standing & (ranges > _FAR)].sum() > _WIDE
    looks_down = np.mean(past_lidar > _DOWNWARD * ranges) > _STRAY / 3
    return ground if is_open and not looks_down and ground.height < _TALL else None


def ceiling_height(rows: Array, T_target_sensor: np.ndarray) -> float:
    """Return how far the dominant plane above the sensor is from it, or infinity if none is."""
    ceiling = fit_plane(rows, T_ROLLED_OVER @ T_target_sensor)
    return ceiling.height if ceiling and ceiling.height > LOWEST_CEILING else math.inf


def _plane_of(sample: np.ndarray, count: int, T_target_sensor: np.ndarray) -> GroundPlane | None:
    """Fit a sample that is in the target frame, and return the plane in the sensor's."""
    slope_x, slope_y, level = _fit(sample, count)
    if math.isnan(level):
        return None
    length = math.hypot(slope_x, slope_y, 1)
    normal = np.array([-slope_x / length, -slope_y / length, 1 / length])
    return GroundPlane(normal @ T_target_sensor[:3, :3], -level / length)


def plane_below(
    rows: Array, T_target_sensor: np.ndarray, margin: float, least_height: float
) -> GroundPlane:
    """Stand in for unseen ground with a plane that is level in the target frame.

    Args:
        margin: How far it is to lie below the lowest points.
        least_height: What is known of the sensor's height, or 0.
    """
    sample, count = _sample_of(rows, T_target_sensor)
    stray = count // 200
    lowest = np.partition(sample[2, :count], stray)[stray] if count else 0
    guess = min(margin - float(lowest), _HIGHEST_GUESS)
    return GroundPlane(T_target_sensor[2, :3], max(guess, least_height))


def _sample_of(rows: Array, T_target_sensor: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a sample's x, y, z and room for its votes, as rows, and how many points it has."""
    if not isinstance(rows, np.ndarray):
        from lidar_detection_py.detection.obstacles.cuda import sample_on_host

        rows = sample_on_host(rows, _SAMPLE)
    sample = np.empty((4, _SAMPLE), np.float32)
    return sample, _take_sample(rows, T_target_sensor[:3, :3].copy(), sample)


@for_any_rows
@jit(short_loops=True)
def _take_sample(points: np.ndarray, R: np.ndarray, sample: np.ndarray) -> int:
    """Fill the sample's x, y and z with turned points within reach, and return how many."""
    total = len(points)
    picks = min(total, _SAMPLE)
    # A loop of its own, with no branch on the points, lets their cache misses overlap.
    for j in range(picks):
        # One from each stretch, and not always its first, which could be the same beam each time.
        start = j * total // _SAMPLE
        end = (j + 1) * total // _SAMPLE
        i = start + (scramble(j) * (end - start) >> 32) if total > _SAMPLE else j
        for axis in range(3):
            sample[axis, j] = points[i, axis]
    count = 0
    for j in range(picks):
        x = sample[0, j]
        y = sample[1, j]
        z = sample[2, j]
        if 0 < x * x + y * y + z * z < _REACH**2:
            for axis in range(3):
                sample[axis, count] = R[axis, 0] * x + R[axis, 1] * y + R[axis, 2] * z
            count += 1
    return count


@jit(short_loops=True)
def _fit(sample: np.ndarray, count: int) -> tuple[float, float, float]:
    """Return a, b and c of the ground z = a x + b y + c, or NaN."""
    seeds = np.empty(count, np.int32)
    seed_count = _share_votes(sample, count, seeds)
    best = (math.nan, math.nan, math.nan)
    best_score = 0.0
    candidates = 0
    for triple in range(_TRIPLES if seed_count else 0):
        first = seeds[_random(3 * triple, seed_count)]
        second = seeds[_random(3 * triple + 1, seed_count)]
        third = seeds[_random(3 * triple + 2, seed_count)]
        plane = _plane_through(sample, first, second, third)
        if not _could_be_ground(plane):
            continue
        score = _score(sample, count, plane)
        if score > best_score:
            best = plane
            best_score = score
        candidates += 1
        if candidates == _CANDIDATES or (
            candidates >= _FEWEST_CANDIDATES and best_score > _AMPLE_VOTES
        ):
            break
    for _ in range(_REFINEMENTS):
        best = _refined(sample, count, best)
    if _could_be_ground(best) and _is_surface(sample, count, best):
        return best
    return math.nan, math.nan, math.nan


@jit(short_loops=True)
def _share_votes(sample: np.ndarray, count: int, seeds: np.ndarray) -> int:
    """Share one vote among each cell's points, so that area counts and not density.

    Fills `seeds` with each cell's lowest point, and returns how many there are.
    """
    cells = np.empty(count, np.uint32)
    sizes = np.zeros(_SIDE * _SIDE, np.int32)
    lowest = np.empty(_SIDE * _SIDE, np.int32)
    _place_in_cells(sample, cells)
    for i in range(count):
        cell = cells[i]
        is_lowest = sizes[cell] == 0 or sample[2, i] < sample[2, lowest[cell]]
        lowest[cell] = i if is_lowest else lowest[cell]
        sizes[cell] += 1
    seed_count = 0
    for i in range(count):
        sample[3, i] /= np.float32(sizes[cells[i]])
        seeds[seed_count] = i
        seed_count += lowest[cells[i]] == i
    return seed_count


@jit()
def _place_in_cells(sample: np.ndarray, cells: np.ndarray) -> None:
    """Find each point's cell, and the vote that it would have if it were alone there."""
    middle = np.float32(_SIDE / 2)
    for i in range(len(cells)):
        x = sample[0, i]
        y = sample[1, i]
        squared_range = x * x + y * y + np.float32(0.01)
        scale = np.float32(_CELLS_PER_ROOT_METRE) / np.sqrt(np.sqrt(squared_range))
        cells[i] = np.int32(x * scale + middle) * _SIDE + np.int32(y * scale + middle)
        discount = squared_range * np.float32(_NEAR**-2) + np.float32(_BODY**2) / squared_range
        sample[3, i] = np.float32(1) / (np.float32(1) + discount)


@jit(short_loops=True)
def _random(draw: int, limit: int) -> int:
    """Return a number below `limit`, the same for each `draw` every time."""
    return scramble(scramble(draw + 1) ** 2) * limit >> 32


@jit(short_loops=True)
def _plane_through(sample: np.ndarray, i: int, j: int, k: int) -> tuple[float, float, float]:
    ux = np.float64(sample[0, j] - sample[0, i])
    uy = np.float64(sample[1, j] - sample[1, i])
    uz = np.float64(sample[2, j] - sample[2, i])
    vx = sample[0, k] - sample[0, i]
    vy = sample[1, k] - sample[1, i]
    vz = sample[2, k] - sample[2, i]
    determinant = ux * vy - uy * vx
    a = (uz * vy - uy * vz) / determinant
    b = (ux * vz - uz * vx) / determinant
    return a, b, sample[2, i] - a * sample[0, i] - b * sample[1, i]


@jit(short_loops=True)
def _could_be_ground(plane: tuple[float, float, float]) -> bool:
    a, b, c = plane
    return a * a + b * b < _STEEPEST**2 and c < _HIGHEST


@jit(inline="always")
def _closeness(height: np.float32) -> np.float32:
    """Return 1 on the plane, and less than 0 past the tolerance."""
    return np.float32(1) - height * height * np.float32(_TOLERANCE**-2)


@jit(fastmath=FAST)
def _score(sample: np.ndarray, count: int, plane: tuple[float, float, float]) -> float:
    """Return the votes of the points on the plane, less a penalty for those below it."""
    a = np.float32(plane[0])
    b = np.float32(plane[1])
    c = np.float32(plane[2])
    zero = np.float32(0)
    score = zero
    for i in range(count):
        height = sample[2, i] - a * sample[0, i] - b * sample[1, i] - c
        closeness = _closeness(height)
        least = np.float32(-_BELOW_PENALTY) if height < zero else zero
        score += sample[3, i] * (closeness if closeness > least else least)
    return float(score)


@jit(fastmath=FAST)
def _refined(
    sample: np.ndarray, count: int, plane: tuple[float, float, float]
) -> tuple[float, float, float]:
    """Return the least-squares plane of the inliers, or NaN if they lie along a line."""
    a = np.float32(plane[0])
    b = np.float32(plane[1])
    c = np.float32(plane[2])
    zero = np.float32(0)
    sums = least_squares.no_points(zero)
    for i in range(count):
        x = sample[0, i]
        y = sample[1, i]
        z = sample[2, i]
        closeness = _closeness(z - a * x - b * y - c)
        vote = sample[3, i] * (closeness if closeness > zero else zero)
        sums = least_squares.with_point(sums, vote, x, y, z)
    slope_x, slope_y, level, least_variance = least_squares.solve(sums, 0.0)
    if not least_variance > _NARROWEST**2:
        return math.nan, math.nan, math.nan
    return slope_x, slope_y, level


@jit(fastmath=FAST)
def _is_surface(sample: np.ndarray, count: int, plane: tuple[float, float, float]) -> bool:
    """Tell a real surface from a slice through walls, which has as many points just beside it."""
    a, b, c = plane
    on = 0.0
    beside = 0.0
    below = 0.0
    for i in range(count):
        height = sample[2, i] - a * sample[0, i] - b * sample[1, i] - c
        on += sample[3, i] if abs(height) < _TOLERANCE else 0.0
        beside += sample[3, i] if _TOLERANCE <= abs(height) < 3 * _TOLERANCE else 0.0
        below += sample[3, i] if height <= -_TOLERANCE else 0.0
    is_lowest = below < _STRAY * on
    if abs(c) < _TOLERANCE and not is_lowest:
        return on >= _VOTES_THROUGH_LIDAR
    if on >= _AMPLE_VOTES:
        return True
    needed = _SIGNIFICANCE_IF_LOWEST if is_lowest else _SIGNIFICANCE
    return on >= _FEWEST_VOTES and on - beside >= needed * math.sqrt(on + beside)
