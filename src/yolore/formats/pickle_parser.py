"""Parses a pickle into plain values and stubs, without importing or calling anything that it names.

`pickle.Unpickler` hashes, copies and allocates whatever a file specifies, even with `find_class` overridden.
In this parser, each opcode takes time and memory proportional to its length.
"""

import pickle
import pickletools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from torch import Tensor

from yolore.utils.errors import YoloreError

MAX_OPCODES = 1_000_000
_MAX_KEY_LENGTH = 1000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINUNICODE"),
    *("BINBYTES", "BINBYTES8", "SHORT_BINBYTES", "BYTEARRAY8"),
}
_TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False, repr=False, slots=True)
class UnpickledStub:
    """Represents a class or function that a pickle names, or the result of calling one."""

    type_name: str
    """The name of the class or function, without its module."""
    arguments: tuple[Any, ...] = ()
    state: dict[str, Any] = field(default_factory=dict)
    """An instance's attributes."""

    def __repr__(self) -> str:
        return self.type_name

    @property
    def children(self) -> dict[str, "UnpickledStub"]:
        """The submodules, if a module was pickled."""
        return {name: child for name, child in self.state.get("_modules", {}).items() if child is not None}

    @property
    def direct_tensors(self) -> dict[str, Tensor]:
        """A module's parameters and buffers, excluding those of its submodules."""
        tensors = self.state["_parameters"] | self.state["_buffers"]
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _set_items(target: object, items: Sequence[Any]) -> None:
    """Store the alternating keys and values `items` in `target`, if it is a dict.

    Only short strings and small integers are kept as keys: hashing a nested tuple can take exponential time.
    """
    if isinstance(target, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            is_short_string = isinstance(key, str) and len(key) <= _MAX_KEY_LENGTH
            if is_short_string or (isinstance(key, int) and key.bit_length() < 32):
                target[key] = value


def _create_stub(name: str) -> UnpickledStub:
    return UnpickledStub(name[-100:].rpartition(" ")[2].rpartition(".")[2])


def parse_pickle(
    file: IO[bytes],
    build_object: Callable[[str, tuple[Any, ...]], object],
    load_persistent: Callable[[Any], object],
) -> Any:
    """Parse one pickle of any protocol from `file`, and leave the position at its end. Sets become lists.

    `build_object` receives the name and the arguments of each call, and `load_persistent` each persistent id.
    Raises `pickle.UnpicklingError` if the opcodes are invalid, and `YoloreError` if they exceed
    `MAX_OPCODES`.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop_from(start: int) -> list[Any]:
        items = stack[start:]
        del stack[start:]
        return items

    try:
        for opcode_count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            value: Any = argument
            if opcode_count == MAX_OPCODES:
                raise YoloreError(f"its pickle has more than {MAX_OPCODES:,} opcodes")
            match opcode.name:
                case "BINPUT" | "LONG_BINPUT":
                    memo[value] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[value])
                case "MEMOIZE":
                    memo[len(memo)] = stack[-1]
                case name if name in _LITERALS:
                    stack.append(value)
                case name if name in _CONSTANTS:
                    stack.append(_CONSTANTS[name])
                case name if name in _TUPLE_LENGTHS:
                    stack.append(tuple(pop_from(-_TUPLE_LENGTHS[name])))
                case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                    function, arguments, *_ = pop_from(-3 if opcode.name == "NEWOBJ_EX" else -2)
                    stack.append(build_object(function.type_name, arguments))
                case "MARK":
                    marks.append(len(stack))
                case "TUPLE" | "FROZENSET":
                    stack.append(tuple(pop_from(marks.pop())))
                case "EMPTY_DICT":
                    stack.append({})
                case "EMPTY_LIST" | "EMPTY_SET":
                    stack.append([])
                case "SETITEM" | "SETITEMS":
                    items = pop_from(-2 if opcode.name == "SETITEM" else marks.pop())
                    _set_items(stack[-1], items)
                case "APPEND" | "APPENDS" | "ADDITEMS":
                    items = pop_from(-1 if opcode.name == "APPEND" else marks.pop())
                    if isinstance(stack[-1], list):
                        stack[-1] += items
                case "BUILD":
                    state = stack.pop()
                    if isinstance(stack[-1], UnpickledStub) and isinstance(state, dict):
                        stack[-1].state = state
                case "BINPERSID":
                    stack.append(load_persistent(stack.pop()))
                case "GLOBAL":
                    stack.append(_create_stub(value))
                case "STACK_GLOBAL":
                    stack.append(_create_stub(pop_from(-2)[1]))
                case "POP":
                    stack.pop()
                case "POP_MARK":
                    pop_from(marks.pop())
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case name:
                    raise pickle.UnpicklingError(f"unsupported opcode {name}")
        return stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise pickle.UnpicklingError("invalid opcodes") from error
