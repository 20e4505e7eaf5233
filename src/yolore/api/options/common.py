"""The options that several commands share, and the validation of option values."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, get_args

from yolore.structures.preprocessing import MAX_IMGSZ, MIN_TILE
from yolore.utils.errors import YoloreError, format_option

# Type checkers see what Python callers may pass. The command-line parser sees what text can express.
if TYPE_CHECKING:
    PathArgument = str | os.PathLike[str]
    """A path or URL. A `Model` is path-like."""
    PathArguments = PathArgument | Sequence[PathArgument]
    """One path or URL, or several."""
    Names = str | Sequence[str]
    """One name, or several."""
    ModelNames = Names | Mapping[int, str]
    """Class names in the order of their indices, or another model's `names`."""
    Renames = Names | Mapping[str, str]
    """`"THEIRS=OURS"` strings, or a mapping from the names in the data to the new names."""
    Media = Any
    """A path, glob, URL, camera index, BGR array or PIL image, or a list of those."""
    Classes = str | int | Sequence[str | int]
    """One class or several, by name or by index."""
    Device = str | int
    """A device name such as `"cpu"` or `"cuda"`, or a GPU index."""
else:
    PathArgument = Device = str
    PathArguments = Names = ModelNames = Renames = Media = Classes = tuple[str, ...]

ProtocolName = Literal["coco", "voc", "voc07"]
OptimizerName = Literal["muon", "sgd", "adamw"]
CompileLevel = Literal["auto", "none", "losses", "all"]
Precision = Literal["auto", "bf16", "fp16", "fp32"]
AugmentationPreset = Literal["photo", "sonar", "swdd", "none"]

_CHOICES_BY_OPTION = {
    "protocol": get_args(ProtocolName),
    "optimizer": get_args(OptimizerName),
    "compile": get_args(CompileLevel),
    "precision": get_args(Precision),
    "augment": get_args(AugmentationPreset),
}


class _RangeRule(NamedTuple):
    option_names: str
    """Separated by spaces."""
    description: str
    is_valid: Callable[[float], bool]


_RANGE_RULES = (
    _RangeRule(
        "epochs first_epochs batch max_det every patience count",
        "an integer above 0",
        lambda value: isinstance(value, int) and value > 0,
    ),
    _RangeRule(
        "seed memory val_every",
        "an integer of at least 0",
        lambda value: isinstance(value, int) and value >= 0,
    ),
    _RangeRule(
        "imgsz teacher_imgsz",
        f"a multiple of 32 from 64 to {MAX_IMGSZ}",
        lambda value: isinstance(value, int) and value in range(64, MAX_IMGSZ + 1, 32),
    ),
    _RangeRule(
        "tile",
        f"an integer of at least {MIN_TILE}",
        lambda value: isinstance(value, int) and value >= MIN_TILE,
    ),
    _RangeRule("speedup", "1 or more", lambda value: value >= 1),
    _RangeRule("lr0", "above 0", lambda value: value > 0),
    _RangeRule(
        "lrf weight_decay warmup_epochs backbone_lr max_drop reconnect_timeout",
        "0 or more",
        lambda value: value >= 0,
    ),
    _RangeRule("fraction", "above 0 and at most 1", lambda value: 0 < value <= 1),
    _RangeRule("scale", "at least 0 and below 1", lambda value: 0 <= value < 1),
    _RangeRule(
        "conf iou recall close_mosaic mosaic mixup copy_paste fliplr flipud noise",
        "from 0 to 1",
        lambda value: 0 <= value <= 1,
    ),
)


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`. Messages use `format_option` instead."""
    return "--" + name.replace("_", "-")


def as_list(value: Any) -> list[Any]:
    """Return `value`, an option that takes one item or several, as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_number(value: object) -> bool:
    limit = 2**64 if isinstance(value, int) else float("inf")
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < limit


def _describe_expected_type(annotation: object, value: object) -> str | None:
    """Describe the type `annotation` if `value` does not match it, and otherwise return None."""
    if annotation in (bool, bool | None):
        return None if isinstance(value, bool) else "True or False"
    if annotation in (int, int | None):
        return None if _is_number(value) and isinstance(value, int) else "an integer"
    if annotation in (float, float | None):
        return None if _is_number(value) else "a number"
    if annotation in (str, str | None):
        return None if isinstance(value, str | os.PathLike) else "a string or a path"
    if annotation == tuple[str, ...]:
        are_strings = all(isinstance(item, str | os.PathLike) for item in as_list(value))
        return None if are_strings else "a string or a list of strings"
    return None


def _make_value_error(name: str, expected: str, value: object) -> YoloreError:
    return YoloreError(f"{format_option(name)} must be {expected}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of every command. The constructor raises `YoloreError` for an invalid value."""

    command_name: ClassVar[str]

    json: bool = False
    """Print the result as one JSON object on stdout."""
    verbose: bool | None = None
    """Make `predict` log one line per image. In any command, `verbose=False` shows only warnings."""
    settings: PathArgument | None = None
    """A YAML or JSON file of options, such as a run's settings.json. Options given directly override it."""

    def _skips_type_check(self, name: str, value: object) -> bool:
        """Whether the option `name` accepts more types in Python, so that its consumer validates `value`."""
        return name in ("source", "device", "latency_device") or (
            name in ("rename", "names") and isinstance(value, Mapping)
        )

    def __post_init__(self) -> None:
        values = {name: value for name, value in vars(self).items() if value is not None}
        for rule in _RANGE_RULES:
            for name in values.keys() & rule.option_names.split():
                if not _is_number(values[name]) or not rule.is_valid(values[name]):
                    raise _make_value_error(name, rule.description, values[name])
        for field in fields(self):
            if field.name not in values or self._skips_type_check(field.name, values[field.name]):
                continue
            if expected := _describe_expected_type(field.type, values[field.name]):
                raise _make_value_error(field.name, expected, values[field.name])
        if "on_epoch" in values and not callable(values["on_epoch"]):
            raise _make_value_error("on_epoch", "a function", values["on_epoch"])
        for name, choices in _CHOICES_BY_OPTION.items():
            if name in values and values[name] not in choices:
                raise _make_value_error(name, f"one of {', '.join(choices)}", values[name])


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(Options):
    """The options of every command that runs a model."""

    device: Device | None = None
    """cpu, cuda, or a GPU index. Default: the GPU, if there is one."""
    imgsz: int | None = None
    """The long side of the network's input in pixels, a multiple of 32. Default: the model's image size."""
    tile: int | None = None
    """Split each image into overlapping square tiles of this many pixels, instead of resizing it whole."""
    names: ModelNames = ()
    """The class names for a model file that stores none."""
