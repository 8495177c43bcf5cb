"""Whether a track is a real object: when it is reported, and when it is dropped."""

import math

from lidar_detection_py.compute.structs import Record, struct
from lidar_detection_py.tracking import clusters
from lidar_detection_py.tracking.layout import UNCLASSIFIED, VX, VY, inner

LIFETIME = 2.0  # seconds for which a hidden object keeps its id
_MOST_MISSES = 200  # the same in frames, for stamps that do not advance
_MOST_MISSES_UNREPORTED = 1
_LONGEST_COAST = 0.35  # seconds for which a hidden object is still reported

# A new track is held back until it has a velocity.
_FEWEST_HITS = 3
_FEWEST_HITS_IF_VAGUE = 6  # in a fixed frame, if its velocity's variance is above the next
_FEWEST_HITS_IF_DOUBTED = 8  # for a fast cluster; see chains.py
_VAGUE_VELOCITY = 2.0  # m²/s²
_CERTAIN_SCORE = 0.98  # needs no second look

# A hit adds evidence by how far its doubt is below the tolerated doubt. That rises with the
# distance, since a real object near the sensor has many points and a high score.
_TOLERATED_DOUBT = 0.66
_TOLERATED_DOUBT_PER_METRE = 0.0044
_MOST_GAIN = 0.3
_MOST_LOSS = 0.15
_MISS_LOSS = 0.1
_EVIDENCE_MEMORY = 0.85  # in each frame
_EVIDENCE_TO_REPORT = 0.15
_EVIDENCE_TO_KEEP = 0.1

# What keeps being detected is reported whatever its score. That takes longer the lower the score
# is, and the more clutter the detector makes.
_PERSISTENCE_MEMORY = 0.9  # so that persistence tends to 10
_LEAST_PERSISTENCE = 3.5  # five hits in a row
_MOST_PERSISTENCE = 8.5  # nineteen hits in a row
_DOUBT_FOR_MOST_PERSISTENCE = 0.55

_MOST_CLUTTER_HITS = 5  # a track that ends with so few was clutter
# Shares of the detections that are clutter.
_SOME_CLUTTER = 0.03  # from here on, a low score counts fully against the evidence
_HEAVY_CLUTTER = 0.1  # and from here on, it needs the full persistence
_FADING = 0.999  # of the counts in a SCENE, in each frame

_SECTORS = 36
_ASSUMED_RETURNS = 0.5  # in each sector, so that all count as in view at first

# What the tracker has learned about the detector.
SCENE = struct(
    "Scene",
    detections="f8",
    clutter="f8",  # those that were in short tracks
    # By the bearing at which a reported track went missing:
    returns=("f8", _SECTORS),  # how many were detected again
    exits=("f8", _SECTORS),  # and how many were not
)


@inner
def begin_frame(scene: Record, detections: int) -> None:
    scene.detections = _FADING * scene.detections + detections
    scene.clutter *= _FADING
    for sector in range(_SECTORS):
        scene.returns[sector] *= _FADING
        scene.exits[sector] *= _FADING


@inner
def note_hit(track: Record, measurement: Record, scene: Record, is_frame_fixed: bool) -> None:
    """Count a detection of the track."""
    if track.id and track.misses:
        scene.returns[track.sector] += 1
    # Where the detector makes no clutter, a low score is no reason for doubt.
    clutter_share = scene.clutter / scene.detections
    strictness = min(clutter_share / _SOME_CLUTTER, 1.0)
    tolerated = _TOLERATED_DOUBT + _TOLERATED_DOUBT_PER_METRE * measurement.distance
    gain = min(max(tolerated - strictness * measurement.doubt, -_MOST_LOSS), _MOST_GAIN)
    track.evidence = _EVIDENCE_MEMORY * track.evidence + gain
    track.persistence = _PERSISTENCE_MEMORY * track.persistence + 1
    suspicion = min(measurement.doubt / _DOUBT_FOR_MOST_PERSISTENCE, 1.0)
    track.suspicion = suspicion * min(clutter_share / _HEAVY_CLUTTER, 1.0)
    track.hits += 1
    track.misses = 0
    track.unseen = 0

    is_certain = measurement.score > _CERTAIN_SCORE and measurement.kind != UNCLASSIFIED
    is_vague = track.covariance[VX, VX] + track.covariance[VY, VY] > _VAGUE_VELOCITY
    is_vague |= clusters.only_seems_to_move(track) and not clusters.is_slow(track)
    fewest_hits = _FEWEST_HITS_IF_VAGUE if is_vague and is_frame_fixed else _FEWEST_HITS
    if _may_be_chain(track):
        fewest_hits = _FEWEST_HITS_IF_DOUBTED
    is_mature = track.id > 0 or track.hits >= fewest_hits or is_certain
    track.is_reported = is_mature and _is_credible(track)


@inner
def note_miss(track: Record, scene: Record, bearing: float) -> bool:
    """Count a frame in which the track, at this bearing, was not detected. Return if it lives."""
    if not track.misses:
        track.sector = int((bearing / (2 * math.pi) + 0.5) * _SECTORS) % _SECTORS
    if track.evidence > 0:
        track.evidence = _EVIDENCE_MEMORY * track.evidence - _MISS_LOSS
    track.persistence *= _PERSISTENCE_MEMORY
    track.misses += 1

    # Where tracks seldom return, the object is not hidden but has left the field of view.
    is_in_view = scene.returns[track.sector] + _ASSUMED_RETURNS > scene.exits[track.sector]
    may_coast = track.is_reported and is_in_view and track.unseen < _LONGEST_COAST
    track.is_reported = may_coast and _is_credible(track)

    most_misses = _MOST_MISSES if track.id else _MOST_MISSES_UNREPORTED
    if _may_be_chain(track):
        most_misses = _MOST_MISSES_UNREPORTED
    if track.misses <= most_misses and track.unseen <= LIFETIME:
        return True
    if track.id:
        scene.exits[track.sector] += 1
    # A single stray detection is not counted, since it is never reported anyway.
    if 1 < track.hits <= _MOST_CLUTTER_HITS:
        scene.clutter += track.hits
    return False


@inner
def _may_be_chain(track: Record) -> bool:
    return track.kind == UNCLASSIFIED and track.is_doubted


@inner
def _is_credible(track: Record) -> bool:
    if track.evidence > (_EVIDENCE_TO_KEEP if track.id else _EVIDENCE_TO_REPORT):
        return True
    needed = _LEAST_PERSISTENCE + (_MOST_PERSISTENCE - _LEAST_PERSISTENCE) * track.suspicion
    return track.persistence >= needed
