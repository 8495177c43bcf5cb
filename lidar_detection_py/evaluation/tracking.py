"""The measures of tracks: HOTA, MOTA, IDF1 and id switches, as TrackEval defines them.

Boxes are compared by their centres from above. Their similarity falls from 1 to 0 over twice the
matching distance, so that the usual threshold of 0.5 is that distance.
"""

import collections
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_matrix, hstack, identity
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial.distance import cdist

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.objects import Objects

_MATCHING = 0.5  # the similarity from which two boxes match, for MOTA and IDF1
_HOTA_THRESHOLDS = np.arange(1, 20) / 20 - 1e-9
_CONTINUATION_BONUS = 1000.0  # MOTA keeps the last scan's pairs wherever it can
_ROUNDED_ID = re.compile(r"\d([.,]\d{1,5})?E\+[1-9]\d")  # a long number, saved by a spreadsheet

Pair = tuple[int, int]  # the numbers of a labelled object and of a track


@dataclass(frozen=True)
class TrackScores:
    hota: float
    mota: float
    idf1: float
    id_switches: int


class _Scan(NamedTuple):
    labels: np.ndarray  # the numbers of the labelled objects
    tracks: np.ndarray
    similarity: np.ndarray  # a row for each label

    def pairs(self, rows: np.ndarray, columns: np.ndarray) -> list[Pair]:
        return list(zip(self.labels[rows].tolist(), self.tracks[columns].tolist(), strict=True))


def check_identities(labelled: Objects) -> None:
    """Raise InputError if the labels' ids do not each name one object through the scans."""
    assert labelled.ids is not None
    named = labelled.where(labelled.ids != "")
    assert named.ids is not None
    if rounded := next(filter(_ROUNDED_ID.fullmatch, named.ids), None):
        raise InputError(f"a spreadsheet has rounded the id {rounded}; import that column as text")
    places = collections.Counter(zip(named.scans, named.classes, named.ids, strict=True))
    for (scan, name, number), count in places.items():
        if count > 1:
            raise InputError(f"scan {scan} has {count} labels of class {name} with the id {number}")
    if len(set(named.ids)) == len(named.ids):
        raise InputError("no id is in two scans of the reference")


def track_scores(
    found: Objects,
    labelled: Objects,
    scans: Sequence[str],
    counts: Callable[[Objects], np.ndarray],
    distance: float = 1.0,
) -> TrackScores:
    """Score the tracks of one class.

    Args:
        found: The tracks, with their ids.
        labelled: The truth. A label with no id does not count, nor does a track that matches it.
        scans: The keys of the scans to compare, in order.
        counts: Says which boxes are in the labelled region. A track that matches a label counts
            if that label does.
        distance: The metres within which two centres match.
    """
    compared = _by_scan(found, labelled, scans, counts, distance)
    label_lengths = collections.Counter(n for scan in compared for n in scan.labels.tolist())
    track_lengths = collections.Counter(n for scan in compared for n in scan.tracks.tolist())
    labels = label_lengths.total()
    tracks = track_lengths.total()
    if not (labels and tracks):
        return TrackScores(0.0, 0.0, 0.0, 0)
    matches, id_switches = _clear_mot(compared)
    return TrackScores(
        hota=_hota(compared, label_lengths, track_lengths),
        mota=1 - ((labels - matches) + (tracks - matches) + id_switches) / labels,
        idf1=2 * _identity_matches(compared) / (labels + tracks),
        id_switches=id_switches,
    )


def _by_scan(
    found: Objects,
    labelled: Objects,
    scans: Sequence[str],
    counts: Callable[[Objects], np.ndarray],
    distance: float,
) -> list[_Scan]:
    """Return each scan's labels and tracks that count."""
    label_numbers, label_rows = _numbered(labelled)
    track_numbers, track_rows = _numbered(found)
    label_counts = counts(labelled) & (labelled.ids != "")
    track_counts = counts(found)
    compared = []
    for scan in scans:
        theirs = np.array(label_rows[scan], int)
        ours = np.array(track_rows[scan], int)
        gaps = cdist(labelled.boxes[theirs, :2], found.boxes[ours, :2])
        similarity = np.maximum(1 - gaps / (2 * distance), 0)
        keep_theirs = label_counts[theirs]
        keep_ours = track_counts[ours]
        rows, columns = _best_pairs(similarity * (similarity >= _MATCHING))
        keep_ours[columns] = keep_theirs[rows]
        labels = label_numbers[theirs[keep_theirs]]
        tracks = track_numbers[ours[keep_ours]]
        compared.append(_Scan(labels, tracks, similarity[keep_theirs][:, keep_ours]))
    return compared


def _numbered(objects: Objects) -> tuple[np.ndarray, dict[str, list[int]]]:
    """Return each box's id as a number from 0, and the rows of each scan."""
    assert objects.ids is not None
    numbers = {text: number for number, text in enumerate(dict.fromkeys(objects.ids))}
    rows = collections.defaultdict(list)
    for row, scan in enumerate(objects.scans):
        rows[scan].append(row)
    return np.array([numbers[text] for text in objects.ids], int), rows


def _best_pairs(worth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the best assignment, without the pairs of no worth."""
    rows, columns = linear_sum_assignment(worth, maximize=True)
    is_pair = worth[rows, columns] > 0
    return rows[is_pair], columns[is_pair]


def _clear_mot(scans: Sequence[_Scan]) -> tuple[int, int]:
    """Return the numbers of matches and of id switches."""
    matches = 0
    id_switches = 0
    last_track: dict[int, int] = {}  # by label, however long ago
    previous: dict[int, int] = {}  # the same, in the last scan
    for scan in scans:
        if not scan.similarity.size:
            continue
        continued = np.array([previous.get(label, -1) for label in scan.labels.tolist()])
        worth = scan.similarity + _CONTINUATION_BONUS * (continued[:, None] == scan.tracks)
        previous = dict(scan.pairs(*_best_pairs(worth * (scan.similarity >= _MATCHING))))
        matches += len(previous)
        id_switches += sum(last_track.get(label, n) != n for label, n in previous.items())
        last_track |= previous
    return matches, id_switches


def _identity_matches(scans: Sequence[_Scan]) -> int:
    """Return the most matches there can be if each labelled object has one track throughout."""
    pairs = [
        pair for scan in scans for pair in scan.pairs(*np.nonzero(scan.similarity >= _MATCHING))
    ]
    if not pairs:
        return 0
    shared = coo_matrix((np.ones(len(pairs)), np.transpose(pairs))).tocsr()
    # The solver must match every row, so each gets a spare column, and all weights one more.
    shared.data += 1
    graph = hstack([shared, identity(shared.shape[0])], format="csr")
    rows, columns = min_weight_full_bipartite_matching(graph, maximize=True)
    return round(graph[rows, columns].sum()) - len(rows)


def _hota(
    scans: Sequence[_Scan], label_lengths: dict[int, int], track_lengths: dict[int, int]
) -> float:
    """Return the geometric mean of detection and association accuracy, over all thresholds."""

    def jaccard(pair: Pair, shared: float) -> float:
        return shared / (label_lengths[pair[0]] + track_lengths[pair[1]] - shared)

    # How well each object and each track agree over the whole run guides the matching in a scan.
    overlaps: dict[Pair, float] = collections.defaultdict(float)
    for scan in scans:
        similarity = scan.similarity
        rows, columns = np.nonzero(similarity)
        near = similarity[rows, columns]
        shares = near / (similarity.sum(axis=1)[rows] + similarity.sum(axis=0)[columns] - near)
        for pair, share in zip(scan.pairs(rows, columns), shares.tolist(), strict=True):
            overlaps[pair] += share

    matched: list[tuple[Pair, float]] = []
    for scan in scans:
        worth = scan.similarity.copy()
        rows, columns = np.nonzero(worth)
        worth[rows, columns] *= [
            jaccard(pair, overlaps[pair]) for pair in scan.pairs(rows, columns)
        ]
        rows, columns = _best_pairs(worth)
        matched += zip(scan.pairs(rows, columns), scan.similarity[rows, columns], strict=True)

    boxes = sum(label_lengths.values()) + sum(track_lengths.values())
    values = []
    for threshold in _HOTA_THRESHOLDS:
        hits = collections.Counter(pair for pair, similarity in matched if similarity >= threshold)
        association = sum(count * jaccard(pair, count) for pair, count in hits.items())
        values.append(np.sqrt(association / (boxes - hits.total())))
    return float(np.mean(values))
