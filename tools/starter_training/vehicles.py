"""Cars, trucks and buses of random build. Lengths are in metres."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from lidar_detection_py.simulation.shapes import BUS, CAR, TRUCK
from starter_training.parts import (
    MATT,
    PAINT,
    REFLECTOR,
    RUBBER,
    Material,
    Part,
    Shape,
    blob,
    box,
    rod,
    shape,
    skin,
    wheel,
)


class Build(NamedTuple):
    length: float
    width: float
    height: float
    bonnet: float  # from the front to the foot of the windscreen
    windscreen: float  # its run along x
    rear_window: float  # likewise
    boot: float  # from the foot of the rear window to the back
    floor: float  # heights: of the sills,
    nose: float  # of the bonnet's front edge,
    belt: float  # and of the windows' lower edge


# Each style's share of the cars, and its least and greatest build.
_STYLES = {
    "city": (7, (2.6, 1.5, 1.4, .4, .5, .12, .03, .16, .62, .88),
                (3.7, 1.68, 1.6, .8, .8, .4, .1, .22, .78, 1.0)),
    "hatchback": (25, (3.65, 1.6, 1.38, .75, .65, .3, .05, .16, .6, .86),
                      (4.45, 1.82, 1.56, 1.1, .95, .7, .18, .24, .76, 1.0)),
    "saloon": (19, (4.2, 1.68, 1.36, 1.0, .65, .55, .35, .16, .6, .86),
                   (5.1, 1.9, 1.52, 1.4, .95, .95, .8, .24, .78, 1.0)),
    "estate": (11, (4.2, 1.68, 1.42, 1.0, .65, .3, .05, .16, .6, .86),
                   (4.95, 1.86, 1.56, 1.35, .9, .7, .16, .24, .76, 1.0)),
    "coupe": (3, (3.9, 1.68, 1.22, 1.1, .6, .6, .25, .12, .52, .8),
                 (4.7, 1.9, 1.4, 1.6, .85, 1.1, .6, .18, .68, .92)),
    "suv": (15, (4.1, 1.76, 1.58, .95, .5, .18, .04, .22, .78, 1.02),
                (5.2, 2.02, 1.92, 1.4, .85, .6, .16, .36, 1.05, 1.22)),
    "minivan": (8, (3.9, 1.68, 1.58, .6, .75, .12, .03, .17, .68, .95),
                   (5.1, 1.98, 1.88, 1.0, 1.15, .4, .12, .26, .88, 1.12)),
    "van": (9, (4.4, 1.78, 1.85, .5, .55, .03, .02, .2, .8, 1.1),
               (6.3, 2.06, 2.7, 1.0, .95, .16, .06, .34, 1.05, 1.38)),
    "pickup": (3, (5.0, 1.8, 1.72, 1.2, .5, .06, 1.5, .28, .92, 1.15),
                  (5.9, 2.04, 2.0, 1.5, .75, .2, 1.95, .42, 1.18, 1.36)),
}  # fmt: skip

# An outline's left half has 14 corners, from the front to the back. These faces follow them.
_WINDSCREEN = [0, 1]
_FRONT_WINDOW = [3, 4]
_BACK_WINDOWS = [6, 8]
_REAR_WINDOW = [11, 12]
_ALONG_THE_SIDE = np.array([0, 0.2, 0.42, 0.47, 0.74, 0.79, 0.93, 1])
_GLASS_BAND = 4
_LAMP_BAND = 2


def car(rng: Generator) -> Shape:
    u = rng.uniform
    shares = np.array([share for share, _, _ in _STYLES.values()])
    style = rng.choice(list(_STYLES), p=shares / shares.sum())
    _, least, greatest = _STYLES[style]
    # A long car tends to be wide, with a long bonnet.
    blend = 0.45 * rng.random() + 0.55 * rng.random(len(least))
    blend = np.clip(0.5 + 1.35 * (blend - 0.5), 0, 1)
    build = Build(*(least + blend * np.subtract(greatest, least)))
    is_panelled = style == "van" and rng.random() < 0.65
    parts = _body(rng, build, is_panelled) + _cabin(rng, build)

    diameter = u(0.56, 0.66) + 0.8 * (build.floor - 0.16)
    axles = build.length * np.array([u(0.29, 0.34), -u(0.27, 0.35)])
    parts += _running_gear(build, axles, diameter)
    for end in (-1, 1):  # number plates
        height = u(0.35, 0.5) if end > 0 else u(0.45, 0.85)
        parts.append(
            box((end * (build.length / 2 - 0.04), 0, height), (0.06, 0.5, 0.12), REFLECTOR)
        )
    if rng.random() < 0.06:  # a roof box or a sign
        size = u((0.3, 0.4, 0.15), (2, 0.9, 0.4))
        parts.append(blob((-0.3, 0, build.height + size[2] / 3), size, PAINT))
    # A label's box leaves out most of the mirrors, so they stick out only a little.
    mirror_x = build.length / 2 - build.bonnet - 0.55 * build.windscreen
    for side in (-1, 1):
        centre = mirror_x, side * (build.width / 2 - 0.06), build.belt + 0.08
        parts.append(blob(centre, (0.14, 0.22, 0.17), MATT))
    return shape(parts, CAR)


def truck(rng: Generator) -> Shape:
    u = rng.uniform
    length = rng.choice([u(5.5, 8), u(7, 12), u(12, 17)], p=(0.45, 0.4, 0.15))
    width = u(2.05, 2.4) if length < 7 else u(2.35, 2.6)
    bonnet = u(0.7, 1.5) if rng.random() < 0.35 else 0.06
    cab_height = u(2.1, 2.7) if length < 7 else u(2.6, 3.6)
    belt = cab_height * u(0.52, 0.6)
    cab_length = bonnet + u(1.6, 2.2)
    windscreen = u(0.15, 0.5)
    cab = Build(cab_length, width * u(0.88, 1), cab_height, bonnet, windscreen, 0.03, 0.02,
                u(0.3, 0.5), belt - u(0.1, 0.3), belt)  # fmt: skip
    parts = _body(rng, cab, is_panelled=True) + _cabin(rng, cab)

    front = -cab_length / 2 - u(0.05, 0.4)
    back = cab_length / 2 - length
    deck = u(0.75, 1.25)
    top = max(cab_height, u(2.7, 4))
    load = rng.choice(["box", "bed", "tank"], p=(0.68, 0.24, 0.08))
    if load == "tank":
        parts.append(rod((front, 0, deck + width / 2), (back, 0, deck + width / 2), width))
    else:
        if load == "bed":
            top = deck + u(0.3, 1.4)
        parts.append(
            box(((front + back) / 2, 0, (deck + top) / 2), (front - back, width, top - deck))
        )
    for _ in range(rng.integers(1, 5)):  # tanks, lockers and guards under the deck
        size = u(0.5, 2), width * u(0.7, 0.98), deck - 0.4
        parts.append(box((back + u(0.3, 0.7) * (front - back), 0, deck / 2 + 0.2), size))
    parts.append(box((back + 0.1, 0, 0.55), (0.1, width * 0.95, 0.14), REFLECTOR))
    parts.append(box(((front + back) / 2, 0, deck - 0.2), (front - back, 1, 0.4), RUBBER))
    axles = [cab_length / 2 - u(0.9, 1.4), back + length * u(0.15, 0.28)]
    if length > 9:
        axles.append(axles[1] + 1.3)
    diameter = min(deck, u(0.8, 1.05))
    parts += [wheel(x, y * (width / 2 - 0.2), diameter, 0.36) for x in axles for y in (-1, 1)]
    return shape(parts, TRUCK)


def bus(rng: Generator) -> Shape:
    u = rng.uniform
    least = 7.5, 2.3, 2.8, 0.04, 0.1, 0.03, 0.02, 0.25, 0.9, 1.15
    greatest = 13.5, 2.58, 3.6, 0.12, 0.5, 0.2, 0.06, 0.4, 1.1, 1.6
    build = Build(*u(least, greatest))
    parts = _body(rng, build, is_panelled=False) + _cabin(rng, build)
    parts += _running_gear(build, build.length * np.array([0.29, -0.22]), 1.0)
    for x in np.arange(1 - build.length / 2, build.length / 2 - 1, u(1.2, 1.7)):  # pillars
        for side in (-1, 1):
            centre = x, side * (build.width / 2 - 0.08), build.height * 0.6
            parts.append(box(centre, (0.14, 0.08, build.height * 0.55), PAINT))
    return shape(parts, BUS)


def _outline(back: float, front: float, width: float, bows: np.ndarray) -> np.ndarray:
    """Return the x and y of a closed outline, whose front and back bulge by the two `bows`."""
    across = np.array([0, 0.45, 0.84])
    setback = np.array([0, 0.13, 0.55])
    front_bow, back_bow = np.minimum(bows, (front - back) / 3)
    side = front - 1.25 * front_bow, back + 1.25 * back_bow
    x = np.concatenate(
        [
            front - front_bow * setback,
            side[0] + (side[1] - side[0]) * _ALONG_THE_SIDE,
            back + back_bow * setback[::-1],
        ]
    )
    y = np.concatenate([across, (0.97, 1, 1, 1, 1, 1, 0.985, 0.97), across[::-1]]) * width / 2
    return np.column_stack([np.append(x, x[-2:0:-1]), np.append(y, -y[-2:0:-1])])


def _body(rng: Generator, build: Build, is_panelled: bool) -> list[Part]:
    """Return the bodywork, as a skin over outlines from the sills up to the roof."""
    u = rng.uniform
    length, width, height, bonnet, windscreen, rear_window, boot, floor, nose, belt = build
    front = length / 2
    back = -front
    is_tall = height > 1.95
    bows = u((0.25, 0.12), (0.55, 0.38))
    if is_tall:
        bows *= (min(1, 0.3 + bonnet), 0.3)
    cowl = front - bonnet
    tail = belt + u(0, 0.14)  # the belt line rises to the back
    lean = u(0.03, 0.12) if is_tall else u(0.15, 0.3)  # the share of the width lost at the roof
    eaves = height - (height - belt) * (u(0.2, 0.42) if is_tall else u(0.14, 0.24))
    roof_front = cowl - windscreen
    roof_back = min(back + boot + rear_window, roof_front - 0.8)
    bumper = u(0.7, 0.85) * nose
    droop = u(0, 0.07)  # of the roof, to the back
    stations = back, back + boot + 0.01, cowl - 0.2, front - 0.4 * bonnet, front
    shoulder = tail - u(0.03, 0.14), tail - 0.04, belt - 0.04, (nose + belt) / 2 - 0.02, nose
    glass_bows = bows * u(0.6, 1)

    # Each outline, and its height at the back and at the front.
    levels = [
        (_outline(back + u(0.04, 0.25), front - u(0.03, 0.16), width * 0.93, bows), floor, floor),
        (_outline(back, front, width * 0.99, bows), floor + u(0.18, 0.3), floor + 0.16),
        (_outline(back + u(0, 0.06), front - u(0, 0.05), width, bows), bumper + 0.1, bumper),
        (_outline(back + min(boot, u(0.04, 0.14)), front - min(0.8 * bonnet, u(0.08, 0.25)),
                  width * 0.96, bows), tail, nose),
        (_outline(back + boot, cowl, width * 0.91, glass_bows), tail + 0.02, belt + 0.02),
        (_outline(roof_back - 0.15 * rear_window, roof_front + 0.15 * windscreen,
                  width * (0.98 - lean), glass_bows * 0.7), eaves - droop, eaves),
        (_outline(roof_back + 0.12, roof_front - 0.15, width * (0.8 - lean), glass_bows * 0.6),
         height - 0.025 - droop, height - 0.025),
        (_outline(roof_back + 0.3, roof_front - 0.4, 0, bows), height - droop / 2, height),
    ]  # fmt: skip
    rings = []
    for outline, *heights in levels:
        x = outline[:, 0]
        rings.append(np.column_stack([outline, np.interp(x, (x.min(), x.max()), heights)]))
    rings[3][:, 2] = np.interp(rings[3][:, 0], stations, shoulder)
    return skin(np.array(rings), _finish(rng, len(rings) - 1, is_panelled))


def _finish(rng: Generator, bands: int, is_panelled: bool) -> np.ndarray:
    """Return the material of each face of the bodywork."""
    u = rng.uniform
    half = np.tile(np.array(PAINT._replace(gloss=u(0.6, 1.6))), (bands, 13, 1))
    if rng.random() < 0.4:  # plastic bumpers and sills
        half[0] = Material(reflectivity=u(0.03, 0.15))
    half[1, 0] = Material(reflectivity=u(0.02, 0.3))  # the grille
    half[_LAMP_BAND, 2] = Material(reflectivity=u(0.1, 1))
    half[_LAMP_BAND, 10] = REFLECTOR
    clear = Material(opacity=rng.beta(1.2, 2.2), reflectivity=10 ** u(-2.3, -0.7), gloss=1.3)
    tinted = clear._replace(opacity=u(clear.opacity, 1))
    half[_GLASS_BAND, _WINDSCREEN + _FRONT_WINDOW] = clear
    if not is_panelled:
        half[_GLASS_BAND, _BACK_WINDOWS + _REAR_WINDOW] = tinted
    elif rng.random() < 0.4:
        half[_GLASS_BAND, _REAR_WINDOW] = tinted
    return np.concatenate([half, half[:, ::-1]], axis=1)


def _cabin(rng: Generator, build: Build) -> list[Part]:
    """Return the seats, and whoever sits in them."""
    u = rng.uniform
    cloth = Material(reflectivity=10 ** u(-1.4, -0.4))
    first_row = build.length / 2 - build.bonnet - u(1.15, 1.45)
    last_row = build.boot + build.rear_window * 0.6 + 0.15 - build.length / 2
    parts = []
    for x in np.arange(first_row, last_row, -u(0.8, 0.95))[: max(2, int(build.length - 3))]:
        for y in (-0.21 * build.width, 0.21 * build.width):
            parts.append(box((x, y, build.belt - 0.2), (0.2, 0.5, 0.55), cloth))
            parts.append(blob((x - 0.07, y, build.belt + 0.2), (0.15, 0.27, 0.24), cloth))
            if x == first_row and rng.random() < 0.25:
                parts.append(blob((x + 0.15, y, build.belt + 0.12), (0.26, 0.36, 0.5), MATT))
    return parts


def _running_gear(build: Build, axles: np.ndarray, diameter: float) -> list[Part]:
    """Return the wheels and the floor between them."""
    size = build.length * 0.85, build.width * 0.85, 0.3
    parts = [box((0, 0, build.floor + 0.15), size, RUBBER)]
    for x in axles:
        for side in (-1, 1):
            y = side * (build.width / 2 - 0.11)
            parts.append(wheel(x, y, diameter, 0.22))
            hub = x, y + side * 0.1, diameter / 2
            parts.append(blob(hub, (diameter * 0.65, 0.04, diameter * 0.65), MATT))
    return parts
