"""Running a model's two networks in ONNX Runtime."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.compute.threads import CORES, in_parallel
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.heads import arrange
from lidar_detection_py.detection.networks.contract import Network
from lidar_detection_py.detection.networks.runtime import onnx_runtime
from lidar_detection_py.detection.pillars import Pillars

if TYPE_CHECKING:
    from lidar_detection_py.detection.networks.graphs import Graph

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_LEAST_BATCH = 2  # det3d and OpenPCDet squeeze away the axis of a single pillar
_PIECE = 256  # pillars
# ONNX Runtime 1.20, as on a Jetson, breaks a pillar encoder with this rewrite.
_FAULTY = ["MatMul_BatchNormalization_Fusion"]

Shape = Sequence[int | str | None]  # an axis of any length has a name, or None


class _Port(Protocol):
    """ONNX Runtime's description of a network's input or output."""

    name: str
    type: str
    shape: Shape


class OnnxNetwork(Network):
    """An encoder, the scatter and a head. Refuses networks that do not fit the settings.

    The graphs are in the standard form. `provider` names the execution provider that runs the head.
    """

    def __init__(
        self, encoder: "Graph", head: "Graph", config: DetectorConfig, device: str
    ) -> None:
        # The encoder takes raw coordinates, which rounding would move by centimetres.
        # If it takes any number of pillars, each core gets pieces of its own.
        threads = CORES if encoder.shape(encoder.inputs[0])[0] else 1
        self._encoder = _Session(encoder, device, may_round=False, threads=threads)
        self._head = _Session(head, device, may_round=config.precision == "fp16")
        self._names = head.outputs

        # Exported shapes are often symbolic, so trial runs tell the real ones.
        channels = self._try_encoder(config)
        self._try_head(config, channels)
        self.provider = self._head.provider

    def __call__(self, pillars: Pillars) -> dict[str, Array]:
        """Return the head's tensors by name. The next call overwrites them."""
        tensors = self._head.run(pillars.scatter(self._encode(pillars)))
        return dict(zip(self._names, tensors, strict=True))

    def _encode(self, pillars: Pillars) -> Array:
        batch = self._fixed_batch
        if batch is None and self._encoder.provider == CPU:
            features = to_host(pillars.padded[: max(pillars.count, _LEAST_BATCH)])
            return self._encoder.run_in_pieces(features)
        if batch is None:
            return self._encoder.run(pillars.padded[: max(pillars.count, _LEAST_BATCH)])[0]
        if batch == len(pillars.padded):
            return self._encoder.run(pillars.padded)[0]
        # Many exports are fixed to the pillars of the scan that they were traced on.
        for start in range(0, pillars.count, batch):
            stop = min(start + batch, pillars.count)
            self._batch[: stop - start] = self._encoder.place(pillars.padded[start:stop])
            self._encoded[start:stop] = self._encoder.run(self._batch)[0][: stop - start]
        return self._encoded

    def _try_encoder(self, config: DetectorConfig) -> int:
        """Return the number of channels that the encoder gives each pillar."""
        encoder = self._encoder
        batch = encoder.input.shape[0]
        self._fixed_batch = batch if isinstance(batch, int) else None
        most = self._fixed_batch or config.max_pillars
        pillar_shape = config.pillars_shape[1:]
        encoder.expect(encoder.input.name, encoder.input.shape, (most, *pillar_shape))
        trial = np.zeros((self._fixed_batch or _LEAST_BATCH, *pillar_shape), np.float32)
        encoded = encoder.prepare(trial, most)[0]
        if self._fixed_batch not in (None, config.max_pillars):
            self._batch = encoder.place(trial)
            shape = (config.max_pillars, *encoded.shape[1:])
            self._encoded = encoder.place(np.zeros(shape, np.float32))
        return encoded.shape[-1]

    def _try_head(self, config: DetectorConfig, channels: int) -> None:
        head = self._head
        canvas = np.zeros((1, channels, *config.pillar_grid), np.float32)
        head.expect(head.input.name, head.input.shape, canvas.shape)
        layout, _ = arrange(dict(zip(self._names, head.prepare(canvas, 1), strict=True)))
        heatmaps = (1, sum(layout.class_counts), *layout.extent)
        head.expect("heatmap", heatmaps, (1, len(config.class_names), *config.grid))
        config.check_tasks(layout.class_counts)


def best_providers(device: str, may_round: bool) -> list[tuple[str, dict[str, int]]]:
    """Return those present, best first. `may_round` allows products of float16's precision."""
    runtime = onnx_runtime()
    if device == "cpu" or CUDA not in runtime.get_available_providers():
        return [(CPU, {})]
    import cupy

    # pip puts CUDA and cuDNN where the loader does not look. Builds before 1.21, such as those for
    # Jetson, lack this call, and use the system's.
    if hasattr(runtime, "preload_dlls"):
        runtime.preload_dlls()
    # Left to itself, it always rounds to TF32. That runs on tensor cores, which want channels last.
    rounding = {"use_tf32": int(may_round), "prefer_nhwc": int(may_round)}
    return [(CUDA, {"device_id": cupy.cuda.Device().id} | rounding), (CPU, {})]


class _Session:
    """A network with one input, which reads and writes arrays where they lie."""

    def __init__(self, graph: "Graph", device: str, may_round: bool, threads: int = CORES) -> None:
        path = graph.path
        runtime = onnx_runtime()
        options = runtime.SessionOptions()
        # Idle threads that spin would starve the other network, and the other node.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.intra_op_num_threads = threads  # its own count is of the whole machine's
        options.use_deterministic_compute = True
        options.enable_mem_pattern = False  # it would keep one for each count of pillars
        try:
            providers = best_providers(device, may_round)
            self._session = runtime.InferenceSession(
                graph.model.SerializeToString(), options, providers, disabled_optimizers=_FAULTY
            )
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(f"cannot load {path}: {error}") from None
        self.input: _Port = self._session.get_inputs()[0]
        if self.input.type not in _DTYPES:
            raise InputError(f"the input of {path} must be of float32 or float16")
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
        self._on_gpu = self.provider != CPU
        self._binding = self._session.io_binding()
        self._results = [
            self.place(np.zeros((batch, *output.shape[1:]), output.dtype)) for output in outputs
        ]
        return self._results

    def run(self, array: Array) -> list[Array]:
        """Return the outputs for one input, in the buffers from `prepare`."""
        array = self.place(array).astype(self._dtype, copy=False)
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

    def run_in_pieces(self, batch: np.ndarray) -> np.ndarray:
        """Return the first output of a batch on the CPU, from pieces that stay in its caches."""
        result = self._results[0]

        def run_piece(start: int, stop: int) -> None:
            first = max(min(start, stop - _LEAST_BATCH), 0)
            piece = batch[first:stop].astype(self._dtype, copy=False)
            output, *_ = self._session.run(None, {self.input.name: piece})
            result[start:stop] = output.reshape(-1, *result.shape[1:])[start - first :]

        in_parallel(run_piece, len(batch), _PIECE)
        return result[: len(batch)]

    def place(self, array: Array) -> Array:
        """Return an array on the device that runs this network."""
        if not self._on_gpu:
            return to_host(array)
        import cupy

        return cupy.asarray(array)

    def _describe(self, array: Array) -> tuple[str, int, type, tuple[int, ...], int]:
        """Return the arguments that bind an array: device, its index, type, shape and address."""
        if self._on_gpu:
            return "cuda", array.device.id, array.dtype.type, array.shape, array.data.ptr
        return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data
