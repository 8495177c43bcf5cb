"""Parameter files as people type them."""

import pytest

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import numbers_in, read_parameters
from lidar_detection_py.pipelines.detection import DetectorNodeConfig
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig

SECTION = "detector_node:\n  ros__parameters:\n"


def read(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    return read_parameters(tmp_path / "a.yaml", "detector_node")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{SECTION}    a: 1\n    b: 1\n{SECTION}    b: 2\n", {"a": 1, "b": 2}),
        (f"{SECTION}    a: {{b: 1}}\n    a: {{c: 2}}\n", {"a.b": 1, "a.c": 2}),
        (f"{SECTION}    a: [-.5, .5e1, 1e-3]\n", {"a": [-0.5, 5, 0.001]}),
        (f"{SECTION}    model: 2024-05-01\n", {"model": "2024-05-01"}),
        (f"---\n{SECTION}    a: 1\n---\n", {"a": 1}),
        (f"{SECTION}    # a: 1\n", {}),
    ],
)
def test_what_ros_reads_is_read(tmp_path, text, expected):
    assert read(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{SECTION}  gpu: 1\n", "detector_node.gpu is 1"),
        (f"{SECTION}    gpu:1\n", "is 'gpu:1'"),
        (f"{SECTION}    gpu:\N{NO-BREAK SPACE}1\n", "the space after the colon"),
        (f"{SECTION}    a: 1\nb:\n  ros_parameters:\n    a: 2\n", "b.ros_parameters.a is 2"),
        (f"{SECTION}\tgpu: 1\n", "line 3"),
        ("a: &a {ros__parameters: *a}", "contains itself"),
    ],
)
def test_a_slip_is_named_and_not_dropped(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_a_choice_in_capitals_and_numbers_in_quotes():
    typed = DetectorNodeConfig(device="CPU", gpu="1", score_threshold="0.5")
    assert typed == DetectorNodeConfig(device="cpu", gpu=1, score_threshold=0.5)


def test_numbers_on_a_command_line():
    assert numbers_in(" (1, 2 -3) ") == [1, 2, -3]
    with pytest.raises(InputError, match="'1 north' must be numbers"):
        numbers_in("1 north")


def test_each_namespace_has_its_own_section(tmp_path):
    path = tmp_path / "two.yaml"
    path.write_text(
        "/**: {ros__parameters: {gpu: 9, device: cpu}}\n"
        "/front/detector_node: {ros__parameters: {gpu: 0}}\n"
        "rear: {detector_node: {ros__parameters: {gpu: 1}}}\n"
    )
    gpus = [
        read_parameters(path, f"/{side}/detector_node")["gpu"] for side in ("front", "rear", "a")
    ]
    assert gpus == [0, 1, 9]
    with pytest.raises(InputError, match="/front/detector_node and /rear/detector_node"):
        read_parameters(path, "detector_node")


def test_others_parameters_are_ignored_and_a_typo_is_a_warning(caplog):
    others = {"max_steer_angle": 0.7, "base_frame": "base_link", "robot_base_frame": "base_link"}
    assert DetectorNodeConfig.of(others) == DetectorNodeConfig()
    assert LocalizerNodeConfig.of(others) == LocalizerNodeConfig()
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert DetectorNodeConfig.of({"score_treshold": 0.9}) == DetectorNodeConfig()
    assert "is 'score_threshold' meant?" in caplog.text


@pytest.mark.parametrize("name", ["mpa", "Map", "maps", "map_path", "pcd_file"])
def test_another_name_for_the_map_gets_a_hint(name, caplog):
    assert LocalizerNodeConfig.of({name: "town.pcd"}).map == ""
    assert caplog.text.count(f"The parameter {name!r} is ignored; is 'map' meant?") == 1
