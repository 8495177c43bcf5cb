"""Build a map from a recording, as one PCD file or as Autoware's tiles."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lidar_detection_py.cli import references, terminal
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.recordings.topic_options import NEAREST_TOPIC, NO_TOPIC

if TYPE_CHECKING:
    from lidar_detection_py.evaluation.trajectory import Trajectory
    from lidar_detection_py.mapping.build import BuiltMap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", type=Path, help="a ROS 2 or ROS 1 bag, or a folder of scans")
    add("--out", type=Path, required=True, help="a new .pcd or .ply, or a new folder for tiles")
    add("--grid", action="store_true", help="also write Nav2's 2D occupancy grid, PGM and YAML")
    add("--keep-moving", action="store_true", help="do not remove what moved")
    add(
        "--poses",
        type=Path,
        metavar="FILE",
        help="another tool's, as TUM, KITTI or named columns; default: found by odometry",
    )
    add(
        "--tile-size",
        type=terminal.positive,
        default=20.0,
        help="of a folder's tiles; default: 20 m",
    )
    add(
        "--voxel",
        type=terminal.positive,
        default=0.2,
        help="one point is kept in each; default: 0.2 m",
    )
    add("--min-range", type=float, default=1.0, help="default: 1 m")
    add("--max-range", type=terminal.positive, default=100.0, help="default: 100 m")
    terminal.add_way_up(parser)
    terminal.add_bin_columns(parser)
    add("--cloud-topic", default="", help="needed if the bag has several")
    add("--imu-topic", default=NEAREST_TOPIC, help=f"default: the bag's IMU; or {NO_TOPIC}")
    terminal.add_tf_argument(parser)
    terminal.add_device_argument(parser)
    references.add_arguments(
        parser, "the cloud's", 0.8, "the share of the scans that the poses must span"
    )


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.mapping import build, output
    from lidar_detection_py.pipelines.topics import CLOUD
    from lidar_detection_py.recordings.opening import open_recording
    from lidar_detection_py.recordings.references import read_reference

    output.check_new(arguments.out)
    trajectory = calibration = None
    if arguments.poses:
        # The recording may be a KITTI sequence, or the velodyne folder in one.
        folders = [arguments.recording, arguments.recording.absolute().parent]
        trajectory, calibration = read_reference(arguments.poses, arguments.calib, folders)
    elif arguments.pose_frame or arguments.calib:
        raise InputError("--pose-frame and --calib describe the poses of --poses, which is missing")
    options = build.MapOptions(
        voxel=arguments.voxel,
        min_range=arguments.min_range,
        max_range=arguments.max_range,
        pose_frame=arguments.pose_frame,
        keep_moving=arguments.keep_moving,
        with_grid=arguments.grid,
        way_up=arguments.way_up or "auto",
        device=arguments.device or "auto",
    )
    needs_tf = trajectory is None or arguments.pose_frame or trajectory.frame
    with (
        open_recording(
            arguments.recording,
            arguments.cloud_topic,
            bin_columns=arguments.bin_columns,
            tf_namespace=arguments.tf_namespace if needs_tf else None,
            imu_topic=NO_TOPIC if arguments.poses else arguments.imu_topic,
        ) as recording,
        terminal.stages() as progress,
    ):
        built = build.build_map(recording, trajectory, options, progress)
    beside = output.write_all(arguments.out, built, arguments.tile_size)

    print(
        f"Wrote {arguments.out}: {len(built.points):,} points, "
        f"from the {built.used.sum()} of {recording.counts[CLOUD]} scans that have a pose"
    )
    rows = [("Beside it", ", ".join(file.name for file in beside.values()))]
    rows += references.calibration_rows(calibration) + built.survey.notes
    if not arguments.keep_moving:
        rows.append(("Removed", f"{len(built.removed):,} points that other rays passed through"))
    stamps = built.scans.nanoseconds
    if len(stamps) > 1 and stamps.min() == stamps.max():
        rows.append(("Problem", "all scans have the same stamp; check the driver's clock"))
    faults = _faults(built, trajectory, arguments.min_coverage)
    terminal.print_rows(rows + [("Incomplete", fault) for fault in faults])
    return 1 if faults else 0


def _faults(built: "BuiltMap", trajectory: "Trajectory | None", min_coverage: float) -> list[str]:
    """Return the ways in which the map is less than the recording holds."""
    from lidar_detection_py.evaluation.trajectory import describe_spans

    faults = list(built.survey.faults)
    if built.damage:
        faults.append(built.damage)
    if built.broken:
        faults.append(f"{len(built.broken)} scans cannot be read; the first: {built.broken[0]}")
    if built.coverage < min_coverage:
        spans = f": {describe_spans(trajectory, built.scans)}" if trajectory else ""
        faults.append(
            f"the poses span {built.coverage:.0%} of the scans{spans}; see --min-coverage"
        )
    return faults
