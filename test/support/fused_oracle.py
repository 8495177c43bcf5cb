"""The fused networks in NumPy, with the same weights and the same plan of memory as on the GPU."""

import numpy as np

from lidar_detection_py.detection.networks.fused import encoder_steps, schedule, weights
from lidar_detection_py.detection.networks.fused.layout import LOW_SCALE, SPLIT_SCALE, Format

FUNCTIONS = {
    "Larger": np.maximum,
    "Smaller": np.minimum,
    "Product": np.multiply,
    "Quotient": np.divide,
    "IsEqual": np.equal,
    "IsGreater": np.greater,
    "IsLess": np.less,
    "Choice": np.where,
    "Logarithm": np.log,
    "Root": np.sqrt,
    "Magnitude": np.abs,
}


def encode(result, features):
    """Return (pillars, channels) for (pillars, slots, features)."""
    values = {}
    for step in encoder_steps.in_order(result):
        sources = [values[source] for source in step.sources]
        match step:
            case encoder_steps.Features():
                value = features.astype(float)
            case encoder_steps.Linear():
                value = sum(map(np.matmul, sources, step.matrices), step.bias)
            case encoder_steps.Function():
                value = FUNCTIONS[step.name](*sources).astype(float)
            case encoder_steps.Pool():
                by_slot = np.broadcast_to(sources[0], (*features.shape[:2], step.width))
                value = getattr(by_slot, step.name)(axis=1, keepdims=True)
        values[step] = value
    return values[result][:, 0]


def convolve(images, kernel, strides, pads):
    top, left, bottom, right = pads
    padded = np.pad(images.astype("f4"), ((0, 0), (top, bottom), (left, right), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[1:3], axis=(1, 2))
    windows = windows[:, :: strides[0], :: strides[1]]
    return sum(
        windows[..., i, j] @ kernel[:, i, j].T.astype("f4")
        for i, j in np.ndindex(kernel.shape[1:3])
    )


def shuffled(images, factor):
    _, rows, columns, _ = images.shape
    squares = images.reshape(rows, columns, factor, factor, -1).swapaxes(1, 2)
    return squares.reshape(1, rows * factor, columns * factor, -1)


def as_loaded(matrix, source):
    by_lane = weights.fragments(matrix, source.channels)
    rows = by_lane.transpose(np.argsort(weights.FRAGMENT_AXES)).reshape(-1, source.channels)
    return rows[: len(matrix)].astype("f4")


class Machine:
    def __init__(self, model, number_format):
        self.model = model
        self.format = number_format
        self.schedule = schedule.Schedule(model.canvas, model.branches, number_format)
        self.memory = np.full(self.schedule.size, 255, np.uint8)  # NaN

    def __call__(self, pillars, uses_patches):
        self.outputs = {}
        canvas = np.zeros((1, *pillars.index_of_cell.shape, self.schedule.canvas.channels))
        is_used = pillars.index_of_cell >= 0
        encoded = encode(self.model.encoder, pillars.features)
        canvas[0, is_used, : encoded.shape[1]] = encoded[pillars.index_of_cell[is_used]]
        self.store(self.schedule.canvas, canvas)
        self.grid = self.model.branches[0].layer.shape[2:]
        self.cells = every_cell = np.arange(np.prod(self.grid))
        aside = []  # they run as late as they may
        for task in self.schedule.on_grid:
            if getattr(task, "is_aside", False):
                aside.append(task)
            elif isinstance(task, schedule.Rejoin):
                while aside:
                    self.run(aside.pop())
            else:
                self.run(task)
        for task in [] if uses_patches else self.schedule.instead_of_patches:
            self.run(task)
        for first in range(0, len(every_cell) if uses_patches else 0, self.schedule.patches):
            self.cells = np.resize(every_cell[first:], self.schedule.patches)
            for task in self.schedule.on_patches:
                self.run(task)
        return {name: self.outputs[name].reshape(1, -1, *self.grid) for name in self.model.names}

    def stored(self, buffer):
        shape = buffer.patches, buffer.rows, buffer.columns, self.format.parts * buffer.channels
        return np.ndarray(shape, self.format.dtype, self.memory, self.schedule.offsets[buffer])

    def load(self, buffer):
        values = self.stored(buffer).astype(np.float32)
        if self.format.parts == 1:
            return values
        low, high, *_ = np.split(values, self.format.parts, axis=3)
        return (low / LOW_SCALE + high) / SPLIT_SCALE

    def store(self, buffer, values, first_channel=0):
        parts = [values]
        if self.format.parts > 1:
            high = (values * SPLIT_SCALE).astype(np.float16)
            parts = [(values * SPLIT_SCALE - high) * LOW_SCALE, high, high][: self.format.parts]
        for i, part in enumerate(parts):
            first = i * buffer.channels + first_channel
            self.stored(buffer)[..., first : first + part.shape[3]] = part

    def patch_cells(self, side):
        rows, columns = np.divmod(self.cells, self.grid[1])
        down, across = np.indices((side, side)) - side // 2
        rows, columns = rows[:, None, None] + down, columns[:, None, None] + across
        is_inside = (rows >= 0) & (rows < self.grid[0]) & (columns >= 0) & (columns < self.grid[1])
        return rows * is_inside, columns * is_inside, is_inside

    def run(self, task):
        if hasattr(task, "source") and hasattr(task, "target"):
            assert not np.shares_memory(self.stored(task.source), self.stored(task.target))
        match task:
            case schedule.Convolve(source, target, _):
                if self.format == Format.HALF:
                    task = weights.widened(task, is_quick_to_multiply=True)
                layer = task.layer
                kernel, bias, factors = weights.stored_weights(task, self.format)
                sums = convolve(self.stored(source), kernel, layer.strides, layer.pads)
                sums = sums + bias if factors is None else (sums * factors + bias) / SPLIT_SCALE
                sums = sums.reshape(target.patches, target.rows, target.columns, target.channels)
                self.store(target, sums.clip(0) if layer.has_relu else sums)
            case schedule.Upconvolve(source, target, layer, first_channel):
                sums = self.load(source) @ as_loaded(weights.square_by_square(layer), source).T
                sums = shuffled(sums, layer.factor) + layer.bias
                self.store(target, sums.clip(0) if layer.has_relu else sums, first_channel)
            case schedule.Blend(terms, target, first_channel, _, has_relu):
                sums = sum(
                    shuffled(self.load(x), n)
                    if is_shuffled
                    else self.load(x).repeat(n, 1).repeat(n, 2)
                    for x, n, is_shuffled in terms
                )
                self.store(target, sums.clip(0) if has_relu else sums, first_channel)
            case schedule.CutPatches(source, target):
                rows, columns, is_inside = self.patch_cells(target.rows)
                self.stored(target)[:] = (
                    self.stored(source)[0, rows, columns] * is_inside[..., None]
                )
            case schedule.ExportHot(source, branch):
                patches = self.load(source) * self.patch_cells(source.rows)[2][..., None]
                runs, starts = weights.used_inputs(branch.layer, source.channels)
                sums = [
                    np.tensordot(patches[..., start : start + run.shape[2]], run, 3)
                    for run, start in zip(runs, starts, strict=True)
                ]
                self.export(branch, np.transpose(sums))
            case schedule.ExportNarrow(source, branch):
                kernel = as_loaded(branch.layer.weights.reshape(-1, source.channels), source)
                kernel = kernel.reshape(branch.layer.weights.shape)
                self.export(branch, convolve(self.stored(source), kernel, (1, 1), (1, 1, 1, 1)))
            case schedule.Export(source, branch):
                self.export(branch, self.load(source))

    def export(self, branch, sums):
        sums = sums.reshape(-1, sums.shape[-1])[:, : branch.layer.channels]
        values = iter((sums + branch.layer.bias).T)
        for name, count in branch.channels.items():
            own = np.array([next(values) for _ in range(count)])
            planes = self.outputs.setdefault(name, np.zeros((count, np.prod(self.grid))))
            planes[:, self.cells] = np.log(own) if name in branch.logarithms else own
