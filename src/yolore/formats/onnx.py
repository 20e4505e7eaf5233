"""ONNX export, verified against the PyTorch outputs."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import torch
from onnxscript import ir
from torch import nn

from yolore.inference.onnx_runtime import OnnxRuntime
from yolore.models.detector import Detector
from yolore.models.fusion import fuse_conv_bn
from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError
from yolore.utils.files import atomic_write

_SCORE_TOLERANCE = 5e-3
_PIXEL_TOLERANCE = 0.5
_RELATIVE_TOLERANCE = 1e-3
_MAX_COORDINATE = 1e5
"""YOLOX's box sizes are exponentials and can overflow. A box beyond this coordinate covers any image."""


def _build_metadata(detector: Detector, shape: tuple[int, int] | None) -> dict[str, str]:
    preprocessing = detector.preprocessing
    yolore_metadata = {
        "centred": preprocessing.centred,
        "tile": preprocessing.tile,
        "scaling": preprocessing.scaling,
        "heads": [len(head_names) for head_names in detector.names_by_head],
        "origins": [asdict(origin) for origin in detector.origins],
    }
    return {
        "names": repr(dict(enumerate(detector.names))),
        "imgsz": repr(list(shape or (preprocessing.imgsz, preprocessing.imgsz))),
        "stride": str(preprocessing.stride),
        "task": "detect",
        "yolore": json.dumps(yolore_metadata),
    }


def _measure_error(actual: Array, expected: Array) -> float:
    """Return the largest difference between the (B, 4 + C, A) `actual` and `expected`, in tolerances."""
    actual, expected = (output.clip(-_MAX_COORDINATE, _MAX_COORDINATE) for output in (actual, expected))
    tolerance = np.full_like(expected, _SCORE_TOLERANCE)
    tolerance[:, :4] = _PIXEL_TOLERANCE + _RELATIVE_TOLERANCE * np.abs(expected[:, :4])
    return float((np.abs(actual - expected) / tolerance).max())


@torch.no_grad()
def _matches_pytorch(network: nn.Module, path: Path, batch_size: int, height: int, width: int) -> bool:
    """Return whether the ONNX file `path` reproduces the outputs of `network` on smooth random images.

    A barely trained network amplifies rounding errors, so the tolerance grows with the change in PyTorch's
    output under a relative input perturbation of 1e-6.
    """
    noise_images = np.random.default_rng(0).integers(0, 256, (batch_size, 8, 12, 3), np.uint8)
    images = np.stack(
        [cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC) for noise in noise_images]
    )
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    expected = network(inputs).numpy()
    rounding_error = _measure_error(network(inputs * (1 + 1e-6)).numpy(), expected)
    actual = OnnxRuntime(path)(images, 1)
    return actual.shape == expected.shape and _measure_error(actual, expected) <= 1 + 10 * rounding_error


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Silence the exporter's warnings about operators that no detector uses."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def export_onnx(
    detector: Detector, path: Path, shape: tuple[int, int] | None = None, overwrite: bool = True
) -> None:
    """Write an ONNX file with the (B, 3, H, W) RGB input `images` in [0, 1] and the (B, 4 + C, A) `output0`.

    Raises `YoloreError`, and writes nothing, if its outputs differ from PyTorch's.

    Args:
        detector: The model to export.
        path: The output file.
        shape: A fixed input height and width, for a batch of one. By default, the file accepts any batch size
            and any sides that are multiples of the model's stride.
        overwrite: Whether to replace an existing file at `path`.
    """
    stride = detector.preprocessing.stride
    network = fuse_conv_bn(detector).cpu().to(memory_format=torch.contiguous_format)
    example = torch.zeros(1, 3, *shape) if shape else torch.zeros(2, 3, 3 * stride, 4 * stride)
    dynamic_axes = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    with _suppress_exporter_warnings():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["images"],
            output_names=["output0"],
            dynamic_shapes=None if shape else (dynamic_axes,),
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model
    if shape is None:
        model.graph.inputs[0].shape = ir.Shape(("batch", 3, "height", "width"))
        model.graph.outputs[0].shape = ir.Shape(("batch", 4 + len(detector.names), "anchors"))
    # The exporter records each node's source file, which would leak the user's paths.
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    model.metadata_props.update(_build_metadata(detector, shape))
    # Dynamic axes are verified at sizes that differ from those of the trace.
    verification_shape = (1, *shape) if shape else (3, 5 * stride, 7 * stride)
    with atomic_write(path, overwrite) as temporary_path:
        program.save(temporary_path, external_data=False)
        if not _matches_pytorch(network, temporary_path, *verification_shape):
            raise YoloreError(f"{path}: not written, because the ONNX graph's outputs differ from PyTorch's")
