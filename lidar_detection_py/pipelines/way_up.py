"""Telling a room's floor from its ceiling, by what stands in it.

Furniture, people and cars stand on the floor, so a lidar sees past their top edges. Beams, ducts
and lamps hang from the ceiling, but seldom by more than a metre. So an edge that is farther than
that from both planes shows which way is up. In a tall room, so does the lidar's own height.
"""

import math

import numpy as np

CLEAR = 1.0  # the evidence that settles it

_MOST_POINTS = 40_000
_NEAREST = 0.5  # metres
_FARTHEST = 25.0
_COLUMN = math.radians(1.5)  # the cells of the range image
_ROW = math.radians(1.0)
_ROWS = round(math.pi / _ROW) + 1
_STEP = 0.4  # metres, and a tenth of the range, by which the background lies behind an edge
_RANGE_NOISE = 0.05  # metres
_COARSEST = 0.5  # metres between two beams that still locate an edge
_FULL_WEIGHT_RANGE = 8.0  # metres, past which a column's edge counts for no more

_ON_PLANE = 0.25  # metres
_TABLE = 0.65  # metres: the height of a low one
_HANGING = 1.1  # metres that things may hang from a ceiling
_TALLEST = 1.9  # metres: a person. Higher shelves show as many bottom edges as top edges.
_HIGHEST_HOLD = 2.5  # metres. Indoors, a lidar is seldom higher above the floor.
_HEIGHT_EVIDENCE = 1.5
_EDGE_EVIDENCE = 2.2  # it grows with the root of the edges' length, as their noise does
_STRAY_EDGES = 0.5  # metres


def evidence_for_upright(points: np.ndarray, below: float, above: float) -> float:
    """Return about 0 in a bare room, `CLEAR` or more if z is up, and less than 0 if it is down.

    Args:
        points: A scan's (N, 3) points, with the lidar at the origin and z along the vertical.
        below: The distance to the level plane at negative z, or infinity if none is in view.
        above: The same at positive z.
    """
    points = points[:: len(points) // _MOST_POINTS | 1]  # an odd step does not stay on one beam
    ranges = np.hypot(points[:, 0], points[:, 1])
    points = points[(ranges > _NEAREST) & (ranges < _FARTHEST) & np.isfinite(points[:, 2])]
    if not len(points):
        return 0.0
    image = _range_image(points)
    tops = _edges(image)
    bottoms = _edges(image[::-1])

    def length(edges: np.ndarray, least: float) -> float:
        """Return the metres of edge that are at least this far from the nearer plane."""
        heights, lengths = edges.T
        distances = np.minimum(heights + below, above - heights)
        return float(lengths[(distances > least) & (distances < _TALLEST)].sum())

    # Where a plane is out of view, it lies beyond the points.
    lowest, highest = np.percentile(points[:, 2], (1, 99))
    depth = below if math.isfinite(below) else -lowest
    height = above if math.isfinite(above) else highest
    if height > _HIGHEST_HOLD > depth:  # whatever hangs from so high a roof
        return _HEIGHT_EVIDENCE
    if depth < _HIGHEST_HOLD:  # a door's lintel may be deep, but leaves headroom
        lidar_height = below if math.isfinite(below) else _TALLEST
        bottoms = bottoms[bottoms[:, 0] + lidar_height < _TALLEST]

    up = length(tops, _HANGING)
    down = length(bottoms, _HANGING)
    if down > up:  # upright is usual, so tables and the tops of pendant lamps may speak for it too
        up = min(length(tops, _TABLE), down)
    evidence = _EDGE_EVIDENCE * (up - down) / math.sqrt(up + down + _STRAY_EDGES)

    # An upright lidar can be high as well, on a truck or a wall. Then the clutter is below it.
    clutter_above = length(bottoms, _ON_PLANE) - _STRAY_EDGES
    if depth > _HIGHEST_HOLD > above and clutter_above > length(tops, _ON_PLANE) / 2:
        return evidence - _HEIGHT_EVIDENCE
    return evidence


def _range_image(points: np.ndarray) -> np.ndarray:
    """Return each cell's nearest point as its column, range and z, column by column and upwards."""
    x, y, z = points.T
    ranges = np.hypot(x, y)
    columns = np.floor(np.arctan2(y, x) / _COLUMN)
    cells = columns * _ROWS + np.floor(np.arctan2(z, ranges) / _ROW)
    order = np.argsort(cells.astype(np.float64) * _FARTHEST + ranges)
    nearest = order[np.diff(cells[order], prepend=-np.inf) > 0]
    return np.column_stack([columns[nearest], ranges[nearest], z[nearest]])


def _edges(image: np.ndarray) -> np.ndarray:
    """Return the z and the length of each edge where an upright face ends, in the image's order."""
    columns, ranges, heights = image.T
    # Four cells in a row: two on the face, and two on the background.
    face, edge, behind, further = slice(0, -3), slice(1, -2), slice(2, -1), slice(3, None)
    rise = np.abs(heights[edge] - heights[face])
    is_upright = np.abs(ranges[edge] - ranges[face]) < _RANGE_NOISE + rise / 2
    is_in_front = np.minimum(ranges[behind], ranges[further]) > 1.1 * ranges[edge] + _STEP
    passing_height = heights[behind] * ranges[edge] / ranges[behind]
    is_located = np.abs(passing_height - heights[edge]) < _COARSEST
    is_edge = (columns[face] == columns[further]) & is_upright & is_in_front & is_located
    lengths = np.minimum(ranges[edge], _FULL_WEIGHT_RANGE) * _COLUMN
    return np.column_stack([heights[edge], lengths])[is_edge]
