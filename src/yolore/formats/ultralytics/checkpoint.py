"""Locates the model and its settings in the objects that Ultralytics and its users save."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from yolore.formats.pickle_parser import UnpickledStub
from yolore.formats.torch_file import MAX_DEPTH, check_expanded_size
from yolore.models.detector import Origin

_WRAPPED_MODULE_NAMES = "student_model", "module", "_orig_mod", "model"
"""The attribute of the wrapped model in a distillation run, `DataParallel`, `torch.compile` and `YOLO`."""


@dataclass(frozen=True)
class Checkpoint:
    """The unpickled model of an Ultralytics checkpoint, with its metadata."""

    path: Path
    model: UnpickledStub
    """The module that contains the layers, without any wrapper."""
    names: Any
    train_args: dict[str, Any]
    licence: str | None
    yolore_metadata: dict[str, Any]

    @property
    def layers(self) -> list[UnpickledStub]:
        """The model's top-level modules, of which the last is the head."""
        return list(self.model.children["model"].children.values())

    @property
    def model_name(self) -> str:
        """The name of the YAML file that the model was built from, such as `yolo11n`."""
        return PureWindowsPath(
            str(self.model.state.get("yaml", {}).get("yaml_file") or "unnamed")[-200:]
        ).stem

    @property
    def origin(self) -> Origin:
        """The file name and the licence of the checkpoint."""
        return Origin(self.path.name, self.licence)


def _find_wrapped_module(module: UnpickledStub) -> UnpickledStub | None:
    if module.type_name == "OptimizedModule" and module.arguments:
        return module.arguments[0]
    children = module.state.get("_modules", {})
    return next((children[name] for name in _WRAPPED_MODULE_NAMES if children.get(name)), None)


def _get_settings(value: object) -> dict[str, Any]:
    """Return the entries of `value` if it is a dict or a namespace, and otherwise an empty dict."""
    if isinstance(value, UnpickledStub):
        return value.state
    return value if isinstance(value, dict) else {}


def find_checkpoint(path: Path, content: Any) -> Checkpoint | None:
    """Return the Ultralytics checkpoint in the unpickled `content` of `path`, or None if it contains none.

    The EMA model takes precedence. Raises `YoloreError` if the content exceeds a size limit.
    """
    entries = content if isinstance(content, dict) else {"model": content}
    module = entries.get("ema") or entries.get("model")
    names = None
    for _ in range(MAX_DEPTH):
        if not isinstance(module, UnpickledStub):
            return None
        entries = _get_settings(module.state.get("ckpt")) or entries  # The file that a `YOLO` object opened.
        names = names or module.state.get("names")  # Names that are set on a wrapper take precedence.
        wrapped = _find_wrapped_module(module)
        if isinstance(wrapped, UnpickledStub) and wrapped.type_name == "Sequential":
            break
        module = wrapped
    else:
        return None
    licence = entries.get("license")
    checkpoint = Checkpoint(
        path,
        module,
        names,
        _get_settings(module.state.get("args")) | _get_settings(entries.get("train_args")),
        licence if isinstance(licence, str) else None,
        _get_settings(entries.get("yolore")),
    )
    check_expanded_size(path, [checkpoint.names, checkpoint.train_args, checkpoint.yolore_metadata], [module])
    return checkpoint
