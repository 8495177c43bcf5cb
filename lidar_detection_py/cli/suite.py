"""Replay and evaluate many recordings, on this machine or a Dask cluster."""

import argparse
import contextlib
import functools
import importlib.util
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lidar_detection_py.cli import terminal
from lidar_detection_py.core.errors import InputError

if TYPE_CHECKING:
    from lidar_detection_py.cli.suite_file import Run
    from lidar_detection_py.replay.suite.cases import Case


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="a YAML file with runs, and defaults for them")
    add("--out", type=Path, required=True, metavar="FOLDER", help="where the results go")
    add(
        "--baseline",
        type=Path,
        metavar="FOLDER",
        help="an earlier suite's results, to compare each run with the one of its name",
    )
    add(
        "--jobs",
        type=_count,
        metavar="N",
        help="runs at a time; default: one for each GPU, or else each core; on a cluster, all",
    )
    add("--scheduler", metavar="ADDRESS", help="of a running Dask cluster, as tcp://host:8786")
    add(
        "--timeout",
        type=terminal.positive,
        default=300.0,
        metavar="SECONDS",
        help="with no progress, after which a run counts as hung; default: 300",
    )
    add(
        "--overwrite",
        action="store_true",
        help="replay every run again, and also replace results that no suite wrote",
    )


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.cli.suite_file import read_suite
    from lidar_detection_py.replay.suite import pages
    from lidar_detection_py.replay.suite.cases import Case, Status

    began = time.perf_counter()
    if arguments.baseline and not arguments.baseline.is_dir():
        raise InputError(f"the baseline {arguments.baseline} is no folder")
    runs = read_suite(arguments.file, arguments.out, arguments.baseline)
    _check_installed(["distributed"] if arguments.scheduler else ["distributed", "cryptography"])
    pages.check_replaceable(arguments.out)
    done: dict[str, Case] = {}

    def write_pages(why_not_done: str) -> list[Case]:
        cases = [done.get(each.name, Case(each.name, reasons=[why_not_done])) for each in runs]
        pages.write(arguments.out, arguments.file.stem, cases, time.perf_counter() - began)
        return cases

    why_not_done = "the suite was stopped before this run had finished"
    write_pages(why_not_done)  # if this call is killed, CI must not read the last call's passes
    try:
        with _sigterm_as_ctrl_c():
            _do_runs(runs, arguments, done)
    except (ConnectionError, InputError) as error:
        why_not_done = f"not done, since {error}"
        if isinstance(error, InputError):
            raise
    finally:
        cases = write_pages(why_not_done)

    failed = [case for case in cases if case.status is not Status.PASSED]
    terminal.print_rows(
        (f"{case.status.name} {case.name}", "; ".join(case.reasons)) for case in failed
    )
    print(pages.tally(cases))
    print(f"Open {arguments.out / pages.INDEX}")
    return 1 if failed else 0


def _do_runs(runs: Sequence["Run"], arguments: argparse.Namespace, done: dict[str, "Case"]) -> None:
    """Put each run's outcome into `done` as it comes, and show the progress."""
    from lidar_detection_py.replay import fingerprints
    from lidar_detection_py.replay.suite import cluster

    code = fingerprints.of_code()
    works = {
        each.name: functools.partial(_do_run, each, arguments.overwrite, code)
        for each in sorted(runs, key=_what_it_loads)
    }
    if arguments.scheduler:
        connection = cluster.existing_cluster(arguments.scheduler)
    else:
        connection = cluster.local_cluster(min(arguments.jobs or _usual_jobs(runs), len(runs)))
    with (
        connection as client,
        contextlib.closing(cluster.Dispatcher(client, arguments.timeout)) as dispatcher,
        terminal.stages() as begin,
    ):
        advance = begin("Runs", len(runs))
        for case in dispatcher.cases(works, arguments.jobs or len(runs)):
            done[case.name] = case
            time_taken = "reused" if case.is_reused else f"{case.seconds:.1f} s"
            # A CI log shows no bar.
            terminal.note(f"{len(done)}/{len(runs)} {case.name}: {case.status.value}, {time_taken}")
            advance()


def _do_run(run: "Run", overwrite: bool, code: str, note_progress: Callable[[], None]) -> "Case":
    """Only the process that does the run imports the pipelines, and not Dask's."""
    from lidar_detection_py.cli import suite_run

    return suite_run.do(run, overwrite, code, note_progress)


def _what_it_loads(run: "Run") -> list[str]:
    """Runs with the same map and model go together, so that no process loads one twice."""
    return [str(getattr(run.arguments, name)) for name in ("map", "model", "config")]


def _usual_jobs(runs: Sequence["Run"]) -> int:
    from lidar_detection_py.replay.suite import shares

    wants_gpu = any(run.arguments.device != "cpu" for run in runs)
    gpus = shares.visible_gpus() if wants_gpu and importlib.util.find_spec("cupy") else []
    return len(gpus) or shares.CPU_COUNT


def _check_installed(modules: Sequence[str]) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise InputError(
            "a suite needs Dask. Install this package with its extra suite, or run: "
            f"pip install {' '.join(missing)}"
        )


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """CI cancels a job with SIGTERM."""
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)
