"""Imports YOLOX checkpoints in the official layout."""

from pathlib import Path
from typing import Any

from torch import Tensor

from yolore.formats.torch_file import MAX_VALUES, check_expanded_size
from yolore.formats.weights import assign_weights, build_layer_rules, rename_tensors, use_meta_device
from yolore.models.detector import Detector, Origin
from yolore.models.families.yolox import OFFICIAL_SCALES
from yolore.utils.errors import YoloreError

# The official modules, in the order of the trunk's layers.
_BACKBONE = ["stem", *(f"dark{stage}.{i}" for stage in range(2, 6) for i in range(2)), "dark5.2"]
_NECK = ["lateral_conv0", "C3_p4", "reduce_conv1", "C3_p3", "bu_conv2", "C3_n3", "bu_conv1", "C3_n4"]
_LAYERS = [*(f"backbone.backbone.{name}" for name in _BACKBONE), *(f"backbone.{name}" for name in _NECK)]
_HEAD_MODULE_NAMES = {
    "stems": "stems",
    "cls_convs": "class_towers",
    "reg_convs": "box_towers",
    "cls_preds": "classifiers",
    "reg_preds": "regressors",
    "obj_preds": "objectness",
}
_RENAME_RULES = [
    (r"dark5\.1\.conv1", "dark5.1.reduce"),
    (r"dark5\.1\.conv2", "dark5.1.merge"),
    *(
        (rf"^head\.{official_name}", f"heads.0.{native_name}")
        for official_name, native_name in _HEAD_MODULE_NAMES.items()
    ),
    (r"\.m\.(\d+)\.conv1", r".inner.\1.first"),
    (r"\.m\.(\d+)\.conv2", r".inner.\1.second"),
    (r"\.conv1\.", ".main."),
    (r"\.conv2\.", ".bypass."),
    (r"\.conv3\.", ".merge."),
    (r"\.dconv\.", ".0."),
    (r"\.pconv\.", ".1."),
    (r"\.bn\.", ".norm."),
]
_STEM_WEIGHT_KEY = "backbone.backbone.stem.conv.conv.weight"


def find_state_dict(content: Any) -> dict[str, Tensor] | None:
    """Return the YOLOX state dict in the unpickled `content`, or None if it contains none."""
    state = content.get("model", content) if isinstance(content, dict) else None
    if not isinstance(state, dict):
        return None
    tensors = {
        str(key).removeprefix("module.").removeprefix("_orig_mod."): value for key, value in state.items()
    }
    return tensors if _STEM_WEIGHT_KEY in tensors else None


def _infer_model_name(tensors: dict[str, Tensor]) -> str:
    stem_width = len(tensors[_STEM_WEIGHT_KEY])
    depthwise = any(".dconv." in key for key in tensors)
    for name, scale in OFFICIAL_SCALES.items():
        if scale.scale_channels(64) == stem_width and ("depthwise" in scale.options) == depthwise:
            return name
    raise YoloreError(f"unsupported YOLOX size: the stem has {stem_width} channels")


def read_detector(path: Path, tensors: dict[str, Tensor]) -> Detector:
    """Build a detector from the state dict `tensors` of the file `path`.

    The format stores no class names, so each class is named by its index.
    """
    check_expanded_size(path, [tensors])
    if any(".tr." in key or "in_proj" in key for key in tensors):
        raise YoloreError(
            "unsupported architecture: the YOLOX-ViT authors' transformer differs from yolore's"
        )
    names = [str(i) for i in range(min(len(tensors["head.cls_preds.0.weight"]), MAX_VALUES))]
    with use_meta_device():
        detector = Detector.from_name(_infer_model_name(tensors), names)
    assign_weights(
        detector,
        rename_tensors(tensors, [*_RENAME_RULES, *build_layer_rules(_LAYERS, detector.trunk, "trunk")]),
    )
    detector.origins = (Origin(path.name),)
    return detector
