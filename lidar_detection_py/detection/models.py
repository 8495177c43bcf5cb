"""Finding a model by its name, and reading its settings."""

import functools
import os
import re
from pathlib import Path

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.autoware import read_autoware_settings
from lidar_detection_py.detection.config import AUTOWARE_FEATURES
from lidar_detection_py.detection.folders import ModelFiles, find_files
from lidar_detection_py.detection.networks.runtime import onnx_runtime

STARTER = Path(__file__).parent / "starter"
HUB_PREFIX = "hf://"

_WORD = r"\w[\w.-]*"
_HUB_NAME = re.compile(
    rf"(?P<repository>{_WORD}/{_WORD})(?:@(?P<revision>{_WORD}))?(?:/(?P<variant>{_WORD}))?/?"
)


def find_model(model: str | os.PathLike[str]) -> ModelFiles:
    """Return a model's files.

    `model` is "starter", a folder, or `hf://owner/name[@revision][/variant]`. Only the last form
    uses the network, to download from Hugging Face.
    """
    name = os.fspath(model)
    if name == "starter":
        return find_files(STARTER)
    if name.startswith(HUB_PREFIX):
        return find_files(_from_hub(name))
    try:
        return find_files(Path(os.path.expanduser(name)))
    except InputError as error:
        if not _HUB_NAME.fullmatch(name) or os.path.exists(name):
            raise
        hint = f"To download it from Hugging Face, write {HUB_PREFIX}{name}"
        raise InputError(f"{error}. {hint}") from None


def read_model_settings(files: ModelFiles, *others: str | Path) -> dict[str, object]:
    """Return a model's arguments for DetectorConfig, from its networks and its parameter file.

    Args:
        files: The model's.
        others: More of Autoware's parameter files, which win over the model's own.
    """
    onnx_runtime()
    from lidar_detection_py.detection.networks.exports import standard_encoder
    from lidar_detection_py.detection.networks.graphs import Graph

    own = [files.parameters] if files.parameters.exists() else []
    settings = read_autoware_settings(*own, *others, pillars=True)
    encoder = standard_encoder(Graph.read(files.encoder))
    _, points, features = encoder.shape(encoder.inputs[0])
    if points:
        settings["points_per_pillar"] = points
    if features in AUTOWARE_FEATURES:
        settings.setdefault("point_features", features)
    if "downsample_factor" not in settings:
        head = Graph.read(files.head)
        pillars, cells = (head.shape(port)[-1:] for port in (head.inputs[0], head.outputs[0]))
        if pillars and cells and pillars[0] and cells[0]:
            settings["downsample_factor"] = max(pillars[0] // cells[0], 1)
    return settings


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
            repository, revision=revision, allow_patterns=["*.onnx", "*.onnx.data", "*.yaml"]
        )
    except Exception as error:  # the hub raises its HTTP library's errors as well as its own
        raise InputError(f"cannot download {repository} from Hugging Face: {error}") from None
    return Path(folder)
