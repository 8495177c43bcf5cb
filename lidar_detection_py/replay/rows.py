"""The text of the rows in a replay's CSV tables."""

import csv
import functools
import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lidar_detection_py.detection import Detections
from lidar_detection_py.recordings import tables
from lidar_detection_py.replay import results
from lidar_detection_py.tracking import Tracks


def of_cells(cells: Iterable[object]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()


def of_objects(scan: str, found: Detections) -> str:
    first = _cell(scan)
    starts = [f"{first},{_cell(found.class_names[label])}" for label in found.labels.tolist()]
    return _with_numbers(starts, found.boxes, found.scores)


def of_tracks(scan: str, tracks: Tracks) -> str:
    first = _cell(scan)
    pairs = zip(tracks.ids.tolist(), tracks.labels.tolist(), strict=True)
    starts = [f"{first},{number},{_cell(tracks.class_names[label])}" for number, label in pairs]
    return _with_numbers(starts, tracks.boxes, tracks.scores, tracks.velocities)


def of_frame(row: Mapping[str, str | float]) -> str:
    cells = []
    for column in results.FRAME_COLUMNS:
        cell = row.get(column, "")
        if isinstance(cell, str):
            cell = tables.as_text(" ".join(cell.split()))
        cells.append(cell)
    return of_cells(cells)


@functools.lru_cache(maxsize=256)
def _cell(text: str) -> str:
    return of_cells([tables.as_text(text)]).removesuffix("\n")


def _with_numbers(starts: Sequence[str], *columns: np.ndarray) -> str:
    """Return rows that go on from these starts with numbers. It is thrice as fast as `csv`."""
    numbers = np.column_stack(columns)
    pattern = "%s" + ",%.4f" * numbers.shape[1] + "\n"
    rows = zip(starts, numbers.tolist(), strict=True)
    return "".join([pattern % (start, *row) for start, row in rows])
