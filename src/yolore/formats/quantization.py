"""INT8 quantisation of an exported ONNX detector, with ONNX Runtime's static quantiser."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from yolore.structures.samples import Array

_MIN_SILU_INPUT = -8.0
"""Below this input, SiLU is within 0.003 of zero, so the quantised range can exclude it."""
_ATTENTION_OPERATORS = {"MatMul", "Gemm", "Softmax", "LayerNormalization"}


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, images: Array) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, Array] | None:
        """Return the model input for the next image, or None after the last."""
        image = next(self._images, None)
        if image is None:
            return None
        return {"images": np.divide(image.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C")}


def _find_convolution_ancestors(graph: onnx.GraphProto) -> set[str]:
    """Return the names of the nodes in `graph` whose outputs reach a convolution."""
    required_tensors: set[str] = set()
    node_names = set()
    for node in reversed(graph.node):
        if required_tensors.intersection(node.output):
            node_names.add(node.name)
        if node.name in node_names or node.op_type == "Conv":
            required_tensors.update(node.input)
    return node_names


def _find_float_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the nodes of `graph` that stay in floating point: the final layers, the decoding and attention.

    In the outputs, pixel coordinates and scores would share one scale. An attention weight over hundreds of
    cells is smaller than one of the 256 quantisation levels.
    """
    ancestors = _find_convolution_ancestors(graph)
    return [
        node.name for node in graph.node if node.name not in ancestors or node.op_type in _ATTENTION_OPERATORS
    ]


def _find_silu_inputs(graph: onnx.GraphProto) -> list[str]:
    """Return the input tensor of each SiLU in `graph`, which ONNX represents as `x * Sigmoid(x)`."""
    sigmoid_inputs = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
    products = [node.input for node in graph.node if node.op_type == "Mul"]
    return [x for x, gate in products if sigmoid_inputs.get(gate) == x]


@contextmanager
def _suppress_root_logger() -> Iterator[None]:
    """Keep the quantiser's calls to the root logger from installing a default handler on it."""
    root = logging.getLogger()
    handler = logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


def quantize_onnx(input_path: Path, output_path: Path, images: Array) -> None:
    """Write `input_path`, a file from `export_onnx`, to `output_path` with 8-bit weights and activations.

    The activation ranges are calibrated on the (N, H, W, 3) uint8 RGB `images`. The result has standard
    QuantizeLinear and DequantizeLinear nodes, and the same inputs, outputs and metadata.
    """
    graph = onnx.load(input_path).graph
    overrides = {name: [{"rmin": np.array(_MIN_SILU_INPUT, np.float32)}] for name in _find_silu_inputs(graph)}
    with _suppress_root_logger():
        quantization.quantize_static(
            input_path,
            output_path,
            _CalibrationReader(images),
            per_channel=True,
            # Without VNNI, x86 adds pairs of products in 16 bits, which full 8-bit weights would overflow.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            nodes_to_exclude=_find_float_nodes(graph),
            extra_options={"TensorQuantOverrides": overrides},
        )
