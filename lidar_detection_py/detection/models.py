"""Finding a model folder in Autoware's format."""

import functools
import os
import re
from pathlib import Path

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.autoware import PACKAGE_FILE

STARTER = Path(__file__).parent / "starter"


def find_model(model: str | os.PathLike[str]) -> Path:
    """Return the folder for "starter", a path, or a Hugging Face `owner/name[/variant]`."""
    name = os.fspath(model)
    if name == "starter":
        return STARTER
    folder = Path(name).expanduser()
    remote = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?:/([\w.-]+))?", name)
    if remote and not Path(folder.parts[0]).exists():
        folder = _download(remote[1]) / (remote[2] or "")
    for candidate in (folder, folder / "base"):
        if (candidate / PACKAGE_FILE).is_file():
            return candidate
    raise InputError(f"the model {name} is no folder with a {PACKAGE_FILE}")


@functools.cache  # so that settings and weights come from one snapshot
def _download(repository: str) -> Path:
    try:
        import huggingface_hub

        return Path(
            huggingface_hub.snapshot_download(repository, allow_patterns=["*.onnx", "*.yaml"])
        )
    except Exception as error:  # the hub raises its HTTP library's errors as well as its own
        raise InputError(
            f"the model {repository} is no folder, nor on Hugging Face: {error}"
        ) from None
