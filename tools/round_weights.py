"""Round a model's convolutions to float16's digits, so that a GPU runs `fp32` with fewer products.

    python tools/round_weights.py MODEL

This rewrites the head's ONNX file. Each weight changes by at most a part in 2,000. Batch norms stay
layers of their own, so that training can go on from the file.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from lidar_detection_py.detection.models import find_model

_DIGITS = 11  # binary ones, of float16
_OUTPUT_AXES = {"Conv": (-1, 1, 1, 1), "ConvTranspose": (1, -1, 1, 1)}


def round_weights(head: Path) -> None:
    """Change each convolution's weights so that they are round once its batch norm is folded in."""
    model = onnx.load(head)
    nodes = model.graph.node
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    values = {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}
    norms = {node.input[0]: node for node in nodes if node.op_type == "BatchNormalization"}
    for node in nodes:
        if node.op_type not in _OUTPUT_AXES:
            continue
        name = node.input[1]
        factors = np.ones(1)
        if norm := norms.get(node.output[0]):
            factors = _factors_of(norm, values).reshape(_OUTPUT_AXES[node.op_type])
        fractions, exponents = np.frexp(values[name] * factors)
        folded = np.ldexp(np.round(fractions * 2**_DIGITS), exponents - _DIGITS)
        weights = np.divide(folded, factors, out=values[name].astype(float), where=factors != 0)
        tensors[name].CopyFrom(numpy_helper.from_array(weights.astype(values[name].dtype), name))
    onnx.save(model, head)


def _factors_of(norm: NodeProto, values: dict[str, np.ndarray]) -> np.ndarray:
    attributes = {each.name: helper.get_attribute_value(each) for each in norm.attribute}
    scale = values[norm.input[1]].astype(float)
    variance = values[norm.input[4]].astype(float)
    return scale / np.sqrt(variance + attributes.get("epsilon", 1e-5))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a model's folder, or starter")
    round_weights(find_model(parser.parse_args().model).head)
