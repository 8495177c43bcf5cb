"""PointCloud2, in whatever layout a driver sends it."""

import functools
import math

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from lidar_detection_py.clouds import MAX_POINTS
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages.geometry import Fields
from lidar_detection_py.messages.protocols import PointCloud2

TIME_FIELDS = ("time", "t", "timestamp", "time_stamp", "offset_time")
LIVOX_ADVICE = "set livox_ros_driver2's xfer_format to 0, so that it publishes PointCloud2"

# PointField's datatype codes.
_DATATYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], start=1))
_CODES = {kind: code for code, kind in _DATATYPES.items()}
_PLAIN_XYZ = np.dtype((np.float32, 3))
_LONGEST_SWEEP = 1.5  # seconds
_TIME_UNITS = (1, 1e-3, 1e-6, 1e-9)  # seconds


def cloud_from_message(message: PointCloud2) -> np.ndarray:
    """Return every point as a flat, read-only structured array: a view, unless rows are padded.

    Raises:
        InputError: The message contradicts itself, or has too many points.
    """
    fields = tuple([(f.name, f.offset, f.datatype, f.count) for f in message.fields])
    if not message.width * message.height:
        fields = fields if message.point_step else ()
        return np.zeros(0, _dtype_of(fields, message.point_step, message.is_bigendian))
    rows = _rows_of(message)
    return rows.view(_dtype_of(fields, message.point_step, message.is_bigendian))[:, 0]


def points_from_message(message: PointCloud2) -> np.ndarray:
    """Return the (N, 3) points that are finite and not (0, 0, 0)."""
    points = xyz_of(cloud_from_message(message))
    return points[np.isfinite(points).all(axis=1) & points.any(axis=1)]


def xyz_of(cloud: np.ndarray) -> np.ndarray:
    """Return (N, 3) floats for every point of a structured array, as a view where possible."""
    if not len(cloud):
        return np.zeros((0, 3), np.float32)
    if _has_plain_xyz(cloud.dtype):  # the usual layout, for which the general way is slow
        return cloud.getfield(_PLAIN_XYZ)
    for name in "xyz":
        if single_field(cloud, name) is None:
            fields = ", ".join(cloud.dtype.names or ())
            raise InputError(
                f"the cloud has no {name} field of one number; its fields are {fields}"
            )
    dtype = np.result_type(np.float32, *(cloud.dtype[name] for name in "xyz"))
    return structured_to_unstructured(cloud[["x", "y", "z"]], dtype)


def _has_plain_xyz(dtype: np.dtype) -> bool:
    """Return whether each point starts with x, y and z as float32."""
    if not dtype.fields:
        return False
    places = [dtype.fields.get(name) for name in "xyz"]
    return places == [(np.float32, 0), (np.float32, 4), (np.float32, 8)]


def single_field(cloud: np.ndarray, *names: str) -> np.ndarray | None:
    """Return the first of these fields that the cloud has, with one number for each point."""
    for name in names:
        if name in (cloud.dtype.names or ()) and not cloud.dtype[name].shape:
            return cloud[name]
    return None


def point_times(cloud: np.ndarray, stamp: float) -> np.ndarray | None:
    """Return each point's seconds after the stamp, or None if the cloud does not tell.

    Drivers differ in unit and origin under the same field name, so both follow from the values.

    Args:
        cloud: A structured array, as from `cloud_from_message`.
        stamp: The header's stamp, in seconds.
    """
    field = single_field(cloud, *TIME_FIELDS)
    if field is None or not len(field):
        return None
    times = field.copy()  # the one pass over the whole cloud
    first = float(np.fmin.reduce(times))
    last = float(np.fmax.reduce(times))
    if first == 0 and last > 2**32:  # a time since an epoch, left blank for non-returns
        times = np.where(times == 0, np.nan, times.astype(np.float64))
        first = float(np.fmin.reduce(times))
    if not (math.isfinite(first) and math.isfinite(last)) or first == last:
        return None
    span = last - first
    unit = next((unit for unit in _TIME_UNITS if span * unit <= _LONGEST_SWEEP), None)
    is_too_coarse = field.dtype.kind == "f" and np.spacing(field.dtype.type(last)) > span / 20
    if unit is None or is_too_coarse:
        return None
    if origin := _time_origin(first, last, stamp / unit, _LONGEST_SWEEP / unit):
        times = np.subtract(times, origin, dtype=np.float64)
    return np.multiply(times, unit, dtype=np.float32)


def _time_origin(first: float, last: float, stamp: float, longest_sweep: float) -> float:
    """Return the point time that corresponds to the stamp. All values are in the field's unit."""

    def distance_to_sweep(origin: float) -> float:
        return max(first - origin, origin - last, 0)

    # Soon after a clock starts, as in a simulation, times could be relative or absolute. The stamp
    # is in or next to the sweep, so the nearer origin is right. A near tie goes to relative times.
    origin = 0.0
    if distance_to_sweep(stamp) < distance_to_sweep(0) - (last - first) / 10:
        origin = stamp
    if max(last - origin, origin - first) <= longest_sweep:
        return origin
    return first  # on the sensor's own clock, the sweep starts at the stamp


def cloud_fields(header: Fields, columns: dict[str, np.ndarray], height: int = 1) -> Fields:
    """Return a PointCloud2 of named columns, each of shape (N,) or (N, count)."""
    layout = [
        (name, column.dtype.newbyteorder("<"), column.shape[1:]) for name, column in columns.items()
    ]
    count = len(next(iter(columns.values())))
    cloud = np.empty(count, layout)
    for name, column in columns.items():
        cloud[name] = column
    return packed_cloud_fields(header, cloud, height)


def packed_cloud_fields(
    header: Fields, cloud: np.ndarray, height: int = 1, is_bigendian: bool = False
) -> Fields:
    """Return a PointCloud2 whose data is a view of a contiguous structured array."""
    fields = []
    for name, (dtype, offset, *_) in (cloud.dtype.fields or {}).items():
        code = _CODES[dtype.base.str[1:]]
        count = math.prod(dtype.shape)
        fields.append({"name": name, "offset": offset, "datatype": code, "count": count})
    rows = cloud.view(np.uint8).reshape(-1, cloud.dtype.itemsize)
    return _cloud_of_rows(header, fields, rows, height, is_bigendian)


def xyz_columns(points: np.ndarray) -> dict[str, np.ndarray]:
    """Return (N, 3) points as columns for `cloud_fields`."""
    return dict(zip("xyz", points.T, strict=True))


def some_points(message: PointCloud2, header: Fields, keep: np.ndarray) -> Fields:
    """Return a PointCloud2 of the points where the mask `keep` is true, byte for byte."""
    names = ("name", "offset", "datatype", "count")
    fields = [{name: getattr(field, name) for name in names} for field in message.fields]
    rows = _rows_of(message) if len(keep) else np.zeros((0, message.point_step), np.uint8)
    rows = rows.compress(keep, axis=0)  # several times as fast as rows[keep]
    return _cloud_of_rows(header, fields, rows, 1, bool(message.is_bigendian))


def _cloud_of_rows(
    header: Fields, fields: list[Fields], rows: np.ndarray, height: int, is_bigendian: bool
) -> Fields:
    count, point_step = rows.shape
    width = count // height
    return {
        "header": header,
        "height": height,
        "width": width,
        "fields": fields,
        "is_bigendian": is_bigendian,
        "point_step": point_step,
        "row_step": width * point_step,
        "data": rows.reshape(-1),
    }


def _rows_of(message: PointCloud2) -> np.ndarray:
    """Return the bytes of each point, of shape (N, point_step)."""
    height = int(message.height)
    width = int(message.width)
    step = int(message.point_step)
    if height * width > MAX_POINTS:
        raise InputError(
            f"the cloud has {height * width:,} points, and the limit is {MAX_POINTS:,}"
        )
    # Some drivers leave row_step unset.
    row_step = max(int(message.row_step), width * step) if height > 1 else width * step
    data = np.frombuffer(message.data, np.uint8)
    needed = (height - 1) * row_step + width * step
    if not step or len(data) < needed:
        raise InputError(
            f"the cloud's data has {len(data)} bytes, but {height} x {width} points with a "
            f"point_step of {step} need {needed or 'more'}"
        )
    grid = np.ndarray((height, width, step), np.uint8, data, strides=(row_step, step, 1))
    rows = grid.reshape(-1, step)
    rows.flags.writeable = False
    return rows


@functools.lru_cache(maxsize=16)
def _dtype_of(
    fields: tuple[tuple[str, int, int, int], ...], step: int, is_bigendian: bool
) -> np.dtype:
    if step >= 2**31:
        raise InputError(f"the cloud's point_step of {step} is too large")
    names: list[str] = []
    formats: list[np.dtype] = []
    offsets: list[int] = []
    for name, offset, datatype, count in fields:
        if name in ("", "_"):  # PCL's padding
            continue
        if datatype not in _DATATYPES or name in names:
            raise InputError(f"the cloud's field {name!r} comes twice or has an unknown datatype")
        element = np.dtype(_DATATYPES[datatype]).newbyteorder(">" if is_bigendian else "<")
        if offset + element.itemsize * max(count, 1) > step:
            raise InputError(f"the cloud's field {name!r} ends past its point_step of {step}")
        names.append(name)
        formats.append(np.dtype((element, (count,))) if count > 1 else element)
        offsets.append(offset)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": step})
