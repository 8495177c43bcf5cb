"""Building rclpy's message objects."""

import array
import functools
import importlib
from typing import Any

import numpy as np

from lidar_detection_py.detection.decode.heads import Tensors
from lidar_detection_py.messages import Fields, geometry
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines.topics import CLOUD_TYPE


def pack_tensors(tensors: Tensors, header: Any, min_score: float | None = 0.1) -> Any:
    """Return a head as the detector's PointCloud2, under the header of its source cloud.

    It holds the cells that score at least `min_score`, or every cell for None.
    """
    fields = geometry.header(geometry.nanoseconds_of(header), header.frame_id)
    return build(CLOUD_TYPE, tensor_fields(fields, tensors, min_score))


@functools.cache
def interface(name: str) -> Any:
    """Return the class for "package/msg/Name", or None where that package is not installed."""
    module, _, kind = name.rpartition("/")
    try:
        return getattr(importlib.import_module(module.replace("/", ".")), kind)
    except ImportError:
        return None


def build(name: str, fields: Fields) -> Any:
    return fill(interface(name)(), fields)


def fill(message: Any, fields: Fields) -> Any:
    for name, value in fields.items():
        if isinstance(value, dict):
            fill(getattr(message, name), value)
        elif isinstance(value, list):
            kind = message.get_fields_and_field_types()[name].removeprefix("sequence<")[:-1]
            setattr(message, name, [build(kind.replace("/", "/msg/"), item) for item in value])
        elif isinstance(value, np.ndarray) and value.dtype == np.uint8:
            data: array.array[int] = getattr(message, name)
            data.frombytes(value.data)  # assigning would check or copy each byte in Python
        else:
            setattr(message, name, value)
    return message
