"""The command, on recordings as users have them."""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
import time

import numpy as np
import pytest
import sample_bags
import yaml
from rosbags.highlevel import AnyReader
from sample_heads import SMALL, blank, light

from lidar_detection_py.cli import doctor, main
from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.recordings import trajectories
from lidar_detection_py.replay import writer
from lidar_detection_py.replay.results import Result


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def localize(drive, tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "map.npy"
    np.save(path, drive.map)
    start = *drive.poses[0][:3, 3], *transforms.quaternion_of(drive.poses[0])
    return "--map", path, "--initial-pose", " ".join(map(str, start))


@pytest.fixture(scope="module")
def replayed(drive, localize, tmp_path_factory):
    out = tmp_path_factory.mktemp("replayed")
    assert run("replay", drive.folder / "scans", *localize, "--device", "cpu", "--out", out) == 0
    return out


def poses_in(folder):
    return Result.read(folder).trajectory.poses


def test_a_folder_a_bag_and_the_library_agree(device, drive, localize, replayed, tmp_path):
    bag = sample_bags.write_bag(tmp_path / "bag", sample_bags.kitti_messages(drive))
    localizer = Localizer(drive.map, device=device)
    localizer.set_pose(drive.poses[0])
    expected = [
        localizer.update(*scan).T_map_base for scan in zip(drive.scans, drive.stamps, strict=True)
    ]
    for name, recording in [("a", bag), ("b", drive.folder)]:
        assert (
            run("replay", recording, *localize, "--device", device, "--out", tmp_path / name) == 0
        )
        np.testing.assert_allclose(poses_in(tmp_path / name), expected, atol=1e-3)
    apart = np.linalg.norm((poses_in(replayed) - expected)[:, :3, 3], axis=1).max()
    print(f"{device} and cpu differ by {apart * 1e3:.3f} mm")
    assert apart < 0.003


def test_the_settings_repeat_the_run_byte_for_byte(drive, replayed, tmp_path):
    assert (
        run("replay", drive.folder, "--config", replayed / "settings.yaml", "--out", tmp_path) == 0
    )
    for file in ("trajectory.tum", "bag/bag.mcap"):
        assert (tmp_path / file).read_bytes() == (replayed / file).read_bytes()
    with AnyReader([replayed / "bag"]) as reader:
        counts = {topic: info.msgcount for topic, info in reader.topics.items()}
        assert all(reader.deserialize(data, c.msgtype) for c, _, data in reader.messages())
    assert (
        counts["/localizer_node/output/pose"],
        counts["/tf"],
        counts["/localizer_node/output/map"],
    ) == (123, 123, 1)


@pytest.mark.parametrize(
    ("name", "storage", "compression"),
    [
        ("a", "SQLITE3", None),
        ("a", "SQLITE3", "FILE"),
        ("a", "SQLITE3", "MESSAGE"),
        ("a", "MCAP", "STORAGE"),
        ("a.bag", "", None),
    ],
)
def test_every_kind_of_bag_with_its_tf(drive, localize, tmp_path, name, storage, compression):
    messages = sample_bags.kitti_messages(drive, 5, mounted=True)
    bag = sample_bags.write_bag(tmp_path / name, messages, storage, compression)
    assert run("replay", bag, *localize, "--out", tmp_path / "out") == 0
    np.testing.assert_allclose(
        poses_in(tmp_path / "out") @ sample_bags.MOUNTING, drive.poses[:5], atol=0.05
    )


def test_a_split_bag_whose_recorder_was_killed(drive, localize, tmp_path, capsys):
    messages, bag = list(sample_bags.kitti_messages(drive, 24)), tmp_path / "bag"
    bag.mkdir()
    for number, part in [(9, messages[:8]), (10, messages[8:])]:
        (file,) = sample_bags.write_bag(tmp_path / str(number), part).glob("*.mcap")
        (bag / f"bag_{number}.mcap").write_bytes(
            file.read_bytes()[: None if number == 9 else -2_000_000]
        )
    assert run("replay", bag, *localize, "--out", tmp_path / "out") == 1
    assert "cut short" in capsys.readouterr().out
    poses = poses_in(tmp_path / "out")
    assert 12 < len(poses) < 24
    np.testing.assert_allclose(poses, drive.poses[: len(poses)], atol=0.05)
    assert run("evaluate", tmp_path / "out", "--poses", drive.folder / "reference.tum") == 1


def test_tensors_and_a_choice_of_topics(drive, tmp_path, capsys):
    messages = []
    for i, (topic, kind, stamp, fields) in enumerate(sample_bags.kitti_messages(drive, 4)):
        head = tensor_fields(fields["header"], light(blank(), 32, 32 + i), 0.1)
        messages += [
            (topic, kind, stamp, fields),
            ("/other", kind, stamp, fields),
            ("/head", kind, stamp + 10**7, head),
        ]
    bag, config = sample_bags.write_bag(tmp_path / "bag", messages), tmp_path / "config.yaml"
    settings = SMALL.as_parameters() | {"class_names": ["=1+1 <b>$x^$", *"BCDE"]}
    config.write_text(yaml.safe_dump({"detector_node": {"ros__parameters": settings}}))
    command = "replay", bag, "--config", config, "--out", tmp_path / "out"
    assert run(*command) == 2
    assert "the bag has: /other, /velodyne_points" in capsys.readouterr().err
    assert run(*command, "--cloud-topic", "other") == 0
    objects = Result.read(tmp_path / "out").objects
    assert (objects.boxes[:, 0].tolist(), objects.classes[0]) == ([0, 0.5, 1, 1.5], "=1+1 <B>$X^$")
    assert "000000,'=1+1" in (tmp_path / "out/objects.csv").read_text()
    with AnyReader([tmp_path / "out/bag"]) as reader:
        assert reader.topics["/detector_node/output/static_points"].msgcount == 4


def test_the_real_depth_camera_bag(open3d, shared, tmp_path):
    with tarfile.open(shared / "data/files/depth_camera_rosbag2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (file,) = tmp_path.rglob("*.mcap")
    assert (
        run("replay", file.parent, "--model", "starter", "--no-bag", "--out", tmp_path / "out") == 0
    )
    assert Result.read(tmp_path / "out").summary["frames"] == 263


def test_scans_as_people_save_them(drive, localize, tmp_path, capsys):
    folder = tmp_path / "mes scans é"
    folder.mkdir()
    for i in range(12):
        shutil.copy(drive.folder / f"scans/{drive.names[i]}.bin", folder / f"{i}.BIN")
    (folder / "7.BIN").rename(folder / "7 <i>.BIN").write_bytes(b"cut")
    lines = ["\ufeff# seconds", "", *(f"{stamp:.6f}  " for stamp in drive.stamps[:12]), ""]
    (folder / "Times.TXT").write_bytes("\r\n".join(lines).encode())
    assert run("replay", folder, *localize, "--out", tmp_path / "out") == 1
    np.testing.assert_allclose(
        poses_in(tmp_path / "out"), np.delete(drive.poses[:12], 7, 0), atol=0.05
    )
    page = (tmp_path / "out/report.html").read_text()
    assert ("7 &lt;i&gt;.BIN" in page, "<i>" in page, "://" in page) == (True, False, False)
    check = "evaluate", tmp_path / "out", "--poses", drive.folder / "reference.tum"
    assert (run(*check), run(*check, "--max-missing", 1)) == (1, 0)
    assert "1 poses are missing" in capsys.readouterr().out


def test_a_result_is_never_overwritten_unasked(drive, localize, replayed, tmp_path, capsys):
    out = shutil.copytree(replayed, tmp_path / "out")
    assert run("replay", drive.folder, *localize, "--out", out) == 2
    assert run("replay", drive.folder, "--map", "missing.pcd", "--out", out, "--overwrite") == 2
    assert run("replay", out / "bag", *localize, "--out", out, "--overwrite") == 2
    assert "is an input" in capsys.readouterr().err
    assert len(poses_in(out)) == 123


def test_ctrl_c_leaves_a_readable_result(drive, tmp_path):
    command = [
        sys.executable,
        "-m",
        "lidar_detection_py.cli",
        "replay",
        drive.folder,
        "--model",
        "starter",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        frames = tmp_path / "frames.csv"
        while process.poll() is None and not (
            frames.exists() and frames.read_text().count("\n") > 2
        ):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stdout.read()
    count = len(Result.read(tmp_path).frames)
    assert (process.returncode, 2 <= count < 123) == (130, True)
    with AnyReader([tmp_path / "bag"]) as reader:
        assert reader.topics["/detector_node/output/objects"].msgcount == count


def test_a_full_disk_stops_the_run_in_time(drive, localize, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(writer, "_RESERVE", 2**62)
    assert run("replay", drive.folder, *localize, "--out", tmp_path) == 1
    assert "the disk is full" in capsys.readouterr().out
    assert Result.read(tmp_path).summary["status"].startswith("the disk is full")


def test_pose_errors_agree_with_evo_and_gate(drive, replayed, tmp_path, capsys):
    pytest.importorskip("evo")
    from evo.core import metrics, sync
    from evo.tools import file_interface

    reference = drive.folder / "reference.tum"
    pair = sync.associate_trajectories(
        *map(file_interface.read_tum_trajectory_file, (reference, replayed / "trajectory.tum"))
    )
    figures = []
    for relation in (
        metrics.PoseRelation.translation_part,
        metrics.PoseRelation.rotation_angle_deg,
    ):
        ape = metrics.APE(relation)
        ape.process_data(pair)
        figures.append(ape.get_all_statistics())
    np.savetxt(tmp_path / "kitti.txt", drive.poses[:, :3].reshape(-1, 12))
    for poses in (reference, tmp_path / "kitti.txt"):
        capsys.readouterr()
        assert run("evaluate", replayed, "--poses", poses, "--max-rmse", 0.025) == 0
        expected = "RMSE {0[rmse]:.4f} m and {1[rmse]:.3f} deg, worst {0[max]:.4f} m".format(
            *figures
        )
        assert expected in capsys.readouterr().out
    (tmp_path / "later.tum").write_text("5 0 0 0 0 0 0 1")
    for failing in [
        (),
        ("--poses", reference, "--max-rmse", 0.001),
        ("--poses", reference, "--max-rmse", "nan"),
        ("--poses", reference, "--min-ap", 0),
        ("--poses", tmp_path / "later.tum"),
        ("--boxes", drive.folder / "boxes.csv", "--min-precision", 0.5),
    ]:
        assert run("evaluate", replayed, *failing) == 1
    assert run("evaluate", replayed, "--baseline", replayed, "--max-error", 0) == 0


def test_boxes_are_scored_in_a_result_of_format_1(tmp_path, capsys):
    (tmp_path / "summary.json").write_text(
        json.dumps({"format": 1, "status": "complete", "objects": 4, "classes": ["CAR"]})
    )
    (tmp_path / "frames.csv").write_text(
        "scan,stamp,state,score,localizer_ms,objects,detector_ms,problem\n000007,0.1,,,,4,1.0,\n"
    )
    (tmp_path / "trajectory.tum").touch()
    found = [
        f"000007,CAR,{x},0,0,4,2,1,0,{score}"
        for x, score in [(10, 0.9), (10.5, 0.8), (20, 0.7), (60, 0.6)]
    ]
    (tmp_path / "objects.csv").write_text(
        "\n".join(["scan,class,x,y,z,length,width,height,yaw,score", *found])
    )
    labels = [
        "\ufeffScan, Class, x,y,z,length,width,height,yaw",
        "# mine",
        "",
        *(f"7, Van,{x},0,0,4,2,1,0" for x in (10, 20.9, 30, 35)),
    ]
    (tmp_path / "labels.CSV").write_bytes("\r\n".join(labels).encode())
    check = "evaluate", tmp_path, "--boxes", tmp_path / "labels.CSV", "--range", 40
    assert (run(*check, "--min-ap", 0.4), run(*check, "--min-ap", 0.5)) == (0, 1)
    assert "AP 0.417, precision 0.667, recall 0.500; 4 labelled" in capsys.readouterr().out
    assert run("evaluate", tmp_path, "--baseline", tmp_path, "--min-ap", 1) == 0


@pytest.mark.parametrize("name", ["map.pcd", "tiles"])
def test_a_built_map_localizes_at_utm_coordinates(open3d, drive, tmp_path, name):
    utm = transforms.from_xyz_rpy(388096, 3948996, 40) @ drive.poses
    lines = [
        trajectories.tum_line(round(stamp * 1e9), T)
        for stamp, T in zip(drive.stamps[::4], utm[::4], strict=True)
    ]
    (tmp_path / "slam.tum").write_text("".join(lines))
    command = "build-map", drive.folder, "--poses", tmp_path / "slam.tum", "--out", tmp_path / name
    assert (run(*command), run(*command)) == (0, 2)
    estimate = Localizer(tmp_path / name).update(drive.scans[50], 0)
    assert transforms.separation(estimate.T_map_base, utm[50])[0] < 0.05


def test_the_demo(tmp_path, capsys):
    assert run("demo", "--scans", 8, "--out", tmp_path) == 0
    said = capsys.readouterr().out
    assert "8 poses, 0 missing" in said
    assert float(said.split("CAR")[1].split()[1].rstrip(",")) > 0.6
    assert (tmp_path / "demo.png").stat().st_size > 50_000
    assert "demo.png" in Result.read(tmp_path).summary["files"]


def test_the_doctor_gives_the_mending_command(capsys):
    run("doctor")
    assert np.__version__ in capsys.readouterr().out
    assert not doctor.remedies({"numpy": "2.1.0"}, 0, False, [])
    assert "'numpy>=1.26,<2'" in doctor.remedies({"numpy": "1.21.5"}, 0, True, [])[0]
    remove, install = doctor.remedies({"numpy": "1.26.4", "cupy-cuda13x": "14.0.0"}, 12, True, [])
    assert remove.endswith("uninstall -y cupy-cuda13x")
    assert "'cupy-cuda12x<14'" in install
    assert "nvidia-cudnn-cu12" in install
    both = {"numpy": "2.1.0", "onnxruntime": "1.26.0", "onnxruntime-gpu": "1.23.2"}
    remove, install = doctor.remedies(both, 0, False, [])
    assert remove.endswith("uninstall -y onnxruntime onnxruntime-gpu")
    assert install.endswith("'onnxruntime-gpu[cuda,cudnn]==1.23.2'")
