"""PLY files with the headers and rows that `pcl_pcd2ply` 1.13 writes."""

import struct

import numpy as np
import pytest

from lidar_detection_py.clouds import read_fields, read_points
from lidar_detection_py.core.errors import InputError

POINTS = np.arange(60, dtype="f4").reshape(20, 3) + 0.5
XYZ = ["float x", "float y", "float z"]
COLOURS = ["uchar red", "uchar green", "uchar blue"]


def write(path, encoding, properties, body):
    lines = ["ply", f"format {encoding} 1.0", "comment PCL generated", "element vertex 20"]
    lines += [f"property {each}" for each in properties]
    lines += ["element face 0", "element camera 1"]
    lines += ["property int viewportx", "property int viewporty", "property float k1"]
    camera = b"20 1 0\n" if encoding == "ascii" else struct.pack("<iif", 20, 1, 0)
    path.write_bytes("\n".join([*lines, "end_header\n"]).encode() + body + camera)
    return path


@pytest.mark.parametrize(
    ("properties", "cells"),
    [
        (["list uint uchar _", "float intensity", "list uint uchar _"], "4 0 0 0 0 7 2 0 0"),
        (["float _", "float intensity", "float _"], "0 7 0"),
        ([*COLOURS, "float intensity"], "4285295977 7"),
        ([*COLOURS, "float intensity"], "1 2 3 7"),
    ],
)
def test_ascii_rows(tmp_path, properties, cells):
    body = "".join(f"{x} {y} {z} {cells}\n" for x, y, z in POINTS).encode()
    fields = read_fields(write(tmp_path / "a.ply", "ascii", XYZ + properties, body))
    np.testing.assert_array_equal(fields["positions"], POINTS, strict=True)
    assert (fields["intensity"] == 7).all()
    assert fields.keys() <= {"positions", "intensity", "red", "green", "blue"}


@pytest.mark.parametrize(
    ("properties", "size", "lost"),
    [
        (["float _"], 0, ""),
        (["float _", "float intensity", "float _"], 4, "intensity"),
        (COLOURS, 4, "red, green, blue"),
        (["float nx", "float ny", "float nz"], 24, "nx, ny, nz"),
    ],
)
def test_binary_rows_whole_and_cut(tmp_path, caplog, properties, size, lost):
    body = b"".join(point.tobytes() + b"\7" * size for point in POINTS)
    path = write(tmp_path / "a.ply", "binary_little_endian", XYZ + properties, body)
    fields = read_fields(path)
    assert fields.keys() == {"positions"}
    np.testing.assert_array_equal(fields["positions"], POINTS, strict=True)
    assert caplog.text.strip().rpartition(": ")[2] == lost

    # A cut of exactly the surplus would leave a file that is as its header says.
    data = path.read_bytes()
    for missing in (21, 40, 41, 260):
        path.write_bytes(data[:-missing])
        with pytest.raises(InputError, match=r"cut short|does not match"):
            read_points(path)


def test_positions_after_a_misdeclared_field_are_refused(tmp_path):
    body = b"".join(b"\7" * 4 + point.tobytes() for point in POINTS)
    path = write(tmp_path / "a.ply", "binary_little_endian", COLOURS + XYZ, body)
    with pytest.raises(InputError, match="PCL writes some fields wrongly"):
        read_points(path)
