"""A run as one self-contained page, as one picture, and in words."""

import base64
import html
import io
import itertools
import string
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lidar_detection_py.detection.networks.fused import FUSED
from lidar_detection_py.replay import plots
from lidar_detection_py.replay.results import COMPLETE, SETTINGS, Result, Summary

_MOST_GAPS = 50
_LEGEND_SHARE = 0.2  # of a plot's width


def summary_rows(summary: Summary) -> list[tuple[str, str]]:
    """Return a finished run's summary as pairs of a heading and a text."""
    rows = []
    if summary["status"] != COMPLETE:
        rows.append(("Incomplete", f"{summary['status']}; what was done is kept"))
    if "no_pose" in summary:
        rows.append(("No pose", summary["no_pose"]))
    device = "GPU" if summary["device"] == "cuda" else "CPU"
    rows.append(("Frames", f"{summary['frames']} in {summary['seconds']} s on the {device}"))
    if "poses" in summary:
        count = f"{summary['poses']} of {summary['base_frame']}"
        if coasted := summary.get("coasted_poses"):
            count += f": {summary['poses'] - coasted} on the map, {coasted} coasted by odometry"
        rows.append(("Poses", count + _timing(summary, "localizer_ms")))
    if "model" in summary:
        rows.append(("Model", f"{summary['model']}, run by {_runner(summary['provider'])}"))
    if "objects" in summary:
        rows.append(("Objects", f"{summary['objects']}{_timing(summary, 'detector_ms')}"))
    if "tracks" in summary:
        frames = " and ".join(summary["tracking_frames"])
        rows.append(("Tracks", f"{summary['tracks']}, followed in the frame {frames}"))
    if scans := summary.get("scans_with_relative_velocities"):
        cause = "there is no odom frame in TF, and no pose on a map"
        rows.append(("Velocities", f"relative to the sensor in {scans} scans: {cause}"))
    if summary.get("settings", SETTINGS) != SETTINGS:
        rows.append(("Settings", f"in {summary['settings']}, since {SETTINGS} is kept as it was"))
    for text, count in summary["problems"].items():
        rows.append((f"Problem ({count} x)", text))
    return rows


def write_report(
    path: Path, result: Result, map_points: np.ndarray, snapshots: Sequence[plots.Snapshot]
) -> None:
    """Write the HTML page.

    Args:
        path: The file.
        result: A finished run.
        map_points: (N, 3) points to draw the path on.
        snapshots: Scans to show with their boxes.
    """
    sections = [_table(summary_rows(result.summary))]
    if result.frames and "poses" in result.summary:
        sections += _localizer_sections(result, map_points, snapshots)
    if result.frames:
        figure, axes = _new_plot(10, 2.5)
        plots.draw_latency(axes, result)
        sections += ["<h2>Latency</h2>", _image("Latency over time", figure)]
    if snapshots:
        sections.append("<h2>Scans from above</h2>")
        if any(snapshot.tracked for snapshot in snapshots):
            sections.append(
                "<p>Solid boxes are detections. A track has its id, a dotted trail, and an arrow "
                "to where it will be in a second. Its box is dashed if it is only predicted.</p>"
            )
        sections.append('<div class="scans">')
        for snapshot in snapshots:
            figure, axes = _new_plot(8, 5)
            plots.draw_scan(axes, snapshot)
            sections.append(_image(f"Scan {snapshot.scan} from above", figure))
        sections.append("</div>")
    page = string.Template(Path(__file__).with_name("report.html").read_text("utf-8"))
    title = html.escape(result.folder.resolve().name)
    path.write_text(page.substitute(title=title, sections="\n".join(sections)), "utf-8", "replace")


def write_picture(
    path: Path, result: Result, map_points: np.ndarray, snapshots: Sequence[plots.Snapshot]
) -> None:
    """Write the demo's PNG: the path beside one scan. The arguments are `write_report`'s."""
    figure = Figure((14, 5.2), layout="compressed")
    left, right = figure.subplots(1, 2)
    plots.draw_path(left, result, map_points)
    left.set_title("The path that the localizer found")
    if snapshots:
        plots.draw_scan(right, snapshots[0])
        right.set_title("What the starter model detected, with the tracks")
    figure.savefig(path, dpi=100)


def _runner(provider: str) -> str:
    if provider == FUSED:
        return f"{FUSED} on the GPU"
    return f"ONNX Runtime on the {'CPU' if provider == 'CPUExecutionProvider' else 'GPU'}"


def _timing(summary: Summary, column: str) -> str:
    if column not in summary:
        return ""
    return "; {median:.1f} ms a frame, p99 {p99:.1f} ms".format(**summary[column])


def _localizer_sections(
    result: Result, map_points: np.ndarray, snapshots: Sequence[plots.Snapshot]
) -> list[str]:
    path_figure, axes = _new_plot(10, 6.5)
    plots.draw_path(axes, result, map_points, snapshots)
    score_figure, axes = _new_plot(10, 2.5)
    plots.draw_score(axes, result)
    return [
        "<h2>Path on the map</h2>",
        _image("The path on the map", path_figure),
        "<h2>Where it had no pose</h2>",
        _gap_table(result),
        "<h2>Score</h2>",
        _image("The score over time", score_figure),
    ]


def _gap_table(result: Result) -> str:
    stretches = itertools.groupby(result.frames, key=plots.lacks_pose)
    gaps = [list(frames) for is_gap, frames in stretches if is_gap]
    if not gaps:
        return "<p>Every scan has a pose.</p>"
    rows = [("From scan", "To scan", "Why")]
    for frames in gaps[:_MOST_GAPS]:
        rows.append((frames[0]["scan"], frames[-1]["scan"], frames[0]["problem"]))
    if len(gaps) > _MOST_GAPS:
        rows.append(("", "", f"and {len(gaps) - _MOST_GAPS} more in frames.csv"))
    return _table(rows)


def _table(rows: Iterable[tuple[str, ...]]) -> str:
    lines = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _new_plot(width: float, height: float) -> tuple[Figure, Axes]:
    """The margins are fixed, since fitting them to the labels draws everything twice."""
    figure = Figure((width, height))
    figure.subplots_adjust(1.0 / width, 0.55 / height, 1 - _LEGEND_SHARE, 1 - 0.3 / height)
    return figure, figure.add_subplot()


def _image(description: str, figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, dpi=110)
    source = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{source}">'
