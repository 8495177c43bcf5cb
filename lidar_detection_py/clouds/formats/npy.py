"""NumPy's files: a matrix whose rows start with x, y, z, or a structured array that names them."""

import tokenize
from pathlib import Path

import numpy as np

from lidar_detection_py.clouds.formats.fields import AXES, Fields, Request, allocate, gather
from lidar_detection_py.core.errors import InputError


def read(path: Path, request: Request) -> Fields:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # nothing is read yet, nor unpickled
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(f"it is cut short, or is no array of numbers: {error}") from None

    if array.dtype.names:
        request.check_count(array.size)
        return gather([array.reshape(-1)], array.dtype, array.size, request)

    if array.dtype.kind not in "fiu":
        raise InputError("it must hold one array of numbers")
    if array.ndim != 2 or array.shape[1] < 3:
        raise InputError(f"its shape must be (N, 3) or wider, not {array.shape}")
    if len(array) <= 6 and array.shape[1] > 64:
        raise InputError(f"its shape is {array.shape}; transpose it, so that each row is a point")
    request.check_count(len(array))
    names = [*AXES, "intensity"][: array.shape[1]]
    fields, views = allocate(len(array), dict.fromkeys(names, array.dtype), request)
    for name, view in views.items():
        view[:] = array[:, names.index(name)]
    return fields
