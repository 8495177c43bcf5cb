"""PointCloud2, in whatever layout a driver sends it."""

import functools
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from lidar_detection_py.clouds import MAX_POINTS
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages.geometry import Fields

TIME_FIELDS = ("time", "t", "timestamp", "time_stamp", "offset_time")
LIVOX_ADVICE = "set livox_ros_driver2's xfer_format to 0, so that it publishes PointCloud2"

_DATATYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], start=1))
_LONGEST_SWEEP = 1.5  # seconds


def cloud_from_message(message: Any) -> np.ndarray:
    """Return every point as a flat, read-only structured array: a view, unless rows are padded."""
    fields = tuple([(f.name, f.offset, f.datatype, f.count) for f in message.fields])
    if not message.width * message.height:
        fields = fields if message.point_step else ()
        return np.zeros(0, _dtype_of(fields, message.point_step, message.is_bigendian))
    rows = _rows_of(message)
    return rows.view(_dtype_of(fields, message.point_step, message.is_bigendian))[:, 0]


def points_from_message(message: Any) -> np.ndarray:
    """Return the (N, 3) points that are finite and not (0, 0, 0)."""
    points = xyz_of(cloud_from_message(message))
    return points[np.isfinite(points).all(axis=1) & points.any(axis=1)]


def xyz_of(cloud: np.ndarray) -> np.ndarray:
    """Return (N, 3) floats for every point, as a view where the layout allows."""
    if not len(cloud):
        return np.zeros((0, 3), np.float32)
    for name in "xyz":
        if single_field(cloud, name) is None:
            raise InputError(
                f"the cloud has no {name} field of one number among {cloud.dtype.names}"
            )
    dtype = np.result_type(np.float32, *(cloud.dtype[name] for name in "xyz"))
    return structured_to_unstructured(cloud[["x", "y", "z"]], dtype)


def single_field(cloud: np.ndarray, *names: str) -> np.ndarray | None:
    """Return the first of these fields that the cloud has, with one number for each point."""
    present = (name for name in names if name in (cloud.dtype.names or ()))
    return next((cloud[name] for name in present if not cloud.dtype[name].shape), None)


def point_times(cloud: np.ndarray, stamp: float) -> np.ndarray | None:
    """Return each point's seconds after the stamp, or None if the cloud does not tell.

    Drivers differ in unit and origin under the same name, so both follow from the values.
    """
    field = single_field(cloud, *TIME_FIELDS)
    if field is None or not len(field):
        return None
    times = field.astype(np.float64)
    first, last = np.fmin.reduce(times), np.fmax.reduce(times)
    if first == 0 and last > 2**32:  # a time since an epoch, left blank for non-returns
        times[times == 0] = np.nan
        first = np.fmin.reduce(times)
    if not np.isfinite([first, last]).all() or first == last:
        return None
    unit = next((u for u in (1, 1e-3, 1e-6, 1e-9) if (last - first) * u <= _LONGEST_SWEEP), None)
    if unit is None or (
        field.dtype.kind == "f" and np.spacing(field.dtype.type(last)) > (last - first) / 20
    ):
        return None
    origins = (o for o in (0, stamp / unit) if max(last - o, o - first) * unit <= _LONGEST_SWEEP)
    times -= next(origins, first)  # on the sensor's own clock, the sweep starts at the stamp
    return np.multiply(times, unit, dtype=np.float32)


def cloud_fields(header: Fields, columns: dict[str, np.ndarray], height: int = 1) -> Fields:
    """Return a PointCloud2 of named columns, each of shape (N,) or (N, count)."""
    dtype = np.dtype(
        [(name, c.dtype.newbyteorder("<"), c.shape[1:]) for name, c in columns.items()]
    )
    cloud = np.empty(len(next(iter(columns.values()))), dtype)
    fields, codes = [], {kind: code for code, kind in _DATATYPES.items()}
    for name, column in columns.items():
        cloud[name], (_, offset, *_) = column, dtype.fields[name]  # type: ignore[index]
        count, code = int(np.prod(column.shape[1:])), codes[column.dtype.str[1:]]
        fields.append({"name": name, "offset": offset, "datatype": code, "count": count})
    return _cloud(header, fields, cloud.view(np.uint8).reshape(-1, dtype.itemsize), height)


def xyz_columns(points: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip("xyz", points.T, strict=True))


def some_points(message: Any, header: Fields, keep: np.ndarray) -> Fields:
    """Return a PointCloud2 of the kept points, byte for byte."""
    names = ("name", "offset", "datatype", "count")
    fields = [{name: getattr(field, name) for name in names} for field in message.fields]
    rows = _rows_of(message)[keep] if len(keep) else np.zeros((0, message.point_step), np.uint8)
    return _cloud(header, fields, rows) | {"is_bigendian": bool(message.is_bigendian)}


def _cloud(header: Fields, fields: list[Fields], rows: np.ndarray, height: int = 1) -> Fields:
    width, step = len(rows) // height, rows.shape[1]
    shape = {"height": height, "width": width, "point_step": step, "row_step": width * step}
    return {"header": header, "fields": fields, "data": rows.reshape(-1), **shape}


def _rows_of(message: Any) -> np.ndarray:
    height, width, step = int(message.height), int(message.width), int(message.point_step)
    if height * width > MAX_POINTS:
        raise InputError(
            f"the cloud has {height * width:,} points, and the limit is {MAX_POINTS:,}"
        )
    # Some drivers leave row_step unset.
    row_step = max(int(message.row_step), width * step) if height > 1 else width * step
    data, needed = np.frombuffer(message.data, np.uint8), (height - 1) * row_step + width * step
    if not step or len(data) < needed:
        raise InputError(
            f"the cloud's data has {len(data)} bytes, but {height} x {width} points with a "
            f"point_step of {step} need {needed or 'more'}"
        )
    rows = np.ndarray((height, width, step), np.uint8, data, 0, (row_step, step, 1)).reshape(
        -1, step
    )
    rows.flags.writeable = False
    return rows


@functools.lru_cache(maxsize=16)
def _dtype_of(
    fields: tuple[tuple[str, int, int, int], ...], step: int, big_endian: bool
) -> np.dtype:
    layout: dict[str, tuple[Any, int]] = {}
    for name, offset, datatype, count in fields:
        if name in ("", "_"):  # PCL's padding
            continue
        if datatype not in _DATATYPES or name in layout:
            raise InputError(f"the cloud's field {name!r} comes twice or has an unknown datatype")
        element = np.dtype(_DATATYPES[datatype]).newbyteorder(">" if big_endian else "<")
        if offset + element.itemsize * max(count, 1) > step:
            raise InputError(f"the cloud's field {name!r} ends past its point_step of {step}")
        layout[name] = (element, (count,)) if count > 1 else element, offset
    formats, offsets = [kind for kind, _ in layout.values()], [at for _, at in layout.values()]
    return np.dtype(
        {"names": list(layout), "formats": formats, "offsets": offsets, "itemsize": step}
    )
