"""When and how rosbag2's own player can play a recording."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import yaml

from lidar_detection_py.pipelines.topics import INPUTS
from lidar_detection_py.recordings.bag_folders import is_as_listed
from lidar_detection_py.recordings.recording import Recording

LEAST_DEPTH = 10  # messages that a player keeps for readers that are behind
_DISCOVERY = 1.0  # seconds for which its publishers exist before the first message
_READ_AHEAD = 200  # messages. Its default of 1,000 clouds takes gigabytes.


def can_play(path: Path) -> bool:
    """Return whether `ros2 bag` is installed and reads this bag, which another ROS may not."""
    # It misses renamed files only once it plays, and unpacks compressed ones into the bag's folder.
    if not path.is_dir() or not is_as_listed(path) or not shutil.which("ros2"):
        return False
    return subprocess.run(["ros2", "bag", "info", path], capture_output=True).returncode == 0


def suits(recording: Recording, localized_frame: str) -> bool:
    """Return whether whole topics will do. It cannot convert, nor leave out some transforms."""
    if not recording.plain_topics:
        return False
    if not localized_frame:
        return True
    return all(parent != localized_frame for parent, _ in recording.tf_links())


def command(
    path: Path,
    recording: Recording,
    topics: Mapping[str, str],
    rate: float,
    loop: bool,
    qos_file: Path,
) -> list[str]:
    """Return the command that plays each of the recording's inputs on `topics[role]`.

    It needs `qos_file`, which is written here.
    """
    qos_file.write_text(yaml.safe_dump(_qos_overrides(recording)))
    words = ["ros2", "bag", "play", str(path.absolute()), "--clock", "100", "--rate", str(rate)]
    words += ["--delay", str(_DISCOVERY), "--read-ahead-queue-size", str(_READ_AHEAD)]
    words += ["--qos-profile-overrides-path", str(qos_file), "--wait-for-all-acked", "1000"]
    words += ["--disable-keyboard-controls", "--topics", *recording.plain_topics]
    played = recording.plain_topics.items()
    words += ["--remap", *(f"{recorded}:={topics[role]}" for recorded, role in played)]
    if loop:
        words.append("--loop")
    return words


def _qos_overrides(recording: Recording) -> dict[str, dict[str, object]]:
    """As recorded, a driver's best-effort scans get lost, and a converted /tf_static is unread."""
    return {
        recorded: {
            "reliability": "reliable",
            "durability": "transient_local" if INPUTS[role].latched else "volatile",
            "history": "keep_last",
            "depth": max(INPUTS[role].depth, LEAST_DEPTH),
        }
        for recorded, role in recording.plain_topics.items()
    }
