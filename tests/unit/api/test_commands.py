"""The signatures and results that all commands share."""

import inspect
import json
import pickle

import pytest
from support.toy_onnx import write_color_detector

import yolore
from yolore import YoloreError
from yolore.api.options import OPTIONS_BY_COMMAND


def test_dir_lists_the_public_names():
    assert set(dir(yolore)) == {*OPTIONS_BY_COMMAND, "Model", "load", "YoloreError", "__version__"}


@pytest.mark.parametrize(
    ("command_name", "bound_name", "positional_names"),
    [
        ("predict", "model", ["source"]),
        ("val", "model", ["data"]),
        ("train", "model", ["data"]),
        ("extend", "model", ["data"]),
        ("distill", "teacher", ["data"]),
        ("export", "model", []),
    ],
)
def test_model_method_has_the_keywords_of_its_command(command_name, bound_name, positional_names):
    command_parameters = inspect.signature(getattr(yolore, command_name)).parameters
    _, *parameters = inspect.signature(getattr(yolore.Model, command_name)).parameters.values()
    assert {each.name: each.default for each in parameters} == {
        name: each.default for name, each in command_parameters.items() if name != bound_name
    }
    assert [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY] == positional_names


def test_surplus_positional_arguments_are_rejected():
    model = yolore.load(write_color_detector())
    with pytest.raises(YoloreError, match="`val` takes only keyword arguments"):
        yolore.val("data")
    with pytest.raises(TypeError, match="at most 1 positional arguments, but 2 were given"):
        model.val("data", "coco")
    with pytest.raises(TypeError, match="multiple values for keyword argument 'data'"):
        model.val("data", data="other")


def test_result_is_the_printed_json_object_with_attributes(tiny_dataset, capsys):
    model = yolore.load(write_color_detector(), names=["disc", "star"])
    result = model.val(tiny_dataset, protocol="voc", json=True)
    assert json.loads(capsys.readouterr().out) == json.loads(json.dumps(result)) == result
    assert result.classes["disc"].objects == result["classes"]["disc"]["objects"] > 0
    assert result.fp_at_recall is None and "fp_at_recall" not in result
    assert pickle.loads(pickle.dumps(result)).map50 == result["map50"]
    assert not hasattr(result, "map5O")
