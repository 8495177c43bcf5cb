import numpy as np
import pytest

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.obstacles.plane import find_ground
from lidar_detection_py.simulation import Drive, Lidar
from lidar_detection_py.simulation.solids import solid


def assert_levels(ground, T_base_sensor):
    """The third row of a transform gives a point's height."""
    T_ground_sensor = transforms.checked(ground.T_ground_sensor, "T_ground_sensor")
    np.testing.assert_allclose(T_ground_sensor[2, :3], T_base_sensor[2, :3], atol=0.005)
    assert T_ground_sensor[2, 3] == pytest.approx(T_base_sensor[2, 3], abs=0.05)


@pytest.mark.parametrize(
    ("lidar", "height", "roll", "pitch"),
    [
        (Lidar(columns=400), 1.8, 0, 0),
        (Lidar(columns=400), 10, 0.1, 0.35),
        (Lidar(beams=16, columns=600, elevations=(-15, 15)), 0.4, 0, 0),
        (Lidar(beams=16, columns=600, elevations=(-15, 15)), 6, -0.1, 0.17),
        (Lidar(columns=400, view=70, elevations=(-35, 35), repeats=False), 1.2, 0, 0.78),
    ],
)
def test_finds_the_road_from_any_mounting(lidar, height, roll, pitch):
    T_base_sensor = transforms.from_xyz_rpy(z=height, roll=roll, pitch=pitch)
    points = Drive(lidar=lidar, T_base_sensor=T_base_sensor).frame(1.0).points
    assert_levels(find_ground(points), T_base_sensor)


def test_a_hint_turns_an_upturned_sensor_over(town):
    T_flip = transforms.from_xyz_rpy(roll=np.pi)
    points = transforms.apply(T_flip, town.frame(0).points).astype(np.float32)
    assert_levels(find_ground(points, T_flip), town.T_base_sensor @ T_flip)


@pytest.mark.parametrize("height", [0.3, 1.8])
def test_an_upturned_sensor_needs_no_hint_outdoors(height):
    T_base_sensor = transforms.from_xyz_rpy(z=height, roll=np.pi)
    lidar = Lidar(beams=16, columns=600, elevations=(-15, 15))
    points = Drive(lidar=lidar, T_base_sensor=T_base_sensor).frame(1.0).points
    assert_levels(find_ground(points), T_base_sensor)


def test_the_ceiling_of_a_cluttered_hall_is_no_upturned_ground(rng):
    ceiling = solid((0, 0, 2.75), (50, 50, 0.1))
    places = rng.uniform(-25, 25, (600, 2))
    desks = [solid((x, y, 0.6), (1.6, 0.8, 1.2)) for x, y in places if np.hypot(x, y) > 1.5]
    upward = Lidar(beams=20, columns=500, elevations=(-7, 52), repeats=False)
    scan = upward.scan(np.array([ceiling, *desks]), transforms.from_xyz_rpy(z=1.3), rng)
    ground = find_ground(scan.points)
    assert ground is None or ground.normal[2] > 0


@pytest.mark.parametrize("elevations", [(-20, 0), (-20, 20)], ids=["top beam", "middle beam"])
@pytest.mark.parametrize("side", [20, 30])
def test_a_level_beam_along_the_walls_is_no_ground(elevations, side, rng):
    """The floor is too dark to be seen."""
    walls = [solid((x, 0, 0), (0.1, side, 20)) for x in (-side / 2, side / 2)]
    walls += [solid((0, y, 0), (side, 0.1, 20)) for y in (-side / 2, side / 2)]
    lidar = Lidar(beams=11, columns=400, elevations=elevations)
    points = lidar.scan(np.array(walls), transforms.from_xyz_rpy(x=6, y=3, z=0.8), rng).points
    ground = find_ground(points[points[:, 2] > -0.7])
    assert ground is None or (ground.normal[2] > 0 and ground.height > 0.2)


def test_the_robots_own_deck_is_no_ground():
    deck = solid((-0.2, 0, 0.25), (1.2, 0.9, 0.5))
    walls = [solid((0, y, 1.25), (30, 0.1, 2.5)) for y in (-1.2, 1.2)]
    T_base_sensor = transforms.from_xyz_rpy(z=0.7)
    lidar = Lidar(beams=32, columns=400, elevations=(-45, 45))
    scan = lidar.scan(np.array([deck, *walls]), T_base_sensor, np.random.default_rng(0))
    assert_levels(find_ground(scan.points), T_base_sensor)


def test_a_ceiling_is_no_ground_and_nor_are_walls(room):
    room = room.astype(np.float32)
    is_floor = room[:, 2] == -1.5
    ceiling = room[is_floor] * np.float32([1, 1, -1])
    assert find_ground(np.vstack([room, ceiling, ceiling])).height == pytest.approx(1.5, abs=0.02)
    assert find_ground(np.vstack([room[~is_floor], ceiling])) is None


@pytest.mark.parametrize("value", [0, 1, np.nan, np.inf, 1e30])
@pytest.mark.parametrize("count", [0, 1, 3, 5000])
def test_no_ground_in_points_without_a_shape(count, value):
    assert find_ground(np.full((count, 3), value, np.float32)) is None


def test_refuses_what_is_no_cloud():
    with pytest.raises(InputError, match="shape"):
        find_ground(np.zeros((5, 2)))


def test_the_plane_is_the_same_wherever_the_points_lie(street, put):
    on_device = find_ground(put(street)).T_ground_sensor
    assert (on_device == find_ground(street).T_ground_sensor).all()
