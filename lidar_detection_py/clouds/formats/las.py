"""Survey files, LAS and LAZ, through laspy. The positions are float64 metres."""

import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
import pyproj

from lidar_detection_py.clouds.formats.fields import AXES, Fields, Request, gather
from lidar_detection_py.core.errors import InputError

_log = logging.getLogger(__name__)

_ROW = np.dtype([*((axis, "f8") for axis in AXES), ("intensity", "u2")])
_BLOCK_POINTS = 200_000
_DAMAGE = (laspy.LaspyException, lazrs.LazrsError, ValueError, OverflowError, struct.error)

# GeoTIFF's keys and values, in which LAS before 1.4 states its coordinate system.
_MODEL_TYPE, _LINEAR_UNIT, _VERTICAL_SYSTEM, _VERTICAL_UNIT = 1024, 3076, 4096, 4099
_PROJECTED, _GEOGRAPHIC, _GEOCENTRIC = 1, 2, 3
_METRES_PER_UNIT = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}


def read(path: Path, request: Request) -> Fields:
    with path.open("rb") as file:
        try:
            _check_record_counts(file)
            # The parallel back end sizes its buffers by a table that it does not check.
            reader = laspy.LasReader(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs)
            header = reader.header
            request.check_count(header.point_count)
            _check_size(file, header)
            units = _metres_per_unit(header)
            fields = gather(_blocks(reader), _ROW, header.point_count, request)
        except InputError:
            raise
        except BaseException as error:
            # A panic in lazrs arrives as a class that cannot be imported, and is no Exception.
            if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
                raise
            raise InputError(f"it is malformed or cut short: {error}") from None
    if units != (1, 1):
        _log.warning("%s is not in metres: x and y are scaled by %g, and z by %g", path, *units)
        fields["positions"] *= (units[0], units[0], units[1])
    return fields


def _blocks(reader: laspy.LasReader) -> Iterator[np.ndarray]:
    for points in reader.chunk_iterator(_BLOCK_POINTS):
        block = np.empty(len(points), _ROW)
        for name in (*AXES, "intensity"):
            with np.errstate(invalid="ignore", over="ignore"):
                block[name] = points[name]
        yield block


def _number_at(file: BinaryIO, offset: int, code: str) -> int:
    """Read one number, and leave the file where it stood."""
    return struct.unpack(code, os.pread(file.fileno(), struct.calcsize(code), offset))[0]


def _check_record_counts(file: BinaryIO) -> None:
    """laspy would go on making as many metadata records as a damaged header states."""
    if file.read(4) != b"LASF":
        raise InputError("it does not start with LASF, as LAS and LAZ files do")
    file.seek(0)
    size = os.fstat(file.fileno()).st_size
    if _number_at(file, 100, "<I") * 54 > min(size, _number_at(file, 96, "<I")):
        raise InputError("its header is malformed: there is no room for its records")
    if _number_at(file, 25, "<B") < 4:  # the minor version
        return
    end = _number_at(file, 235, "<Q")
    for _ in range(_number_at(file, 243, "<I")):
        end += 60 + _number_at(file, end + 20, "<Q")
        if end > size:
            raise InputError("it is cut short in the records after its points")


def _check_size(file: BinaryIO, header: laspy.LasHeader) -> None:
    size = os.fstat(file.fileno()).st_size
    start = header.offset_to_point_data
    if not header.are_points_compressed:
        present = max(size - start, 0) // header.point_format.size
        if present < header.point_count:
            raise InputError(
                f"it is cut short: {present:,} of {header.point_count:,} points are there"
            )
    elif header.point_count:
        # lazrs aborts the process if it cannot allocate the table of chunks.
        table = _number_at(file, start, "<q")
        if table == -1:  # it was written to a stream
            table = _number_at(file, size - 8, "<q")
        if not start < table <= size - 8 or _number_at(file, table + 4, "<I") > size:
            raise InputError("it is cut short or damaged: its table of chunks is not there")


def _metres_per_unit(header: laspy.LasHeader) -> tuple[float, float]:
    """Return the horizontal and the vertical unit. A file that states none is in metres."""
    keys = {
        key.id: key.value_offset
        for directory in header.vlrs.get("GeoKeyDirectoryVlr")
        for key in directory.geo_keys
    }
    try:
        crs = header.parse_crs()
    except pyproj.exceptions.CRSError:
        _log.warning("The coordinate system of a LAS file is unknown, and is taken to be in metres")
        crs = None
    if crs and crs.is_geographic and keys.get(_MODEL_TYPE) == _PROJECTED:
        crs = None  # a projection of the user's own, of which laspy gives only the datum

    is_global = crs and (crs.is_geographic or crs.is_geocentric)
    if is_global or keys.get(_MODEL_TYPE) in (_GEOGRAPHIC, _GEOCENTRIC):
        raise InputError(
            "its coordinates are degrees, or measured from the Earth's centre; project it to "
            "metres with z up, such as UTM, for example with pdal translate"
        )
    factors = [axis.unit_conversion_factor for axis in crs.axis_info] if crs else [1.0]
    horizontal = _METRES_PER_UNIT.get(keys.get(_LINEAR_UNIT, 0), factors[0])
    vertical = factors[2] if len(factors) == 3 else horizontal
    if str(keys.get(_VERTICAL_SYSTEM)) in pyproj.get_codes("EPSG", "VERTICAL_CRS"):
        vertical = pyproj.CRS.from_epsg(keys[_VERTICAL_SYSTEM]).axis_info[0].unit_conversion_factor
    return horizontal, _METRES_PER_UNIT.get(keys.get(_VERTICAL_UNIT, 0), vertical)
