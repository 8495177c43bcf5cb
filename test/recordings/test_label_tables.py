import tracemalloc

import numpy as np
import pytest

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.recordings import tables
from lidar_detection_py.recordings.labels import read_objects

HEADER = "scan,class,x,y,z,length,width,height,yaw\n"


def read(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text, "utf-8", newline="")
    return read_objects(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "000012,Car,1.5,-2,0,4,2,1,0.5",
        HEADER + ",,-,-,-,-,-,-,-\r12.0, car ,1.5,\N{MINUS SIGN}2,0,4,2,1,5e-1,\r",
        "Labels of 3 May\n\n" + HEADER.replace(",", ";") + "12;Car;1,5;-2;0;4;2;1;0,5\n;;;\n",
        "frame label x y z dx dy dz heading\nvelodyne/000012.bin Car 1.5 -2 0 4 2 1 0.5",
        'Note\tType\tL\tW\tH\tcx\tcy\tcz\tyaw_deg\tFile\n"a\nb"\tCar\t4\t2\t1\t1.5\t-2\t0\t'
        "28.64789\t12.pcd",
        "timestamp_ns,category,length_m,width_m,height_m,qw,qx,qy,qz,tx_m,ty_m,tz_m\n"
        "12,CAR,4,2,1,0.9689124,0,0,0.247404,1.5,-2,0",
        f"#{HEADER}12,Car,1.5,-2,0,4,2,1,0.5",
    ],
)
def test_every_form_gives_the_same_box(tmp_path, text):
    objects = read(tmp_path, text)
    assert (objects.scans.tolist(), objects.classes.tolist()) == (["12"], ["CAR"])
    np.testing.assert_allclose(objects.boxes, [[1.5, -2, 0, 4, 2, 1, 0.5]], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "1,Car,n/a,0,0,4,2,1,0", "line 2 .* x is 'n/a'"),
        (HEADER + "1,Car,1,5,0,0,4,2,1,0", "line 2 .* has 10 cells, not 9"),
        (HEADER + "Total,,1,0,0,4,2,1,0", "line 2 .* name the class"),
        (HEADER + '1,Car,1,0,0,4,2,1,"0\n2,Car,1,0,0,4,2,1,0', "a stray quote"),
        (HEADER.replace("yaw", "rotation_y"), "no column 'yaw'"),
        ("1,Car,1,0,0,4,2,1,0", "its header needs scan,class"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("name", ["#1", "=1+1", "'=1", "-a"])
def test_our_own_text_comes_back(tmp_path, name):
    (tmp_path / "a.csv").write_text(f"scan,stamp,state,score\n{tables.as_text(name)},0.1,,\n")
    (row,) = tables.read_table(tmp_path / "a.csv", ("scan", "stamp", "state", "score"))
    assert row == {"scan": name, "stamp": "0.1", "state": "", "score": ""}


def test_memory_is_in_proportion_to_the_table(tmp_path):
    row = "{:06d},CAR,12.3456,-12.3456,-0.5000,4.1000,1.8000,1.5000,0.1234\n"
    path = tmp_path / "objects.csv"
    path.write_text(HEADER + "".join(row.format(i // 50) for i in range(20_000)))
    tracemalloc.start()
    objects = read_objects(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(objects.boxes) == 20_000
    assert peak < 2.5 * path.stat().st_size
