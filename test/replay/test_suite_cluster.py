"""A suite's runs on a real scheduler and workers on loopback, with things going wrong."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sample_works as works

pytest.importorskip("distributed")

import dask
import distributed
import psutil

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.replay.suite import cluster, shares
from lidar_detection_py.replay.suite.cases import Status


@pytest.fixture(scope="module")
def client():
    settings = {
        "distributed.scheduler.allowed-failures": 0,  # so that few workers need to start again
        "distributed.nanny.environ": {"CUDA_VISIBLE_DEVICES": "4,6"},
    }
    with dask.config.set(settings), cluster.local_cluster(2) as client:
        yield client


def cases_of(client, patience=60, **named):
    with contextlib.closing(cluster.Dispatcher(client, patience)) as dispatcher:
        return {case.name: case for case in dispatcher.cases(named, at_once=len(named))}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return psutil.Process(int(process)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_local_cluster_is_on_loopback_with_no_page_and_takes_no_stranger(client):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in family for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert not client.cluster.scheduler.http_application.wildcard_router.rules
    assert client.cluster.scheduler.address.startswith("tls://127.0.0.1:")
    with pytest.raises((OSError, TypeError)):
        distributed.Client(client.cluster.scheduler.address, timeout=0.2, set_as_default=False)


def test_workers_keep_one_process_each_with_its_own_gpu_and_share_of_the_cores(client):
    cases = cases_of(client, **{name: partial(works.slow, name, 0.1) for name in "abcdef"})
    facts = [dict(case.rows) for case in cases.values()]
    gpus = {each["process"]: each["CUDA_VISIBLE_DEVICES"] for each in facts}
    assert len(gpus) == 2
    assert set(gpus.values()) <= {"4", "6"}  # which ones depends on other suites on this machine
    assert {each["NUMBA_NUM_THREADS"] for each in facts} == {str(max(shares.CPU_COUNT // 2, 1))}
    assert all(map(has_ended, gpus))


def test_seats_get_the_gpus_in_turn_and_a_freed_one_is_taken_again(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-5f")
    gpus = [shares.environment_for(seat, 3)["CUDA_VISIBLE_DEVICES"] for seat in range(3)]
    assert gpus == ["2", "GPU-5f", "2"]
    first = shares.Seat()
    with contextlib.closing(shares.Seat()) as second:
        first.close()
        with contextlib.closing(shares.Seat()) as third:
            assert third.number == first.number != second.number


def test_a_crash_and_a_bug_fail_alone_and_spare_the_workers(client):
    workers = client.nthreads()
    cases = cases_of(client, crash=works.crashing, bug=works.buggy, a=partial(works.passing, "a"))
    assert cases["crash"].reasons == ["its process crashed (Segmentation fault)"]
    assert "in crashing" in cases["crash"].log
    assert "ZeroDivisionError" in cases["bug"].log
    assert [name for name in cases if cases[name].status is Status.PASSED] == ["a"]
    assert client.nthreads() == workers


def test_a_hang_is_ended_and_a_run_that_is_only_long_is_not(client):
    cases = cases_of(client, 2, hang=works.hanging, long=partial(works.slow, "long", 2.2))
    assert "no progress for 2 s" in cases["hang"].reasons[0]
    assert cases["long"].status is Status.PASSED


@pytest.mark.parametrize("victim", ["process", "worker"])
def test_a_run_is_done_again_after_a_kill_in_mid_run(client, tmp_path, victim):
    file = tmp_path / "ids"
    named = {name: partial(works.passing, name) for name in "bc"}
    with ThreadPoolExecutor(1) as pool:
        cases = pool.submit(cases_of, client, a=partial(works.stuck_at_first, "a", file), **named)
        wait_for(file.exists)
        ids = dict(zip(["process", "worker"], file.read_text().split(), strict=True))
        os.kill(int(ids[victim]), signal.SIGKILL)
        assert [case.status for case in cases.result().values()] == [Status.PASSED] * 3
    wait_for(lambda: has_ended(ids["process"]))


def test_a_run_that_kills_its_workers_fails_alone(client):
    named = {name: partial(works.passing, name) for name in "abc"}
    cases = cases_of(client, killer=works.killing_its_worker, **named)
    assert cases.pop("killer").reasons == ["each worker that it was given to died"]
    assert [case.status for case in cases.values()] == [Status.PASSED] * 3


def test_a_cluster_with_no_worker_or_no_scheduler_ends_the_suite(monkeypatch):
    monkeypatch.setattr(cluster, "_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.1)
    with cluster.local_cluster(0) as client:
        address = client.cluster.scheduler.address.replace("tls", "tcp")
        with pytest.raises(ConnectionError, match="no worker"):
            cases_of(client, 0.1, a=works.hanging)
    with pytest.raises(InputError, match="cannot reach"), cluster.existing_cluster(address):
        pass
