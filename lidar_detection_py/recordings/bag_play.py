"""When and how rosbag2's own player can play a recording."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from lidar_detection_py.recordings.bag_folders import METADATA
from lidar_detection_py.recordings.recording import Recording

_DISCOVERY = 1.0  # seconds for which its publishers exist before the first message
_READ_AHEAD = 200  # messages. Its default of 1,000 clouds takes gigabytes.


def can_play(path: Path) -> bool:
    """Return whether `ros2 bag` is installed and reads this bag, which another ROS may not."""
    if not (path / METADATA).is_file() or not shutil.which("ros2"):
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
    path: Path, recording: Recording, topics: Mapping[str, str], rate: float, loop: bool
) -> list[str]:
    """Return the command that plays each of the recording's inputs on `topics[role]`."""
    words = ["ros2", "bag", "play", str(path.absolute()), "--clock", "100", "--rate", str(rate)]
    words += ["--delay", str(_DISCOVERY), "--read-ahead-queue-size", str(_READ_AHEAD)]
    words += ["--disable-keyboard-controls", "--topics", *recording.plain_topics]
    played = recording.plain_topics.items()
    words += ["--remap", *(f"{recorded}:={topics[role]}" for recorded, role in played)]
    if loop:
        words.append("--loop")
    return words
