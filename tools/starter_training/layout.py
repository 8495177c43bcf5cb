"""The constants and structs that Python shares with render.cu."""

import numpy as np

from lidar_detection_py.compute.structs import struct
from lidar_detection_py.simulation import shapes

# A part is one of these, stretched and turned. The solids span -1 to 1.
BOX, CYLINDER, SPHERE, TRIANGLE = range(4)
SCENERY = -1  # the label of what is no road user
PEDESTRIAN = shapes.PEDESTRIAN

MAX_BEAMS = 128
MAX_RAYS = 65536  # of a view
MAX_THINGS = 384  # in a view
CROP = 96  # pillars along the side of a view
WAVES = 3  # that bend the ground
FEWEST_POINTS = 5  # on a road user that must be found
FEWEST_ON_A_PERSON = 8  # with fewer, it could be any post
LEAST_OF_A_PERSON = 0.2  # square metres, about a head and shoulders. Less could be anything.

PART = struct(
    "Part",
    to_unit=("f4", (3, 4)),  # from its shape's frame
    kind="f4",
    opacity="f4",  # the share of rays that it stops
    depth="f4",  # how far they get in on average, as in foliage
    reflectivity="f4",
    gloss="f4",  # the echo falls with this power of the cosine of incidence
    painted="f4",  # 1 if the thing's paint multiplies the reflectivity
    padding=("f4", 2),
)

# A shape, placed in a street.
THING = struct(
    "Thing",
    centre=("f4", 3),  # of the box round its parts
    radius="f4",  # of that box, seen from above
    size=("f4", 3),
    yaw="f4",
    scale=("f4", 3),  # from the shape's size to this one
    paint="f4",
    first_part="i4",
    parts="i4",
    label="i4",
    travel="f4",  # how far it moves between the sweeps of two stacked lidars
)

THING_BYTES = np.dtype((np.void, THING.itemsize))  # NumPy copies these faster than it does structs

# One training sample: a lidar, and the square of the grid that is kept.
VIEW = struct(
    "View",
    seed="u4",
    things="i4",
    corner=("f4", 2),  # the square's lowest x and y
    origin=("f4", 3),
    rotation=("f4", (3, 3)),
    beams="i4",
    columns="i4",
    elevations=("f4", MAX_BEAMS),
    first_azimuth="f4",
    azimuth_step="f4",
    stagger="f4",  # of the beams' azimuths, in steps
    wobble="f4",  # a solid-state lidar's lines wave up and down by this angle
    wobble_rate="f4",
    scatter="f4",  # the angle by which each ray's elevation is random
    is_stacked="i4",  # every other beam belongs to a second lidar
    reach="f4",  # the range at which a white wall fades
    divergence="f4",  # half of a beam's angle
    range_noise="f4",
    beam_error="f4",  # of each beam's calibration, in metres
    veiling="f4",  # how far behind an edge its echo lies on average, when mixed with the next
    dropped="f4",  # the share of echoes lost at random
    stray="f4",  # the share that comes too early, as from rain or an edge
    voxel="f4",  # the cloud is thinned to this, unless it is 0
    ground_reflectivity="f4",
    ground_roughness="f4",
    ground_plane=("f4", 3),  # slopes in x and y, and height: what levelling has left
    waves=("f4", (WAVES, 4)),  # wave vector, phase and amplitude
)


def joined(groups: list[np.ndarray]) -> np.ndarray:
    """Return several arrays of things as one."""
    return np.concatenate([things.view(THING_BYTES) for things in groups]).view(THING)
