"""Any settings file is read within the documented limits on time and memory."""

import json
import time
import tracemalloc
from contextlib import suppress
from dataclasses import fields

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import mark_thorough, write_file

from yolore import YoloreError
from yolore.api.options import OPTIONS_BY_COMMAND
from yolore.api.options.keywords import build_options
from yolore.api.options.text_values import MAX_FILE_BYTES
from yolore.api.options.training import TrainOptions

MAX_SECONDS, MAX_BYTES = 10, 200e6
"""The documented limits."""


def read_within_limits(path, options_class=TrainOptions, measures_memory=True):
    """Read the settings file `path` within the memory limit, and return the CPU seconds that it took."""
    start_time = time.process_time()
    if measures_memory:
        tracemalloc.start()
    try:
        with suppress(YoloreError):
            assert isinstance(build_options(options_class, {"settings": path}), options_class)
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()
    return time.process_time() - start_time


KEYS = st.sampled_from(
    sorted({"verb", *(field.name for each in OPTIONS_BY_COMMAND.values() for field in fields(each))})
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(10**400)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
)
MAPPINGS = st.dictionaries(KEYS, VALUES, max_size=2)
TOKENS = st.sampled_from(
    [*"[]{}:,-?|>#'\"\\\n\t \0%~1", "&a ", "*a", "!!int ", "!x ", "<<: ", "---\n", "\\U"]
)
DOCUMENTS = (
    st.binary()
    | MAPPINGS.map(json.dumps)
    | MAPPINGS.map(yaml.safe_dump)
    | st.lists(TOKENS | KEYS.map("{}: ".format)).map("".join)
)


@settings(max_examples=150)
@given(DOCUMENTS, st.sampled_from(["s.yaml", "s.json"]), st.sampled_from(list(OPTIONS_BY_COMMAND.values())))
def test_any_file_gives_options_or_a_yolore_error(content, name, options_class):
    assert read_within_limits(write_file(name, content), options_class) < MAX_SECONDS


@pytest.mark.parametrize("item", [mark_thorough("a,"), mark_thorough("?,")])
def test_the_largest_file_is_read_within_the_limits(item):
    opening, closing = "[]" if item == "a," else "{}"
    path = write_file("s.yaml", f"classes: {opening}{item * (MAX_FILE_BYTES // 2 - 8)}{closing}")
    assert read_within_limits(path, measures_memory=False) < MAX_SECONDS
    read_within_limits(path)
