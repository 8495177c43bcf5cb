"""The DDS profiles without which most scans are lost."""

import os
from pathlib import Path

from ament_index_python.packages import PackageNotFoundError, get_package_share_directory

PACKAGE = "lidar_detection_py"


def config_folder() -> Path:
    """Return the installed config folder or, outside a workspace, that of the source."""
    try:
        return Path(get_package_share_directory(PACKAGE), "config")
    except PackageNotFoundError:
        return Path(__file__).parents[2] / "config"


def large_message_environment() -> dict[str, str]:
    """Return the variables that select the package's profiles, where the user has set none."""
    folder = config_folder()
    if not folder.is_dir():
        return {}
    variables = {}
    if not any(name.endswith("DEFAULT_PROFILES_FILE") for name in os.environ):
        variables["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(folder / "fastdds_large_messages.xml")
    if not os.environ.get("CYCLONEDDS_URI"):
        variables["CYCLONEDDS_URI"] = f"file://{folder}/cyclonedds_large_messages.xml"
    return variables
