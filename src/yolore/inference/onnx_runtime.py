"""A `Runtime` on ONNX Runtime, for the exports of yolore, Ultralytics, YOLOv5 and YOLOX."""

import ast
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from yolore.inference.onnx_layouts import (
    Layout,
    OutputDescription,
    convert_to_pixels,
    decode_boxes,
    decode_yolov5,
    decode_yolox,
    identify_layout,
    require_probabilities,
)
from yolore.inference.runtimes import Runtime
from yolore.inference.stored_names import parse_stored_names
from yolore.structures.preprocessing import PAD_VALUE, Preprocessing, get_stored_scaling
from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError, format_option

_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_DEFAULT_IMGSZ = 640
_PROBE_SIZE = 256, 192


def is_onnx(path: Path) -> bool:
    """Return whether `path` is an ONNX file, by its suffix or by the tag of its first protobuf field."""
    with path.open("rb") as file:
        prefix = file.read(9)
    # A safetensors file may have the same first byte, but has JSON at byte 8.
    return path.suffix.lower() == ".onnx" or (prefix[:1] == b"\x08" and prefix[8:] != b"{")


class OnnxRuntime(Runtime):
    """Runs an ONNX detector on the CPU, with one session per thread count."""

    def __init__(self, path: Path, class_count: int | None = None) -> None:
        """Open `path`, or raise `YoloreError`. `class_count` is used if the file does not determine it."""
        self._path = path.absolute()
        self._sessions: dict[int, Any] = {}
        with self._convert_errors():
            session = self._get_session(1)
            self._read_input(session)
            self._read_output(session, class_count)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's exceptions share no base class.
            cause = " ".join(str(error).split())[:300]
            raise YoloreError(f"{self._path.name}: not a usable ONNX detector: {cause}") from error

    def _get_session(self, thread_count: int) -> Any:
        import onnxruntime

        if thread_count not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = thread_count
            options.log_severity_level = 4  # Fatal only, since errors are also raised as exceptions.
            self._sessions[thread_count] = onnxruntime.InferenceSession(
                self._path, options, ["CPUExecutionProvider"]
            )
        return self._sessions[thread_count]

    def _read_input(self, session: Any) -> None:
        inputs = session.get_inputs()
        image_input = inputs[0]
        if (
            len(inputs) > 1
            or len(image_input.shape) != 4
            or image_input.shape[1] not in (1, 3)
            or image_input.type not in _INPUT_TYPES
        ):
            input_description = ", ".join(f"{entry.type} {entry.shape}" for entry in inputs)
            raise YoloreError(
                f"it takes {input_description}; expected one float input of (batch, 3, height, width)"
            )
        batch_size, channel_count, height, width = (
            axis if isinstance(axis, int) and axis > 0 else None for axis in image_input.shape
        )
        self._input_name = image_input.name
        self._input_type = _INPUT_TYPES[image_input.type]
        self._is_grey = channel_count == 1
        # A single image fits the CPU cache, so only a fixed batch axis gets a larger batch.
        self._batch_size = batch_size or 1
        self.input_size = (width, height) if width and height else None

    def _read_output(self, session: Any, given_class_count: int | None) -> None:
        metadata = session.get_modelmeta().custom_metadata_map
        output, *other_outputs = session.get_outputs()
        mask_counts = [other.shape[1] for other in other_outputs if len(other.shape) == 4]
        self._output_name = output.name
        names = parse_stored_names(ast.literal_eval(metadata.get("names", "[]")))
        yolore_metadata = json.loads(metadata.get("yolore", "{}"))
        if self.input_size:
            imgsz = max(self.input_size)
        else:
            imgsz = np.max(ast.literal_eval(metadata.get("imgsz", str(_DEFAULT_IMGSZ)))).item()
        stride = max(int(metadata.get("stride", 32)), 32)
        self.preprocessing = Preprocessing(
            imgsz,
            yolore_metadata.get("centred", True),
            yolore_metadata.get("tile"),
            stride,
            get_stored_scaling(yolore_metadata),
        )

        width, height = self.input_size or _PROBE_SIZE

        def run_probe() -> Array:
            shape = 1, 1 if self._is_grey else 3, height, width
            return self._run_batch(session, np.full(shape, PAD_VALUE / 255, self._input_type))[0]

        description = OutputDescription(
            metadata,
            len(names) or None,
            output.name,
            output.shape[1:],
            next((count for count in mask_counts if isinstance(count, int)), 0),
            (width, height),
            run_probe,
        )
        self._layout, class_count = identify_layout(description)
        class_count = class_count or given_class_count
        if class_count is None:
            raise YoloreError(
                f"its output (batch, boxes, 6) has no class count; pass {format_option('names')}"
            )
        self.names = names or tuple(map(str, range(class_count)))
        self.head_class_counts = yolore_metadata.get("heads", [class_count])
        if sum(self.head_class_counts) != class_count or min(self.head_class_counts) < 1:
            raise YoloreError(f"the class counts of its metadata's heads do not sum to {class_count}")
        self.is_nms_free = self._layout is Layout.BOXES or yolore_metadata.get("nms_free", False)
        if self._layout.is_yolox:
            self.preprocessing = Preprocessing(imgsz, centred=False)

    def _run_batch(self, session: Any, inputs: Array) -> Array:
        """Return the first output for the (B, channels, H, W) `inputs`, padded to the batch size."""
        image_count = len(inputs)
        if image_count < self._batch_size:
            inputs = np.resize(inputs, (self._batch_size, *inputs.shape[1:]))
        (output,) = session.run([self._output_name], {self._input_name: inputs})
        return output[:image_count].astype(np.float32, copy=False)

    def _convert_images(self, images: Array) -> Array:
        if self._is_grey:
            images = np.stack([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images])[..., None]
        planes = images.transpose(0, 3, 1, 2)
        if self._layout.is_yolox:
            return planes[:, ::-1].astype(self._input_type, order="C")  # BGR from 0 to 255.
        return np.divide(planes, 255, dtype=np.float32, order="C").astype(self._input_type, copy=False)

    def __call__(self, images: Array, thread_count: int, conf: float = 0.0) -> Array:
        """Return the dense output for `images`, using `thread_count` threads. `conf` is ignored."""
        with self._convert_errors():
            session = self._get_session(thread_count)
            batches = (
                images[start : start + self._batch_size] for start in range(0, len(images), self._batch_size)
            )
            output = np.concatenate(
                [self._run_batch(session, self._convert_images(batch)) for batch in batches]
            )
            input_size = images.shape[2], images.shape[1]
            if self._layout.is_yolox:
                return decode_yolox(output, input_size, is_raw=self._layout is Layout.YOLOX_RAW)
            if self._layout is Layout.BOXES:
                dense = decode_boxes(output, len(self.names))
            elif self._layout is Layout.YOLOV5:
                dense = decode_yolov5(output, len(self.names))
            else:
                dense = output[:, : 4 + len(self.names)]
            require_probabilities(dense)
            return convert_to_pixels(dense, input_size)
