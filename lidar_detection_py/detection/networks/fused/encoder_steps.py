"""A pillar encoder as a few steps on vectors of channels, and the kernel that takes them."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

_LANES = 32
_MOST_HELD = 88  # weights that a lane keeps in registers
_FEW_HELD = 52  # so few that 80 registers will do


@dataclass(frozen=True, eq=False)
class Step:
    """A vector of channels, either for each of a pillar's slots or for the pillar as a whole."""

    width: int
    sources: tuple["Step", ...]
    is_per_point: bool


class Features(Step):
    """The encoder's input."""


@dataclass(frozen=True, eq=False)
class Linear(Step):
    """The bias, plus each source times its matrix."""

    matrices: tuple[np.ndarray, ...]  # (the source's width, width)
    bias: np.ndarray


@dataclass(frozen=True, eq=False)
class Function(Step):
    """A function of up to three sources, channel by channel."""

    name: str  # in encoder.cuh


@dataclass(frozen=True, eq=False)
class Pool(Step):
    """The maximum or sum over all of a pillar's slots, the empty ones included."""

    name: str  # "max" or "sum"


def in_order(*steps: Step) -> list[Step]:
    """Return these steps and all that they need, each after its sources."""
    found: dict[Step, None] = {}

    def visit(step: Step) -> None:
        if step not in found:
            for source in step.sources:
                visit(source)
            found[step] = None

    for step in steps:
        visit(step)
    return list(found)


class EncoderKernel:
    """The kernel `encode`, for pillars of so many slots and features.

    Attributes:
        source: Its code, which follows encoder.cuh.
        weights: What it reads.
        blocks: How many of its blocks a multiprocessor has registers for.
    """

    def __init__(self, result: Step, slots: int, features: int) -> None:
        steps = in_order(result)
        self._names = {step: f"v{i}" for i, step in enumerate(steps)}
        self._weights = [np.zeros(0, np.float32)]
        self._matrices: dict[str, str] = {}  # their declarations, by name
        self._held = 0
        # The passes over a pillar's points that must end before a step is known.
        passes: dict[Step, int] = {}
        for step in steps:
            passes[step] = max(map(passes.__getitem__, step.sources), default=0)
            passes[step] += isinstance(step, Pool)

        lines = []
        for number in range(passes[result] + 1):
            ready = [step for step in steps if passes[step] == number and not step.is_per_point]
            if pools := [step for step in ready if isinstance(step, Pool)]:
                lines += self._pass_over_points(pools)
            lines += [self._statement(step) for step in ready if not isinstance(step, Pool)]
        self.blocks = 3 if self._held <= _FEW_HELD else 2
        self.source = "\n".join(
            [
                f"KERNEL_FOR({self.blocks}) encode(const __grid_constant__ Encoding job) {{",
                "const float* __restrict__ weights = job.weights;",
                *self._matrices.values(),
                f"using Input = Pillar<{slots}, {features}>;",
                "fill_canvas<Input>(job, [&](const Input& pillar) {",
                *lines,
                f"return {self._names[result]};",
                "});",
                "}",
            ]
        )
        self.weights = np.concatenate(self._weights)

    def _pass_over_points(self, pools: list[Pool]) -> list[str]:
        names = self._names
        needed = _per_point_steps(pools)
        lines = [f"auto {names[pool]} = start_{pool.name}<{pool.width}>();" for pool in pools]
        lines.append("{")
        # What is the same for all points is worked out once.
        for step in needed:
            if isinstance(step, Linear):
                start = self._products(step, self._bias(step), is_per_point=False)
                lines.append(f"const auto {names[step]}_start = {start};")
        lines.append("for (int slot = 0; slot < pillar.distinct_slots; ++slot) {")
        lines += map(self._statement, needed)
        for pool in pools:
            operands = f"{names[pool]}, {names[pool.sources[0]]}, pillar.copies(slot)"
            lines.append(f"pool_{pool.name}({operands});")
        return [*lines, "}", "}"]

    def _statement(self, step: Step) -> str:
        name = self._names[step]
        if isinstance(step, Function):
            value = (
                f"apply({step.name}{{}}, {', '.join(map(self._names.__getitem__, step.sources))})"
            )
        elif isinstance(step, Linear):
            start = f"{name}_start" if step.is_per_point else self._bias(step)
            value = self._products(step, start, step.is_per_point)
        else:
            value = "pillar.point(slot)"
        return f"const auto {name} = {value};"

    def _bias(self, step: Linear) -> str:
        first = np.float32(step.bias[0])
        if np.isfinite(first) and (step.bias == step.bias[0]).all():  # which takes no register
            return f"filled<{step.width}>({float(first)!r})"
        return f"load_vector<{step.width}>({self._store(step.bias[None])})"

    def _products(self, step: Linear, start: str, is_per_point: bool) -> str:
        """Return code that adds to `start` the products of the sources of one kind."""
        for source, matrix in zip(step.sources, step.matrices, strict=True):
            if source.is_per_point == is_per_point:
                name = self._matrix(step, source, matrix)
                start = f"add_product({start}, {self._names[source]}, {name})"
        return start

    def _matrix(self, step: Step, source: Step, matrix: np.ndarray) -> str:
        """Declare a matrix once, and return its name. Those for each point get the registers."""
        name = f"{self._names[source]}_to_{self._names[step]}"
        if name not in self._matrices:
            if isinstance(source, Features):  # a mask reads only the first
                matrix = matrix[: np.flatnonzero(matrix.any(axis=1))[-1] + 1]
            registers = len(matrix) * math.ceil(step.width / _LANES)
            kind = "Matrix"
            if source.is_per_point and self._held + registers <= _MOST_HELD:
                kind = "HeldMatrix"
                self._held += registers
            address = self._store(matrix)
            self._matrices[name] = f"const {kind}<{len(matrix)}, {step.width}> {name}{{{address}}};"
        return name

    def _store(self, matrix: np.ndarray) -> str:
        """Keep a matrix, with rows that fill whole warps, and return code for its address."""
        offset = sum(map(len, self._weights))
        padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % _LANES)), mode="edge")
        self._weights.append(padded.astype(np.float32).ravel())
        return f"weights + {offset}"


def _per_point_steps(pools: list[Pool]) -> list[Step]:
    """Return the steps that a pass must take for each point, in order."""
    needed = set(itertools.chain.from_iterable(pool.sources for pool in pools))
    steps = in_order(*pools)
    for step in reversed(steps):
        if step in needed and step.is_per_point:
            needed.update(step.sources)
    return [step for step in steps if step in needed and step.is_per_point]
