"""What the configs of OpenPCDet, mmdetection3d and det3d say, as this package's settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import FROM_CENTRE, FROM_MEAN, POSITION
from lidar_detection_py.detection.importing.configs import Section

Values = dict[str, Any]

# The usual top of the intensity in each data set's files, by a word in its name.
_TRAINED_INTENSITY = {"nuscenes": 255.0, "kitti": 1.0, "waymo": 1.0}
_COMMON: Values = {
    "yaw_norm_thresholds": 0.0,
    "nms_groups": "task",
    "circle_nms_distance": None,
    "iou_nms_threshold": None,
    "pillar_sampling": "first",
}
_ANY_HEIGHT = 100.0  # metres either side of the range's middle
_DYNAMIC_PILLARS = 100_000
_PCDET_FEATURES = {"intensity": "intensity", "elongation": "elongation", "timestamp": "time_lag"}


@dataclass(frozen=True)
class Description:
    """A model, as its config has it."""

    framework: str
    settings: Values  # for DetectorConfig
    outputs: tuple[str, ...]  # of a task, in the order in which the head returns them
    has_log_sizes: bool = True


def describe(config: Section) -> Description:
    """Tell the framework by the config's keys, and translate it."""
    try:
        if config.has("MODEL"):
            return _openpcdet(config)
        if config.has("model") and config.section("model").has("pts_bbox_head"):
            return _mmdet3d(config)
        if config.has("model") and config.section("model").has("reader"):
            return _det3d(config)
    except (TypeError, LookupError) as error:
        raise InputError(f"the config has a value of an unexpected form: {error}") from None
    raise InputError(
        "the config is not that of a one-stage CenterPoint in OpenPCDet, mmdetection3d or det3d"
    )


def _openpcdet(config: Section) -> Description:
    data = config.section("DATA_CONFIG")
    model = config.section("MODEL")
    encoder = model.section("VFE")
    head = model.section("DENSE_HEAD")
    _require(encoder.get("NAME"), "PillarVFE", "DynPillarVFE")
    _require(model.section("MAP_TO_BEV").get("NAME"), "PointPillarScatter")
    _require(head.get("NAME"), "CenterHead")
    names = config.get("CLASS_NAMES")
    tasks = [[name for name in task if name in names] for task in head.get("CLASS_NAMES_EACH_HEAD")]
    outputs = (*head.section("SEPARATE_HEAD_CFG").get("HEAD_DICT"), "hm")
    settings = _COMMON | _classes(tasks) | _openpcdet_points(data, encoder)
    settings |= _openpcdet_pillars(data, is_dynamic=encoder.get("NAME") == "DynPillarVFE")
    label_order = [names.index(name) for name in settings["class_names"]]
    settings |= _openpcdet_boxes(head.section("POST_PROCESSING"), label_order, "iou" in outputs)
    settings["convention"] = "openpcdet"
    settings["downsample_factor"] = head.section("TARGET_ASSIGNER_CONFIG").get("FEATURE_MAP_STRIDE")
    settings["has_twist"] = "vel" in outputs
    return Description("OpenPCDet", settings, outputs)


def _openpcdet_points(data: Section, encoder: Section) -> Values:
    encoding = data.section("POINT_FEATURE_ENCODING")
    used = [name for name in encoding.get("used_feature_list") if name not in POSITION]
    if unknown := [name for name in used if name not in _PCDET_FEATURES]:
        raise InputError(f"the model takes {unknown[0]} for each point, which is not supported")
    features = [*(_PCDET_FEATURES[name] for name in used), *FROM_MEAN, *FROM_CENTRE]
    if encoder.get("USE_ABSLOTE_XYZ"):  # so spelt there
        features = [*POSITION, *features]
    if encoder.get("WITH_DISTANCE"):
        features.append("distance")

    dataset = data.get("DATASET", "")
    settings = {"point_features": features, "trained_intensity": _trained_intensity(dataset)}
    settings["past_sweeps"] = data.get("MAX_SWEEPS", 1) - 1
    if data.has("SEQUENCE_CONFIG") and data.section("SEQUENCE_CONFIG").get("ENABLED"):
        settings["past_sweeps"] = -data.section("SEQUENCE_CONFIG").get("SAMPLE_OFFSET")[0]
    if "waymo" in dataset.lower():
        columns = encoding.get("src_feature_list")
        settings["tanh_features"] = [columns[i] for i in data.get("POINTS_TANH_DIM", [3])]
    return settings


def _openpcdet_pillars(data: Section, is_dynamic: bool) -> Values:
    steps = [step for step in data.sections("DATA_PROCESSOR") if step.has("VOXEL_SIZE")]
    if not steps:
        raise InputError("no step of DATA_PROCESSOR has a VOXEL_SIZE")
    extent = list(data.get("POINT_CLOUD_RANGE"))
    size = list(steps[0].get("VOXEL_SIZE"))
    if not is_dynamic:
        return {
            "point_cloud_range": extent,
            "voxel_size": size,
            "points_per_pillar": steps[0].get("MAX_POINTS_PER_VOXEL"),
            "max_pillars": steps[0].section("MAX_NUMBER_OF_VOXELS").get("test"),
        }
    # This encoder takes all points at any height. An even sample comes nearest to that.
    middle = extent[2] + size[2] / 2
    extent[2], extent[5] = middle - _ANY_HEIGHT, middle + _ANY_HEIGHT
    return {
        "point_cloud_range": extent,
        "voxel_size": [*size[:2], 2 * _ANY_HEIGHT],
        "max_pillars": _DYNAMIC_PILLARS,
        "pillar_sampling": "even",
    }


def _openpcdet_boxes(post: Section, label_order: list[int], has_iou: bool) -> Values:
    def by_class(value: Any) -> Any:
        """Its lists go by CLASS_NAMES, and ours by the heatmap's channels."""
        return [value[label] for label in label_order] if isinstance(value, list) else value

    nms = post.section("NMS_CONFIG")
    _require(nms.get("NMS_TYPE"), "nms_gpu", "class_specific_nms")
    settings = {
        "score_threshold": post.get("SCORE_THRESH", 0.0),
        "top_k": post.get("MAX_OBJ_PER_SAMPLE"),
        "centre_range": post.get("POST_CENTER_LIMIT_RANGE"),
        "iou_nms_threshold": by_class(nms.get("NMS_THRESH")),
        "nms_pre_max": by_class(nms.get("NMS_PRE_MAXSIZE")),
    }
    if has_iou and post.get("USE_IOU_TO_RECTIFY_SCORE", False):
        settings["iou_rectifier"] = by_class(post.get("IOU_RECTIFIER"))
    if nms.get("NMS_TYPE") == "class_specific_nms":  # which never applies its NMS_POST_MAXSIZE
        settings["nms_groups"] = "class"
        settings["rectified_score_threshold"] = by_class(nms.get("SCORE_THRESH", 0.0))
    else:
        settings["nms_post_max"] = nms.get("NMS_POST_MAXSIZE")
    return settings


def _mmdet3d(config: Section) -> Description:
    model = config.section("model")
    head = model.section("pts_bbox_head")
    _require(_class_name(head.get("type", "CenterHead")), "CenterHead")
    encoder = model.section("pts_voxel_encoder")
    coder = head.section("bbox_coder")
    test = model.section("test_cfg", "pts")
    if model.has("pts_voxel_layer"):  # before release 1.1
        voxels = model.section("pts_voxel_layer")
    else:
        voxels = model.section("data_preprocessor", "voxel_layer")
    outputs = (*head.get("common_heads"), "heatmap")
    settings = _COMMON | _mmdet3d_classes(config, head) | _mmdet3d_points(config, encoder)
    settings |= {
        "convention": "mmdet3d",
        "point_cloud_range": voxels.get("point_cloud_range"),
        "voxel_size": voxels.get("voxel_size"),
        "points_per_pillar": voxels.get("max_num_points"),
        "max_pillars": _for_testing(voxels.get("max_voxels")),
        "downsample_factor": coder.get("out_size_factor"),
        "has_twist": "vel" in outputs,
        "top_k": coder.get("max_num", 100),
        "score_threshold": coder.get("score_threshold", 0.0),
        "centre_range": coder.get("post_center_range"),
        "nms_post_max": test.get("post_max_size"),
    }
    _require_same_grid(settings, {"pts_voxel_encoder": encoder, "bbox_coder": coder})
    _require(test.get("nms_type"), "rotate", "circle")
    if test.get("nms_type") == "circle":
        settings["circle_nms_distance"] = _radii(test, len(settings["task_sizes"]))
    else:
        settings["iou_nms_threshold"] = test.get("nms_thr")
        settings["nms_pre_max"] = test.get("pre_max_size")
        settings["score_threshold"] = max(settings["score_threshold"], test.get("score_threshold"))
        if limits := test.get("post_center_limit_range", ()):
            inner = settings["centre_range"]
            low = map(max, inner[:3], limits[:3])
            settings["centre_range"] = [*low, *map(min, inner[3:], limits[3:])]
    return Description("mmdetection3d", settings, outputs, head.get("norm_bbox", True))


def _class_name(path: str) -> str:
    """A type may come with its scope, or in a saved config with its whole module."""
    return str(path).rpartition(".")[2]


def _mmdet3d_classes(config: Section, head: Section) -> Values:
    """Heatmap channel i learns the data set's class i. The tasks' own names are only counted."""
    classes = _classes([task.get("class_names") for task in head.sections("tasks")])
    names = config.get("class_names", ())
    if config.has("test_dataloader"):
        dataset = config.section("test_dataloader", "dataset")
        if dataset.has("metainfo"):
            names = dataset.section("metainfo").get("classes", names)
    channels = len(classes["class_names"])
    if len(names) >= channels:
        classes["class_names"] = names[:channels]
    return classes


def _mmdet3d_points(config: Section, encoder: Section) -> Values:
    kind = _class_name(encoder.get("type"))
    # The last two are from Autoware's training code.
    _require(kind, "PillarFeatureNet", "PillarFeatureNetAutoware", "BackwardPillarFeatureNet")
    if encoder.get("mode", "max") != "max":
        raise InputError(f"the encoder's mode is {encoder.get('mode')}, and only max is supported")
    settings = _mmdet3d_loading(config)
    features = settings["point_features"]
    if len(features) != encoder.get("in_channels", 4):
        raise InputError(
            f"the test pipeline loads {', '.join(features)}, but the encoder's in_channels is "
            f"{encoder.get('in_channels', 4)}"
        )
    has_z = encoder.get("use_voxel_center_z", kind != "BackwardPillarFeatureNet")
    from_centre = FROM_CENTRE if has_z else FROM_CENTRE[:2]
    if encoder.get("with_cluster_center", True):
        features += FROM_MEAN
    if encoder.get("with_voxel_center", True):
        features += from_centre
        if encoder.get("legacy", True):  # it then overwrites the position with this offset
            features[: len(from_centre)] = from_centre
    if encoder.get("with_distance", False):
        if features[0] != "x":
            raise InputError("with_distance together with legacy=True is not supported")
        features.append("distance")
    return settings


def _mmdet3d_loading(config: Section) -> Values:
    """Follow the point's columns through the test pipeline."""
    dataset = config.get("dataset_type", "")
    steps = None
    if config.has("test_dataloader"):
        source = config.section("test_dataloader", "dataset")
        dataset = source.get("type", dataset)
        steps = source.sections("pipeline") if source.has("pipeline") else None
    columns = [*POSITION, "intensity", "elongation" if "waymo" in dataset.lower() else "ring"]
    settings: Values = {"past_sweeps": 0, "trained_intensity": _trained_intensity(dataset)}

    def chosen(use_dim: int | list[int]) -> list[str]:
        return columns[:use_dim] if isinstance(use_dim, int) else [columns[i] for i in use_dim]

    for step in steps or config.sections("test_pipeline"):
        if step.get("type").endswith("LoadPointsFromFile"):
            columns = chosen(step.get("use_dim", 3))
            normed = [name for name in ("intensity", "elongation") if step.get(f"norm_{name}", 0)]
            settings["tanh_features"] = normed
        elif step.get("type").endswith("LoadPointsFromMultiSweeps"):
            columns[4] = "time_lag"
            columns = chosen(step.get("use_dim", [0, 1, 2, 4]))
            settings["past_sweeps"] = step.get("sweeps_num", 10)
    if "ring" in columns:
        raise InputError("the model takes the fifth column of its scans, whose meaning is unknown")
    return settings | {"point_features": columns}


def _det3d(config: Section) -> Description:
    model = config.section("model")
    reader = model.section("reader")
    _require(reader.get("type"), "PillarFeatureNet")
    head = model.section("bbox_head")
    _require(head.get("type"), "CenterHead")
    voxels = config.section("voxel_generator")
    test = config.section("test_cfg")
    nms = test.section("nms")
    outputs = (*head.get("common_heads"), "hm")

    dataset = config.get("dataset_type", None) or head.get("dataset", "nuscenes")
    is_waymo = "waymo" in dataset.lower()
    columns = [*POSITION, "intensity", *(["elongation"] if is_waymo else []), "time_lag"]
    count = reader.get("num_input_features", 4)
    if count > len(columns):
        raise InputError(f"num_input_features is {count}, but only {', '.join(columns)} are known")
    features = [*columns[:count], *FROM_MEAN, *FROM_CENTRE[:2]]
    if reader.get("with_distance", False):
        features.append("distance")

    # The config's own out_size_factor is a call that works this out.
    neck = model.section("neck")
    stride = math.prod(neck.get("ds_layer_strides")) / neck.get("us_layer_strides")[-1]
    settings = _COMMON | _classes([task.get("class_names") for task in head.sections("tasks")])
    settings |= {
        "convention": "centerpoint",
        "point_features": features,
        "tanh_features": ["intensity"] if is_waymo else [],
        "trained_intensity": _trained_intensity(dataset),
        "past_sweeps": config.get("nsweeps", 1) - 1,
        "point_cloud_range": voxels.get("range"),
        "voxel_size": voxels.get("voxel_size"),
        "points_per_pillar": voxels.get("max_points_in_voxel"),
        "max_pillars": _for_testing(voxels.get("max_voxel_num")),
        "downsample_factor": int(stride * model.section("backbone").get("ds_factor", 1)),
        "has_twist": "vel" in outputs,
        "score_threshold": test.get("score_threshold"),
        "centre_range": test.get("post_center_limit_range", ()),
        "nms_post_max": nms.get("nms_post_max_size"),
    }
    _require_same_grid(settings, {"reader": reader, "test_cfg": test})
    if test.get("circular_nms", False):
        settings["circle_nms_distance"] = _radii(test, len(settings["task_sizes"]))
    else:
        settings["iou_nms_threshold"] = nms.get("nms_iou_threshold")
        settings["nms_pre_max"] = nms.get("nms_pre_max_size")
    return Description("det3d", settings, outputs)


def _require(given: str, *supported: str) -> None:
    if given not in supported:
        raise InputError(
            f"the config has {given}, where only {' or '.join(supported)} can be imported: the "
            "model must be a CenterPoint on pillars"
        )


def _require_same_grid(settings: Values, parts: dict[str, Section]) -> None:
    """Refuse a config whose parts each have their own grid, as after a change to only one."""
    origin = settings["point_cloud_range"][:3]
    size = settings["voxel_size"]
    grid = {"point_cloud_range": origin, "pc_range": origin, "voxel_size": size}
    uses_z = FROM_CENTRE[2] in settings["point_features"]
    for name, part in parts.items():
        axes = 3 if uses_z and name == "pts_voxel_encoder" else 2
        for key, wanted in grid.items():
            given = part.get(key, wanted)[:axes]
            pairs = zip(given, wanted, strict=False)
            if not all(math.isclose(own, voxels, abs_tol=1e-6) for own, voxels in pairs):
                raise InputError(
                    f"{key} in {name} starts with {given}, but the points are voxelized with "
                    f"{wanted}. A model with two grids cannot be imported"
                )


def _classes(tasks: Sequence[Sequence[str]]) -> Values:
    names = [name for task in tasks for name in task]
    return {"class_names": names, "task_sizes": [len(task) for task in tasks]}


def _trained_intensity(dataset: str) -> float | None:
    return next((top for word, top in _TRAINED_INTENSITY.items() if word in dataset.lower()), None)


def _for_testing(limit: int | list[int]) -> int:
    """A pair holds one limit for training and one for testing."""
    return limit if isinstance(limit, int) else limit[-1]


def _radii(test: Section, tasks: int) -> list[float]:
    """Both frameworks compare their min_radius with the squared distance."""
    return [abs(squared) ** 0.5 for squared in test.get("min_radius")[:tasks]]
