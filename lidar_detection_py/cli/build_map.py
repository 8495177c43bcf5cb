"""Build a map from scans and their poses, as one PCD file or as Autoware's tiles."""

import argparse
import tempfile
from pathlib import Path

from lidar_detection_py.cli import terminal
from lidar_detection_py.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", type=Path, help="a ROS 2 or ROS 1 bag, or a folder of scans")
    add("--poses", type=Path, required=True, metavar="FILE", help="a TUM or KITTI trajectory")
    add("--out", type=Path, required=True, help="a new .pcd file, or a new folder for tiles")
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


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.clouds import write_pcd
    from lidar_detection_py.mapping import build as mapping
    from lidar_detection_py.pipelines.topics import CLOUD
    from lidar_detection_py.recordings import tables
    from lidar_detection_py.recordings.opening import open_recording

    out, ranges = arguments.out, (arguments.min_range, arguments.max_range)
    if out.exists():
        raise InputError(f"{out} exists; choose another name")
    trajectory = tables.read_trajectory(arguments.poses)
    with open_recording(
        arguments.recording, arguments.cloud_topic, bin_columns=arguments.bin_columns
    ) as recording:
        total = recording.counts.get(CLOUD, 0)
        with terminal.progress(total) as advance:
            points, used = mapping.build_map(
                recording, trajectory, arguments.voxel, ranges, arguments.pose_frame, advance
            )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:  # so that no half map is left
        draft = Path(scratch, out.name.lower())
        if draft.suffix in (".pcd", ".ply"):
            write_pcd(draft, points)
        else:
            mapping.write_tiles(draft, points, arguments.tile_size)
        draft.rename(out)
    print(f"Wrote {out}: {len(points):,} points, from the {used} of {total} scans that have a pose")
    return 0
