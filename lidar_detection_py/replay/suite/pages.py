"""A suite's junit.xml and index.html."""

import html
import os
import string
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.files import written_whole
from lidar_detection_py.replay.suite.cases import Case, Change, Status

JUNIT = "junit.xml"
INDEX = "index.html"

_REPORT = "report.html"
_MARK = "lidar-detection suite"  # near the start of both files


def check_replaceable(folder: Path) -> None:
    """Raise InputError if one of the two files is there, and is not a suite's."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is no folder")
    for path in (folder / JUNIT, folder / INDEX):
        if os.path.lexists(path) and not _is_ours(path):
            raise InputError(
                f"{path} was not written by a suite, and is never replaced; move it, or choose "
                "another folder"
            )


def write(folder: Path, title: str, cases: Sequence[Case], seconds: float) -> None:
    """Write both files.

    Args:
        folder: The suite's, with a folder for each run in it.
        title: The suite's name.
        cases: In the order of the suite's file.
        seconds: How long the call took.
    """
    with written_whole(folder / JUNIT) as draft:
        _junit(title, cases, seconds).write(draft, "utf-8", xml_declaration=True)
    with written_whole(folder / INDEX) as draft:
        draft.write_text(_index(title, cases, seconds), "utf-8")


def tally(cases: Sequence[Case]) -> str:
    """Return how many runs passed, in words."""
    passed = _count(cases, Status.PASSED)
    text = f"{passed} of {len(cases)} runs passed"
    if passed < len(cases):
        text += f", {len(cases) - passed} did not"
    if unjudged := sum(case.lacks_limit and case.status is Status.PASSED for case in cases):
        text += f"; {unjudged} compared but not judged, since no limit is set"
    if reused := sum(case.is_reused for case in cases):
        text += f"; {reused} needed no new replay"
    return text


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"{_MARK}"'.encode() in file.read(256)


def _count(cases: Sequence[Case], status: Status) -> int:
    return sum(case.status is status for case in cases)


def _printable(text: str) -> str:
    """XML can hold neither control characters nor the undecodable bytes of a file's name."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def _junit(title: str, cases: Sequence[Case], seconds: float) -> ElementTree.ElementTree:
    totals = {
        "tests": str(len(cases)),
        "failures": str(_count(cases, Status.FAILED)),
        "errors": str(_count(cases, Status.ERROR)),
        "time": f"{seconds:.3f}",
    }
    title = _printable(title)
    root = ElementTree.Element("testsuites", {"name": _MARK} | totals)
    suite = ElementTree.SubElement(root, "testsuite", {"name": title, "skipped": "0"} | totals)
    for case in cases:
        about = {"classname": title, "name": _printable(case.name), "time": f"{case.seconds:.3f}"}
        element = ElementTree.SubElement(suite, "testcase", about)
        if case.status is not Status.PASSED:
            tag = "failure" if case.status is Status.FAILED else "error"
            reasons = _printable("; ".join(case.reasons))
            ElementTree.SubElement(element, tag, message=reasons).text = reasons
        printed = "\n".join(f"{heading}: {text}" for heading, text in case.rows)
        for tag, text in (("system-out", printed), ("system-err", case.log)):
            if text:
                ElementTree.SubElement(element, tag).text = _printable(text)
    ElementTree.indent(root)
    return ElementTree.ElementTree(root)


def _index(title: str, cases: Sequence[Case], seconds: float) -> str:
    def rank(case: Case) -> tuple[bool, float]:
        return case.status is Status.PASSED, -(case.change or Change()).size

    has_baseline = any(case.change for case in cases)
    headings = ["Run", "Status"]
    if has_baseline:
        headings += ["Pose moved", "Poses lost", "Objects changed"]
    headings += ["Time", "Findings"]
    page = string.Template(Path(__file__).with_name(INDEX).read_text("utf-8"))
    return page.substitute(
        mark=_MARK,
        title=_escaped(title),
        status="passed" if _count(cases, Status.PASSED) == len(cases) else "failed",
        tally=tally(cases),
        seconds=f"{seconds:.0f}",
        order=", then the largest changes from the baseline" if has_baseline else "",
        headings="".join(f"<th>{heading}</th>" for heading in headings),
        rows="\n".join(_row(case, has_baseline) for case in sorted(cases, key=rank)),
    )


def _row(case: Case, has_baseline: bool) -> str:
    name = _escaped(case.name)
    if case.has_report:
        name = f'<a href="{urllib.parse.quote(os.fsencode(case.name))}/{_REPORT}">{name}</a>'
    figures = _change_figures(case.change or Change()) if has_baseline else []
    figures.append("reused" if case.is_reused else f"{case.seconds:.1f} s")
    cells = [
        f'<td class="name">{name}</td>',
        f'<td class="{case.status.value}">{case.status.value}</td>',
        *(f'<td class="figure">{figure}</td>' for figure in figures),
        f"<td>{_findings(case)}</td>",
    ]
    return f"<tr>{''.join(cells)}</tr>"


def _change_figures(change: Change) -> list[str]:
    return [
        "" if change.metres is None else f"{change.metres:.3f} m",
        "" if change.lost_poses is None else f"{change.lost_poses:.1%}",
        "" if change.objects is None else f"{change.objects:.1%}",
    ]


def _findings(case: Case) -> str:
    findings = "".join(f"<div>{_escaped(reason)}</div>" for reason in case.reasons)
    details = "".join(
        f"<dt>{_escaped(heading)}</dt><dd>{_escaped(text)}</dd>" for heading, text in case.rows
    )
    if details:
        findings += f"<details><summary>Figures</summary><dl>{details}</dl></details>"
    if case.log:
        findings += f"<details><summary>Log</summary><pre>{_escaped(case.log)}</pre></details>"
    return findings


def _escaped(text: str) -> str:
    return html.escape(_printable(text))
