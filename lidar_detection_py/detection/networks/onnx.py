"""Running a model's two networks in ONNX Runtime."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_parameters
from lidar_detection_py.detection.autoware import PACKAGE_FILE
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.heads import CHANNELS, NAMES
from lidar_detection_py.detection.networks.providers import CPU, best_providers
from lidar_detection_py.detection.pillars import Pillars
from lidar_detection_py.detection.pillars.layout import SLOTS

_FILES = {"encoder": "pts_voxel_encoder", "head": "pts_backbone_neck_head"}
_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_log = logging.getLogger(__name__)


class OnnxNetwork:
    """An encoder, the scatter and a head. Refuses networks that do not fit the settings."""

    def __init__(self, folder: Path, config: DetectorConfig, device: str) -> None:
        listed = read_parameters(folder / PACKAGE_FILE)
        encoder_file, head_file = (
            folder / Path(str(listed.get(f"{part}_onnx_path", f"{stem}.onnx"))).name
            for part, stem in _FILES.items()
        )
        # The encoder takes raw coordinates, which rounding would move by centimetres.
        self._encoder = encoder = _Session(encoder_file, device, may_round=False)
        self._head = head = _Session(head_file, device, may_round=config.precision == "fp16")
        pillars = config.max_pillars
        encoder.expect(encoder.input, (pillars, SLOTS, config.point_features))
        self._is_padded = isinstance(encoder.input.shape[0], int)
        # Exported shapes are often symbolic, so a trial run tells the real ones.
        trial = np.zeros((pillars if self._is_padded else 1, SLOTS, config.point_features))
        encoded = encoder.prepare(trial, pillars)[0]
        canvas = np.zeros((1, encoded.shape[-1], *config.pillar_grid))
        head.expect(head.input, canvas.shape)
        outputs = head.prepare(canvas, 1)
        self.provider = head.provider
        if device == "cuda" and self.provider == CPU:
            _log.warning("The model runs on the CPU. For the GPU, install the extra onnx-gpu")
        self._names = [output.name for output in head.outputs]
        if len(outputs) <= len(NAMES) and not {"heatmap", "hm", "heatmap_0"} & set(self._names):
            self._names = list(NAMES[: len(outputs)])  # as Autoware binds them
        for name, output, array in zip(self._names, head.outputs, outputs, strict=True):
            channels = len(config.class_names) if name == "heatmap" else CHANNELS.get(name)
            if name in CHANNELS and array.shape[1:2] == (2 * CHANNELS[name],):
                channels = array.shape[1]
            if channels:
                head.expect(output, (1, channels, *config.grid), array.shape)

    def __call__(self, pillars: Pillars) -> dict[str, Array]:
        encoded = self._encoder.run(pillars.padded if self._is_padded else pillars.features)[0]
        return dict(zip(self._names, self._head.run(pillars.scatter(encoded)), strict=True))


class _Session:
    """A network with one input, which reads and writes arrays where they lie."""

    def __init__(self, path: Path, device: str, may_round: bool) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise InputError("a model needs ONNX Runtime: pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        # Idle threads that spin would starve the other network, and the other node.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.use_deterministic_compute = True
        options.enable_mem_pattern = False  # it would keep one for each count of pillars
        try:
            providers = best_providers(path, device, may_round)
            self._session = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(f"cannot load {path}: {error}") from None
        self._path, self.outputs = path, self._session.get_outputs()
        self.input, *others = self._session.get_inputs()
        if others or self.input.type not in _DTYPES:
            raise InputError(f"{path} must have one input, of float32 or float16")
        self._dtype = _DTYPES[self.input.type]

    def expect(self, tensor: Any, needed: tuple[int, ...], shape: tuple[int, ...] = ()) -> None:
        shape = shape or tuple(tensor.shape)
        fixed = (a == b for a, b in zip(shape, needed, strict=False) if isinstance(a, int))
        if len(shape) != len(needed) or not all(fixed):
            raise InputError(
                f"{tensor.name} of {self._path.name} has shape {shape}, "
                f"but the settings call for {needed}"
            )

    def prepare(self, trial: np.ndarray, batch: int) -> list[Array]:
        """Make room for the outputs of a batch of inputs like this one, and return it."""
        try:
            outputs = self._session.run(None, {self.input.name: trial.astype(self._dtype)})
        except Exception as error:
            raise InputError(f"{self._path.name} fails on shape {trial.shape}: {error}") from None
        # Only now, since a provider that fails its first run gives way to the next.
        self.provider, self._binding = self._session.get_providers()[0], self._session.io_binding()
        self._on_gpu = self.provider != CPU
        self._results = [
            self._place(np.zeros((batch, *out.shape[1:]), out.dtype)) for out in outputs
        ]
        return self._results

    def run(self, array: Array) -> list[Array]:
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

    def _describe(self, array: Array) -> tuple[Any, ...]:
        if self._on_gpu:
            return "cuda", array.device.id, array.dtype.type, array.shape, array.data.ptr
        return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data
