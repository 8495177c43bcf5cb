"""import-model, on configs of the three frameworks' forms."""

import json

import numpy as np
import pytest
import yaml

from lidar_detection_py.cli import main
from lidar_detection_py.detection import Detector

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import sample_models

OFFSETS = [f"{axis}_from_{origin}" for origin in ("mean", "centre") for axis in "xyz"]
TASKS = (1, 2)

DET3D = """
import logging
from det3d.utils.config_tool import get_downsample_factor
open("ran", "w")
tasks = [dict(class_names=["VEHICLE"]), dict(class_names=["PEDESTRIAN", "CYCLIST"])]
model = dict(
    reader=dict(type="PillarFeatureNet", num_input_features=5),
    backbone=dict(ds_factor=1),
    neck=dict(ds_layer_strides=[1, 2], us_layer_strides=[1, 2], logger=logging.getLogger("RPN")),
    bbox_head=dict(type="CenterHead", tasks=tasks,
        common_heads={"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}),
)
test_cfg = dict(
    post_center_limit_range=[-9, -9, -9, 9, 9, 9], score_threshold=0.1,
    nms=dict(nms_pre_max_size=1000, nms_post_max_size=83, nms_iou_threshold=0.2),
    out_size_factor=get_downsample_factor(model),
)
dataset_type = "WaymoDataset"
voxel_generator = dict(range=[-8, -4, -2, 8, 4, 4], voxel_size=[0.5] * 2 + [6],
    max_points_in_voxel=20, max_voxel_num=[300, 600])
"""
MMDET3D_BASE = """
voxel_size = [0.5, 0.5, 6]
model = dict(
    data_preprocessor=dict(
        voxel_layer=dict(max_num_points=20, voxel_size=voxel_size, max_voxels=(300, 600))),
    pts_voxel_encoder=dict(type="PillarFeatureNet", in_channels=5, legacy=False),
    pts_bbox_head=dict(
        tasks=[dict(class_names=["car"]), dict(class_names=["pedestrian", "traffic_cone"])],
        common_heads=dict(reg=2, height=1, dim=3, rot=2, vel=2),
        bbox_coder=dict(post_center_range=[-9, -9, -9, 9, 9, 9], max_num=500, score_threshold=0.1,
            out_size_factor=1)),
    test_cfg=dict(pts=dict(nms_type="circle", min_radius=[4, 0.25, 9], post_max_size=83)))
"""
MMDET3D = """
_base_ = ["base.py"]
half = 8
model = dict(data_preprocessor=dict(voxel_layer=dict(
    voxel_size={{_base_.voxel_size}}, point_cloud_range=[-half, -half / 2, -2, half, 4, 4])))
dataset_type = "NuScenesDataset"
test_pipeline = [
    dict(type="LoadPointsFromFile", use_dim=5),
    dict(type="LoadPointsFromMultiSweeps", sweeps_num=9, use_dim=[0, 1, 2, 3, 4]),
]
"""
OPENPCDET = """
CLASS_NAMES: [Car, Pedestrian, Cyclist]
DATA_CONFIG:
    _BASE_CONFIG_: cfgs/kitti.yaml
    POINT_CLOUD_RANGE: [-8, -4, -2, 8, 4, 4]
MODEL:
    VFE: {NAME: PillarVFE, WITH_DISTANCE: False, USE_ABSLOTE_XYZ: True}
    MAP_TO_BEV: {NAME: PointPillarScatter}
    DENSE_HEAD:
        NAME: CenterHead
        CLASS_NAMES_EACH_HEAD: [[Cyclist], [Car, Pedestrian]]
        SEPARATE_HEAD_CFG: {HEAD_DICT: {center: 2, center_z: 1, dim: 3, rot: 2, iou: 1}}
        TARGET_ASSIGNER_CONFIG: {FEATURE_MAP_STRIDE: 1}
        POST_PROCESSING:
            SCORE_THRESH: 0.1
            POST_CENTER_LIMIT_RANGE: [-9, -9, -9, 9, 9, 9]
            MAX_OBJ_PER_SAMPLE: 500
            USE_IOU_TO_RECTIFY_SCORE: True
            IOU_RECTIFIER: [0.1, 0.2, 0.3]
            NMS_CONFIG:
                NMS_TYPE: class_specific_nms
                NMS_THRESH: [0.7, 0.6, 0.5]
                NMS_PRE_MAXSIZE: [400, 400, 400]
"""
KITTI = {
    "DATASET": "KittiDataset",
    "POINT_CLOUD_RANGE": [0, -40, -3, 70.4, 40, 1],
    "POINT_FEATURE_ENCODING": {"used_feature_list": ["x", "y", "z", "intensity"]},
    "DATA_PROCESSOR": [
        {"NAME": "shuffle_points"},
        {"VOXEL_SIZE": [0.5, 0.5, 6], "MAX_POINTS_PER_VOXEL": 32}
        | {"MAX_NUMBER_OF_VOXELS": {"test": 600}},
    ],
}


@pytest.fixture
def scan(rng):
    return rng.uniform((-8, -4, -2, 0), (8, 4, 4, 1), (2000, 4)).astype("f4")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Return a function that imports a config's text into a folder, and returns the status."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base.py").write_text(MMDET3D_BASE)
    (tmp_path / "cfgs/models").mkdir(parents=True)
    (tmp_path / "cfgs/kitti.yaml").write_text(yaml.safe_dump(KITTI))
    sample_models.head("head.onnx", TASKS, {"iou": 1})
    for count in (10, 11):
        sample_models.encoder(f"{count}.onnx", count)

    def command(text, *arguments, out="model"):
        config = tmp_path / ("cfgs/models/own.yaml" if "MODEL:" in text else "own.py")
        config.write_text(text)
        return main(["import-model", str(config), *arguments, "--out", out])

    return command


def boxes_of(model, scan, device="cpu", **settings):
    boxes = Detector.load(model, device, min_range=0, **settings).detect(scan).boxes
    assert len(boxes) > 10
    return boxes


def test_openpcdet(run):
    assert run(OPENPCDET, "head.onnx", "10.onnx") == 0
    config = Detector.load("model", "cpu").config
    assert config.feature_names == ("x", "y", "z", "intensity", *OFFSETS)
    assert (config.convention, config.points_per_pillar, config.past_sweeps) == ("openpcdet", 20, 0)
    assert (config.class_names, config.task_sizes) == (("Cyclist", "Car", "Pedestrian"), TASKS)
    assert (config.iou_rectifier, config.iou_nms_threshold) == ((0.3, 0.1, 0.2), (0.5, 0.7, 0.6))
    assert (config.nms_groups, config.top_k, config.circle_nms_distance) == ("class", 500, None)


def test_says_whether_a_gpu_will_take_the_fast_path(run, capsys):
    assert run(OPENPCDET, "head.onnx", "10.onnx") == 0
    assert "the fast path" in capsys.readouterr().out
    network = sample_models.Network(points=["pillars", 20, 10])
    network.save("odd.onnx", network.encode(network.add("Softsign", "points"), 10))
    assert run(OPENPCDET, "head.onnx", "odd.onnx", out="odd") == 0
    assert "since it has the operator Softsign" in " ".join(capsys.readouterr().out.split())


def test_det3d_is_not_run_and_its_ports_exports_give_the_same_boxes(run, scan, tmp_path, device):
    assert run(DET3D, "10.onnx", "head.onnx") == 0
    assert not (tmp_path / "ran").exists()
    config = Detector.load("model", "cpu").config
    assert config.feature_names == ("x", "y", "z", "intensity", "elongation", *OFFSETS[:5])
    assert (config.convention, config.tanh_features) == ("centerpoint", ("intensity",))
    assert (config.top_k, config.nms_pre_max, config.nms_post_max) == (None, 1000, 83)

    sample_models.finished_head("rpn.onnx", TASKS)
    sample_models.encoder("few.onnx", 10, pillars=150)
    sample_models.encoder("many.onnx", 10, pillars=700)
    sample_models.convolutional_encoder("convolutions.onnx", 10, pillars=150)
    expected = boxes_of("model", scan)
    for name in ("few", "many", "convolutions"):
        assert run(DET3D, f"{name}.onnx", "rpn.onnx", out=name) == 0
        np.testing.assert_allclose(boxes_of(name, scan, device), expected, atol=1e-4)


def test_mmdeploys_single_file_gives_the_boxes_of_two(run, scan):
    sample_models.whole_model("end2end.onnx", 11, TASKS)
    assert run(MMDET3D, "end2end.onnx", out="whole") == run(MMDET3D, "11.onnx", "head.onnx") == 0
    np.testing.assert_array_equal(boxes_of("whole", scan), boxes_of("model", scan))
    config = Detector.load("whole", "cpu").config
    assert config.feature_names == ("x", "y", "z", "intensity", "time_lag", *OFFSETS)
    assert (config.convention, config.past_sweeps, config.max_pillars) == ("mmdet3d", 9, 600)
    assert (config.circle_nms_distance, config.iou_nms_threshold) == ((2, 0.5), None)


def test_mmdet3ds_legacy_encoder_and_plain_sizes(run, scan):
    changes = (
        "model.update(pts_voxel_encoder=dict(legacy=True))\n"
        "model['pts_bbox_head'] = dict(norm_bbox=False)\n"
    )
    assert run(MMDET3D + changes, "11.onnx", "head.onnx") == 0
    assert run(MMDET3D + changes.splitlines()[0], "11.onnx", "head.onnx", out="logs") == 0
    plain, logs = (Detector.load(name, "cpu") for name in ("model", "logs"))
    assert plain.config.feature_names[:4] == (*OFFSETS[3:], "intensity")
    pillars = plain._pillarize(scan)
    with np.errstate(invalid="ignore"):
        expected = np.log(logs.network(pillars)["dim_1"])
    np.testing.assert_allclose(plain.network(pillars)["dim_1"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "line",
    ["class_names = {}", "test_dataloader = dict(dataset=dict(metainfo=dict(classes={})))"],
)
def test_mmdet3ds_classes_go_by_the_data_set_and_not_by_the_tasks(run, line):
    names = ("pedestrian", "traffic_cone", "car")
    assert run(MMDET3D + line.format(names), "11.onnx", "head.onnx") == 0
    config = Detector.load("model", "cpu").config
    assert (config.class_names, config.task_sizes) == (names, TASKS)


def test_bases_are_found_from_a_project_and_from_trainings_output(run, tmp_path):
    for name, text in {
        "mm/configs/_base_/a.py": MMDET3D_BASE,
        "mm/projects/own/b.py": MMDET3D.replace("base.py", "mmdet3d::_base_/a.py"),
        "pcdet/tools/cfgs/c.yaml": yaml.safe_dump(KITTI),
        "pcdet/output/default/d.yaml": OPENPCDET.replace("kitti", "c"),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert main(["import-model", "mm/projects/own/b.py", "11.onnx", "head.onnx", "--out=b"]) == 0
    config = "pcdet/output/default/d.yaml"
    assert main(["import-model", config, "10.onnx", "head.onnx", "--out=d"]) == 0


def test_openpcdets_head_is_refused_with_another_frameworks_config(run, capsys):
    sample_models.head("other.onnx", TASKS, {"center_z": 1})
    assert run(MMDET3D, "11.onnx", "other.onnx") == 2
    assert "has the outputs of OpenPCDet" in capsys.readouterr().err


def test_a_saved_config_names_classes_with_their_modules(run):
    types = (
        "model.pts_voxel_encoder = dict(type='mmdet3d.models.pillar_encoder.PillarFeatureNet')\n"
        "model.pts_bbox_head = dict(type='mmdet3d.models.centerpoint_head.CenterHead')\n"
    )
    assert run(MMDET3D + types, "11.onnx", "head.onnx") == 0


def test_a_head_with_other_tasks_is_refused_before_the_first_frame(run, capsys):
    sample_models.head("other.onnx", TASKS[::-1])
    assert run(MMDET3D, "11.onnx", "other.onnx") == 2
    assert "tasks have (2, 1) classes, but task_sizes is (1, 2)" in capsys.readouterr().err


def test_a_checkpoint_is_named_as_such(run, capsys):
    assert run(DET3D, "epoch_20.pth") == 2
    assert "Export it to ONNX first" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "files", "cause"),
    [
        (MMDET3D.replace("base.py", "none.py"), "11 head", "extends none.py, which is missing"),
        (MMDET3D + "model.pts_bbox_head = dict(type='Anchor3DHead')", "11 head", "only CenterHead"),
        (MMDET3D + "model.pts_voxel_encoder = dict(mode='avg')", "11 head", "only max"),
        (
            MMDET3D + "model.pts_voxel_encoder = dict(point_cloud_range=[-8, -4, -5, 8, 4, 3])",
            "11 head",
            "point_cloud_range in pts_voxel_encoder starts with [-8, -4, -5]",
        ),
        (DET3D + "test_cfg['voxel_size'] = [0.2, 0.2]", "10 head", "voxel_size in test_cfg"),
        (DET3D, "10 11", "is a CenterPoint's head"),
        (DET3D, "head head", "is a CenterPoint's pillar encoder"),
        (OPENPCDET.replace("PillarVFE", "MeanVFE"), "10 head", "MeanVFE, where only PillarVFE"),
        (OPENPCDET.replace("cfgs/kitti", "none"), "10 head", "extends none.yaml, which is missing"),
        (OPENPCDET, "11 head", "takes 11 features for each point, but the config gives 10"),
        (OPENPCDET, "head", "as two ONNX files"),
        (DET3D.replace("[0.5] * 2", "[0.25] * 2"), "10 head", "settings call for (1, 6, 32, 64)"),
        (DET3D.replace("[300, 600]", "limits()"), "10 head", "max_voxel_num in voxel_generator"),
        (DET3D + "for i in [1]: test_cfg['x'] = i", "10 head", "comes from code at line 21"),
        (DET3D.replace("[0.5] * 2", "[0.5] * 10**9"), "10 head", "comes from code"),
        ("_base_ = 'own.py'", "10 head", "extends or contains itself"),
        ("x = 1", "10 head", "not that of a one-stage CenterPoint"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_nothing(run, tmp_path, capsys, text, files, cause):
    assert run(text, *(f"{name}.onnx" for name in files.split())) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


def test_a_folder_with_files_is_not_replaced(run, tmp_path):
    assert run(DET3D, "10.onnx", "head.onnx", out="cfgs") == 2
    assert (tmp_path / "cfgs/kitti.yaml").exists()


@pytest.mark.parametrize(
    ("truth", "said"),
    [
        ({}, "Agrees"),
        ({"convention": "mmdet3d"}, 'convention: "mmdet3d"'),
        ({"intensity_scale": 1 / 255}, "intensity_scale: 0.0039"),
        ({"tanh_features": []}, "tanh_features: []"),
        ({"score_threshold": 0.3}, "score_threshold or the NMS"),
    ],
)
def test_the_comparison_names_the_likely_cause(run, scan, capsys, truth, said):
    assert run(DET3D, "10.onnx", "head.onnx", out="truth") == 0
    x, y, z, length, width, height, yaw = boxes_of("truth", scan, **truth).T
    np.savetxt("boxes.txt", np.c_[x, y, z, width, length, height, x, x, -yaw - np.pi / 2])
    scan.tofile("scan.bin")
    status = run(DET3D, "10.onnx", "head.onnx", "--scan", "scan.bin", "--boxes", "boxes.txt")
    assert status == (1 if truth else 0)
    assert said in capsys.readouterr().out


def test_mmdet3ds_boxes_stand_on_their_bottom(run, scan, tmp_path, capsys):
    files = ("11.onnx", "head.onnx", "--set", "intensity_scale=2")
    assert run(MMDET3D, *files, out="truth") == 0
    boxes = boxes_of("truth", scan)
    scan.tofile("scan.bin")
    for status, out in [(1, "centred"), (0, "lowered")]:
        (tmp_path / "boxes.json").write_text(json.dumps({"bboxes_3d": boxes.tolist()}))
        assert run(MMDET3D, *files, "--scan=scan.bin", "--boxes=boxes.json", out=out) == status
        boxes[:, 2] -= boxes[:, 5] / 2
    assert "z is the centre, not the bottom" in capsys.readouterr().out
