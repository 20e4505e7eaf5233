"""Writes a PyTorch file that references another program's classes, without importing them."""

import io
import pickle
import types
from functools import cache
from typing import Any

import torch
from torch import nn


class _ModuleStub(nn.Module):
    """A module without behaviour, which is pickled under another program's class name."""


@cache
def _get_stub_class(qualified_name: str) -> type[_ModuleStub]:
    module, _, name = qualified_name.rpartition(".")
    return type(name, (_ModuleStub,), {"__module__": module})


def create_module_stub(qualified_name: str, **attributes: Any) -> nn.Module:
    """Return a module with `attributes` that `serialize_with_stubs` writes as the class `qualified_name`."""
    module = _get_stub_class(qualified_name)()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


class _StubPickler(pickle._Pickler):
    """Skips the import with which `pickle` verifies each class name.

    Only the pure-Python pickler allows that.
    """

    def save_global(self, obj: Any, name: str | None = None) -> None:
        """Write a reference to the global `obj`. `name` overrides its name unless it is a stub class."""
        base: Any = super()
        if isinstance(obj, type) and issubclass(obj, _ModuleStub):
            vars(self)["write"](pickle.GLOBAL + f"{obj.__module__}\n{obj.__name__}\n".encode())
            base.memoize(obj)
        else:
            base.save_global(obj, name)


def serialize_with_stubs(content: Any) -> bytes:
    """Return the bytes that `torch.save` would write for `content` if the stubbed classes were installed."""
    buffer = io.BytesIO()
    torch.save(content, buffer, pickle_module=types.SimpleNamespace(__name__="pickle", Pickler=_StubPickler))
    return buffer.getvalue()
