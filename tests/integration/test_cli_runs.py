"""Training commands, run through the command line."""

import json
from typing import get_type_hints

import pytest
from support.helpers import NEW_CLASSES, OLD_CLASSES, have_same_weights

import yolore
from yolore import YoloreError, cli
from yolore.api.results import CheckResult, DistillResult, ExtendResult, TrainResult, ValResult


def run_with_json(capfd, result_class, *arguments):
    """Return the JSON output of a command, whose keys must be declared in `result_class`."""
    assert cli.main([*map(str, arguments), "--json"]) == 0
    output = json.loads(capfd.readouterr().out)
    assert output.keys() <= get_type_hints(result_class, localns={"Model": yolore.Model}).keys()
    return output


def test_check_prints_the_documented_json_keys(tiny_dataset, capfd):
    output = run_with_json(capfd, CheckResult, "check", "--data", tiny_dataset)
    assert output["classes"] == OLD_CLASSES + NEW_CLASSES
    assert (output["splits"]["val"]["images"], output["problems"]) == (10, [])


@pytest.mark.parametrize(
    ("command_name", "model_flag", "result_class"),
    [
        ("train", "--model", TrainResult),
        ("extend", "--model", ExtendResult),
        ("distill", "--teacher", DistillResult),
    ],
)
def test_training_commands_print_the_documented_json_keys(
    command_name, model_flag, result_class, yolov8_run, tiny_dataset, capfd
):
    arguments = command_name, model_flag, yolov8_run.model, "--data", tiny_dataset, "--epochs", 1
    run = run_with_json(capfd, result_class, *arguments)
    assert run["classes"] == OLD_CLASSES + NEW_CLASSES and run["images_per_second"] > 0
    metrics = run_with_json(capfd, ValResult, "val", "--model", run["model"], "--data", tiny_dataset)
    assert metrics == run["metrics"] and {"protocol", "map50", "map"} <= metrics.keys()
    assert {"ap50", "ap"} <= metrics["classes"]["disc"].keys()


def test_saved_settings_reproduce_a_run(tiny_dataset):
    run = yolore.train(
        model="yolov8n", data=tiny_dataset, imgsz=64, epochs=1, seed=3, fraction=0.3, out="first"
    )
    assert cli.main(["train", "--settings", "first/settings.json"]) == 0
    assert have_same_weights(run.model, yolore.load("runs/train"))
    with pytest.raises(YoloreError, match="contains the settings of `train`, not of `extend`"):
        yolore.extend(settings="first")
