"""Build a map from scans and their poses, as one PCD file or as Autoware's tiles."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lidar_detection_py.cli import references, terminal

if TYPE_CHECKING:
    from lidar_detection_py.evaluation.trajectory import Trajectory
    from lidar_detection_py.mapping.build import BuiltMap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", type=Path, help="a ROS 2 or ROS 1 bag, or a folder of scans")
    add("--poses", type=Path, required=True, metavar="FILE", help="TUM, KITTI or named columns")
    add("--out", type=Path, required=True, help="a new .pcd or .ply, or a new folder for tiles")
    add("--tile-size", type=terminal.positive, default=20.0, help="default: 20 m")
    add(
        "--voxel",
        type=terminal.positive,
        default=0.2,
        help="one point is kept in each; default: 0.2 m",
    )
    add("--min-range", type=float, default=1.0, help="default: 1 m")
    add("--max-range", type=terminal.positive, default=100.0, help="default: 100 m")
    add("--pose-frame", default="", help="the frame whose poses they are; default: the cloud's")
    terminal.add_bin_columns(parser)
    add("--cloud-topic", default="", help="needed if the bag has several")
    terminal.add_tf_argument(parser)
    references.add_arguments(parser, 0.8, "the share of the scans that the poses must span")


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.mapping import build, output
    from lidar_detection_py.pipelines.topics import CLOUD
    from lidar_detection_py.recordings.opening import open_recording
    from lidar_detection_py.recordings.references import read_reference

    output.check_new(arguments.out)
    # The recording may be a KITTI sequence, or the velodyne folder in one.
    folders = [arguments.recording, arguments.recording.absolute().parent]
    trajectory, calibration = read_reference(arguments.poses, arguments.calib, folders)
    ranges = (arguments.min_range, arguments.max_range)
    with open_recording(
        arguments.recording,
        arguments.cloud_topic,
        bin_columns=arguments.bin_columns,
        tf_namespace=arguments.tf_namespace if arguments.pose_frame else None,
    ) as recording:
        total = recording.counts.get(CLOUD, 0)
        with terminal.progress(total) as advance:
            built = build.build_map(
                recording, trajectory, arguments.voxel, ranges, arguments.pose_frame, advance
            )
    output.write_map(arguments.out, built.points, arguments.tile_size)

    print(
        f"Wrote {arguments.out}: {len(built.points):,} points, "
        f"from the {built.used.sum()} of {total} scans that have a pose"
    )
    faults = _faults(built, trajectory, arguments.min_coverage)
    terminal.print_rows(
        references.calibration_rows(calibration) + [("Incomplete", fault) for fault in faults]
    )
    return 1 if faults else 0


def _faults(built: "BuiltMap", trajectory: "Trajectory", min_coverage: float) -> list[str]:
    """Return the ways in which the map is less than the recording holds."""
    from lidar_detection_py.evaluation.trajectory import describe_spans

    faults = []
    if built.damage:
        faults.append(built.damage)
    if built.broken:
        faults.append(f"{len(built.broken)} scans cannot be read; the first: {built.broken[0]}")
    if built.coverage < min_coverage:
        faults.append(
            f"the poses span {built.coverage:.0%} of the scans: "
            f"{describe_spans(trajectory, built.scans)}; see --min-coverage"
        )
    return faults
