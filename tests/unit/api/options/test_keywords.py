"""Options from settings files and from `key=value` arguments."""

import time

import pytest
from support.helpers import write_file

from yolore import YoloreError, cli
from yolore.api.options.keywords import build_options
from yolore.api.options.text_values import MAX_FILE_BYTES
from yolore.api.options.training import TrainOptions

AMBIGUOUS_NAMES = ("no", "yes", "010", "1.10", "12:30", "null", "1e3", "-x", '12"', "2026-01-02", "None")


def read_with_api_and_cli(path):
    options = build_options(TrainOptions, {"settings": path})
    assert cli.parse_arguments(["train", "--settings", str(path)]) == options
    return options


def test_string_options_are_not_converted():
    list_text = f"[{', '.join(AMBIGUOUS_NAMES)}]"
    content = f"classes: {list_text}\nout: 1.10\ndata: 007\nrename: {{no: 010}}\nnames: {{10: on, 2: 1.0}}"
    options = read_with_api_and_cli(write_file("s.yaml", content))
    assert (options.classes, options.out, options.data) == (AMBIGUOUS_NAMES, "1.10", ("007",))
    assert (options.rename, options.names) == ({"no": "010"}, ("1.0", "on"))
    assert cli.parse_arguments(["train", f"classes={list_text}"]).classes == AMBIGUOUS_NAMES
    assert cli.parse_arguments(["train", """classes=['a,b', "c", 6']"""]).classes == ("a,b", "c", "6'")
    assert read_with_api_and_cli(write_file("s.json", '{"classes": [1.10, 1e3]}')).classes == ("1.10", "1e3")


def test_other_values_are_parsed_by_their_option_type():
    content = "epochs: 010\nlr0: 1.5e-3\nresume: no\njson: on\nbatch:\ntile: ~\nout: 'null'\ndevice: 0"
    expected = TrainOptions(epochs=10, lr0=0.0015, json=True, out="null", device="0")
    assert read_with_api_and_cli(write_file("s.yaml", content)) == expected


EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.yaml", "classes: " + "[" * 100_000, "nested too deeply"),
        ("s.yaml", "- " * 100_000, "nested too deeply"),
        ("s.json", '{"classes": ' + "[" * 5_000 + "]" * 5_000 + "}", "nested too deeply|scalar values"),
        ("s.yaml", EXPONENTIAL_ALIASES, "line 2 has a YAML alias"),
        ("s.yaml", "#" * (MAX_FILE_BYTES + 1), "larger than the limit of 256 KiB"),
        ("s.yaml", "epochs: 1.5", "epochs= takes an integer, not '1.5'"),
        ("s.yaml", "out: [a, b]", "out= takes scalar values"),
        ("s.yaml", 'out: "\\UFFFFFFFF"', "line 1 is not valid"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_file_is_rejected_quickly(name, content, message):
    start_time = time.process_time()
    with pytest.raises(YoloreError, match=f"^{name}: .*({message})"):
        build_options(TrainOptions, {"settings": write_file(name, content)})
    assert time.process_time() - start_time < 1
