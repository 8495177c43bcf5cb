"""Finding a model folder in Autoware's format."""

import functools
import os
import re
from pathlib import Path

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.autoware import PACKAGE_FILE

STARTER = Path(__file__).parent / "starter"
HUB_PREFIX = "hf://"

_WORD = r"\w[\w.-]*"
_HUB_NAME = re.compile(
    rf"(?P<repository>{_WORD}/{_WORD})(?:@(?P<revision>{_WORD}))?(?:/(?P<variant>{_WORD}))?/?"
)


def find_model(model: str | os.PathLike[str]) -> Path:
    """Return the folder that holds a model's files.

    `model` is "starter", a folder, or `hf://owner/name[@revision][/variant]`. Only the last form
    uses the network, to download from Hugging Face.
    """
    name = os.fspath(model)
    if name == "starter":
        return STARTER
    folder = _from_hub(name) if name.startswith(HUB_PREFIX) else Path(os.path.expanduser(name))
    for candidate in (folder, folder / "base"):  # Autoware's bundle has its usual model in base/
        if os.path.isfile(candidate / PACKAGE_FILE):
            return candidate
    message = f"the model {name} is no folder with a {PACKAGE_FILE}"
    if _HUB_NAME.fullmatch(name) and not os.path.exists(folder):
        message += f". To download it from Hugging Face, write {HUB_PREFIX}{name}"
    raise InputError(message)


def _from_hub(name: str) -> Path:
    parts = _HUB_NAME.fullmatch(name.removeprefix(HUB_PREFIX))
    if not parts:
        raise InputError(f"the model {name} must read {HUB_PREFIX}owner/name[@revision][/variant]")
    return _download(parts["repository"], parts["revision"]) / (parts["variant"] or "")


@functools.cache  # so that settings and weights come from one snapshot
def _download(repository: str, revision: str | None) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        from huggingface_hub import constants, snapshot_download
    except ImportError:
        raise InputError(f"a {HUB_PREFIX} model needs: pip install huggingface_hub") from None
    constants.HF_HUB_DISABLE_TELEMETRY = True  # in case the program imported it first
    try:
        folder = snapshot_download(
            repository, revision=revision, allow_patterns=["*.onnx", "*.yaml"]
        )
    except Exception as error:  # the hub raises its HTTP library's errors as well as its own
        raise InputError(f"cannot download {repository} from Hugging Face: {error}") from None
    return Path(folder)
