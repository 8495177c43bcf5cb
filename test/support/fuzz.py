"""Seeded inputs that are malformed or unusual. LIDAR_FUZZ sets how many of each are tried."""

import os

import numpy as np

from lidar_detection_py.detection.decode.heads import CHANNELS
from lidar_detection_py.messages import clouds, geometry

COUNT = int(os.environ.get("LIDAR_FUZZ", 400))
NUMBERS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    1e-40,
    1e-3,
    100.0,
    1e9,
    -1e19,
    3e38,
    1e300,
    np.nan,
    np.inf,
    -np.inf,
]
FRAMES = ["base_link", "/base_link", "map", "odom", "lidar", "", "ünï <b>"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def spoil(rng, array):
    array = np.array(array, pick(rng, ["f4", "f4", "f8"]))
    with np.errstate(over="ignore"):
        for _ in range(rng.integers(3)):
            array[rng.random(array.shape) < pick(rng, [0.001, 0.05, 0.5, 1])] = pick(rng, NUMBERS)
    return array


def header(rng, index):
    stamp = pick(rng, [index * 10**8] * 5 + [0, 2**31 * 10**9 - 1, int(rng.integers(10**12))])
    return geometry.header(stamp, pick(rng, FRAMES[:1] * 20 + FRAMES))


def mangle(rng, fields):
    """Break a PointCloud2's description, or its bytes, or leave it."""
    for _ in range(rng.integers(3)):
        field, how = pick(rng, fields["fields"] or [{}]), rng.integers(8)
        if how == 0:
            name = pick(rng, ["width", "height", "point_step", "row_step"])
            fields[name] = pick(rng, [0, 1, 3, (fields[name] + 1) % 2**32, 2**31, 2**32 - 1])
        elif how == 1:
            field[pick(rng, ["offset", "count"])] = pick(rng, [0, 1, 2, 7, 1000, 2**32 - 1])
        elif how == 2:
            field["datatype"] = int(rng.integers(12))
        elif how == 3:
            field["name"] = pick(rng, ["", "x", "t", "cell", "heatmap_1", "reg_99", "hm", "é"])
        elif how == 4:
            fields["fields"] = [other for other in fields["fields"] if other is not field]
        elif how == 5:
            fields["data"] = fields["data"][: rng.integers(len(fields["data"]) + 1)]
        elif how == 6:
            fields["data"] = rng.integers(256, size=len(fields["data"]), dtype=np.uint8)
        else:
            fields["is_bigendian"] = True
    return fields


def cloud(rng, points, index):
    points = spoil(
        rng,
        points[: pick(rng, [0, 1, 3, 60, 10**6, 10**6])] * pick(rng, [1, 1, 1, 1e-3, (1, 1, 0)]),
    )
    columns = clouds.xyz_columns(points)
    if rng.random() < 0.5:
        times = np.linspace(0, 1, len(points)) * pick(rng, [0.1, -0.1, 1e8, 1e30]) + pick(
            rng, [0, 0, 1.7e9]
        )
        columns[pick(rng, [*clouds.TIME_FIELDS, "intensity"])] = spoil(rng, times)
    return mangle(rng, clouds.cloud_fields(header(rng, index), columns))


def tensors(rng, config, index):
    count, step = pick(rng, [0, 1, 40, 600]), pick(rng, [1, 1, 2])
    channels = {"heatmap": len(config.class_names)} | {
        name: c * step for name, c in CHANNELS.items()
    }
    columns = {name: rng.normal(size=(count, c)).astype("f4") for name, c in channels.items()}
    name = pick(rng, list(columns))
    columns[name] = spoil(rng, columns[name])
    cells = rng.choice(
        pick(rng, [1000, config.grid[0] * config.grid[1]]), count, replace=rng.random() < 0.1
    )
    columns["cell"] = np.column_stack(np.divmod(cells, config.grid[1])).astype("u2")
    columns["grid"] = np.tile(
        np.uint16(pick(rng, [config.grid] * 9 + [(65535, 65535)])), (count, 1)
    )
    return mangle(rng, clouds.cloud_fields(header(rng, index), columns))


def _pose(rng):
    numbers = spoil(rng, rng.normal(size=7))
    return geometry.vector(numbers[:3]), geometry.vector(numbers[3:])


def pose(rng, index):
    fields = dict(zip(("position", "orientation"), _pose(rng), strict=True))
    covariance = spoil(rng, np.eye(6).ravel()).astype(float)
    return {"header": header(rng, index), "pose": {"pose": fields, "covariance": covariance}}


def imu(rng, index):
    turn_rate = geometry.vector(spoil(rng, rng.normal(size=3)))
    return {"header": header(rng, index), "angular_velocity": turn_rate}


def tf(rng, index):
    entry = {
        "header": header(rng, index) | {"frame_id": pick(rng, FRAMES)},
        "child_frame_id": pick(rng, FRAMES),
        "transform": dict(zip(("translation", "rotation"), _pose(rng), strict=True)),
    }
    return {"transforms": [entry]}


def corrupt(rng, data):
    """Cut a file short, overwrite some of its bytes, or change a number in it."""
    data, how = bytearray(data), rng.integers(4)
    at = rng.integers(min(len(data), pick(rng, [200, 10**9])))
    if how == 0:
        return data[:at]
    data[at : at + rng.integers(5)] = pick(
        rng, [b"", b"\0", b"-", b"nan", b"99999999", b"\n", b"[", b"\xff\xfe", b": "]
    )
    return data
