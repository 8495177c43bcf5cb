import numpy as np
import oracles
import pytest
from sample_heads import SMALL, blank, light

from lidar_detection_py.detection import BoxDecoder, DecoderConfig, sparsify


@pytest.fixture
def decode(device, put):
    def run(head, config=SMALL, **settings):
        placed = {name: put(tensor) for name, tensor in head.items()}
        return BoxDecoder(config.updated(settings), device).decode(placed)

    return run


def test_autowares_worked_example(decode):
    head = blank(DecoderConfig())
    sizes = np.log([2, 4, 1.5])
    light(head, 200, 250, 0.880797, reg=(0.25, 0.5), rot=(0.6, 0.8), vel=(1, 2), dim=sizes)
    found = decode(head, DecoderConfig())
    oracles.assert_same_boxes(found.boxes, np.array([[3.28, -12.64, 0, 4, 2, 1.5, -2.214297]]))
    assert found.scores == pytest.approx([0.880797])
    assert found.velocities.tolist() == [[1, 2]]
    assert found.variances is None


@pytest.mark.parametrize("objects", [100, 1500])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_scenes_match_the_plain_decoder(device, put, workloads, objects, dtype):
    head = {name: tensor.astype(dtype) for name, tensor in workloads.head_tensors(objects).items()}
    decoder = BoxDecoder(DecoderConfig(iou_nms_threshold=None), device)
    exact = {name: tensor.astype(np.float64) for name, tensor in head.items()}
    boxes, scores, labels = oracles.decode(exact, decoder.config)
    batched = {name: put(tensor[None]) for name, tensor in head.items() if name != "vel"}
    for form in (head, batched, batched, sparsify(head), sparsify(batched)):
        found = decoder.decode(form)
        oracles.assert_same_boxes(found.boxes, boxes)
        np.testing.assert_allclose(found.scores, scores, atol=1e-5)
        np.testing.assert_array_equal(found.labels, labels)


def test_iou_stage_is_greedy_and_spares_pedestrians(device, workloads):
    head = workloads.head_tensors(1500)
    before = BoxDecoder(DecoderConfig(iou_nms_threshold=None), device).decode(head)
    walks = before.labels == 4
    removes = (oracles.iou_bev(before.boxes, before.boxes) > 0.1) & (walks[:, None] == walks)
    kept = oracles.greedy(before.scores, removes)
    assert len(kept) < len(before)
    np.testing.assert_array_equal(BoxDecoder(device=device).decode(head).boxes, before.boxes[kept])


def test_a_removed_car_removes_no_other(decode):
    head = blank()
    for column, score in [(32, 0.9), (38, 0.8), (44, 0.7)]:
        light(head, 32, column, score, dim=np.log([2, 4, 1.5]))
    assert decode(head).boxes[:, 0].tolist() == [0, 6]


def test_variances_use_each_axis_own_cell_size(decode):
    values = {
        "reg": (0, 0, *np.log([2, 3])),
        "height": (0, np.log(4)),
        "dim": (0, 0, 0, *np.log([5, 6, 7])),
        "rot": (0.6, 0.8, *np.log([8, 9])),
        "vel": (0, 0, *np.log([10, 11])),
    }
    found = decode(light(blank(variance=True), 3, 4, **values))
    expected = [0.5 * 2, 0.25 * 3, 4, 6, 5, 7, 0.64 * 8 + 0.36 * 9, 10, 11]
    np.testing.assert_allclose(found.variances, [expected], rtol=1e-5)


@pytest.mark.parametrize(
    ("convention", "length", "yaw"),
    [
        ("autoware", 4, -0.643501 - np.pi / 2),
        ("centerpoint", 4, -0.643501 - np.pi / 2),
        ("mmdet3d", 2, 0.643501),
        ("openpcdet", 2, 0.927295),
    ],
)
def test_conventions(decode, convention, length, yaw):
    head = light(blank(), 3, 4, rot=(0.6, 0.8), dim=np.log([2, 4, 1]))
    names = {
        "centerpoint": {"heatmap": "hm"},
        "openpcdet": {"heatmap": "hm", "reg": "center", "height": "center_z"},
    }.get(convention, {})
    found = decode({names.get(name, name): t for name, t in head.items()}, convention=convention)
    assert found.boxes[0, [3, 6]] == pytest.approx([length, yaw], abs=1e-5)


def test_nms_stays_within_each_task(device, put):
    first = light(blank(classes=2), 3, 4, 0.7, label=1)
    second = light(light(blank(classes=3), 3, 4, 0.9, label=0), 4, 4, 0.8, label=1)
    tasks = [{name: put(tensor) for name, tensor in task.items()} for task in (first, second)]
    for form in (tasks, sparsify(tasks)):
        assert BoxDecoder(SMALL, device).decode(form).labels.tolist() == [2, 1]


def test_thresholds_by_class_and_distance(decode):
    head = blank()
    for column, label in [(34, 0), (38, 1), (50, 0), (54, 1), (62, 0)]:  # x = 1, 3, 9, 11, 15
        light(head, 32, column, 0.5, label)
    assert decode(head, score_threshold=0.5).boxes[:, 0].tolist() == [1, 3, 9, 11, 15]
    assert decode(head, score_threshold=[0.6, 0.4, 1, 1, 1]).boxes[:, 0].tolist() == [3, 11]
    table = [(0.6, 0.4), (0.4, 0.6), (1, 1), (1, 1), (1, 1)]
    assert decode(head, score_threshold=table, distance_bins=(5, 12)).boxes[:, 0].tolist() == [3, 9]


def test_yaw_gate_is_per_class(decode):
    head = light(light(blank(), 3, 4, rot=(0.1, 0.1)), 30, 40, label=4, rot=(0, 0))
    assert decode(head).labels.tolist() == [4]


def test_ties_go_to_the_lower_cell_and_huge_logits_do_not_tie(decode):
    head = light(light(blank(), 10, 10, label=1), 11, 10, label=2)
    head["heatmap"][0, 40, 40], head["heatmap"][3, 41, 40] = 20, 30
    assert decode(head).labels.tolist() == [3, 1]


def test_saturated_head_keeps_the_best(decode, workloads):
    found = decode(workloads.saturated_head(), DecoderConfig(), iou_nms_threshold=None)
    assert (len(found), found.overflow) == (2000, 240 * 240 - 2000)
    np.testing.assert_allclose(found.boxes[:240, 0], -76.8 + 0.64 * np.arange(240), atol=1e-4)


def test_bad_cells_are_dropped_and_counted(decode):
    head = light(blank(), 5, 5)
    light(head, 20, 20, dim=(100, 0, 0))
    light(head, 30, 30, height=np.nan)
    head["heatmap"][2, 40, 40] = np.nan
    found = decode(head)
    assert (len(found), found.invalid_cells) == (1, 3)


@pytest.mark.parametrize("name", ["heatmap", "dim"])
def test_a_frame_of_nan_is_no_clear_road(device, put, name):
    decoder, head = BoxDecoder(SMALL, device), light(blank(), 5, 5)
    broken = {key: put(t * np.nan if key == name else t) for key, t in head.items()}
    for form in (broken, sparsify(broken)):
        with pytest.raises(ValueError, match="NaN"):
            decoder.decode(form)
    assert len(decoder.decode(head)) == 1


def test_an_empty_road(device):
    for form in (blank(), sparsify(blank())):
        assert BoxDecoder(SMALL, device).decode(form).boxes.shape == (0, 7)


def test_a_head_that_does_not_fit_gives_both_shapes(decode):
    with pytest.raises(ValueError, match=r"\(5, 64, 64\).*\(5, 480, 480\)"):
        decode(blank(), DecoderConfig())
    with pytest.raises(ValueError, match=r"dim has shape \(2, 64, 64\).*\(3, 64, 64\)"):
        decode(blank() | {"dim": blank()["reg"]})


def test_grid_size_is_rounded():
    config = DecoderConfig(point_cloud_range=(-74.88, -74.88, -2, 74.88, 74.88, 4))
    assert config.grid == (468, 468)
