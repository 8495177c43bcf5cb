"""The decoder: checks a head against the settings, runs a back end, and labels the result."""

from dataclasses import dataclass, replace

import numpy as np

from lidar_detection_py.compute.device import Device, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.autoware import AreaRemapper
from lidar_detection_py.detection.decode import staged
from lidar_detection_py.detection.decode.config import DecoderConfig
from lidar_detection_py.detection.decode.heads import HeadLayout, SparseTensors, Tensors, arrange
from lidar_detection_py.detection.decode.layout import LABEL, SCORE, VARIANCES, VELOCITY, Tensor
from lidar_detection_py.detection.decode.plan import Backend, Decoded, Plan
from lidar_detection_py.ops.layout import BOX_COLUMNS, BOX_LENGTH, BOX_WIDTH

_TOLERATED_BAD_BOXES = 32  # a few objects' worth of cells


@dataclass(slots=True)
class Detections:
    """The objects of one frame, best first, as NumPy arrays. `len` gives their number.

    Attributes:
        boxes: (N, 7): x, y, z, length, width, height, yaw.
        scores: (N,), from 0 to 1.
        labels: (N,) indices into `class_names`.
        class_names: The model's classes.
        velocities: (N, 2) along the frame's x and y, or None if the head has no `vel`.
        variances: (N, 9): of the box, then of the velocity. None if the head has none.
        invalid_cells: The number of cells dropped for NaN, infinity or an impossible box.
        overflow: The number of objects dropped because of `max_objects`.
        pillars: The number of pillars that held points, or None if the input was tensors.
        dropped_pillars: The number of pillars dropped because of `max_pillars`.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    velocities: np.ndarray | None = None
    variances: np.ndarray | None = None
    invalid_cells: int = 0
    overflow: int = 0
    pillars: int | None = None
    dropped_pillars: int = 0

    def __len__(self) -> int:
        return len(self.boxes)

    def where(self, keep: np.ndarray) -> "Detections":
        """Return the objects for which `keep` is true."""
        return replace(
            self,
            boxes=self.boxes[keep],
            scores=self.scores[keep],
            labels=self.labels[keep],
            velocities=None if self.velocities is None else self.velocities[keep],
            variances=None if self.variances is None else self.variances[keep],
        )


class BoxDecoder:
    """Turns the tensors of a CenterPoint head into objects. For one thread at a time.

    Args:
        config: The head's settings. The default is that of Autoware's base model.
        device: "auto", "cuda" or "cpu".
    """

    def __init__(self, config: DecoderConfig | None = None, device: str = "auto") -> None:
        self.config = config or DecoderConfig()
        self._device = Device.choose(device)
        self.device = self._device.name
        self._fused: Backend = self._device.backend(__package__).Backend()

    @property
    def config(self) -> DecoderConfig:
        """The settings, which may be replaced between frames."""
        return self._plan.config

    @config.setter
    def config(self, config: DecoderConfig) -> None:
        path = config.class_remapper
        self._remapper = AreaRemapper(path, config.class_names) if path else None
        self._plan = Plan.of(config)
        self._staged = staged.StagedBackend() if staged.is_needed(config) else None
        self._grid = config.grid
        self._checked: tuple[HeadLayout, tuple[int, ...]] | None = None  # the last frame's form

    @property
    def class_names(self) -> tuple[str, ...]:
        """The head's classes, then any that only remapping gives."""
        return self._remapper.class_names if self._remapper else self.config.class_names

    @property
    def lowest_logit(self) -> np.float32:
        """The decoder reads no box from a cell in which every logit is below this."""
        return self._plan.lowest_logit

    def decode(self, tensors: Tensors | SparseTensors) -> Detections:
        """Find the objects in a head's output.

        Args:
            tensors: heatmap, reg, height, dim, rot and perhaps vel and iou by name, each
                (C, H, W) or (1, C, H, W), on the host or the GPU; a list of such mappings, one for
                each task; or what `sparsify` returns.

        Returns:
            The objects, best first.

        Raises:
            InputError: The tensors do not fit the settings, or are so full of NaN or impossible
                boxes that few or no objects would be a wrong answer.
        """
        layout, arrays = arrange(tensors)
        backend = self._staged or self._fused
        with self._device.as_current():
            if isinstance(tensors, SparseTensors):
                self._check_fit(layout, tensors.grid)
                arrays = [to_host(array) for array in arrays]
                decoded = backend.decode_cells(self._plan, layout, arrays, tensors.cells)
            else:
                self._check_fit(layout, layout.extent)
                decoded = backend.decode_dense(self._plan, layout, arrays)
        if decoded.bad_scores or decoded.bad_boxes:
            self._check_sanity(layout, decoded)

        rows = decoded.rows
        labels = rows[:, LABEL].astype(np.int64)
        if self._remapper:
            labels = self._remapper.relabel(labels, areas=rows[:, BOX_LENGTH] * rows[:, BOX_WIDTH])
        boxes = rows[:, :BOX_COLUMNS]
        scores = rows[:, SCORE]
        velocities = rows[:, VELOCITY:VARIANCES] if layout.has_velocity else None
        variances = rows[:, VARIANCES:] if layout.has_variance else None
        invalid_cells = decoded.bad_scores + decoded.bad_boxes
        overflow = decoded.survivors - len(rows)
        return Detections(
            boxes, scores, labels, self.class_names, velocities, variances, invalid_cells, overflow
        )

    def _check_fit(self, layout: HeadLayout, grid: tuple[int, ...]) -> None:
        if (layout, grid) == self._checked:
            return
        self._device.check(layout.gpu)
        config = self.config
        given = (sum(layout.class_counts), *grid)
        needed = (len(config.class_names), *self._grid)
        if given != needed:
            raise InputError(
                f"the heatmap has shape {given}, but class_names, point_cloud_range, voxel_size "
                f"and downsample_factor call for {needed}"
            )
        config.check_tasks(layout.class_counts)
        reg = layout.keys[Tensor.REG]
        if reg.startswith("center") and config.convention != "openpcdet":
            raise InputError(
                f"{reg} is OpenPCDet's name, but convention is {config.convention!r}; "
                "set it to openpcdet, in the model's YAML file or as a parameter"
            )
        self._checked = layout, grid

    def _check_sanity(self, layout: HeadLayout, decoded: Decoded) -> None:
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
