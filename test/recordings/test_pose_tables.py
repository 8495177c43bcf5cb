"""The same poses, as each data set, tool and spreadsheet writes them."""

import numpy as np
import pytest

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.recordings.references import read_reference
from lidar_detection_py.recordings.trajectories import read_trajectory

STAMPS = [1_700_000_000_903_326_001 + i * 100_000_007 for i in range(4)]
XYZ_RPY = [(1000.5 + i, -2.25, 0.5, 0.02 * i, -0.03, 0.4 + i) for i in range(4)]
POSES = np.array([transforms.from_xyz_rpy(*row) for row in XYZ_RPY])
TUM = "{s} {x} {y} {z} {qx} {qy} {qz} {qw}"
CSV = TUM.replace(" ", ",")
ROS_POSE = [f"position.{a}" for a in "xyz"] + [f"orientation.{a}" for a in "xyzw"]


def write(tmp_path, header, row, stamps=STAMPS):
    lines = [header]
    for i, (stamp, T) in enumerate(zip(stamps, POSES, strict=True)):
        cells = dict(zip(["x", "y", "z", "roll", "pitch", "yaw"], XYZ_RPY[i], strict=True))
        cells |= dict(zip(["qx", "qy", "qz", "qw"], transforms.quaternion_of(T), strict=True))
        sec, nsec = divmod(stamp, 10**9)
        cells |= {"i": i + 1, "sec": sec, "nsec": nsec, "ns": stamp, "s": f"{sec}.{nsec:09d}"}
        cells |= {"us": stamp // 1000, "ms": stamp // 10**6, "late": stamp + 10**7}
        cells |= {"degrees": ",".join(map(str, np.degrees(XYZ_RPY[i][3:])))}
        cells |= {"mm": ",".join(map(str, T[:3, 3] * 1000))}
        for name, matrix in {"m12": T[:3], "m16": T, "eigen": T.T}.items():
            cells[name] = " ".join(f"{value:.9e}" for value in matrix.flat)
        lines.append(row.format(**cells))
    path = tmp_path / "poses.txt"
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


FORMS = {
    "tum": ("", TUM),
    "tum's header": ("# ground truth\n# file: 'a.bag'\n# timestamp tx ty tz qx qy qz qw", TUM),
    "a remark": ("# the x y z and rotation of the lidar over time", TUM + " # fine"),
    "a title": ("Trajectory of run 3, by time\n", TUM),
    "commas": ("", CSV + ","),
    "spaces and tabs": ("", "  {s}\t{x}  {y}, {z} {qx} {qy} {qz} {qw}"),
    "a plain header": ("time x y z qx qy qz qw", TUM),
    "w first": ("#timestamp,x,y,z,qw,qx,qy,qz", "{s},{x},{y},{z},{qw},{qx},{qy},{qz}"),
    "a described order": (
        "# format: t [s] x [m] y [m] z [m] qw qx qy qz",
        "{s} {x} {y} {z} {qw} {qx} {qy} {qz}",
    ),
    "euroc": (
        "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], "
        "q_RS_z [], v_RS_R_x [m s^-1], b_w_RS_S_x [rad s^-1]",
        "{ns},{x},{y},{z},{qw},{qx},{qy},{qz},1,2",
    ),
    "apollo": ("", "{i} " + TUM),
    "pandas": (",stamp,x,y,z,qx,qy,qz,qw", "{i}," + CSV),
    "newer college": ("#sec,nsec,x,y,z,qx,qy,qz,qw", CSV.replace("{s}", "{sec},{nsec}")),
    "two clocks": ("time,sec,nsec,x,y,z,qx,qy,qz,qw", CSV.replace("{s}", "{sec}9,{sec},{nsec}")),
    "two units": ("time_s,time_ns,x,y,z,qx,qy,qz,qw", CSV.replace("{s}", "{s},{ns}")),
    "another name": ("wall_time x y z qx qy qz qw", TUM),
    "a counter": ("", CSV.replace("{s}", "{i},{sec},{nsec}")),
    "nanoseconds": ("", TUM.replace("{s}", "{ns}")),
    "mulran": ("", "{ns} {m12}"),
    "a stamp and 16": ("", "{s} {m16}"),
    "named entries": ("t r11 r12 r13 tx r21 r22 r23 ty r31 r32 r33 tz", "{s} {m12}"),
    "rostopic": (
        "%time,field.header.seq,field.header.stamp,field.header.frame_id,field.child_frame_id,"
        + ",".join(f"field.pose.pose.{name}" for name in ROS_POSE)
        + ",field.twist.twist.linear.x",
        CSV.replace("{s}", "{late},{i},{ns},,base_link") + ",3",
    ),
    "ros2 topic echo": ("", CSV.replace("{s}", "{sec},{nsec},map")),
    "ros2 odometry": ("", CSV.replace("{s}", "{sec},{nsec},odom,base_link") + ",0.0" * 78),
    "plotjuggler": (
        "__time,/imu/header/stamp/sec,/imu/header/stamp/nanosec,/imu/orientation/x,"
        "/odom/header/stamp/sec,/odom/header/stamp/nanosec,"
        + ",".join(f"/odom/pose/pose/{name.replace('.', '/')}" for name in ROS_POSE),
        "{sec}.5,{sec},1,0.5,,,,,,,,,\n" + CSV.replace("{s}", "{sec}.6,,,,{sec},{nsec}"),
    ),
    "bagpy": (
        "Time,header.stamp.secs,header.stamp.nsecs," + ",".join(f"pose.{n}" for n in ROS_POSE),
        CSV.replace("{s}", "{sec}.5,{sec},{nsec}"),
    ),
    "angles": ("yaw,pitch,roll,X,Y,Z,Time", "{yaw},{pitch},{roll},{x},{y},{z},{s}"),
    "units": ("time_ns,x_mm,y_mm,z_mm,roll (°),pitch_deg,yaw [degrees]", "{ns},{mm},{degrees}"),
    "a row of units": ("t,x,y,z,roll,pitch,yaw\nns,mm,mm,mm,deg,deg,deg", "{ns},{mm},{degrees}"),
    "a spreadsheet": (
        "\ufeffsep=;\nSurvey;;\nRows;4\n;;;\nTime;X;Y;Z;QX;QY;QZ;QW;",
        '"' + TUM.replace(" ", '";"') + '";\r\n;;;;',
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_poses_and_nanoseconds(tmp_path, form):
    trajectory = read_trajectory(write(tmp_path, *FORMS[form]))
    assert trajectory.nanoseconds.tolist() == STAMPS
    np.testing.assert_allclose(trajectory.poses, POSES, atol=1e-6)


@pytest.mark.parametrize("header", ["", "time x y z qx qy qz qw"])
@pytest.mark.parametrize("separator", [";", "\t", " ", '","'])
def test_decimal_commas(tmp_path, header, separator):
    path = write(tmp_path, header, TUM)
    lines = path.read_text().replace(".", ",").replace(" ", separator).split("\n")
    quote = '"' if '"' in separator else ""
    path.write_text("\n".join(f"{quote}{line}{quote}" for line in lines))
    trajectory = read_trajectory(path)
    assert trajectory.nanoseconds.tolist() == STAMPS
    np.testing.assert_allclose(trajectory.poses, POSES, atol=1e-9)


@pytest.mark.parametrize("unit", ["{s}", "{ms}", "{us}", "{ns}"])
@pytest.mark.parametrize("start", [0, 1500, 1_700_000_000])
@pytest.mark.parametrize("step_ms", [50, 100, 1000])
def test_the_unit_of_stamps_follows_from_their_values(tmp_path, unit, start, step_ms):
    stamps = [start * 10**9 + i * step_ms * 10**6 for i in range(4)]
    path = write(tmp_path, "", TUM.replace("{s}", unit), stamps)
    assert read_trajectory(path).nanoseconds.tolist() == stamps


@pytest.mark.parametrize("row", ["{m12}", "{m16}", "{eigen}", "{i} {m12}", "{i} {m16}", TUM[4:]])
def test_poses_without_stamps(tmp_path, row):
    trajectory = read_trajectory(write(tmp_path, "", row))
    assert trajectory.nanoseconds is None
    assert trajectory.scans == (["1", "2", "3", "4"] if "{i}" in row else None)
    np.testing.assert_allclose(trajectory.poses, POSES, atol=1e-6)


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("", "{s} {x} {y} {z} {qw} {qx} {qy} {qz}", "may be w x y z"),
        ("# a stamp, a position, and then qw qx qy qz", TUM, "may be w x y z"),
        ("t,x,y,z,q0,q1,q2,q3", CSV, "names no orientation"),
        ("when,x,y,z,qx,qy,qz,qw", CSV, "if that is 'when', name it 'time'"),
        ("", "{s} {x} {y} {z} {roll} {pitch} {yaw}", "line 2 .* name the columns"),
        ("", TUM.replace("{x}", "1,000.5"), "has 9 numbers"),
        ("", TUM + " 0", "line 2 .* has 9 numbers"),
        ("", "{s} {x} {y} {z}", "line 2 .* has 4 numbers"),
        ("t,x,y,z,roll,pitch,yaw", "{s},{x},{y},{z},{degrees}", "line 2 .* yaw_deg"),
        ("t,x,y,z,roll,pitch,yaw_deg", "{s},{x},{y},{z},0,0,{yaw}", "in the same unit"),
        ("t,x [yd],y,z,qx,qy,qz,qw", CSV, "in yd"),
        ("t,x,y,z,qx,qy,qz,qw", CSV.replace("{x}", '"1,000.5"'), "line 2 .* x is '1,000.5'"),
        ("t,x,y,z,qx,qy,qz,qw", CSV.replace("{s}", "#N/A"), "line 2 .* t is '#N/A'"),
        ("", TUM + "\nnan 0 0 0 0 0 0 1", "line 3 .* column 1 is 'nan'"),
        ("", TUM + "\n{s} 1 2", "line 3 .* has 3 cells, not 8"),
        ("", TUM.replace("{s}", "1.7E+09"), "only 1 different stamps"),
        ("t,a/position/x,b/position/x,y,z,qx,qy,qz,qw", "{s},0," + CSV[4:], "has both"),
        ("t,child_frame_id,x,y,z,qx,qy,qz,qw", "{s},link{i}," + CSV[4:], "'link1' and 'link2'"),
        ("t,x,y,z,qx,qy,qz,qw", "", "holds no poses"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_cause(tmp_path, header, row, cause):
    with pytest.raises(InputError, match=cause):
        read_reference(write(tmp_path, header, row))


def test_whole_seconds_far_apart_stay_seconds(tmp_path):
    stamps = [i * 10**10 for i in range(4)]
    path = write(tmp_path, "", TUM.replace("{s}", "{sec}"), stamps)
    assert read_trajectory(path).nanoseconds.tolist() == stamps


def test_an_upside_down_sensor_in_a_tum_file_is_no_slip(tmp_path):
    (tmp_path / "a.tum").write_text("1.0 0 0 0 1 0 0 0\n")
    assert read_trajectory(tmp_path / "a.tum").poses[0, 2, 2] == -1


def test_apollos_real_poses(shared):
    trajectory = read_trajectory(shared / "data/pairs/utm_poses.txt")
    assert trajectory.nanoseconds.tolist() == [1223328152_391680000, 1223328152_491731000]
    assert trajectory.poses[0, :3, 3].tolist() == [588348.947978, 4141240.223859, -30.094324]
