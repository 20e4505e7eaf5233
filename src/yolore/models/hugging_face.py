"""Hugging Face's object-detection models as a runtime, through `transformers`. No remote code is run."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from yolore.inference.stored_names import parse_stored_names
from yolore.models.fusion import enable_onednn, to_channels_last
from yolore.models.runtime import ThreadedRuntime
from yolore.structures import box_arrays
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Array
from yolore.utils.downloads import parse_hub_address
from yolore.utils.errors import YoloreError

_UNUSED_LABEL = "N/A"
"""The label that models trained on COCO give to the gaps in its category ids."""
_UNUSED_COCO_IDS = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
"""Category ids without any COCO annotation, which some model configs name nevertheless."""


@contextmanager
def _suppress_logging(transformers: Any) -> Iterator[None]:
    """Silence the list of renamed and unused tensors that `transformers` logs.

    The caller checks missing ones.
    """
    logging = transformers.utils.logging
    level = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_progress_bars:
            logging.enable_progress_bar()


def _load_model(address: str) -> tuple[Any, Any]:
    """Return the network and the image processor of the repository `address`."""
    import transformers

    uri = parse_hub_address(address)
    repository = uri.id
    options = {"revision": uri.revision or "main", "trust_remote_code": False}
    try:
        with _suppress_logging(transformers):
            network, loading_info = transformers.AutoModelForObjectDetection.from_pretrained(
                repository,
                attn_implementation="eager",  # A config could otherwise name a kernel to fetch and run.
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                **options,
            )
            processor = transformers.AutoImageProcessor.from_pretrained(repository, **options)
    except Exception as error:  # The hub's client and the models raise many unrelated types.
        cause = " ".join(str(error).split())[:300]
        raise YoloreError(
            f"{address}: cannot load it as an object detector that transformers has built in ({cause}). "
            "For a checkpoint in a repository, give hf://OWNER/NAME/FILE"
        ) from error
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise YoloreError(f"{address}: not a trained detector, since it has no weights for {missing_keys[0]}")
    return enable_onednn(to_channels_last(network.eval().requires_grad_(False))), processor


def _find_trained_ids(labels: Mapping[int, str]) -> list[int]:
    """Return the keys of `labels`, in order, except those that have no training annotations."""
    is_coco = len(labels) in (91, 92) and (labels.get(1), labels.get(90)) == ("person", "toothbrush")
    unused_ids = _UNUSED_COCO_IDS if is_coco else set()
    return [index for index in sorted(labels) if labels[index] != _UNUSED_LABEL and index not in unused_ids]


def _get_pad_size(processor: Any) -> tuple[int, int] | None:
    """Return the height and width to which `processor` pads every image, or None."""
    size = getattr(processor, "pad_size", None) if getattr(processor, "do_pad", False) else None
    return (size["height"], size["width"]) if size else None


def _get_native_image_size(processor: Any) -> int:
    """Return the long side, in pixels, to which `processor` resizes a 4:3 image."""
    size = dict(processor.size)
    if shortest_edge := size.get("shortest_edge"):
        side = min(32 * round(shortest_edge * 4 / 3 / 32), size.get("longest_edge") or np.inf)
    else:
        side = max(filter(None, size.values()))
    return max(int(min(side, max(_get_pad_size(processor) or [np.inf]))), 32)


class HuggingFaceRuntime(ThreadedRuntime):
    """Runs a `transformers` detector. Each of its detections becomes an anchor that scores one class."""

    is_nms_free = True

    def __init__(self, address: str) -> None:
        """Load the model at `address`, which is `hf://OWNER/NAME` with an optional `@REVISION`."""
        super().__init__(torch.device("cpu"))
        self._network, self._processor = _load_model(address)
        labels = self._network.config.id2label
        label_ids = _find_trained_ids(labels)
        self.names = parse_stored_names([labels[index] for index in label_ids])
        self.head_class_counts = [len(label_ids)]
        self._label_ids = np.array(label_ids)
        # These models were trained without padding, which a stride of 1 disables.
        self.preprocessing = Preprocessing(_get_native_image_size(self._processor), centred=False, stride=1)

    def to_device(self, device: torch.device) -> "HuggingFaceRuntime":
        """Return this runtime if it is on `device`, and otherwise a copy on `device`."""
        if str(device) == self.device:
            return self
        runtime = copy.copy(self)
        runtime.device = str(device)
        runtime._network = copy.deepcopy(self._network).to(device)
        return runtime

    @torch.inference_mode()
    def _run_batch(self, images: Array, conf: float) -> Array:
        # The predictor has already resized the images, unless the model has a fixed input size.
        size = dict(self._processor.size)
        has_fixed_size = bool(size.get("height"))
        input_size = np.array([size["height"], size["width"]] if has_fixed_size else images.shape[1:3])
        pad_size = _get_pad_size(self._processor)
        padded_size = np.maximum(input_size, pad_size or 0)
        padding = dict(zip(("height", "width"), padded_size.tolist(), strict=True))
        inputs = self._processor(
            list(images),
            do_resize=has_fixed_size,
            input_data_format="channels_last",
            return_tensors="pt",
            **({"pad_size": padding} if pad_size else {}),
        )
        outputs = self._network(**inputs.to(self.device))
        # The processor's training targets, and so the boxes, are fractions of the padded image.
        target_size = (padded_size / input_size * images.shape[1:3]).tolist()
        results = self._processor.post_process_object_detection(outputs, conf, [target_size] * len(images))
        anchor_count = max(len(result["scores"]) for result in results)
        predictions = np.zeros((len(images), 4 + len(self.names), anchor_count), np.float32)
        for output, result in zip(predictions, results, strict=True):
            corners, scores, labels = (result[key].cpu().numpy() for key in ("boxes", "scores", "labels"))
            output[:4, : len(scores)] = box_arrays.to_xywh(corners).T
            output[4:, : len(scores)] = np.where(self._label_ids[:, None] == labels, scores, 0)
        return predictions
