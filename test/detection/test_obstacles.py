import fuzz
import numpy as np
import pytest
import reference_data
import terrain

from lidar_detection_py import ops
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection import ObstacleConfig, ObstacleDetector
from lidar_detection_py.simulation import Drive, Lidar
from lidar_detection_py.simulation.solids import solid

DENSE = Lidar(beams=64, columns=720, elevations=(-30, 25), reach=40)
SPARSE = Lidar(beams=16, columns=900, elevations=(-15, 15), reach=40)
CAR = solid((10, 4, 0.75), (4.4, 1.8, 1.5), yaw=0.9)
PERSON = solid((6, -3, 0.85), (0.4, 0.5, 1.7))


@pytest.fixture(scope="module")
def detector(device):
    return ObstacleDetector(device=device)


def scan(solids, lidar=DENSE, **mounting):
    """Return a scan in the sensor's frame, and T_world_sensor."""
    T_world_sensor = transforms.from_xyz_rpy(**{"z": 1.8} | mounting)
    rng = np.random.default_rng(0)
    return lidar.scan(np.array(solids, float), T_world_sensor, rng).points, T_world_sensor


def boxes_in(detector, solids, lidar=DENSE, **mounting):
    """Return the boxes in the world. Only the detector's output is turned, not its idea of up."""
    points, T_world_sensor = scan(solids, lidar, **mounting)
    found = detector.detect(points, T_target_sensor=T_world_sensor, T_base_sensor=np.eye(4))
    return found.boxes


def is_boxed(points, boxes):
    return ops.points_in_boxes(np.array(points, np.float32), boxes) >= 0


@pytest.mark.parametrize(
    ("lidar", "mounting"),
    [
        (DENSE, {}),
        (DENSE, {"z": 0.3}),
        (DENSE, {"z": 6, "pitch": 0.35, "roll": 0.1}),
        (SPARSE, {"z": 1.2}),
        (Lidar(columns=500, view=80, elevations=(-35, 35), repeats=False), {"pitch": 0.2}),
    ],
)
def test_fits_a_car_and_a_person_from_any_sensor(detector, lidar, mounting):
    car, person = boxes_in(detector, [CAR, PERSON], lidar, **mounting)
    assert car[[0, 1, 3, 4]] == pytest.approx((10, 4, 4.4, 1.8), abs=0.3)
    assert car[6] == pytest.approx(0.9, abs=0.04)
    assert car[2] - car[5] / 2 == pytest.approx(0, abs=0.15)
    assert person[:2] == pytest.approx((6, -3), abs=0.2)


@pytest.mark.parametrize("name", terrain.TERRAINS)
def test_bare_ground_gives_no_obstacle(detector, name):
    sensors = [
        (terrain.spinning(16, -15, 15, 600), {"z": 1.8}),
        (terrain.spinning(16, -15, 15, 600), {"z": 0.5, "yaw": 0.5}),
        (terrain.spinning(32, -25, 2, 400), {"z": 2, "roll": 0.05, "pitch": 0.1, "yaw": 0.6}),
        (terrain.solid_state(8000), {"z": 6, "pitch": 0.17}),
    ]
    for pattern, mounting in sensors:
        T_world_sensor = transforms.from_xyz_rpy(**mounting)
        found = detector.detect(terrain.scan(terrain.TERRAINS[name], pattern, T_world_sensor))
        assert found.points_in_reach > 2000
        assert len(found) == 0
        assert not found.is_obstacle.any()


@pytest.mark.parametrize("name", ["uphill", "downhill", "hillside"])
def test_finds_a_small_box_on_a_slope(detector, name):
    def with_box(x, y):
        return terrain.TERRAINS[name](x, y) + 0.6 * ((abs(x - 15) < 0.5) & (abs(y - 1) < 0.5))

    T_world_sensor = transforms.from_xyz_rpy(z=2.5)
    points = terrain.scan(with_box, terrain.spinning(48, -25, 5, 500), T_world_sensor, reach=30)
    (box,) = detector.detect(points).boxes
    assert box[:2] == pytest.approx((15, 1), abs=0.6)


@pytest.mark.parametrize("distance", [2.5, 3, 3.5, 4, 5, 7])
def test_finds_a_low_crate_inside_or_at_the_lowest_ring(detector, distance):
    lidar = Lidar(beams=64, columns=720, elevations=(-24, 2), reach=40)
    points, _ = scan([solid((distance + 0.5, 0, 0.2), (1, 1.2, 0.4))], lidar, z=1.9)
    is_on_top = points[:, 2] > 0.35 - 1.9
    assert detector.detect(points).is_obstacle[is_on_top].mean() > 0.95


def test_takes_a_plane_that_is_already_fitted(detector):
    points, _ = scan([CAR, PERSON])
    found = detector.detect(points)
    again = detector.detect(points, ground=found.ground)
    assert again.ground is found.ground
    assert (again.boxes == found.boxes).all()


def test_transposed_points_are_refused(detector):
    with pytest.raises(InputError, match="transpose the array"):
        detector.detect(scan([CAR])[0].T)


def test_one_ring_on_a_car_is_no_slope(detector):
    points, _ = scan([solid((25, 0, 0.5), (1.8, 4, 1))], SPARSE)
    found = detector.detect(points)
    assert len(found) == 1
    assert np.ptp(points[found.is_obstacle, 2]) < 0.05


def test_passes_under_an_overhang_only_if_it_is_high_enough(detector, device):
    bridge = [solid((12, 0, 3.2), (4, 10, 0.4))]
    assert len(boxes_in(detector, bridge)) == 0
    lorry = ObstacleDetector(ObstacleConfig(obstacle_clearance=4), device)
    assert len(boxes_in(lorry, bridge)) > 0
    (barrier,) = boxes_in(detector, [solid((8, 0, 1.0), (0.1, 4, 0.15))])
    assert barrier[3] == pytest.approx(4, abs=0.2)


def test_a_box_is_as_tall_as_a_lorry_but_leaves_out_the_roof_above_a_person(detector):
    roof = solid((6, -3, 3.6), (3, 3, 0.1))
    lorry, person = boxes_in(detector, [solid((8, 8, 1.9), (11, 2.5, 3.8)), PERSON, roof])
    assert lorry[3:6] == pytest.approx((11, 2.5, 3.8), abs=0.4)
    assert person[5] == pytest.approx(1.7, abs=0.15)


def test_a_room_gives_boxes_on_its_walls_and_leaves_its_floor_free(detector):
    walls = [solid((x, 0, 1.25), (0.1, 8, 2.5)) for x in (-4, 6)]
    walls += [solid((1, y, 1.25), (10, 0.1, 2.5)) for y in (-4, 4)]
    ceiling = solid((1, 0, 2.55), (10, 8, 0.1))
    table = solid((3, 0, 0.72), (0.8, 1.6, 0.04))
    boxes = boxes_in(detector, [*walls, ceiling, table], z=1.2, yaw=0.4)
    assert is_boxed([(-3.95, 1, 1), (5.95, 3, 1), (0, 3.95, 1), (3, 0, 0.5)], boxes).all()
    floor = [(x, y, 0.5) for x in (-2.5, 0, 1.5, 4.5) for y in (-2.5, 0, 2.5)]
    assert not is_boxed(floor, boxes).any()


@pytest.mark.parametrize(
    ("walls", "free"),
    [
        ([(3, 0, 0.1, 10), (1.8, 5, 2.4, 0.1), (1.8, -5, 2.4, 0.1)], [(1.5, 0), (1.5, 4)]),
        ([(3, 0.7, 0.1, 1.6), (2.2, 1.5, 1.6, 0.1)], [(2, 0.5)]),
        ([(0.7, 0, 0.1, 0.9), (0, 0.45, 1.4, 0.1), (0, -0.45, 1.4, 0.1)], [(0, 0)]),
    ],
    ids=["U", "corner", "alcove"],
)
def test_walls_that_meet_leave_the_floor_between_them_free(detector, walls, free):
    solids = [solid((x, y, 1), (length, width, 2)) for x, y, length, width in walls]
    boxes = boxes_in(detector, solids, z=0.4)
    assert is_boxed([(walls[0][0] - 0.05, walls[0][1], 0.4)], boxes).all()
    assert not is_boxed([(x, y, 0.3) for x, y in free], boxes).any()


def test_the_ground_that_is_seen_behind_a_low_fence_stays_free(detector):
    fence = [solid((3, 2.5, 0.25), (0.1, 3, 0.5)), solid((7, 1, 0.25), (8, 0.1, 0.5))]
    assert not is_boxed([(9, 3.5, 0.3)], boxes_in(detector, fence, z=2.5)).any()


def test_a_ceiling_is_no_obstacle_where_no_floor_is_seen(detector):
    walls = [solid((x, 0, 1.25), (0.1, 4, 2.5)) for x in (-2.5, 2.5)]
    walls += [solid((0, y, 1.25), (5, 0.1, 2.5)) for y in (-2, 2)]
    upward = Lidar(beams=20, columns=500, elevations=(-7, 52), repeats=False)
    points, _ = scan([*walls, solid((0, 0, 2.55), (5, 4, 0.1))], upward, z=1.2)
    found = detector.detect(points)
    is_inside = (abs(points[:, :2]) < (2.2, 1.7)).all(axis=1)
    assert found.ground is None
    assert not found.is_obstacle[is_inside].any()
    assert found.is_obstacle[abs(points[:, 2]) < 0.2].mean() > 0.9


def test_a_glimpse_of_floor_in_a_rooms_corners_is_no_obstacle(detector):
    walls = [solid((x, 0, 1.25), (0.1, 3.6, 2.5)) for x in (-2.5, 3.5)]
    walls += [solid((0.5, y, 1.25), (6, 0.1, 2.5)) for y in (-1.8, 1.8)]
    points, _ = scan(walls, Lidar(beams=32, columns=600, elevations=(-24, 2)), z=1.2)
    is_floor = points[:, 2] < -1.18
    assert is_floor.any()
    assert detector.detect(points).is_obstacle[is_floor].mean() < 0.1


def test_the_roof_under_the_lidar_is_no_obstacle_and_hides_none(detector):
    vehicle = solid((-0.5, 0, 0.8), (2.5, 1.8, 1.6))
    (person,) = boxes_in(detector, [vehicle, solid((0, 2, 0.85), (0.4, 0.4, 1.7))], z=1.9)
    assert person[:2] == pytest.approx((0, 2), abs=0.25)


def test_a_lower_min_height_finds_a_pallet(detector, device):
    pallet = [solid((3, 0, 0.08), (1.2, 0.8, 0.16))]
    assert len(boxes_in(detector, pallet, z=0.8)) == 0
    indoors = ObstacleDetector(ObstacleConfig(obstacle_min_height=0.1), device)
    boxes = boxes_in(indoors, pallet, z=0.8)
    assert len(boxes) > 0
    assert np.abs(boxes[:, :2] - (3, 0)).max() < 0.7


def test_reflections_in_a_wet_road_make_no_obstacle(detector):
    points, _ = scan([CAR, PERSON])
    above = points[points[:, 2] > -1.5][::3]
    mirrored = above * np.float32([1, 1, -1]) - np.float32([0, 0, 3.6])
    boxes = detector.detect(np.vstack([points, mirrored])).boxes
    assert boxes[:, :2] == pytest.approx(np.array([CAR[:2], PERSON[:2]]), abs=0.5)


def test_walls_are_obstacles_where_no_floor_is_seen(detector, room):
    walls = room[room[:, 2] > -1].astype(np.float32)
    found = detector.detect(walls)
    assert found.ground is None
    assert found.is_obstacle[(walls[:, 2] > -0.5) & (walls[:, 2] < 0.5)].mean() > 0.95


@pytest.mark.parametrize(
    "lidar",
    [SPARSE, Lidar(beams=20, columns=500, elevations=(-7, 52), repeats=False)],
    ids=["16 beams", "upward solid-state"],
)
def test_a_small_room_that_shows_little_floor_keeps_its_low_obstacle(detector, lidar):
    walls = [solid((x, 0, 1.25), (0.1, 4, 2.5)) for x in (-2.5, 2.5)]
    walls += [solid((0, y, 1.25), (5, 0.1, 2.5)) for y in (-2, 2)]
    points, T = scan([*walls, solid((1.5, 0.2, 0.25), (0.4, 0.4, 0.5))], lidar, z=0.6)
    boxes = detector.detect(points, T_target_sensor=T, T_base_sensor=T).boxes
    assert is_boxed([(1.31, 0.2, 0.45)], boxes).all()
    assert not is_boxed([(0, 0, 0.5), (0, 1, 0.5), (-1.5, -1, 0.5)], boxes).any()


def test_the_robots_body_is_no_obstacle(detector, device):
    points, T_base_sensor = scan([solid((1.5, 0, 0.7), (2, 1.6, 1.4)), PERSON])
    assert len(detector.detect(points)) == 2
    config = ObstacleConfig(body_box=(-1, -1, 0, 2.7, 1, 2))
    assert len(ObstacleDetector(config, device).detect(points, T_base_sensor=T_base_sensor)) == 1


def test_known_boxes_leave_only_the_rest_but_all_points(detector):
    points, T = scan([CAR, PERSON])
    rest = detector.detect(points, T_target_sensor=T, known_boxes=[CAR[:7]])
    assert rest.boxes[:, :2] == pytest.approx(np.array([PERSON[:2]]), abs=0.2)
    assert (rest.is_obstacle == detector.detect(points, T_target_sensor=T).is_obstacle).all()


def test_boxes_hold_all_obstacle_points_and_come_best_first(detector, street):
    T = transforms.from_xyz_rpy(1, 2, 3, roll=0.1, pitch=0.2, yaw=2)
    found = detector.detect(street, T_target_sensor=T)
    assert is_boxed(transforms.apply(T, street[found.is_obstacle]), found.boxes).all()
    assert (np.diff(found.scores) <= 0).all()
    assert (found.boxes[:, 3] >= found.boxes[:, 4]).all()
    assert [found.class_names[label] for label in found.labels] == ["UNKNOWN"] * len(found)


def test_the_same_points_give_the_same_result(detector, street, room, put):
    first = detector.detect(street)
    padded = np.pad(street, ((0, 0), (0, 2)))
    for points in (street, put(street), padded, np.asfortranarray(street)) * 3:
        detector.detect(room.astype(np.float32))
        again = detector.detect(points)
        assert (again.boxes == first.boxes).all()
        assert (again.is_obstacle == first.is_obstacle).all()


def test_the_gpu_agrees_with_the_cpu(cupy, street):
    for points in (street, Drive().frame(0).points):
        on_cpu = ObstacleDetector(device="cpu").detect(points)
        on_gpu = ObstacleDetector(device="cuda").detect(points)
        assert (on_cpu.is_obstacle == on_gpu.is_obstacle).mean() > 0.999
        # Rounding may put a point into another column, or tip the choice between two headings.
        assert (ops.iou_3d(on_cpu.boxes, on_gpu.boxes).max(axis=1) > 0.9).mean() > 0.9


def test_covers_and_separates_argoverses_objects(detector, shared):
    coverage = reference_data.module("bench/obstacle_coverage.py")
    objects, covered, separate = coverage.score(lambda points: detector.detect(points).boxes)
    assert objects == 77
    assert covered >= 76
    assert separate >= 70


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 1e30, 200])
@pytest.mark.parametrize("count", [0, 1, 3000])
def test_points_that_are_no_returns_or_out_of_reach_give_nothing(detector, count, value):
    found = detector.detect(np.full((count, 3), value, np.float32))
    assert found.boxes.shape == (0, 7)
    assert found.points_in_reach == 0
    assert found.is_obstacle.tolist() == [False] * count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.zeros((5, 2))}, "points must have shape"),
        ({"points": "cloud.pcd"}, "must hold numbers"),
        ({"T_target_sensor": np.zeros((4, 4))}, "T_target_sensor"),
        ({"T_base_sensor": np.eye(3)}, "T_base_sensor"),
        ({"known_boxes": np.zeros((2, 4))}, "known_boxes must have shape"),
    ],
)
def test_names_what_is_wrong_with_an_argument(detector, arguments, message):
    with pytest.raises(InputError, match=message):
        detector.detect(**{"points": np.ones((5, 3), np.float32)} | arguments)


def test_refuses_a_clearance_below_the_min_height():
    with pytest.raises(InputError, match="must be above obstacle_min_height"):
        ObstacleConfig(obstacle_clearance=0.2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_numbers_give_finite_boxes(detector, rng):
    for _ in range(fuzz.COUNT // 4):
        scales = 10 ** rng.uniform(-2, 2.2, 3)
        points = fuzz.spoil(rng, rng.uniform(-1, 1, (rng.integers(3000), 3)) * scales)
        known = fuzz.spoil(rng, rng.uniform(0, 5, (rng.integers(4), 7)))
        found = detector.detect(points.astype(np.float32), known_boxes=known)
        assert np.isfinite(found.boxes).all()
        assert (found.boxes[:, 3:6] > 0).all()
