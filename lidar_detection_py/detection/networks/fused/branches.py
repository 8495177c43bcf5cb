"""Joining a head's many narrow branches into a few wide convolutions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lidar_detection_py.detection.decode.heads import standard_name
from lidar_detection_py.detection.networks.fused.layers import (
    Convolution,
    Layer,
    Logarithm,
    as_convolution,
)


@dataclass(frozen=True)
class Branch:
    """A convolution whose channels are some of the head's outputs, one after another."""

    layer: Convolution
    channels: Mapping[str, int]  # of each of those outputs
    logarithms: frozenset[str]  # the outputs that are the logarithm of their channels


def join_branches(outputs: Mapping[str, Layer]) -> list[Branch]:
    """Return branches that give all the outputs. Heatmaps and boxes stay apart if it may pay."""
    logarithms = {name: x.source for name, x in outputs.items() if isinstance(x, Logarithm)}
    ends = {name: as_convolution(logarithms.get(name, layer)) for name, layer in outputs.items()}
    groups = [ends]
    if len({end.source for end in ends.values()}) > 1:
        heatmaps = {name: end for name, end in ends.items() if is_heatmap(name)}
        boxes = {name: end for name, end in ends.items() if not is_heatmap(name)}
        groups = [group for group in (heatmaps, boxes) if group]

    branches = []
    while groups:
        group = groups.pop(0)
        if joined := _side_by_side(list(group.values())):
            channels = {name: end.channels for name, end in group.items()}
            branches.append(Branch(joined, channels, frozenset(logarithms)))
        else:
            groups += [{name: end} for name, end in group.items()]
    return branches


def is_heatmap(name: str) -> bool:
    return (standard_name(name) or ("", 0))[0] == "heatmap"


def _side_by_side(parts: Sequence[Layer]) -> Convolution | None:
    """Return one convolution with the channels of all the parts, or None if they are unlike."""
    convolutions = [part for part in parts if isinstance(part, Convolution)]
    if len(convolutions) < len(parts) or len({each.form for each in convolutions}) > 1:
        return None
    sources = list(dict.fromkeys(each.source for each in convolutions))
    source = sources[0] if len(sources) == 1 else _side_by_side(sources)
    if source is None:
        return None
    # Each part has zero weights for the channels of the others' sources.
    starts = np.cumsum([0, *(each.channels for each in sources)])
    blocks = []
    for each in convolutions:
        before = starts[sources.index(each.source)]
        after = source.channels - each.source.channels - before
        blocks.append(np.pad(each.weights, ((0, 0), (0, 0), (0, 0), (before, after))))
    weights = np.concatenate(blocks)
    bias = np.concatenate([each.bias for each in convolutions])
    return replace(convolutions[0], channels=len(bias), source=source, weights=weights, bias=bias)
