"""Comparing an imported model's boxes with the framework's own, and explaining a mismatch."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from lidar_detection_py.clouds.files import read_fields
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.config import CONVENTIONS
from lidar_detection_py.detection.detector import Detector

# A GPU's rounding in the framework moves boxes by millimetres, and flips a few close decisions.
_METRES = 0.01
_DEGREES = 1.0
_LEAST_SHARE = 0.95

Changes = dict[str, object]


@dataclass(frozen=True)
class Comparison:
    """How our boxes and the framework's agree."""

    ours: int
    theirs: int
    matched: int
    metres: float  # the largest difference in a matched box's position or size
    degrees: float  # the same in its yaw

    @property
    def share(self) -> float:
        return self.matched / max(self.ours, self.theirs, 1)

    @property
    def agrees(self) -> bool:
        return self.share >= _LEAST_SHARE


def read_boxes(path: Path) -> np.ndarray:
    """Read rows of 7 or 9 numbers from .npy, text, or the JSON of mmdetection3d's demo."""
    try:
        if path.suffix == ".npy":
            rows = np.load(path)
        elif path.suffix == ".json":
            rows = json.loads(path.read_bytes())["bboxes_3d"]
        else:
            rows = np.loadtxt(path.read_text("utf-8-sig").replace(",", " ").splitlines(), ndmin=2)
        boxes = np.array(rows, np.float64)
    except (OSError, EOFError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"cannot read boxes from {path}: {error}") from None
    if boxes.ndim != 2 or boxes.shape[1] not in (7, 9) or not len(boxes):
        raise InputError(f"{path} must hold rows of 7 or 9 numbers, not shape {boxes.shape}")
    if not np.isfinite(boxes).all():
        raise InputError(f"{path} holds NaN or infinity")
    return boxes


def read_scan(path: Path, columns: int | None) -> np.ndarray:
    """Return rows of x, y, z, then the intensity and the elongation as far as the file has them."""
    fields = read_fields(path, columns)
    attributes = [fields[name] for name in ("intensity", "elongation") if name in fields]
    return np.column_stack([fields["positions"], *attributes])


def as_our_boxes(rows: np.ndarray, framework: str) -> np.ndarray:
    """Convert boxes from the form in which a framework returns them."""
    boxes = rows[:, :7].copy()
    if framework == "det3d":  # x, y, z, width, length, height, perhaps vx and vy, and its angle
        boxes[:, 3:5] = rows[:, [4, 3]]
        boxes[:, 6] = -rows[:, -1] - np.pi / 2
    elif framework == "mmdetection3d":  # z is the bottom's
        boxes[:, 2] += boxes[:, 5] / 2
    return boxes


def compare(ours: np.ndarray, theirs: np.ndarray) -> Comparison:
    """Match each of the framework's boxes with the one of ours that is most like it."""
    if not len(ours):
        return Comparison(0, len(theirs), 0, 0, 0)
    metres, nearest = KDTree(ours[:, :6]).query(theirs[:, :6], p=np.inf)
    turn = ours[nearest, 6] - theirs[:, 6]
    degrees = np.degrees(np.abs((turn + np.pi) % (2 * np.pi) - np.pi))
    is_matched = (metres <= _METRES) & (degrees <= _DEGREES)
    return Comparison(
        ours=len(ours),
        theirs=len(theirs),
        matched=min(int(is_matched.sum()), len(ours)),
        metres=metres[is_matched].max(initial=0),
        degrees=degrees[is_matched].max(initial=0),
    )


def detect(model: Path, scan: np.ndarray, changes: Changes) -> np.ndarray:
    """Return our boxes, with the vehicle's own points left in as the frameworks leave them."""
    settings = {"min_range": 0, "body_box": (), **changes}
    return Detector.load(model, "cpu", **settings).detect(scan).boxes


def likely_cause(
    model: Path, config: DetectorConfig, scan: np.ndarray, ours: np.ndarray, theirs: np.ndarray
) -> str:
    """Return, in words, why the boxes disagree."""
    first = compare(ours, theirs)
    if first.matched >= _LEAST_SHARE * min(first.ours, first.theirs) > 0:
        return (
            "the boxes agree, but one side has more: score_threshold or the NMS settings differ "
            "from those that the framework ran with"
        )
    for cause, corrected in _other_readings(theirs):
        if compare(ours, corrected).agrees:
            return cause
    best = max(first.share + 0.2, 0.5)
    cause = ""
    for suspect, changes in _suspects(config):
        try:
            result = compare(detect(model, scan, changes), theirs)
        except InputError:  # so wrong that the head gives impossible boxes
            continue
        if result.share > best:
            best = result.share
            fix = ", ".join(f"{name}: {json.dumps(value)}" for name, value in changes.items())
            cause = f"{suspect}. With {fix}, {result.matched} boxes match"
        if result.agrees:
            break
    if cause:
        return cause
    if first.share > 0.2:
        return (
            "full pillars keep other points, or the framework saw more of them: run it on this "
            "scan alone, with no past sweeps and no shuffling"
        )
    return "the boxes are of another scan, checkpoint or frame; no change of settings explains them"


def _other_readings(theirs: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    for sign, what in [(1, "bottom, not the centre"), (-1, "centre, not the bottom")]:
        moved = theirs.copy()
        moved[:, 2] += sign * theirs[:, 5] / 2
        yield f"only z differs, by half the height: the given boxes' z is the {what}", moved


def _suspects(config: DetectorConfig) -> Iterator[tuple[str, Changes]]:
    """Yield the usual mistakes, each with the settings that would mend it."""
    own = CONVENTIONS[config.convention]
    others = {form: name for name, form in CONVENTIONS.items() if form != own}
    for name in others.values():
        yield "the head has another order of sizes or angle", {"convention": name}

    features = list(config.feature_names)
    if "intensity" in features:
        for scale in sorted({1.0, 255.0, 1 / 255} - {config.intensity_scale}):
            yield "the framework scaled the intensity otherwise", {"intensity_scale": scale}
        toggled = sorted(set(config.tanh_features) ^ {"intensity"})
        yield "the framework differs in the tanh on intensity", {"tanh_features": toggled}

    exchange = {"intensity": "time_lag", "time_lag": "intensity"}
    swapped = [exchange.get(name, name) for name in features]
    if swapped != features:
        yield "intensity and time lag are in each other's place", {"point_features": swapped}

    sampling = "even" if config.pillar_sampling == "first" else "first"
    yield "full pillars keep other points", {"pillar_sampling": sampling}
