"""The decoder: checks a head against the settings, runs a backend, and labels the result."""

from dataclasses import dataclass

import numpy as np

from lidar_detection_py.compute.device import backend_of, choose_device, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.autoware import AreaRemapper
from lidar_detection_py.detection.config import DecoderConfig
from lidar_detection_py.detection.decode.heads import (
    Layout,
    SparseTensors,
    Tensors,
    arrange,
    hot_cells,
)
from lidar_detection_py.detection.decode.plan import (
    LABEL,
    SCORE,
    VARIANCES,
    VELOCITY,
    Decoded,
    Plan,
)

_TOLERATED_BAD_BOXES = 32  # a few objects' worth of cells


@dataclass(slots=True)
class Detections:
    """The objects of one frame, best first, as host arrays."""

    boxes: np.ndarray  # (N, 7): x, y, z, length, width, height, yaw
    scores: np.ndarray
    labels: np.ndarray  # indices into class_names
    class_names: tuple[str, ...]
    velocities: np.ndarray | None = None  # (N, 2) along the frame's x and y, if the head has vel
    variances: np.ndarray | None = None  # (N, 9): of the box, then the velocity, if it has them
    invalid_cells: int = 0  # dropped for NaN, infinity or an impossible box
    overflow: int = 0  # objects dropped for max_objects
    pillars: int | None = None  # that held points, if the objects came from points
    dropped_pillars: int = 0  # for max_pillars

    def __len__(self) -> int:
        return len(self.boxes)


class BoxDecoder:
    """Turns the tensors of a CenterPoint head into objects. For one thread at a time."""

    def __init__(self, config: DecoderConfig | None = None, device: str = "auto") -> None:
        self.config = config or DecoderConfig()
        self.device = choose_device(device)
        self._backend = backend_of(__package__, self.device).Backend()

    @property
    def config(self) -> DecoderConfig:
        """The settings, which may be replaced between frames."""
        return self._plan.config

    @config.setter
    def config(self, config: DecoderConfig) -> None:
        path, names = config.class_remapper, config.class_names
        self._remapper = AreaRemapper(path, names) if path else None
        self._plan, self._grid = Plan.of(config), config.grid
        self._fitting: tuple[Layout, tuple[int, ...]] | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        """The head's classes, then any that only remapping gives."""
        return self._remapper.class_names if self._remapper else self.config.class_names

    def decode(self, tensors: Tensors | SparseTensors) -> Detections:
        """Return the objects, or raise ValueError where an empty list would be a lie."""
        layout, arrays = arrange(tensors)
        cells, grid = (
            (tensors.cells, tensors.grid)
            if isinstance(tensors, SparseTensors)
            else (None, layout.extent)
        )
        if (layout, grid) != self._fitting:
            self._check_fit(layout, grid)
            self._fitting = layout, grid
        if cells is not None or self.device == "cpu" or layout.any_on_host:
            arrays = [to_host(array) for array in arrays]
            if cells is None:  # finding the few hot cells here is faster than an upload
                cells, arrays = hot_cells(layout, arrays, self._plan.lowest_logit)
        decoded: Decoded = self._backend.decode(self._plan, layout, arrays, cells)
        if decoded.bad_scores or decoded.bad_boxes:
            self._check_sanity(layout, decoded)

        rows = decoded.rows
        labels = rows[:, LABEL].astype(np.int64)
        if self._remapper:
            labels = self._remapper.relabel(labels, areas=rows[:, 3] * rows[:, 4])
        return Detections(
            rows[:, :7],
            rows[:, SCORE],
            labels,
            self.class_names,
            rows[:, VELOCITY:VARIANCES] if layout.has_velocity else None,
            rows[:, VARIANCES:] if layout.has_variance else None,
            decoded.bad_scores + decoded.bad_boxes,
            decoded.survivors - len(rows),
        )

    def _check_fit(self, layout: Layout, grid: tuple[int, ...]) -> None:
        config = self.config
        given, needed = (sum(layout.class_counts), *grid), (len(config.class_names), *self._grid)
        if given != needed:
            raise InputError(
                f"the heatmap has shape {given}, but class_names, point_cloud_range, voxel_size "
                f"and downsample_factor call for {needed}"
            )
        if layout.keys[1].startswith("center") and config.convention != "openpcdet":
            raise InputError(
                f"{layout.keys[1]} is OpenPCDet's name, but convention is {config.convention!r}"
            )

    def _check_sanity(self, layout: Layout, decoded: Decoded) -> None:
        cells = self._grid[0] * self._grid[1]
        if 2 * decoded.bad_scores > cells:
            raise InputError(
                f"the heatmap is NaN or infinite in {decoded.bad_scores} of "
                f"{cells * len(layout.class_counts)} cells"
            )
        tolerated = max(decoded.candidates, _TOLERATED_BAD_BOXES) if decoded.candidates else 0
        if decoded.bad_boxes > tolerated:
            raise InputError(
                f"{decoded.bad_boxes} cells above the score threshold hold NaN, infinity or an "
                f"impossible box, and {decoded.candidates} are sound"
            )
