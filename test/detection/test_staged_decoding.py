"""The training frameworks' post-processing."""

import numpy as np
import pytest
from sample_heads import SMALL, blank, light

from lidar_detection_py.detection import BoxDecoder, sparsify

CONFIG = SMALL.updated(
    {
        "class_names": ["car", "pedestrian", "traffic_cone"],
        "score_threshold": 0.1,
        "nms_groups": "task",
        "circle_nms_distance": None,
    }
)


@pytest.fixture
def tasks():
    """Boxes of 1 x 1 m. In each task, the best two lie 0.5 m apart."""
    cars, others = blank(classes=1), blank(classes=2)
    for column, score in [(10, 0.9), (11, 0.8), (40, 0.3)]:
        light(cars, 8, column, score)
    for column, score, label in [(10, 0.7, 0), (10, 0.65, 1), (11, 0.6, 1), (50, 0.2, 0)]:
        light(others, 8, column, score, label)
    for task in (cars, others):
        task["iou"] = np.ones((1, *SMALL.grid), np.float32)
    return [cars, others]


@pytest.fixture
def scores(tasks, device, put):
    def run(**settings):
        decoder = BoxDecoder(CONFIG.updated(settings), device)
        placed = [{name: put(tensor) for name, tensor in task.items()} for task in tasks]
        found = decoder.decode(placed)
        np.testing.assert_array_equal(decoder.decode(sparsify(tasks)).boxes, found.boxes)
        return found.scores.astype(float).round(3).tolist()

    return run


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.9, 0.7, 0.3, 0.2]),
        ({"nms_groups": "autoware"}, [0.9, 0.7, 0.6, 0.3, 0.2]),
        ({"nms_groups": "autoware", "nms_post_max": 9}, [0.9, 0.7, 0.6, 0.3, 0.2]),
        ({"iou_nms_threshold": [0.5, 0.1]}, [0.9, 0.8, 0.7, 0.3, 0.2]),
        ({"iou_nms_threshold": None, "circle_nms_distance": [1, 0.1]}, [0.9, 0.7, 0.6, 0.3, 0.2]),
        ({"top_k": 3}, [0.9, 0.7, 0.3]),  # a cell's second class takes up a place
        ({"top_k": 9, "nms_groups": "class"}, [0.9, 0.7, 0.65, 0.3, 0.2]),
        ({"nms_pre_max": [2, 3]}, [0.9, 0.7, 0.2]),
        ({"nms_post_max": 1}, [0.9, 0.7]),
        ({"centre_range": [-10.7, -9, -9, 5, 9, 9]}, [0.8, 0.6, 0.3]),
        ({"score_threshold": 0.95, "top_k": 3}, []),
    ],
)
def test_each_stage(scores, settings, expected):
    assert scores(**settings) == expected


def test_rectified_scores_decide_nms(scores, tasks):
    tasks[0]["iou"][0, 8, 10] = -0.5  # an IoU of 0.25
    tasks[1]["iou"][0, 8, 50] = -3
    settings = {"iou_rectifier": [0.5, 0.5, 0], "rectified_score_threshold": 0.1}
    assert scores(**settings) == [round(score**0.5, 3) for score in (0.8, 0.7, 0.3)]


def test_settings_that_do_not_fit_the_head(scores, tasks):
    for task in tasks:
        del task["iou"]
    for settings, cause in [
        ({"iou_rectifier": 0.5}, "no tensor named iou"),
        ({"nms_post_max": [1, 2, 3]}, "each of the 2 tasks"),
        ({"task_sizes": [2, 1]}, r"have \(1, 2\) classes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            scores(**settings)


def test_a_heatmap_of_nan_is_refused(scores, tasks):
    tasks[1]["heatmap"][0] = np.nan
    with pytest.raises(ValueError, match="NaN or infinite"):
        scores(top_k=5)


def test_cuda_finds_the_same_in_a_head_of_any_density(cupy, rng):
    reach = {"point_cloud_range": [-20, -20, -4, 20, 20, 6], "voxel_size": [0.25, 0.25, 10]}
    config = CONFIG.updated(reach | {"top_k": 50})
    on_gpu, on_cpu = BoxDecoder(config, "cuda"), BoxDecoder(config, "cpu")
    channels = {"reg": 2, "height": 1, "dim": 3, "rot": 2}
    for offset, dtype in [(-5, "f4"), (0, "f4"), (-5, "f2"), (-20, "f4")]:
        tasks = [
            {name: rng.normal(0, 0.3, (count, *config.grid)) for name, count in channels.items()}
            | {"heatmap": rng.normal(offset, 1, (classes, *config.grid))}
            for classes in (1, 2)
        ]
        tasks = [{name: x.astype(dtype) for name, x in task.items()} for task in tasks]
        placed = [{name: cupy.asarray(x) for name, x in task.items()} for task in tasks]
        expected = on_cpu.decode(tasks)
        assert bool(len(expected)) == (offset > -20)
        np.testing.assert_array_equal(on_gpu.decode(placed).boxes, expected.boxes)
