"""Reading and editing ONNX graphs."""

import graphlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from lidar_detection_py.core.errors import InputError


class Graph:
    """An ONNX model, and the edits that this package makes to one in memory."""

    def __init__(self, model: ModelProto, path: Path) -> None:
        self.model = model
        self.path = path
        self._graph = model.graph

    @classmethod
    def read(cls, path: Path) -> "Graph":
        """Load a file, with any weights that lie beside it."""
        try:
            model = onnx.load(path, format="protobuf")
        except Exception as error:  # those of the file system, protobuf and ONNX
            raise InputError(f"cannot load {path}: {error}") from None
        graph = cls(model, path)
        if not graph.inputs or not graph.outputs:
            raise InputError(f"cannot load {path}: it holds no network")
        graph._sort()  # ONNX Runtime forgives a graph that was edited by hand and left unsorted
        return graph

    def write(self, path: Path) -> None:
        """Save the model as one file."""
        onnx.save(self.with_shapes().model, path)

    @property
    def nodes(self) -> Sequence[NodeProto]:
        return self._graph.node

    @property
    def inputs(self) -> list[str]:
        weights = {tensor.name for tensor in self._graph.initializer}
        return [port.name for port in self._graph.input if port.name not in weights]

    @property
    def outputs(self) -> list[str]:
        return [port.name for port in self._graph.output]

    def shape(self, port: str) -> list[int | None]:
        """Return an input's or output's shape, with None for an axis of any length."""
        return [axis.dim_value or None for axis in self._type(port).shape.dim]

    def rows_of(self, weights: str) -> int | None:
        """Return the length of a weight matrix's first axis, or None if a node computes it."""
        found = (tensor.dims[0] for tensor in self._graph.initializer if tensor.name == weights)
        return next(found, None)

    def producer(self, tensor: str) -> NodeProto | None:
        return next((node for node in self.nodes if tensor in node.output), None)

    def ancestors(self, *tensors: str, after: str = "") -> list[NodeProto]:
        """Return the nodes that lead to these tensors from `after`, in running order."""
        needed = set(tensors)
        found = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output) - {after}:
                needed.update(node.input)
                found.append(node)
        return found[::-1]

    def append(self, operator: str, *inputs: str | list[int], **attributes: object) -> str:
        """Add a node, and return its output's name. A list among its inputs is a constant."""
        output = f"{operator}_added_{len(self.nodes)}_{inputs[0]}"
        names = []
        for place, given in enumerate(inputs):
            if isinstance(given, str):
                names.append(given)
                continue
            names.append(f"{output}_{place}")
            value = numpy_helper.from_array(np.array(given, np.int64))
            self._graph.node.append(helper.make_node("Constant", [], names[-1:], value=value))
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    def feed(self, port: str, tensor: str) -> None:
        """Have the nodes that read an input read a tensor instead."""
        for node in self.nodes:
            node.input[:] = [tensor if name == port else name for name in node.input]
        self._sort()

    def part(
        self, start: str, name: str, shape: Sequence[int | None], ends: Mapping[str, str]
    ) -> "Graph":
        """Return the network between some tensors.

        Args:
            start: The tensor that becomes its only input.
            name: That input's name.
            shape: Its shape.
            ends: For each output's name, the tensor that it gives.
        """
        nodes = self.ancestors(*ends.values(), after=start)
        used = {tensor for node in nodes for tensor in node.input}
        if others := used.intersection(self.inputs) - {start}:
            raise InputError(f"{self.path.name} needs {min(others)} where only {name} can be given")

        element = self._type(self.inputs[0]).elem_type
        outputs = []
        for output, tensor in ends.items():
            own = self._type(tensor).elem_type if tensor in self.outputs else element
            outputs.append(helper.make_tensor_value_info(output, own, None))
        weights = [tensor for tensor in self._graph.initializer if tensor.name in used]
        inputs = [helper.make_tensor_value_info(name, element, shape)]
        graph = helper.make_graph(nodes, self._graph.name or name, inputs, outputs, weights)

        # An inner tensor gives way where it has the name of a port.
        names = {port: f"{port}/inner" for port in (name, *ends)}
        names |= {tensor: output for output, tensor in ends.items()}
        names[start] = name
        for node in graph.node:
            node.input[:] = [names.get(tensor, tensor) for tensor in node.input]
            node.output[:] = [names.get(tensor, tensor) for tensor in node.output]
        model = helper.make_model(
            graph,
            ir_version=max(self.model.ir_version, 4),  # until then, weights had to be inputs
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
        )
        return Graph(model, self.path)

    def with_shapes(self) -> "Graph":
        """Return a copy whose outputs state as much of their shapes as can be inferred."""
        return Graph(onnx.shape_inference.infer_shapes(self.model), self.path)

    def _sort(self) -> None:
        """Put each node after those that it reads."""
        places = {
            tensor: i for i, node in enumerate(self.nodes) for tensor in node.output if tensor
        }
        earlier = {
            i: [places[tensor] for tensor in node.input if tensor in places]
            for i, node in enumerate(self.nodes)
        }
        try:
            nodes = [self.nodes[i] for i in graphlib.TopologicalSorter(earlier).static_order()]
        except graphlib.CycleError:
            raise InputError(f"cannot load {self.path}: its graph has a loop") from None
        del self._graph.node[:]
        self._graph.node.extend(nodes)

    def _type(self, port: str) -> onnx.TypeProto.Tensor:
        ports = (*self._graph.input, *self._graph.output)
        return next(each.type.tensor_type for each in ports if each.name == port)
