"""A model's two ONNX graphs as steps and layers."""

from dataclasses import dataclass

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.heads import arrange
from lidar_detection_py.detection.networks.fused.branches import Branch, join_branches
from lidar_detection_py.detection.networks.fused.encoder_steps import Step
from lidar_detection_py.detection.networks.fused.encoder_tracing import trace_encoder
from lidar_detection_py.detection.networks.fused.head_tracing import trace_head
from lidar_detection_py.detection.networks.fused.layers import Canvas, Weighted, layers_before
from lidar_detection_py.detection.networks.fused.tracing import UnknownGraphError
from lidar_detection_py.detection.networks.fused.weights import has_low_part
from lidar_detection_py.detection.networks.graphs import Graph


@dataclass(frozen=True)
class Model:
    encoder: Step
    canvas: Canvas
    branches: list[Branch]  # those with the heatmaps first
    names: list[str]  # of the outputs, in the graph's order

    @property
    def has_short_weights(self) -> bool:
        """Whether float16 holds all the digits of the head's weights."""
        layers = layers_before([branch.layer for branch in self.branches])
        return not any(has_low_part(layer) for layer in layers if isinstance(layer, Weighted))

    @classmethod
    def trace(cls, encoder: Graph, head: Graph, config: DetectorConfig) -> "Model":
        """Read two graphs in the standard form.

        Raises:
            UnknownGraphError: They have other layers than the usual ones, or do not fit the
                settings. ONNX Runtime's trial run then tells how.
        """
        result = trace_encoder(encoder, *config.pillars_shape[1:])
        canvas = Canvas(*config.pillar_grid, result.width)
        outputs = trace_head(head, canvas)
        empty = {name: np.broadcast_to(np.float32(0), x.shape) for name, x in outputs.items()}
        try:
            layout, _ = arrange(empty)
        except InputError as error:
            raise UnknownGraphError("outputs that are not a CenterPoint's") from error
        has_grid = all(layer.shape[2:] == config.grid for layer in outputs.values())
        if not has_grid or sum(layout.class_counts) != len(config.class_names):
            raise UnknownGraphError("outputs that do not fit the settings")
        config.check_tasks(layout.class_counts)
        return cls(result, canvas, join_branches(outputs), list(outputs))
