"""Class-incremental learning and knowledge distillation for YOLO detectors.

The public names are imported on first use, so that `import yolore` and `yolore --help` do not load PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from yolore.utils.errors import YoloreError, convert_to_user_errors

if TYPE_CHECKING:
    from yolore.api.check import check
    from yolore.api.demo import demo
    from yolore.api.distill import distill
    from yolore.api.export import export
    from yolore.api.extend import extend
    from yolore.api.label import label
    from yolore.api.model import Model, load
    from yolore.api.predict import predict
    from yolore.api.scenario import scenario
    from yolore.api.train import train
    from yolore.api.val import val

__version__ = "0.3.0"

__all__ = [
    "Model",
    "YoloreError",
    "check",
    "demo",
    "distill",
    "export",
    "extend",
    "label",
    "load",
    "predict",
    "scenario",
    "train",
    "val",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# Type checkers would accept any misspelt name in a module that defines `__getattr__`.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'yolore' has no attribute {name!r}")
        module_name = "model" if name in ("Model", "load") else name
        with convert_to_user_errors():
            return getattr(import_module(f"yolore.api.{module_name}"), name)
