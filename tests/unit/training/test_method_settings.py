"""Parsing, type checking and serialising `NAME:SETTING=VALUE`."""

import json
from dataclasses import dataclass, field
from typing import ClassVar

import pytest

from yolore import YoloreError
from yolore.training.method_settings import build_method, get_method_settings, parse_method


@dataclass(frozen=True)
class ExampleMethod:
    requires_replay: ClassVar[bool] = False
    cls_gain: float = 1.0
    blend: float | None = None
    layer_count: int = 2
    shares_branch: bool = field(default=True, metadata={"setting": "share"})


def parse_example(text):
    return build_method({"example": ExampleMethod}, *parse_method(text))


@pytest.mark.parametrize(
    ("assignment", "field_name", "expected"),
    [
        ("share=0", "shares_branch", False),
        ("share=1", "shares_branch", True),
        ("share=true", "shares_branch", True),
        ("share=False", "shares_branch", False),
        ("cls-gain=3", "cls_gain", 3.0),
        ("blend=0.5", "blend", 0.5),
        ("layer_count=1e1", "layer_count", 10),
    ],
)
def test_value_is_converted_to_the_field_type(assignment, field_name, expected):
    actual = getattr(parse_example(f"example:{assignment}"), field_name)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("share=0.5", "example: share must be true, false, 1 or 0, not 0.5"),
        ("share=2", "share must be true, false, 1 or 0, not 2"),
        ("blend=true", "blend must be a number, not true"),
        ("layer_count=1.5", "layer_count must be an integer, not 1.5"),
        ("shares_branch=1", "has no setting shares_branch; it has cls_gain, blend, layer_count, share$"),
        ("requires_replay=1", "has no setting requires_replay"),
        *[
            (f"blend={text}", "blend must be a non-negative number")
            for text in ("", "-1", "nan", "1e999", "[1]")
        ],
    ],
)
def test_invalid_setting_is_rejected(assignment, message):
    with pytest.raises(YoloreError, match=message):
        parse_example(f"example:{assignment}")


def test_get_method_settings_includes_defaults_under_public_names():
    settings = get_method_settings(parse_example("example:share=0,cls_gain=2"))
    assert json.dumps(settings) == '{"cls_gain": 2.0, "blend": null, "layer_count": 2, "share": false}'
