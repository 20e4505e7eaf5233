"""Applying the `classes` and `shape` options of `predict` to a predictor."""

from collections.abc import Sequence
from dataclasses import replace

from yolore.inference.predictor import Predictor
from yolore.structures.class_names import match_classes
from yolore.structures.preprocessing import MAX_IMGSZ
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError, format_option


def apply_class_filter(predictor: Predictor, classes: Sequence[str | int]) -> Predictor:
    """Return `predictor` restricted to `classes`, or unchanged if there are none.

    Each is a name or an index. A string that is both is a name. Raises `YoloreError` for an unknown class.
    """
    if not classes:
        return predictor
    names = predictor.names
    names_by_key = {str(index): name for index, name in enumerate(names)} | {name: name for name in names}
    requested_names = [
        names[key] if isinstance(key, int) and 0 <= key < len(names) else names_by_key.get(str(key), str(key))
        for key in classes
    ]
    matched_names = set(match_classes(requested_names, names, format_option("classes")))
    return predictor.with_thresholds(replace(predictor.thresholds, classes=matched_names))


def apply_input_shape(
    predictor: Predictor, shape: Sequence[int], imgsz: int | None, model_name: str
) -> Predictor:
    """Return a predictor with a fixed input size. Raises `YoloreError` if the size is invalid for the model.

    Args:
        predictor: It is returned unchanged if `shape` is empty.
        shape: The height and width, or one side for both. Each is rounded up to a multiple of the stride.
        imgsz: The long side that the user requested, if any. It must agree with `shape`.
        model_name: Identifies the model in messages.
    """
    if not shape:
        return predictor
    shape_option = format_option("shape")
    if len(shape) > 2 or not all(type(side) is int and 0 < side <= MAX_IMGSZ for side in shape):
        raise YoloreError(
            f"{shape_option} must be a side, or height and width, up to {MAX_IMGSZ}, not {shape}"
        )
    if imgsz not in (None, max(shape)):
        raise YoloreError(
            f"{shape_option} sets the long side to {max(shape)}; omit {format_option('imgsz', imgsz)}"
        )
    stride = predictor.preprocessing.stride
    height, width = (side + -side % stride for side in (shape[0], shape[-1]))
    if predictor.input_size and predictor.input_size != (width, height):
        fixed_width, fixed_height = predictor.input_size
        raise YoloreError(f"{model_name} takes only a height of {fixed_height} and a width of {fixed_width}")
    if (height, width) != (shape[0], shape[-1]):
        warn(f"The input is rounded up to {height} by {width}, multiples of the model's stride of {stride}")
    return predictor.with_input_size((width, height))
