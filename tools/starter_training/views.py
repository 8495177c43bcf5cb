"""Training samples: a random lidar in a street, and the square of its grid that is kept."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from lidar_detection_py.core import transforms
from starter_training import scenery
from starter_training.layout import (
    CROP,
    MAX_RAYS,
    MAX_THINGS,
    THING,
    THING_BYTES,
    VIEW,
    WAVES,
    joined,
)
from starter_training.library import Library
from starter_training.streets import Street

_STREETS = 48  # that a batch draws from
_VIEWS_OF_A_STREET = 96


def batches(
    rng: Generator, library: Library, size: int, pillar: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `size` views and the (size, MAX_THINGS) things in them, without end.

    `pillar` is the side of the model's pillars in metres.
    """
    streets: list[np.ndarray] = []
    while True:
        for _ in range(max(1, size // _VIEWS_OF_A_STREET)):
            streets = [Street(rng, library).things, *streets[:_STREETS]]
        views = np.zeros(size, VIEW)
        things = np.zeros((size, MAX_THINGS), THING)
        for view, own in zip(views, things, strict=True):
            street = streets[rng.integers(len(streets))]
            seen = _look(rng, library, street, view, CROP * pillar)
            view["things"] = len(seen)
            own.view(THING_BYTES)[: len(seen)] = seen.view(THING_BYTES)
        yield views, things


def _look(
    rng: Generator, library: Library, street: np.ndarray, view: np.void, side: float
) -> np.ndarray:
    """Fill in a view of a street, and return the things in sight, nearest first."""
    u = rng.uniform
    view["seed"] = rng.integers(2**32)
    height, pitch = _mounting(rng)
    position = complex(u(-35, 35), rng.normal(0, 0.4))  # x + iy, so that a product turns it
    if height > 3 or height < 1.2 or rng.random() < 0.15:  # on a pole, a robot, or anywhere
        position += 1j * rng.normal(0, 5)
    turn = rng.normal(0, 0.06) if rng.random() < 0.45 else u(-math.pi, math.pi)
    origin = 0j if rng.random() < 0.6 else complex(u(-0.5, 2), rng.normal(0, 0.3))
    view["origin"] = origin.real, origin.imag, height

    # Most road users are along the road.
    bearing = turn + math.pi * rng.integers(2) + rng.normal(0, 0.3)
    if rng.random() < 0.3:
        bearing = u(-math.pi, math.pi)
    direction = complex(math.cos(bearing), math.sin(bearing))
    middle = u(9, 38) * direction
    view["corner"] = middle.real - side / 2, middle.imag - side / 2
    corners = middle - origin + side / 2 * np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
    angles = np.angle(corners / direction)
    window = angles.min(), angles.max()
    if window[1] - window[0] > math.pi:  # the lidar is in the square
        window = -math.pi, math.pi

    # The lidar is tilted towards any side of the square.
    facing = u(-0.9, 0.9)
    roll = rng.normal(0, 0.012)
    view["rotation"] = transforms.from_xyz_rpy(0, 0, 0, roll, pitch, bearing + facing)[:3, :3]
    _pattern(rng, view, window[0] - facing, window[1] - facing)
    _faults(rng, view)
    _ground(rng, view)

    offsets = street["centre"][:, 0] + 1j * street["centre"][:, 1] - position
    offsets *= complex(math.cos(turn), math.sin(turn))
    radii = np.hypot(street["size"][:, 0], street["size"][:, 1]) / 2
    distances = np.abs(offsets) + 1e-6
    margins = np.where(radii < distances, np.arcsin(np.minimum(radii / distances, 1)), math.pi)
    angles = np.angle(offsets / direction)
    in_sight = (angles + margins > window[0]) & (angles - margins < window[1])
    in_sight &= distances - radii < np.abs(corners).max()
    # Nothing but the ground stands where the lidar does.
    local = offsets * np.exp(-1j * (street["yaw"] + turn))
    room = 1.0 if height < 1.2 else 2.3
    is_near = np.abs(local.real) < street["size"][:, 0] / 2 + room
    is_near &= np.abs(local.imag) < street["size"][:, 1] / 2 + 0.8
    in_sight &= ~is_near | (street["size"][:, 2] < 0.2)

    rows = np.flatnonzero(in_sight)
    rows = rows[np.argsort((distances - radii)[rows])][: MAX_THINGS - 1]
    things = street.view(THING_BYTES)[rows].view(THING)
    things["centre"][:, 0] = offsets[rows].real + origin.real
    things["centre"][:, 1] = offsets[rows].imag + origin.imag
    things["yaw"] += turn
    things["radius"] = radii[rows]
    if 1.4 < height < 2.4 and rng.random() < 0.3:
        own = library.draw(rng, {scenery.own_vehicle: 1}, 1)
        own["centre"] += (origin.real, origin.imag, height - 1.4)
        own["radius"] = 3
        things = joined([own, things])
    return things


def _mounting(rng: Generator) -> tuple[float, float]:
    """Return a lidar's height, and its downward pitch."""
    u = rng.uniform
    kind = rng.random()
    if kind < 0.14:  # a pole
        height = u(3, 8.5)
        return height, rng.choice([0, u(0, 0.06 * height)])
    if kind < 0.22:  # a robot or a bumper
        return u(0.4, 1.4), rng.normal(0, 0.03)
    if kind < 0.3:  # a truck, or a tilted mount
        return u(1.5, 3.2), u(-0.08, 0.25)
    return u(1.55, 2.2), rng.normal(0, 0.012)


def _pattern(rng: Generator, view: np.void, first: float, last: float) -> None:
    """Choose a lidar's rays between two azimuths."""
    u = rng.uniform
    kind = rng.random()
    step = rng.choice([u(0.1, 0.22), u(0.18, 0.4)])  # degrees, as are the elevations
    half_view = 180 if rng.random() < 0.8 else u(35, 90)
    if kind < 0.22:  # 64 beams that look mostly down, in two blocks
        upper = np.linspace(2, -8.4, 32)
        elevations = np.append(upper, np.linspace(-8.9, -24.5, 32)) * u(0.9, 1.1) + u(-0.5, 1.5)
        step = u(0.15, 0.22)
    elif kind < 0.5:  # beams that crowd round the horizon
        beams = rng.choice([32, 40, 64, 64, 128])
        even = np.linspace(-1, 0.8, beams)
        crowding = u(0.15, 0.35)
        elevations = u(20, 28) * (crowding * even + (1 - crowding) * even**5) - u(0, 2)
        view["is_stacked"] = beams > 40 and rng.random() < 0.5
    elif kind < 0.63:  # 16 beams
        elevations = np.linspace(-15, 15, 16) if kind < 0.57 else np.linspace(u(-25, -12), 2, 16)
        elevations += u(-0.7, 0.7)
    elif kind < 0.84:  # even beams
        beams = rng.choice([32, 32, 32, 48, 64, 128])
        elevations = np.linspace(u(-32, -15), u(3, 22), beams)
    elif kind < 0.88:  # a wide view, for short ranges
        spread = u(22, 46)
        elevations = np.linspace(-spread, spread, rng.choice([64, 128]))
        step = rng.choice([0.18, 0.35, 0.7])
    else:  # a solid-state lidar
        spread = u(12, 35)
        elevations = np.linspace(-spread, spread * u(0.4, 1), rng.integers(32, 129))
        half_view = rng.choice([u(35, 62), 180], p=(0.75, 0.25))
        step = u(0.12, 0.4) if half_view < 180 else u(0.4, 1.2)
        if rng.random() < 0.6:
            view["wobble"] = math.radians(u(0.2, 6))
            view["wobble_rate"] = u(3, 15)
        elif rng.random() < 0.6:
            view["scatter"] = math.radians(1)

    beams = len(elevations)
    view["beams"] = beams
    view["elevations"][:beams] = np.radians(elevations + rng.normal(0, 0.03, beams))
    step = math.radians(step)
    if half_view < 180:
        first = max(first, -math.radians(half_view))
        last = min(last, math.radians(half_view))
    columns = max(1, int((last - first) / step))
    spare = max(0, columns - MAX_RAYS // beams)
    view["columns"] = columns - spare
    view["first_azimuth"] = first + step * spare / 2
    view["azimuth_step"] = step
    view["stagger"] = rng.random() < 0.7


def _faults(rng: Generator, view: np.void) -> None:
    """Choose how a lidar falls short of a perfect one."""
    u = rng.uniform
    view["reach"] = 10 ** u(2.1, 2.8)
    view["divergence"] = u(0, 0.002)
    view["range_noise"] = u(0.004, 0.03)
    view["beam_error"] = u(0, 0.03) * (rng.random() < 0.7)
    view["veiling"] = u(0, 0.15) * (rng.random() < 0.4)
    view["dropped"] = rng.beta(0.7, 9)
    view["stray"] = 10 ** u(-4, -2.2)
    if rng.random() < 0.1:
        view["voxel"] = u(0.08, 0.28)


def _ground(rng: Generator, view: np.void) -> None:
    """Choose how the ground returns light, and how it departs from z = 0."""
    u = rng.uniform
    view["ground_reflectivity"] = 10 ** u(-1.5, -0.4)
    view["ground_roughness"] = u(0, 0.015)
    height = rng.normal(0, 0.07)
    if rng.random() < 0.05:  # no ground was found, and the frame may be the lidar's
        height = u(-2.2, 0.4)
    view["ground_plane"] = *rng.normal(0, u(0.002, 0.014), 2), height
    waves = view["waves"]
    waves[:, :2] = rng.normal(0, (0.035, 0.12, 0.5), (2, WAVES)).T
    waves[:, 2] = u(0, 2 * math.pi, WAVES)
    waves[:, 3] = rng.normal(0, (0.35, 0.1, 0.025)) * u(0, 1.3)
