"""Walking through an ONNX graph, with stand-ins for the tensors that depend on its input."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from onnx import NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lidar_detection_py.detection.networks.graphs import Graph


class UnknownGraphError(Exception):
    """The graph has something that the fast path cannot run. The message says what."""


class _Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


StandIn = TypeVar("StandIn", bound=_Shaped)


class Node:
    """An ONNX node, which can be run on NumPy arrays."""

    def __init__(self, proto: NodeProto, opsets: Mapping[str, int]) -> None:
        self.operator = proto.op_type
        self.output_count = len(proto.output)
        # Each operator knows the types of its own.
        self.attributes: dict[str, Any] = {
            attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute
        }
        self._proto = proto
        self._opsets = dict(opsets)

    def run(self, inputs: Sequence[object]) -> list[np.ndarray]:
        """Return the node's outputs."""
        given = dict(zip(self._proto.input, inputs, strict=True))
        given.pop("", None)  # an input that is left out
        ports = [
            list(map(helper.make_empty_tensor_value_info, names))
            for names in (given, self._proto.output)
        ]
        # The evaluator heeds the opsets for a graph, but not for a lone node.
        graph = helper.make_graph([self._proto], self.operator, *ports)  # type: ignore[arg-type]
        try:
            outputs = ReferenceEvaluator(graph, opsets=self._opsets).run(None, given)
        except Exception as error:  # each of ONNX's operators raises what it likes
            raise UnknownGraphError(f"a {self.operator} that ONNX cannot evaluate") from error
        return [np.asarray(output) for output in outputs]

    def require(self, condition: object, what: str) -> None:
        """Unless a condition holds, raise UnknownGraphError with `what` this node is like."""
        if not condition:
            raise UnknownGraphError(f"a {self.operator} {what}")

    def constant(self, value: object) -> np.ndarray:
        """Return an input that must not depend on the graph's input."""
        self.require(isinstance(value, np.ndarray), "whose weights are not constant")
        return np.asarray(value)

    def normalization(self, statistics: Sequence[object]) -> tuple[np.ndarray, np.ndarray]:
        """Return the factor and offset for each channel that a BatchNormalization amounts to."""
        self.require(self.output_count == 1, "that is set up for training")
        scale, bias, mean, variance = (self.constant(each).astype(float) for each in statistics)
        factor = scale / np.sqrt(variance + self.attributes.get("epsilon", 1e-5))
        return factor, bias - mean * factor


class Tracer(Generic[StandIn]):
    """Works out constants and shapes, and hands the other nodes to a subclass's `rules`."""

    # By operator. A rule takes the node and its inputs, and gives a stand-in or a list of them.
    rules: Mapping[str, Callable[..., StandIn | list[StandIn]]]

    def trace(self, graph: Graph, start: StandIn) -> dict[str, StandIn]:
        """Return the stand-ins for a graph's outputs, given that for its input."""
        opsets = {opset.domain: opset.version for opset in graph.model.opset_import}
        values: dict[str, Any] = {"": None, graph.inputs[0]: start}
        for weights in graph.model.graph.initializer:
            values[weights.name] = numpy_helper.to_array(weights)
        for proto in graph.ancestors(*graph.outputs):
            if proto.domain:
                raise UnknownGraphError(f"the operator {proto.domain}.{proto.op_type}")
            try:
                outputs = self._visit(Node(proto, opsets), [values[name] for name in proto.input])
                values.update(zip(proto.output, outputs, strict=True))
            except (LookupError, TypeError, ValueError) as error:  # a graph that is not valid
                raise UnknownGraphError(f"a {proto.op_type} whose inputs do not fit") from error
        ends = {name: values.get(name) for name in graph.outputs}
        if any(end is None or isinstance(end, np.ndarray) for end in ends.values()):
            raise UnknownGraphError("an output that is constant")
        return {name: values[name] for name in ends}

    def _visit(self, node: Node, inputs: list[Any]) -> Sequence[object]:
        if node.operator == "Identity":
            return inputs
        if node.operator == "Shape":
            return node.run([np.broadcast_to(0, inputs[0].shape)])
        if all(value is None or isinstance(value, np.ndarray) for value in inputs):
            return node.run(inputs)
        if node.operator not in self.rules:
            raise UnknownGraphError(f"the operator {node.operator}")
        outputs = self.rules[node.operator](node, *inputs)
        return outputs if isinstance(outputs, list) else [outputs]
