"""Running a model's two networks in ONNX Runtime."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from lidar_detection_py.compute import caches
from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_parameters
from lidar_detection_py.detection.autoware import PACKAGE_FILE
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.heads import CHANNELS, NAMES
from lidar_detection_py.detection.networks.providers import (
    CPU,
    TENSORRT,
    best_providers,
    engine_folder,
)
from lidar_detection_py.detection.networks.runtime import onnx_runtime
from lidar_detection_py.detection.pillars import Pillars
from lidar_detection_py.detection.pillars.layout import SLOTS

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_HEATMAP_NAMES = {"heatmap", "hm", "heatmap_0"}
_log = logging.getLogger(__name__)

Shape = Sequence[int | str | None]  # an axis of any length has a name, or None


class _Port(Protocol):
    """ONNX Runtime's description of a network's input or output."""

    name: str
    type: str
    shape: Shape


class OnnxNetwork:
    """An encoder, the scatter and a head. Refuses networks that do not fit the settings.

    `provider` names the execution provider that runs the head.
    """

    def __init__(self, folder: Path, config: DetectorConfig, device: str) -> None:
        listed = read_parameters(folder / PACKAGE_FILE)

        def network_file(parameter: str, default: str) -> Path:
            # Autoware's paths start with a launch variable that stands for the model's folder.
            return folder / Path(str(listed.get(parameter, default))).name

        encoder_file = network_file("encoder_onnx_path", "pts_voxel_encoder.onnx")
        head_file = network_file("head_onnx_path", "pts_backbone_neck_head.onnx")
        # The encoder takes raw coordinates, which rounding would move by centimetres.
        self._encoder = _Session(encoder_file, device, may_round=False)
        self._head = _Session(head_file, device, may_round=config.precision == "fp16")

        # Exported shapes are often symbolic, so trial runs tell the real ones.
        channels = self._try_encoder(config)
        self._names = self._try_head(config, channels)
        self.provider = self._head.provider
        if device == "cuda" and self.provider == CPU:
            _log.warning("The model runs on the CPU. For the GPU, install the extra onnx-gpu")

    def __call__(self, pillars: Pillars) -> dict[str, Array]:
        """Return the head's tensors by name. The next call overwrites them."""
        features = pillars.padded if self._has_fixed_batch else pillars.features
        encoded = self._encoder.run(features)[0]
        tensors = self._head.run(pillars.scatter(encoded))
        return dict(zip(self._names, tensors, strict=True))

    def _try_encoder(self, config: DetectorConfig) -> int:
        """Return the number of channels that the encoder gives each pillar."""
        encoder = self._encoder
        pillar_shape = (SLOTS, config.point_features)
        encoder.expect(encoder.input.name, encoder.input.shape, (config.max_pillars, *pillar_shape))
        self._has_fixed_batch = isinstance(encoder.input.shape[0], int)
        batch = config.max_pillars if self._has_fixed_batch else 1
        encoded = encoder.prepare(np.zeros((batch, *pillar_shape)), config.max_pillars)[0]
        return encoded.shape[-1]

    def _try_head(self, config: DetectorConfig, channels: int) -> list[str]:
        """Return the names by which the decoder knows the head's outputs."""
        head = self._head
        canvas = np.zeros((1, channels, *config.pillar_grid))
        head.expect(head.input.name, head.input.shape, canvas.shape)
        tensors = head.prepare(canvas, 1)
        names = [output.name for output in head.outputs]
        if len(names) <= len(NAMES) and _HEATMAP_NAMES.isdisjoint(names):
            names = list(NAMES[: len(names)])  # Autoware goes by their order
        for name, output, tensor in zip(names, head.outputs, tensors, strict=True):
            if name == "heatmap":
                needed = len(config.class_names)
            elif name in CHANNELS:
                has_variance = tensor.shape[1:2] == (2 * CHANNELS[name],)
                needed = 2 * CHANNELS[name] if has_variance else CHANNELS[name]
            else:
                continue  # the decoder checks those with other names
            head.expect(output.name, tensor.shape, (1, needed, *config.grid))
        return names


class _Session:
    """A network with one input, which reads and writes arrays where they lie."""

    def __init__(self, path: Path, device: str, may_round: bool) -> None:
        runtime = onnx_runtime()
        options = runtime.SessionOptions()
        # Idle threads that spin would starve the other network, and the other node.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.use_deterministic_compute = True
        options.enable_mem_pattern = False  # it would keep one for each count of pillars
        try:
            providers = best_providers(path, device, may_round)
            self._session = runtime.InferenceSession(path, options, providers)
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(f"cannot load {path}: {error}") from None
        inputs: list[_Port] = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _DTYPES:
            raise InputError(f"{path} must have one input, of float32 or float16")
        self.input = inputs[0]
        self.outputs: list[_Port] = self._session.get_outputs()
        self._path = path
        self._dtype = _DTYPES[self.input.type]

    def expect(self, name: str, shape: Shape, needed: tuple[int, ...]) -> None:
        """Raise InputError unless each fixed axis of a tensor is as long as needed."""
        fits = len(shape) == len(needed) and all(
            length == wanted
            for length, wanted in zip(shape, needed, strict=True)
            if isinstance(length, int)
        )
        if not fits:
            raise InputError(
                f"{name} of {self._path.name} has shape {tuple(shape)}, "
                f"but the settings call for {needed}"
            )

    def prepare(self, trial: np.ndarray, batch: int) -> list[Array]:
        """Run `trial`, and return buffers for the outputs of up to `batch` inputs like it."""
        try:
            outputs = self._session.run(None, {self.input.name: trial.astype(self._dtype)})
        except Exception as error:
            raise InputError(f"{self._path.name} fails on shape {trial.shape}: {error}") from None
        # Only now, since a provider that fails its first run gives way to the next.
        self.provider: str = self._session.get_providers()[0]
        if self.provider == TENSORRT:
            caches.seal(engine_folder(self._path))
        self._on_gpu = self.provider != CPU
        self._binding = self._session.io_binding()
        self._results = [
            self._place(np.zeros((batch, *output.shape[1:]), output.dtype)) for output in outputs
        ]
        return self._results

    def run(self, array: Array) -> list[Array]:
        """Return the outputs for one input, in the buffers from `prepare`."""
        array = self._place(array).astype(self._dtype, copy=False)
        results = [result[: len(array)] for result in self._results]
        self._binding.bind_input(self.input.name, *self._describe(array))
        for output, result in zip(self.outputs, results, strict=True):
            self._binding.bind_output(output.name, *self._describe(result))
        if self._on_gpu:
            from lidar_detection_py.compute.kernels import synchronize

            synchronize()  # ONNX Runtime has a stream of its own, and waits for it in turn
        try:
            self._session.run_with_iobinding(self._binding)
        except RuntimeError as error:
            if "BFCArena" not in str(error):  # only its allocator's name tells this case apart
                raise
            raise MemoryError(f"{self._path.name} cannot run on shape {array.shape}") from error
        return results

    def _place(self, array: Array) -> Array:
        if not self._on_gpu:
            return to_host(array)
        import cupy

        return cupy.asarray(array)

    def _describe(self, array: Array) -> tuple[str, int, type, tuple[int, ...], int]:
        """Return the arguments that bind an array: device, its index, type, shape and address."""
        if self._on_gpu:
            return "cuda", array.device.id, array.dtype.type, array.shape, array.data.ptr
        return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data
