"""`YoloreError`, which reports invalid input, and helpers that create its messages."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath

from yolore.utils.privacy import strip_credentials

_FULL_INSTALL = (
    "the full install: `pip install .` in a clone. The light install runs `predict` and `val` on ONNX files"
)
_OPTIONAL_MODULES = {
    **dict.fromkeys(("torch", "torchvision", "timm", "safetensors", "onnx", "onnxscript"), _FULL_INSTALL),
    **dict.fromkeys(("pyxtf", "pyproj"), "the sonar extra: `pip install pyxtf pyproj`"),
    **dict.fromkeys(("matplotlib", "jinja2"), "the report's libraries: `pip install matplotlib jinja2`"),
    "trackers": "the track extra: `pip install trackers`",
    "transformers": "the hf extra: `pip install transformers`",
    "huggingface_hub": "the Hugging Face client: `pip install huggingface-hub`",
}
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|can't allocate memory|not enough memory|insufficient memory|failed to allocate"
    r"|bad[ _]alloc|ALLOC_FAILED",
    re.IGNORECASE,
)
"""The allocators of PyTorch, OpenCV and cuDNN raise generic exceptions with platform-specific messages."""


class YoloreError(Exception):
    """Invalid input or settings. The message names the file or option and the cause, without credentials."""

    def __init__(self, message: object) -> None:
        super().__init__(strip_credentials(str(message)))


_uses_flag_spelling = False
"""A global, not a context variable, because worker threads also raise errors."""


@contextmanager
def use_flag_spelling() -> Iterator[None]:
    """Within the block, `format_option` spells options as command-line flags."""
    global _uses_flag_spelling
    previous, _uses_flag_spelling = _uses_flag_spelling, True
    try:
        yield
    finally:
        _uses_flag_spelling = previous


def format_option(name: str, value: object = None) -> str:
    """Return the option `name`, with `value` if given, as the user writes it.

    That is `--old-data` or `--memory 0` on the command line, and `old_data=` or `memory=0` in Python.
    """
    if not _uses_flag_spelling:
        return f"{name}={'' if value is None else repr(str(value) if isinstance(value, PurePath) else value)}"
    flag = f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return flag
    return " ".join(map(str, [flag, *(value if isinstance(value, list | tuple) else [value])]))


@contextmanager
def explain_out_of_memory(message: str) -> Iterator[None]:
    """Convert a failed allocation on the host or on a device to a `YoloreError` with `message`."""
    try:
        yield
    except YoloreError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"):
            raise YoloreError(message) from error
        raise


@contextmanager
def convert_to_user_errors() -> Iterator[None]:
    """Convert OS errors, failed allocations and missing optional dependencies to `YoloreError`."""
    options = f"{format_option('batch')} or {format_option('imgsz')}"
    try:
        with explain_out_of_memory(f"out of memory; lower {options}, or close other programs"):
            yield
    except OSError as error:
        raise YoloreError(f"{error.filename}: {error.strerror}" if error.filename else error) from error
    except ModuleNotFoundError as error:
        if requirement := _OPTIONAL_MODULES.get(str(error.name).partition(".")[0]):
            raise YoloreError(f"this needs {requirement}") from error
        raise


def get_choice[T](choices: Mapping[str, T], name: str, kind: str) -> T:
    """Return `choices[name]`. If it is missing, raise a `YoloreError` that calls it a `kind`."""
    if name not in choices:
        raise YoloreError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")
    return choices[name]


def require_classes(requested: Iterable[str], known: Iterable[str], option: str) -> None:
    """Raise `YoloreError`, prefixed with `option`, if a name in `requested` is not in `known`."""
    known = dict.fromkeys(known)
    if missing_names := [name for name in requested if name not in known]:
        raise YoloreError(
            f"{option}: no class named {', '.join(missing_names)}; the classes are {', '.join(known)}"
        )


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, without the advice that libraries append."""
    return str(error).strip().partition("\n")[0]
