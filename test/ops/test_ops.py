import numpy as np
import oracles
import pytest

from lidar_detection_py import ops
from lidar_detection_py.compute.device import to_host
from lidar_detection_py.ops import dropins


def flat(*rows, dtype=np.float32):
    return np.array([(x, y, 0, length, width, 1, yaw) for x, y, length, width, yaw in rows], dtype)


def scatter(rng, count, half=12.0, dtype=np.float32):
    sizes = np.exp(rng.uniform(-1, 2, (count, 3)))
    centres = rng.uniform(-1, 1, (count, 3)) * (half, half, 1)
    return np.column_stack([centres, sizes, rng.uniform(-7, 7, count)]).astype(dtype)


LARGE = (0, 0, 180.6422271729, 136.3633728027, 0.9559648633)


@pytest.mark.parametrize(
    ("a", "b", "iou"),
    [
        (LARGE, LARGE, 1),
        ((300, 300, 4, 2, 0), (300, 300, 4, 2, 0), 1),
        ((1e4, 1e4, 4, 2, 0), (1e4 + 1, 1e4, 4, 2, 0), 0.6),
        ((0, 0, 0.5, 0.5, 0), (0.009, 0, 0.5, 0.5, 0), 0.964637),
        ((0, 0, 0.5, 0.5, 0), (0.505, 0, 0.5, 0.5, 0), 0),
        ((0, 0, 2, 2, 0), (0, 2, 2, 2, 0), 0),
        ((4, 5, 8, 10, 0), (3, 4, 6, 8, 0), 0.6),
        ((0, 0, 4, 2, 0.5), (1, 1, 4, 2, 0), 0.298485),
        ((0, 0, 4, 2, -0.5), (1, 1, 4, 2, 0), 0.194123),
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, np.pi / 4), 0.707107),
    ],
)
def test_pairs_that_peers_get_wrong(put, a, b, iou):
    found = to_host(ops.iou_bev(put(flat(a, b)), put(flat(b, a)))).diagonal()
    np.testing.assert_allclose(found, iou, rtol=1e-5)


@pytest.mark.parametrize("bad", [0, -4, np.nan, np.inf, -np.inf])
def test_impossible_boxes_overlap_nothing(put, bad):
    boxes = flat(*[(0, 0, 4, 2, 0)] * 6)
    boxes[1, 3] = boxes[2, 4] = boxes[3, 3] = boxes[3, 4] = bad
    boxes[4, 0], boxes[5, 6] = np.inf, np.nan
    expected = np.zeros((6, 6))
    expected[0, 0] = 1
    for measure in (ops.iou_bev, ops.iou_3d):
        np.testing.assert_allclose(to_host(measure(put(boxes), put(boxes))), expected)
    kept = ops.nms_rotated(put(boxes), put(np.ones(6)), 0.1)
    assert kept.tolist() == list(range(6))


def test_no_boxes(put):
    none, some = put(np.zeros((0, 7))), put(flat(LARGE, LARGE))
    assert ops.iou_bev(none, some).shape == (0, 2)
    assert ops.iou_3d(some, none).shape == (2, 0)
    assert ops.nms_rotated(none, none[:, 0], 0.5).shape == (0,)
    assert ops.points_in_boxes(some, none).tolist() == [-1, -1]
    assert ops.points_in_boxes(none, some).shape == (0,)


@pytest.mark.parametrize(
    ("shift", "dtype"), [(0, "f4"), (1e3, "f4"), (8e4, "f4"), (0, "f8"), (3948996.0, "f8")]
)
def test_measures_match_shapely_anywhere(put, rng, shift, dtype):
    a, b = scatter(rng, 150, dtype="f8"), scatter(rng, 171, dtype="f8")
    a[:30, 4] = 10 ** rng.uniform(-3, -1, 30)  # thin
    b[:60] = a[:60] * (1 + rng.normal(size=(60, 7)) * 10 ** rng.uniform(-8, -2, (60, 1)))
    b[60:80], b[80:110] = a[60:80] * (1, 1, 1, 0.3, 0.3, 0.3, 1), a[80:110]  # nested
    b[80:100, :2] += (a[80:100, 3] * [np.cos(a[80:100, 6]), np.sin(a[80:100, 6])]).T  # touching
    b[100:110, 6] += np.pi / 2
    a, b = ((boxes + np.array([shift, shift, 0, 0, 0, 0, 0])).astype(dtype) for boxes in (a, b))
    for ours, exact in [(ops.iou_bev, oracles.iou_bev), (ops.iou_3d, oracles.iou_3d)]:
        found = to_host(ours(put(a), put(b)))
        np.testing.assert_allclose(found, exact(a, b), atol=1e-4)
        assert 0 <= found.min() <= found.max() <= 1
    areas = to_host(ops.overlap_bev(put(a), put(b)))
    np.testing.assert_allclose(areas, oracles.overlap(a, b), atol=1e-4, rtol=1e-4)
    grown = a + np.array([0, 0, 0, 1e-3, 1e-3, 0, 0])
    assert not areas[oracles.overlap(grown, b) == 0].any()


@pytest.mark.parametrize("count", [1, 33, 512, 700, 3000])
@pytest.mark.parametrize("by_class", [False, True])
def test_nms_is_sequential_greedy(put, rng, count, by_class):
    boxes = scatter(rng, count, half=np.sqrt(count))
    boxes[::97, 3:5] *= 12
    scores = rng.integers(0, count, count).astype(np.float32) - 5  # with ties
    labels = rng.integers(-1, 2, count)
    alike = labels[:, None] == labels if by_class else True
    upright = boxes * np.float32([1, 1, 1, 1, 1, 1, 0])
    rotated, aligned = (to_host(ops.iou_bev(put(x), put(x))) for x in (boxes, upright))
    for nms, limit, removes in [
        (ops.nms_rotated, 0.0, rotated > 0),
        (ops.nms_rotated, 0.1, rotated > 0.1),
        (ops.nms_aligned, 0.3, aligned > 0.3),
        (ops.nms_circle, 2.0, oracles.distances(boxes) < 2),
    ]:
        kept = nms(put(boxes), put(scores), limit, put(labels) if by_class else None)
        assert kept.tolist() == oracles.greedy(scores, removes & alike).tolist()


def test_nms_of_a_long_chain_and_a_heap(put):
    chain = flat(*[(3 * i, 0, 4, 2, 0) for i in range(5000)])
    falling = put(-np.arange(5000.0))
    assert ops.nms_rotated(put(chain), falling, 0.1).tolist() == list(range(0, 5000, 2))
    assert ops.nms_rotated(put(chain[[0] * 5000]), -falling, 0.1).tolist() == [4999]


def test_nms_has_no_cap(put, rng):
    lattice = np.indices((250, 200)).reshape(2, -1).T * 5
    boxes = np.tile(np.float32([0, 0, 0, 4, 2, 1, 0.3]), (100_000, 1))
    boxes[:, :2] = np.repeat(lattice, 2, axis=0) + rng.normal(0, 0.05, (100_000, 2))
    scores = rng.permutation(100_000).astype(np.float32)
    winners = np.arange(0, 100_000, 2) + scores.reshape(-1, 2).argmax(axis=1)
    kept = to_host(ops.nms_rotated(put(boxes), put(scores), 0.1))
    np.testing.assert_array_equal(kept, winners[np.argsort(-scores[winners])])


def test_circle_keeps_boxes_exactly_the_distance_apart(put):
    boxes = put(flat((0, 0, 1, 1, 0), (0.5, 0, 1, 1, 0), (0, 0.49, 1, 1, 0)))
    assert ops.nms_circle(boxes, put(np.array([3.0, 2, 1])), 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("shift", [0, 3948996.0])
def test_points_in_boxes(put, rng, shift):
    boxes, points = scatter(rng, 300, dtype="f8"), rng.uniform(-14, 14, (5000, 3)) * (1, 1, 0.3)
    offsets = points[:, None] - boxes[:, :3]
    local = (offsets[..., :2] @ (1, 1j)) * np.exp(-1j * boxes[:, 6])
    reach = np.abs(np.stack([local.real, local.imag, offsets[..., 2]], axis=-1))
    inside = (reach <= boxes[:, 3:6] / 2).all(axis=-1)
    inside[7], points[7] = False, np.nan
    boxes[:, :2] += shift
    points[:, :2] += shift
    found = ops.points_in_boxes(put(points), put(boxes))
    assert found.tolist() == np.where(inside.any(axis=1), inside.argmax(axis=1), -1).tolist()


def test_a_few_huge_boxes_among_many(put, rng):
    """With cells as wide as the largest box, this took minutes."""
    boxes = scatter(rng, 60_000, half=1500)
    boxes[[5, 30_000], 3:6] = [[2000, 2000, 9], [2001, 2000, 9]]
    boxes[[5, 30_000], :3] = boxes[[5, 30_000], 6:] = 0
    scores = rng.random(len(boxes))
    small = np.delete(np.arange(len(boxes)), [5, 30_000])
    scores[[5, 30_000]] = -2, -1
    kept = ops.nms_rotated(put(boxes), put(scores), 0.1).tolist()
    alone = ops.nms_rotated(boxes[small], scores[small], 0.1)
    assert kept == [*small[alone], 30_000]

    points = boxes[small, :3]
    expected = small[ops.points_in_boxes(points, boxes[small])]
    expected[(np.abs(points[:, :2]) <= 1000).all(axis=1) & (expected > 5)] = 5
    found = to_host(ops.points_in_boxes(put(points), put(boxes)))
    is_at_the_rim = (np.abs(np.abs(points[:, 0]) - 1000) < 1) & (expected > 30_000)
    np.testing.assert_array_equal(found[~is_at_the_rim], expected[~is_at_the_rim])


@pytest.mark.parametrize("share", [0.002, 0.05, 0.5])
def test_nms_of_boxes_of_any_size(put, rng, share):
    boxes = scatter(rng, 2000, half=150)
    odd = rng.random(len(boxes)) < share
    boxes[odd, 3:5] *= 10 ** rng.uniform(-4, 2, (odd.sum(), 1))
    scores = rng.random(len(boxes))
    ious = to_host(ops.iou_bev(put(boxes), put(boxes)))
    for limit in (0, 0.01):
        kept = ops.nms_rotated(put(boxes), put(scores), limit)
        assert kept.tolist() == oracles.greedy(scores, ious > np.float32(limit)).tolist()


def test_strided_arrays_with_more_columns(put, rng):
    boxes = scatter(rng, 64)
    wide = put(np.asfortranarray(np.pad(boxes, ((0, 0), (1, 3)))))[::-2, 1:]
    expected = oracles.iou_bev(boxes[::-2], boxes[::-2])
    np.testing.assert_allclose(to_host(ops.iou_bev(wide, wide)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("boxes", "scores", "threshold", "cause"),
    [
        (np.ones((2, 5)), np.ones(2), 0.1, r"shape \(N, 7\), not \(2, 5\)"),
        (np.ones((2, 7)), np.ones(3), 0.1, "2 boxes but 3 scores"),
        (np.ones((2, 7)), np.array([1, np.nan]), 0.1, "NaN"),
        (np.ones((2, 7)), np.ones(2), np.nan, "between 0 and 1"),
    ],
)
def test_bad_input_names_the_cause(put, boxes, scores, threshold, cause):
    with pytest.raises(ValueError, match=cause):
        ops.nms_rotated(put(boxes), put(scores), threshold)


def test_open3d_turns_clockwise(put):
    scores = put(np.float32([0.5, 0.9]))
    for angle, kept in [(-0.5, [1]), (0.5, [1, 0])]:
        boxes = put(np.float32([(-2, -1, 2, 1, angle), (-1, 0, 3, 2, 0)]))
        assert dropins.open3d_nms(boxes, scores, 0.25).tolist() == kept


def test_dota_turns_counter_clockwise(put):
    turned = put(np.float32([(0, 0, 4, 2, 0.5), (0, 0, 4, 2, -0.5)]))
    found = to_host(dropins.poly_overlaps(turned, put(np.float32([(1, 1, 4, 2, 0)]))))
    np.testing.assert_allclose(found, [[0.298485], [0.194123]], rtol=1e-5)


def test_paddle_takes_sorted_boxes(put):
    boxes = put(flat((0, 0, 4, 1, np.pi / 2), (2, 0, 4, 1, np.pi / 2), (0, 2, 4, 1, np.pi / 2)))
    for nms, expected in [(dropins.nms_gpu, [0, 1]), (dropins.nms_normal_gpu, [0, 2])]:
        keep, (count,) = nms(boxes, 0.1)
        assert (keep.dtype, len(keep), keep[:count].tolist()) == (np.int32, 3, expected)
    assert float(dropins.boxes_overlap_bev_gpu(boxes, boxes)[0, 2]) == pytest.approx(2)
    for iou in (dropins.boxes_iou_bev_cpu, dropins.boxes_iou_bev_gpu):
        assert float(iou(boxes, boxes)[0, 2]) == pytest.approx(1 / 3)


def test_torch_tensors_are_read_on_their_own_stream(cupy, rng):
    torch = pytest.importorskip("torch")
    boxes = scatter(rng, 200)
    source, late = torch.tensor(boxes, device="cuda"), torch.zeros(200, 7, device="cuda")
    ops.iou_bev(source, source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        late.copy_(source)
        found = ops.iou_bev(late, late)
    assert isinstance(found, cupy.ndarray)
    np.testing.assert_allclose(found.get(), ops.iou_bev(boxes, boxes), atol=1e-5)
