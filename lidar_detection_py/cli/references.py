"""The options that `evaluate` and `build-map` share, since both take a user's trajectory."""

import argparse
from pathlib import Path


def add_arguments(
    parser: argparse.ArgumentParser, frame: str, coverage: float, meaning: str
) -> None:
    """Add --calib, and --pose-frame and --min-coverage with these defaults and that meaning."""
    parser.add_argument(
        "--pose-frame",
        default="",
        metavar="FRAME",
        help=f"whose poses they are; default: the file's child_frame_id, or else {frame}",
    )
    parser.add_argument(
        "--calib",
        type=Path,
        metavar="FILE",
        help="KITTI's calib.txt, if the poses are the camera's, or none; default: the sequence's",
    )
    parser.add_argument(
        "--min-coverage",
        type=_share,
        default=coverage,
        metavar="SHARE",
        help=f"{meaning}; default: {coverage}",
    )


def calibration_rows(calibration: Path | None) -> list[tuple[str, str]]:
    if calibration is None:
        return []
    return [("Calibration", f"the poses are taken as the camera's, with Tr from {calibration}")]


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, not {text}")
    return float(text)
