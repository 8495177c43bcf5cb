"""Any input gives a result or a ValueError, and the next good one works."""

import contextlib

import fuzz
import numpy as np
import pytest
import sample_bags
from outlets import Recorder
from sample_heads import SMALL, blank, light

from lidar_detection_py import ops
from lidar_detection_py.clouds import read_points, write_pcd
from lidar_detection_py.compute.device import to_host
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_parameters
from lidar_detection_py.detection import Pillarizer
from lidar_detection_py.localization import Ndt
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, IMU_TYPE, POSE_TYPE, TF_TYPE
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import labels, stamps, trajectories, types
from lidar_detection_py.recordings.opening import open_recording

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
refusable = contextlib.suppress(ValueError)
survivable = contextlib.suppress(InputError)  # anything else would end a node


def test_tensors_and_clouds_to_the_detector(device, rng, room):
    config = DetectorNodeConfig.of(SMALL.as_parameters() | {"device": device, "max_objects": 10})
    pipeline, pillarize = (
        DetectionPipeline(config, TransformTree(), Recorder()),
        Pillarizer(config, device),
    )
    for i in range(fuzz.COUNT):
        cloud = types.build(CLOUD_TYPE, fuzz.cloud(rng, room[:500], i))
        with survivable:
            pipeline.on_cloud(cloud)
            pillars = pillarize(clouds.xyz_of(clouds.cloud_from_message(cloud)), i / 10, np.eye(4))
            assert np.isfinite(to_host(pillars.features)).all()
        with survivable:
            pipeline.on_tensors(types.build(CLOUD_TYPE, fuzz.tensors(rng, config, i)))
    good = tensor_fields(geometry.header(1, "lidar"), light(blank(), 5, 5), 0.1)
    assert len(pipeline.on_tensors(types.build(CLOUD_TYPE, good))) == 1


def test_clouds_and_tf_to_a_detector_with_a_model(device, rng, room):
    pytest.importorskip("onnxruntime")
    settings = {"model": "starter", "target_frame": "base_link", "past_sweeps": 1, "device": device}
    pipeline = DetectionPipeline(DetectorNodeConfig.of(settings), TransformTree(), Recorder())
    for i in range(fuzz.COUNT // 10):
        pipeline.on_tf_static(types.build(TF_TYPE, fuzz.tf(rng, i)))
        with survivable:
            pipeline.on_cloud(types.build(CLOUD_TYPE, fuzz.cloud(rng, room[:500], i)))
    assert pipeline.on_cloud(sample_bags.cloud(1e6, room)).pillars


def test_clouds_poses_and_tf_to_the_localizer(device, rng, room, tmp_path):
    np.save(tmp_path / "room.npy", room)
    config = LocalizerNodeConfig(map=tmp_path / "room.npy", device=device)
    pipeline = LocalizationPipeline(config, TransformTree(), Recorder())
    for i in range(fuzz.COUNT):
        take = pipeline.on_tf_static if rng.random() < 0.1 else pipeline.on_tf
        take(types.build(TF_TYPE, fuzz.tf(rng, i)))
        with survivable:
            pipeline.on_imu(types.build(IMU_TYPE, fuzz.imu(rng, i)))
        with survivable:
            takers = [pipeline.on_initial_pose, pipeline.on_gnss, pipeline.on_prediction]
            fuzz.pick(rng, [*takers, pipeline.align])(types.build(POSE_TYPE, fuzz.pose(rng, i)))
        with survivable:
            pipeline.on_cloud(types.build(CLOUD_TYPE, fuzz.cloud(rng, room[:500], i)))
        pipeline.tick()
    pipeline.trigger(True)
    pipeline.relocalize()
    estimate = pipeline.on_cloud(sample_bags.cloud(1e6, room))
    assert transforms.separation(estimate.T_map_base, np.eye(4))[0] < 0.05


def test_boxes(put, rng):
    for _ in range(fuzz.COUNT):
        boxes = put(fuzz.spoil(rng, rng.uniform(0, 5, (rng.integers(40), 7))))
        iou = to_host(fuzz.pick(rng, [ops.iou_bev, ops.iou_3d])(boxes, boxes))
        assert ((iou >= 0) & (iou <= 1)).all()
        assert to_host(ops.points_in_boxes(boxes, boxes)).max(initial=-1) < len(boxes)
        with refusable:
            nms = fuzz.pick(rng, [ops.nms_rotated, ops.nms_aligned, ops.nms_circle])
            kept = nms(boxes, boxes[:, 2], fuzz.pick(rng, fuzz.NUMBERS)).tolist()
            assert len(set(kept)) == len(kept) >= min(len(boxes), 1)


def test_maps_and_guesses(device, rng, room):
    ndt = Ndt(room, device=device)
    for _ in range(fuzz.COUNT):
        with refusable:
            ndt.set_map(fuzz.spoil(rng, room[:2000]))
        with refusable:
            guess = np.eye(4)
            guess[:3, 3] = fuzz.spoil(rng, np.zeros(3))
            fit = ndt.align(fuzz.spoil(rng, room[:200]), guess)
            assert np.isfinite([*fit.T_map_scan.flat, *fit.covariance.flat, fit.score]).all()


@pytest.mark.parametrize("config", [DetectorNodeConfig, LocalizerNodeConfig])
def test_settings(rng, config):
    values = [
        *fuzz.NUMBERS,
        True,
        False,
        None,
        "",
        "x",
        [],
        [1],
        [[1], 2],
        ["a"],
        {},
        10**400,
        b"x",
    ]
    for _ in range(fuzz.COUNT):
        value = (
            fuzz.pick(rng, values)
            if rng.random() < 0.7
            else [fuzz.pick(rng, values)] * fuzz.pick(rng, [3, 5, 6, 7])
        )
        with survivable:
            made = config.of({fuzz.pick(rng, list(config.about())): value})
            assert config.of(made.as_parameters()).as_parameters() == made.as_parameters()


def read_bag(path):
    with open_recording(path) as recording:
        for record in recording.records():
            with refusable:
                clouds.points_from_message(record.read())


def test_files(open3d, rng, room, tmp_path):
    message = (
        "/points",
        CLOUD_TYPE,
        1,
        clouds.cloud_fields(geometry.header(1, "a"), clouds.xyz_columns(room[:9])),
    )
    files = {sample_bags.write_bag(tmp_path / "a.bag", [message] * 3): read_bag}
    for storage in ("MCAP", "SQLITE3"):
        files[
            next(
                sample_bags.write_bag(tmp_path / storage, [message] * 3, storage).glob(
                    f"{storage}*"
                )
            )
        ] = read_bag
    for name, write in {"a.pcd": write_pcd, "a.ply": write_pcd, "a.npy": np.save}.items():
        write(tmp_path / name, room[:50])
        files[tmp_path / name] = read_points
    for name, read, text in [
        ("a.tum", trajectories.read_trajectory, "1 0 0 0 0 0 0 1\n" * 3),
        ("times.txt", stamps.read_times, "0.1\n0.2\n"),
        (
            "a.csv",
            labels.read_objects,
            "scan,class,x,y,z,length,width,height,yaw\n1,Car,1,2,3,4,5,6,7\n",
        ),
        ("a.yaml", read_parameters, "/**:\n  ros__parameters:\n    a: [1, 2]\n    b: 2001-01-01\n"),
    ]:
        (tmp_path / name).write_text(text)
        files[tmp_path / name] = read
    for path, read in files.items():
        whole, refusals = path.read_bytes(), []
        for _ in range(fuzz.COUNT // 10):
            path.write_bytes(fuzz.corrupt(rng, whole))
            try:
                read(path)
            except ValueError as error:
                refusals.append(str(error))
        assert refusals
        assert all(path.name in text or "bag" in text or "/points" in text for text in refusals), (
            refusals
        )
