"""Every format gives the right points, or a refusal that names the file and the cause."""

import contextlib
import resource
import tracemalloc

import fuzz
import laspy
import numpy as np
import plyfile
import pyproj
import pytest
import sample_files
from laspy.vlrs.known import GeoKeyEntryStruct

from lidar_detection_py.clouds import files, read_fields, read_points, write_pcd
from lidar_detection_py.clouds.formats import lzf
from lidar_detection_py.core.errors import InputError

PCD_ENCODINGS = ["ascii", "binary", "binary_compressed"]


@pytest.fixture
def points(rng):
    return rng.uniform((-40, -40, -2), (40, 40, 2), (200, 3)).round(3)


def xyz_columns(points):
    return [(axis, points[:, [i]]) for i, axis in enumerate("xyz")]


def write_las(path, points, crs=None, version="1.2", keys=None):
    header = laspy.LasHeader(version=version, point_format=6 if version == "1.4" else 1)
    header.scales = [0.001] * 3
    header.offsets = points.min(axis=0).round()
    if crs:
        header.add_crs(pyproj.CRS(crs))
    if keys:
        (directory,) = header.vlrs.get("GeoKeyDirectoryVlr")
        directory.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in keys.items()]
        directory.geo_keys_header.number_of_keys = len(keys)
    data = laspy.LasData(header)
    data.xyz = points
    data.write(path)


def check_whole_and_cut(path, data, columns, rng):
    path.write_bytes(data)
    expected = {name: v[:, 0] for name, v in columns if v.shape[1] == 1 and name != "_"}
    positions = np.column_stack([expected.pop(axis) for axis in "xyz"])
    expected["positions"] = positions if positions.dtype.kind == "f" else positions.astype(float)
    fields = read_fields(path)
    assert fields.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(fields[name], values, strict=True)
    np.testing.assert_array_equal(read_points(path), positions)

    # Text that lacks only the last digit of a whole number is a valid file.
    last_number = len(data) - len(data.split()[-1]) - 1
    is_text = b"ascii" in data[:400]
    end = last_number if is_text and b"." not in data[last_number:] else len(data) - 1
    for length in (end - 1, *rng.integers(end, size=6)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=path.name):
            read_points(path)


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
def test_pcds_of_random_layouts(tmp_path, rng, encoding):
    for _ in range(40):
        height = rng.choice([1, 4])
        columns = sample_files.random_columns(
            rng,
            height * rng.integers(10, 30),
            sample_files.PCD_TYPES,
            (0, 1, 1, 3),
            rng.integers(5),
        )
        data = sample_files.pcd(columns, encoding, height, stores_padding=rng.random() < 0.5)
        check_whole_and_cut(tmp_path / "a.pcd", data, columns, rng)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_plys_of_random_layouts(tmp_path, rng, encoding):
    for _ in range(40):
        types = list(sample_files.PLY_TYPES)
        columns = sample_files.random_columns(rng, rng.integers(10, 60), types)
        check_whole_and_cut(tmp_path / "a.ply", sample_files.ply(columns, encoding), columns, rng)


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_a_header_that_disagrees_with_the_data_is_refused(tmp_path, points, encoding):
    path, data = tmp_path / "a.pcd", sample_files.pcd(xyz_columns(points), encoding)
    wider = sample_files.pcd([*xyz_columns(points), ("i", points[:, :1])], encoding)
    for wrong in [
        data.replace(b"POINTS 200", b"POINTS 150"),
        wider.partition(b"DATA")[0] + b"DATA" + data.partition(b"DATA")[2],
        data.partition(b"DATA")[0] + b"DATA" + wider.partition(b"DATA")[2],
    ]:
        path.write_bytes(wrong)
        with pytest.raises(InputError, match=r"header|cut short"):
            read_points(path)


def test_old_headers_commas_and_pcls_trailing_zeros(tmp_path, points):
    path, single = tmp_path / "a.pcd", points.astype(np.float32)
    rows = "\r\n".join(",".join(map(str, point)) for point in points)
    for data in [
        b"# .PCD v.5\r\nCOLUMNS x y z\r\nPOINTS 200\r\nDATA ascii\r\n" + rows.encode(),
        b"FIELDS x y z\rPOINTS 200\rDATA ascii\r" + rows.replace("\n", "").encode(),
        b"FIELDS X Y Z\nWIDTH 20\nHEIGHT 10\nDATA binary\n" + single.tobytes() + bytes(4000),
    ]:
        path.write_bytes(data)
        np.testing.assert_array_equal(read_points(path), single, strict=True)


def test_a_viewpoint_is_told_and_not_applied(tmp_path, points, caplog):
    for name, viewpoint in [("a.pcd", "0 0 0 1 0 0 0"), ("b.pcd", "5 0 0 0 0 0 1")]:
        data = sample_files.pcd(xyz_columns(points), "binary", viewpoint=viewpoint)
        (tmp_path / name).write_bytes(data)
        np.testing.assert_array_equal(read_points(tmp_path / name), points)
    (warning,) = caplog.messages
    assert "b.pcd has a VIEWPOINT" in warning


@pytest.mark.parametrize("options", [{}, {"compressed": True}, {"write_ascii": True}])
def test_open3ds_files_of_many_blocks_in_little_memory(open3d, tmp_path, rng, options):
    count = 50_000 if "write_ascii" in options else 1_000_000
    points = (rng.integers(-2000, 2000, (count, 3)) / 8).astype(np.float32)
    points[::1000, 1] = np.nan
    open3d.t.io.write_point_cloud(
        tmp_path / "a.pcd", open3d.t.geometry.PointCloud(points), **options
    )
    np.testing.assert_array_equal(
        read_points(tmp_path / "a.pcd"), np.delete(points, np.s_[::1000], 0)
    )
    tracemalloc.start()
    read_points(tmp_path / "a.pcd")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < points.nbytes + 6e6


@pytest.mark.parametrize("text", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_the_vertices_of_a_mesh(tmp_path, points, text, order):
    vertices = np.rec.fromarrays([*points.T, points[:, 0]], names="x,y,z,scalar_Intensity")
    faces = np.array([([0, 1, 2],)] * 3, [("vertex_indices", "i4", 3)])
    elements = [plyfile.PlyElement.describe(*e) for e in [(vertices, "vertex"), (faces, "face")]]
    plyfile.PlyData(elements[::order], text=text).write(tmp_path / "a.ply")
    fields = read_fields(tmp_path / "a.ply")
    np.testing.assert_array_equal(fields["positions"], points)
    np.testing.assert_array_equal(fields["intensity"], points[:, 0])


def test_nothing_compiles_after_the_warm_up(tmp_path, points):
    files.warm_up()
    signatures = list(lzf._decompress.signatures)
    (tmp_path / "a.pcd").write_bytes(sample_files.pcd(xyz_columns(points), "binary_compressed"))
    read_points(tmp_path / "a.pcd")
    assert len(signatures) == 1
    assert lzf._decompress.signatures == signatures


def test_plys_whose_header_does_not_match_their_rows_are_refused(tmp_path, points):
    path, colours = tmp_path / "a.ply", np.ones((200, 1), "u4")
    data = sample_files.ply([*xyz_columns(points), ("rgb", colours)], "binary_little_endian")
    data = data.replace(b"end_", b"element camera 1\nproperty float view_px\nend_") + b"1234"
    path.write_bytes(data)
    np.testing.assert_array_equal(read_points(path), points)
    for wrong in (b"uchar red\nproperty uchar green\nproperty uchar blue", b"list uint uchar _"):
        path.write_bytes(data.replace(b"uint rgb", wrong))
        with pytest.raises(InputError, match=r"malformed|does not match"):
            read_points(path)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(
    ("options", "units"),
    [
        ({}, 1),
        ({"crs": 32654}, 1),
        ({"crs": 2263}, 1200 / 3937),
        ({"crs": "EPSG:2263+5703", "version": "1.4"}, (1200 / 3937, 1200 / 3937, 1)),
        ({"crs": 32654, "keys": {1024: 1, 3072: 32654, 4096: 6360}}, (1, 1, 1200 / 3937)),
        ({"crs": 4269, "keys": {1024: 1, 2048: 4269, 3072: 32767, 3076: 9002}}, 0.3048),
    ],
)
def test_surveys_come_in_metres(tmp_path, points, caplog, name, options, units):
    surveyed = points + np.array([388_096, 3_948_996, 40])
    write_las(tmp_path / name, surveyed, **options)
    np.testing.assert_allclose(read_points(tmp_path / name), surveyed * units, rtol=0, atol=1e-6)
    assert ("not in metres" in caplog.text) == (units != 1)


@pytest.mark.parametrize("version", ["1.2", "1.4"])
def test_a_survey_in_degrees_is_refused(tmp_path, points, version):
    write_las(tmp_path / "a.las", points, 4326, version)
    with pytest.raises(InputError, match="degrees"):
        read_points(tmp_path / "a.las")


@pytest.mark.parametrize(
    ("name", "start", "row"),
    [
        ("a.xyz", "", "{x} {y} {z}\n"),
        ("a.xyz", "Site survey north\n\n", "  {x}\t{y}   {z} 0 0 1 \r\n"),
        ("a.pts", "200\n", "{x} {y} {z} -1200 10 20 30\n"),
        ("a.txt", "//X,Y,Z,Intensity\n200\n", "{x},{y},{z},3\n"),
        ("a.txt", "# z [m] x [m] y [m]\n", "{z} {x} {y}\r"),
        ("a.csv", ",x,y,z\n", "{i},{x},{y},{z}\n"),
        ("a.csv", "0,1,2\n", "{x},{y},{z}\n"),
        ("a.csv", ",0,1,2\n", "{i},{x},{y},{z}\n"),
        ("a.csv", "# TIMESTAMP (ns),X1 (m),Y1 (m),Z1 (m)\n", "5,{x},{y},{z}\n"),
        ("a.txt", "id pos_x pos_y pos_z\n", "{i} {x} {y} {z}\n"),
        ("a.xyzrgb", "", "{x} {y} {z} 1 0 0\n"),
        ("a.csv", '\ufeff"Name","Northing","Easting","Elevation"\r\n', '"P, {i}",{y},{x},{z}\r\n'),
        ("a.csv", "Survey;;;\nX;Y;Z;Note\n", "{x};{y};{z};\n;;;\n"),
        ("a.txt", "note\tx\ty\tz\n", "\t{x}\t{y}\t{z}\n"),
    ],
)
def test_text_as_tools_and_spreadsheets_save_it(tmp_path, points, name, start, row):
    rows = "".join(row.format(i=i, x=x, y=y, z=z) for i, (x, y, z) in enumerate(points))
    for body in [rows] if "," in row else [rows, rows.replace(".", ",")]:
        (tmp_path / name).write_bytes((start + body).encode())
        np.testing.assert_array_equal(read_points(tmp_path / name), points, strict=True)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "lat,lon,alt\n48.1,11.5,500\n", "x, y and z in metres"),
        ("a.csv", "x (mm),y (mm),z (mm)\n1,2,3\n", "in mm"),
        ("a.csv", "1,5.5,6.5,7\n2,5.5,6.5,7\n3,5.5,6.5,7\n", "index"),
        ("a.csv", "x,y,z,i\n1,2,3,4\n1,,3,4\n", "point 2 "),
        ("a.csv", "x;y;z\n1,5;2,5;3,5\n1 000,5;2,5;3,5\n", "point 2 "),
        ("a.txt", "# time a b c\n0.5 1 2 3\n", "x, y and z in metres"),
        ("a.xyz", "1 2\n1 2 3\n", "first point"),
        ("a.xyz", "1.25 2.25 3.25\n" * 20 + "1.25 2.25 3.2", "cut short"),
        ("a.pts", "3\n1 2 3\n1 2 3\n", "2 of 3 points"),
        ("a.txt", "0.1\n0.2\n", "no lines of x, y and z"),
    ],
)
def test_ambiguous_or_broken_text_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_points(tmp_path / name)


def test_structured_arrays_go_by_name(tmp_path, points):
    rows = np.zeros((10, 20), [("t", ">u4"), ("z", ">f8"), ("x", "f8"), ("y", "f8"), ("a", "U3")])
    rows["x"], rows["y"], rows["z"] = points.T.reshape(3, 10, 20)
    np.save(tmp_path / "a.npy", rows)
    np.testing.assert_array_equal(read_points(tmp_path / "a.npy"), points)
    assert list(read_fields(tmp_path / "a.npy")) == ["positions", "t"]
    for wrong in (points.T, rows[["x", "y"]], np.array([{}])):
        np.save(tmp_path / "a.npy", wrong)
        with pytest.raises(InputError):
            read_points(tmp_path / "a.npy")


WRITERS = {
    "a.pcd": write_pcd,
    "z.pcd": lambda path, p: path.write_bytes(sample_files.pcd(xyz_columns(p), PCD_ENCODINGS[2])),
    "t.pcd": lambda path, p: path.write_bytes(sample_files.pcd(xyz_columns(p), "ascii")),
    "a.ply": write_pcd,
    "a.npy": np.save,
    "a.bin": lambda path, p: np.pad(p, ((0, 0), (0, 1))).astype("<f4").tofile(path),
    "a.las": lambda path, p: write_las(path, p, 32654),
    "a.laz": write_las,
    "a.pts": lambda path, p: np.savetxt(path, p, header=str(len(p)), comments=""),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_limit_a_cut_and_damage(tmp_path, points, rng, name):
    path = tmp_path / name
    WRITERS[name](path, points)
    whole = path.read_bytes()
    np.testing.assert_allclose(read_points(path, max_points=200), points, atol=1e-5)
    with pytest.raises(InputError, match="the limit is 199"):
        read_fields(path, max_points=199)
    path.write_bytes(whole[:-404])
    with pytest.raises(InputError, match=f"{name}.*cut short"):
        read_points(path)
    for _ in range(fuzz.COUNT // 10):
        path.write_bytes(fuzz.corrupt(rng, whole))
        with contextlib.suppress(InputError):
            assert np.isfinite(read_points(path)).all()


@pytest.mark.parametrize("name", ["carte à jour.pcd", "MAP.PLY"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_is_written_opens_here_and_in_open3d(open3d, tmp_path, points, name, dtype):
    points = (points + 4e6).astype(dtype)
    write_pcd(tmp_path / name, points)
    np.testing.assert_array_equal(read_points(tmp_path / name), points, strict=True)
    cloud = open3d.t.io.read_point_cloud(tmp_path / name, format=name[-3:].lower())
    np.testing.assert_array_equal(cloud.point.positions.numpy(), points, strict=True)
    write_pcd(tmp_path / name, points[:0])
    assert read_points(tmp_path / name).shape == (0, 3)


@pytest.mark.parametrize("name", ["map.pcd", "map.ply"])
def test_a_full_disk_leaves_the_old_file(tmp_path, points, name):
    write_pcd(tmp_path / name, points[:5])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"too large: .*{name}"):
            write_pcd(tmp_path / name, points)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.name for file in tmp_path.iterdir()] == [name]
    np.testing.assert_array_equal(read_points(tmp_path / name), points[:5])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("autoware_layout", 14_831),
        ("compressed_ring_time", 8572),
        ("old_header_ascii", 397),
        ("rgb_normals", 1000),
        ("street_ascii", 9311),
        ("multi_count", 8),
        ("padding_field", 213),
        ("no_points", 0),
    ],
)
def test_real_files(shared, name, count):
    assert read_points(shared / f"data/files/{name}.pcd").shape == (count, 3)


def test_a_real_bad_header(shared):
    with pytest.raises(InputError, match=r"bad_header\.pcd.*malformed"):
        read_points(shared / "data/files/bad_header.pcd")
