"""A head's tensors as one PointCloud2: every cell, or only those that score."""

import numpy as np

from lidar_detection_py.compute.device import to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.decode.heads import SparseTensors, Tensors, arrange, sparsify
from lidar_detection_py.messages.clouds import cloud_fields, cloud_from_message
from lidar_detection_py.messages.geometry import Fields
from lidar_detection_py.messages.protocols import PointCloud2


def tensor_fields(header: Fields, tensors: Tensors, min_score: float | None) -> Fields:
    """Return the sparse form for a `min_score`, and the dense one for None."""
    head = tensors if min_score is None else sparsify(tensors, min_score)
    layout, arrays = arrange(head)
    columns = {
        name: to_host(array).astype(np.float32, copy=False).reshape(channels, -1).T
        for name, channels, array in zip(
            layout.standard_names, layout.channels, arrays, strict=True
        )
    }
    if not isinstance(head, SparseTensors):
        return cloud_fields(header, columns, height=layout.extent[0])
    columns["cell"] = np.column_stack(np.divmod(head.cells, head.grid[1])).astype(np.uint16)
    columns["grid"] = np.tile(np.array(head.grid, np.uint16), (len(head.cells), 1))
    return cloud_fields(header, columns)


def tensors_from_message(
    message: PointCloud2, expected_grid: tuple[int, int]
) -> Tensors | SparseTensors:
    """Return a head's tensors, as views into the message.

    Args:
        message: The dense or the sparse form of `tensor_fields`.
        expected_grid: The rows and columns of a sparse head with no cells, which cannot tell them.
    """
    cloud = cloud_from_message(message)
    names = cloud.dtype.names or ()
    by_channel = {name: np.atleast_2d(cloud[name].T) for name in names}
    if "cell" not in names:
        return {
            name: t.reshape(len(t), message.height, message.width) for name, t in by_channel.items()
        }
    return _sparse_tensors(by_channel, expected_grid)


def _sparse_tensors(
    by_channel: dict[str, np.ndarray], expected_grid: tuple[int, int]
) -> SparseTensors:
    places = [by_channel.pop(name, np.zeros((0, 0))) for name in ("cell", "grid")]
    if any(len(place) != 2 or place.dtype.kind != "u" for place in places):
        raise InputError("sparse tensors need the fields cell and grid, each two UINT16")
    cell, grid = (place.astype(np.int64, order="C") for place in places)
    if (cell >= grid).any() or (grid != grid[:, :1]).any():
        raise InputError("sparse tensors must all have the same grid, and their cell inside it")
    rows, columns = grid[:, 0].tolist() if grid.size else expected_grid
    cells = cell[0] * columns + cell[1]
    if (cells[1:] < cells[:-1]).any():
        order = cells.argsort()
        cells = cells[order]
        by_channel = {name: t[:, order] for name, t in by_channel.items()}
    return SparseTensors(by_channel, cells, (rows, columns))
