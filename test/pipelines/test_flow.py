"""The verdict on a stream of frames, on a made-up clock."""

import pytest

from lidar_detection_py.pipelines.flow import Flow
from lidar_detection_py.pipelines.health import ERROR, WARN, Health


def verdict(stamps, fate=lambda index: "result", delay=0.05, silence=0.0, source=lambda index: ""):
    health = Health()
    flow = Flow(health, timeout=2.0, now=0.0)
    for index, stamp in enumerate(stamps):
        flow.arrived(stamp, source(index), 1.7e9 + stamp)
        if fate(index) == "result":
            flow.succeeded(stamp, delay)
        else:
            getattr(flow, fate(index))(stamp)
    flow.judge(stamp + silence, "the cure")
    return health.report(), health.values


def levels(problems):
    return {subject: problem.level for subject, problem in problems.items()}


TEN_HERTZ = [index / 10 for index in range(80)]


@pytest.mark.parametrize("hertz", [1, 10, 20])
def test_a_steady_stream_with_jitter_is_fine(rng, hertz):
    stamps = [(index + rng.uniform(-0.2, 0.2)) / hertz for index in range(1, 100)]
    problems, values = verdict(stamps, silence=0.9 / hertz)
    assert (problems, values["lost_frames"]) == ({}, 0)
    assert values["rate_hz"] == pytest.approx(hertz, rel=0.25)


def test_two_lidars_on_one_topic_lose_nothing():
    stamps = [stamp + offset for stamp in TEN_HERTZ for offset in (0, 0.01)]
    assert verdict(stamps, source=lambda index: str(index % 2))[0] == {}


@pytest.mark.parametrize("kept", [0.8, 0.4])
def test_lost_scans_show_in_the_stamps(rng, kept):
    stamps = [stamp for stamp in TEN_HERTZ if rng.random() < kept]
    problems, values = verdict(stamps)
    assert levels(problems) == {"lost": WARN}
    assert problems["lost"].text.endswith("the cure")
    lost = 80 - len(stamps)
    assert lost / 2 < values["lost_frames"] <= lost  # the first gaps only show the period


def test_a_rewind_or_a_pause_is_no_loss():
    stamps = [*TEN_HERTZ, *TEN_HERTZ, *(100 + stamp for stamp in TEN_HERTZ)]
    assert verdict(stamps)[1]["lost_frames"] == 0


def test_a_silence_past_the_timeout_is_no_loss_afterwards():
    problems, values = verdict([*TEN_HERTZ, 12.0, 12.1])
    assert (problems, values["lost_frames"]) == ({}, 0)


def test_frames_that_are_passed_over_at_the_start_have_arrived():
    stamps = TEN_HERTZ[:20] + TEN_HERTZ[23:40]
    assert levels(verdict(stamps, lambda _: "passed_over")[0]) == {"age": WARN}


@pytest.mark.parametrize("fate", ["dropped", "failed"])
@pytest.mark.parametrize(("every", "level"), [(2, WARN), (26, ERROR)])
def test_few_results_are_not_ok(fate, every, level):
    problems, _ = verdict(TEN_HERTZ, lambda index: fate if index % every else "result")
    assert levels(problems) == {fate: level}


def test_no_result_is_due_before_a_late_sensor_has_started():
    assert levels(verdict([60.0], lambda _: "failed", silence=0.5)[0]) == {"age": WARN}


def test_old_results_are_not_ok():
    assert levels(verdict(TEN_HERTZ, silence=0.8)[0]) == {"age": WARN}
    assert levels(verdict(TEN_HERTZ, silence=2.1)[0]) == {"age": ERROR}
    assert "they are late" in verdict(TEN_HERTZ, delay=0.8)[0]["stamps"].text
    assert "another clock" in verdict(TEN_HERTZ, delay=1e9)[0]["stamps"].text
    assert verdict([0.1], lambda _: "failed")[0]["age"].text == "no result yet"
