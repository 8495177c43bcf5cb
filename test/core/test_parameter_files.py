"""Parameter files as people type them."""

import pytest

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import numbers_in, read_parameters
from lidar_detection_py.pipelines.detection import DetectorNodeConfig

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
