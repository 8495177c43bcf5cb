"""Where a model's files lie, in our folders and in those of each Autoware release.

Until 2026, Autoware put all its models in one folder, with their names in the files' names. Since
then each has a folder of its own, such as base/ or tiny/.
"""

import os
from pathlib import Path
from typing import NamedTuple

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_parameters

PACKAGE_FILE = "ml_package.param.yaml"
ENCODER_FILE = "pts_voxel_encoder.onnx"
HEAD_FILE = "pts_backbone_neck_head.onnx"
REMAPPER_FILE = "detection_class_remapper.param.yaml"

_BASE = "base"
_FLAT_BASE = "centerpoint"
_FLAT_ENCODER = "pts_voxel_encoder_"


class ModelFiles(NamedTuple):
    parameters: Path  # releases before 2024 have none
    encoder: Path
    head: Path


def find_files(path: Path) -> ModelFiles:
    """Return the files of the model at a path.

    Args:
        path: A model's folder or parameter file. Or Autoware's folder of models, for its base
            model; or that with a model's name added, as in lidar_centerpoint/tiny.
    """
    if os.path.isfile(path) and path.name.endswith(PACKAGE_FILE):
        return _files_of(path)
    if os.path.isfile(path / PACKAGE_FILE):
        return _files_of(path / PACKAGE_FILE)
    if os.path.isdir(path):
        models = _models_in(path)
        name = next(iter(models)) if len(models) == 1 else _BASE
    else:
        models = _models_in(path.parent)
        name = _short(path.name)
    if name in models:
        return _files_of(models[name])
    message = f"the model {path} is no folder with a {PACKAGE_FILE}"
    if models:
        folder = path if os.path.isdir(path) else path.parent
        message += f". Choose among {', '.join(str(folder / each) for each in sorted(models))}"
    raise InputError(message)


def _models_in(folder: Path) -> dict[str, Path]:
    """Return the parameter file of each model in a folder of several, by its short name."""
    try:
        models = {}
        for encoder in folder.glob(f"{_FLAT_ENCODER}*.onnx"):
            name = encoder.stem.removeprefix(_FLAT_ENCODER)
            models[_short(name)] = folder / f"{name}_{PACKAGE_FILE}"
        for file in folder.glob(f"*_{PACKAGE_FILE}"):
            models[_short(file.name.removesuffix(f"_{PACKAGE_FILE}"))] = file
        return models | {file.parent.name: file for file in folder.glob(f"*/{PACKAGE_FILE}")}
    except (OSError, ValueError):  # no such path can exist
        return {}


def _short(name: str) -> str:
    return _BASE if name == _FLAT_BASE else name.removeprefix(f"{_FLAT_BASE}_")


def _files_of(parameters: Path) -> ModelFiles:
    name = parameters.name.removesuffix(PACKAGE_FILE).removesuffix("_")
    listed = read_parameters(parameters) if parameters.exists() else {}

    def network(key: str, usual: str) -> Path:
        default = usual.replace(".onnx", f"_{name}.onnx") if name else usual
        # Autoware's paths hold launch variables for the model's folder and name.
        file = str(listed.get(key, default)).replace("$(var model_name)", name or _FLAT_BASE)
        return parameters.parent / Path(file).name

    encoder = network("encoder_onnx_path", ENCODER_FILE)
    return ModelFiles(parameters, encoder, network("head_onnx_path", HEAD_FILE))
