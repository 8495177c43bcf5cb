"""A run as one self-contained page, and its summary in words."""

import base64
import html
import io
import itertools
import string
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lidar_detection_py.replay import plots
from lidar_detection_py.replay.results import COMPLETE, Result

_MOST_GAPS = 50


def summary_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    device = "GPU" if summary["device"] == "cuda" else "CPU"
    rows = [("Frames", f"{summary['frames']} in {summary['seconds']} s on the {device}")]
    if summary["status"] != COMPLETE:
        rows.insert(0, ("Incomplete", f"{summary['status']}; what was done is kept"))
    for key, column in [("poses", "localizer_ms"), ("objects", "detector_ms")]:
        if key in summary:
            timing = (
                "; {median:.1f} ms a frame, p99 {p99:.1f} ms".format(**summary[column])
                if column in summary
                else ""
            )
            rows.append((key.capitalize(), f"{summary[key]}{timing}"))
    return rows + [(f"Problem ({count} x)", text) for text, count in summary["problems"].items()]


def write_report(
    path: Path, result: Result, map_points: np.ndarray, snapshots: list[plots.Snapshot]
) -> None:
    sections = [_table(summary_rows(result.summary))]
    if result.frames and "poses" in result.summary:
        sections += [
            "<h2>Path on the map</h2>",
            _image("The path on the map", (10, 6.5), plots.draw_path, result, map_points),
            "<h2>Where it had no pose</h2>",
            _table([("From scan", "To scan", "Why"), *gaps])
            if (gaps := _gaps(result))
            else "<p>Every scan has a pose.</p>",
            "<h2>Score</h2>",
            _image(
                "The score over time",
                (10, 2.5),
                plots.draw_series,
                result,
                {"score": "share of the scan on the map"},
                "score",
            ),
        ]
    if result.frames:
        columns = {"localizer_ms": "localizer", "detector_ms": "detector"}
        sections += [
            "<h2>Latency</h2>",
            _image("Latency over time", (10, 2.5), plots.draw_series, result, columns, "ms"),
        ]
    if snapshots:
        views = [
            _image(f"Scan {view.scan} from above", (6.5, 5.2), plots.draw_scan, view)
            for view in snapshots
        ]
        sections += ["<h2>Scans from above</h2>", '<div class="scans">', *views, "</div>"]
    page = string.Template(Path(__file__).with_name("report.html").read_text("utf-8"))
    title = html.escape(path.resolve().parent.name)
    path.write_text(page.substitute(title=title, sections="\n".join(sections)), "utf-8", "replace")


def _gaps(result: Result) -> list[tuple[str, str, str]]:
    runs = itertools.groupby(result.frames, key=lambda row: row["state"] in ("", "tracking"))
    gaps = [list(rows) for has_pose, rows in runs if not has_pose]
    listed = [(rows[0]["scan"], rows[-1]["scan"], rows[0]["problem"]) for rows in gaps[:_MOST_GAPS]]
    return listed + [("", "", f"and {len(gaps) - _MOST_GAPS} more in frames.csv")] * (
        len(gaps) > _MOST_GAPS
    )


def _table(rows: Iterable[tuple[str, ...]]) -> str:
    lines = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _image(
    description: str, size: tuple[float, float], draw: Callable[..., None], *data: Any
) -> str:
    figure, png = Figure(size, layout="constrained"), io.BytesIO()
    draw(figure.add_subplot(), *data)
    figure.savefig(png, dpi=110)
    source = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{source}">'
