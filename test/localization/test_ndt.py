import numpy as np
import pytest

from lidar_detection_py.clouds import read_points
from lidar_detection_py.clouds.sieve import Sieve, sifter_for
from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Ndt, NdtConfig
from lidar_detection_py.localization.maps.voxel_map import Voxeliser
from lidar_detection_py.localization.ndt.matcher import FINE, Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan

UTM = transforms.from_xyz_rpy(388096, 3948996, 0)


def is_near(T, expected, metres, degrees=1.0):
    distance, angle = transforms.separation(T, expected)
    return distance <= metres and np.degrees(angle) <= degrees


@pytest.fixture
def ndt(device, pair):
    return Ndt(pair["target"], device=device)


def test_the_pair_from_identity(ndt, pair, put):
    fit = ndt.align(pair["source"], np.eye(4))
    assert fit.converged
    assert fit.score > 0.7
    assert is_near(fit.T_map_scan, pair["T_target_source"], 0.05)
    np.testing.assert_array_equal(ndt.align(put(pair["source"])).T_map_scan, fit.T_map_scan)


def test_converges_from_afar_singly_and_in_a_batch(ndt, pair):
    guesses = pair["guesses"].reshape(-1, 4, 4)
    singly = [ndt.align(pair["source"], guess) for guess in guesses]
    for fits in (singly, ndt.align_batch(pair["source"], guesses)):
        assert all(is_near(fit.T_map_scan, pair["T_target_source"], 0.1) for fit in fits)


def test_devices_agree(cupy, pair):
    cpu, gpu = (Ndt(pair["target"], device=name).align(pair["source"]) for name in ("cpu", "cuda"))
    assert is_near(cpu.T_map_scan, gpu.T_map_scan, 1e-4, 1e-3)
    assert gpu.score == pytest.approx(cpu.score, abs=0.005)
    np.testing.assert_allclose(gpu.covariance.diagonal(), cpu.covariance.diagonal(), rtol=0.05)


def test_the_cap_and_epsilon(ndt, pair):
    usual = ndt.align(pair["source"]).iterations
    ndt.configure(epsilon=0.05)
    assert ndt.align(pair["source"]).iterations < usual
    ndt.configure(epsilon=1e-4, max_iterations=2)
    fit = ndt.align(pair["source"])
    assert (fit.converged, fit.iterations) == (False, 2)


@pytest.mark.parametrize("resolution", [0.5, 1, 2])
def test_half_a_metre_off_is_never_trusted(device, pair, resolution):
    config = NdtConfig(resolution=resolution, max_iterations=1)
    voxel_map = Voxeliser(resolution, device)(pair["target"])
    scan = PreparedScan(sifter_for(device).sift(pair["source"], None, Sieve(config.max_points)))
    truth = pair["T_target_source"]
    poses = [truth @ transforms.from_xyz_rpy(*shift) for shift in [(0, 0), (0.5, 0), (0, 0.5)]]
    fits = Matcher(config, device).align_batch(voxel_map, scan, np.array(poses), FINE, 0, 4096)
    right, *wrong = (fit.score for fit in fits)
    assert max(wrong) < config.min_score < right


def test_far_from_the_origin(ndt, pair):
    near = ndt.align(pair["source"]).T_map_scan
    ndt.set_map(transforms.apply(UTM, pair["target"]))
    assert is_near(ndt.align(pair["source"], UTM).T_map_scan, UTM @ near, 1e-3, 0.01)
    in_map_frame = ndt.align(transforms.apply(UTM, pair["source"])).T_map_scan
    assert is_near(in_map_frame @ UTM, UTM @ near, 5e-3, 0.05)


def test_real_utm_scans(open3d, device, shared):
    folder = shared / "data/pairs"
    rows = np.loadtxt(folder / "utm_poses.txt")
    first, second = (transforms.from_position_quaternion(row[2:5], row[5:]) for row in rows[:2])
    target, source = (read_points(folder / f"utm_{i}.pcd") for i in (1, 2))
    found = []
    for shift in (np.eye(4), transforms.from_xyz_rpy(*-first[:3, 3].round())):
        ndt = Ndt(transforms.apply(shift @ first, target), device=device)
        found.append(transforms.inverse(shift) @ ndt.align(source, shift @ first).T_map_scan)
    assert is_near(found[0], second, 0.03)
    assert is_near(found[0], found[1], 0.001, 0.01)


def test_patches_kilometres_apart(ndt, pair):
    away, alone = transforms.from_xyz_rpy(90_000, -70_000, 300), len(ndt.map.voxels)
    ndt.set_map(np.concatenate([pair["target"], transforms.apply(away, pair["target"])]))
    assert len(ndt.map.voxels) < 2.2 * alone
    for place in (np.eye(4), away):
        fit = ndt.align(pair["source"], place)
        assert is_near(fit.T_map_scan, place @ pair["T_target_source"], 0.05)


def test_a_far_float32_map_draws_a_warning(device, pair, caplog):
    Ndt(transforms.apply(UTM, pair["target"]).astype(np.float32), device=device)
    assert "rounded to 0.25 m" in caplog.text


def test_bad_maps_leave_the_old_one(ndt, pair, rng):
    for points, cause in [
        (rng.uniform(-100, 100, (1000, 3)), "resolution of 1 m.*density"),
        (np.zeros((0, 3)), "no points"),
        (np.full((5, 3), np.nan), "no points"),
        (np.vstack([pair["target"], [1e9, 0, 0]]), "stray points"),
        (np.zeros((5, 2)), "shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ndt.set_map(points)
    assert ndt.align(pair["source"]).converged


@pytest.mark.parametrize("units_in_a_metre", [100, 1000])
def test_a_map_in_other_units_is_refused_by_name(ndt, pair, units_in_a_metre):
    with pytest.raises(ValueError, match="millimetres or centimetres"):
        ndt.set_map(pair["target"] * units_in_a_metre)


def test_a_scan_and_a_map_are_values(device, pair):
    """Preparing another scan, or aligning with another map, changes neither."""
    matcher, sifter = Matcher(NdtConfig(), device), sifter_for(device)
    voxelise = Voxeliser(1.0, device)
    voxel_map = voxelise(pair["target"])
    scan = PreparedScan(sifter.sift(pair["source"], None, Sieve(4096)))
    first = matcher.align(voxel_map, scan, np.eye(4))
    other = PreparedScan(sifter.sift(-pair["source"], None, Sieve(4096)))
    matcher.align(voxelise(-pair["target"]), other, np.eye(4))
    np.testing.assert_array_equal(
        matcher.align(voxel_map, scan, np.eye(4)).T_map_scan, first.T_map_scan
    )


def test_nothing_to_match_does_not_converge(ndt, pair):
    off_the_map = transforms.from_xyz_rpy(1e11)
    for points, guess in [(np.zeros((0, 3)), None), (pair["source"], off_the_map)]:
        fit = ndt.align(points, guess)
        assert (fit.converged, fit.score) == (False, 0)
    with pytest.raises(ValueError, match="NaN"):
        ndt.align(pair["source"], np.full((4, 4), np.nan))
