"""What the commands share. Each imports the library only when it runs, so that help and the
doctor work even where the installation is broken.
"""

import argparse
import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

INTERRUPTED = 130  # the shell's exit status for Ctrl-C


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    """Print headings and texts in two columns. Control characters become spaces."""
    rows = list(rows)
    width = max((len(name) for name, _ in rows), default=0)
    for name, text in rows:
        print(_one_line(f"{name:<{width}}  {text}"))


def note(text: str) -> None:
    """Print a line of progress, above any bar."""
    print(_one_line(text), file=sys.stderr)


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar, and yield the function that advances it by one scan."""
    with stages() as begin:
        yield begin("Scans", total)


@contextlib.contextmanager
def stages() -> Iterator[Callable[[str, int], Callable[[], None]]]:
    """Yield a function that adds a named progress bar, and returns what advances it."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True)) as bars:

        def begin(name: str, total: int) -> Callable[[], None]:
            task = bars.add_task(name, total=total)
            return lambda: bars.advance(task)

        yield begin


def add_way_up(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--way-up",
        choices=("auto", "upright", "upside_down"),
        help="how a lidar with no mounting on TF is held; default: as its scans show",
    )


def positive(text: str) -> float:
    """Read an option's value as a finite number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def add_bin_columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bin-columns",
        type=int,
        metavar="N",
        help="the floats in each row of .bin scans; KITTI's and nuScenes' need none",
    )


def add_tf_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tf-namespace",
        default="",
        metavar="NAMESPACE",
        help="whose TF to read from a bag of several robots; default: the cloud's",
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")
    add_device_argument(parser)


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", "cuda", "cpu"), help="default: auto")
