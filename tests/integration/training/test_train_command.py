"""Short runs of `train`: its files, its callbacks and its failures."""

import io
import json
import os
import shutil
import sys
from contextlib import redirect_stderr
from pathlib import Path

import pytest
import torch
from support.helpers import (
    NEW_CLASSES,
    OLD_CLASSES,
    QUICK_TRAIN_OPTIONS,
    format_flags,
    have_same_weights,
    list_file_names,
    run_cli,
    write_file,
)
from support.stages import build_shallow_detector

import yolore
from yolore import YoloreError
from yolore.formats import native
from yolore.training import trainer
from yolore.training.step import TrainStep

FILES_BEFORE_TRAINING = ["inputs.jsonl.gz", "recipe.json", "settings.json"]


@pytest.fixture(scope="module")
def shallow_model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("shallow") / "model.safetensors"
    native.write_detector(build_shallow_detector("yolov8n", OLD_CLASSES + NEW_CLASSES), path)
    return path


@pytest.fixture
def options(shallow_model_path, tiny_dataset):
    """The options for one epoch of a shallow model on `tiny_dataset`."""
    return QUICK_TRAIN_OPTIONS | {"model": shallow_model_path, "data": tiny_dataset, "epochs": 1}


def read_recipe(run):
    return json.loads((run.folder / "recipe.json").read_text())


def test_options_are_applied_and_saved_in_the_recipe(options):
    values = {
        "lr0": 0.003,
        "lrf": 0.5,
        "weight_decay": 0,
        "backbone_lr": 0.2,
        "warmup_epochs": 0.7,
        "seed": 3,
    }
    epochs = []
    options |= {"model": "yolov8n", "augment": "sonar", "flipud": 0.2, "fraction": 0.5}
    run = yolore.train(on_epoch=epochs.append, **values, **options)
    recipe = read_recipe(run)
    assert values.items() <= recipe.items() and epochs[0].images == 8
    assert (recipe["augmentation"]["flipud"], recipe["augmentation"]["hsv_h"]) == (0.2, 0)
    assert recipe["class_gain"] == 3  # A model name starts from random weights.
    assert float((run.folder / "results.csv").read_text().split(",")[-1]) == run.metrics.map50


def test_earlier_run_is_never_overwritten(options):
    first, second = (yolore.train(seed=seed, **options) for seed in (0, 1))
    assert (first.folder, second.folder) == (Path("runs/train"), Path("runs/train2"))
    assert read_recipe(first)["class_gain"] == 1  # A model file starts from trained weights.
    with pytest.raises(YoloreError, match="exists already"):
        yolore.train(out=first.folder, **options)
    assert have_same_weights(first.model, yolore.load("runs/train"))


@pytest.mark.parametrize("name", ["results.csv", "settings.json", "recipe.json", "best.safetensors"])
def test_existing_file_in_the_output_directory_is_never_overwritten(name, shallow_model_path, tiny_dataset):
    path = write_file(Path("output") / name, "user content")
    with pytest.raises(YoloreError, match=f"{name} exists already"):
        yolore.extend(model=shallow_model_path, data=tiny_dataset, method="finetune", epochs=1, out="output")
    assert list_file_names("output") == [name] and path.read_text() == "user content"


def test_callback_stop_returns_averaged_and_blended_weights(shallow_model_path, tiny_dataset):
    def get_stem_weights(path):
        return next(yolore.load(path).detector.parameters())

    def train_stem_weights(blend):
        run = yolore.extend(
            model=shallow_model_path,
            data=tiny_dataset,
            method=f"finetune:blend={blend}",
            epochs=9,
            device="cpu",
            on_epoch=lambda epoch: epoch.number == 2,
        )
        assert run.epochs == 2 and not run.model.detector.training
        return get_stem_weights(run.folder)

    initial, unblended, blended = (
        get_stem_weights(shallow_model_path),
        train_stem_weights(0),
        train_stem_weights(0.5),
    )
    assert not torch.equal(initial, unblended)
    torch.testing.assert_close(blended, (initial + unblended) / 2)


def test_remaining_time_is_logged_during_a_long_first_epoch(options, monkeypatch, capfd):
    monkeypatch.setattr(trainer, "_SECONDS_BEFORE_ESTIMATE", 0)
    yolore.train(**options | {"epochs": 2, "batch": 2})
    lines = [line for line in capfd.readouterr().err.splitlines() if line.endswith(" left")]
    assert len(lines) == 2 and lines[0].startswith("About 0:00:") and " 1/2 " in lines[1]


@pytest.mark.parametrize(
    ("values", "message"), [({"val_every": 0}, "val_every=0"), ({}, "split has no boxes")]
)
def test_patience_without_a_validation_score_is_rejected(values, message, options):
    shutil.copytree(options["data"], "data")
    for path in Path("data/labels/val").iterdir():
        path.write_text("")
    with pytest.raises(YoloreError, match=message):
        yolore.train(patience=2, **values, **options | {"data": "data"})
    assert not Path("runs").exists()


def test_out_of_memory_error_names_the_batch_option(options, monkeypatch):
    def raise_out_of_memory(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(TrainStep, "__call__", raise_out_of_memory)
    with pytest.raises(YoloreError, match="batch=8"):
        yolore.train(**options)


def test_diverged_run_saves_no_weights(options):
    with pytest.raises(YoloreError, match="diverged in epoch 1"):
        yolore.train(lr0=1e30, warmup_epochs=0, out="run", **options | {"epochs": 2, "batch": 2})
    assert list_file_names("run") == FILES_BEFORE_TRAINING


def test_model_survives_a_closed_stderr_pipe_and_a_corrupt_checkpoint(options):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with io.TextIOWrapper(io.FileIO(write_end, "w"), write_through=True) as pipe, redirect_stderr(pipe):
        run = yolore.train(**options)
    assert have_same_weights(run.model, yolore.load(run.folder))

    content = bytearray((run.folder / "state.safetensors").read_bytes())
    content[len(content) // 2] ^= 1
    write_file(run.folder / "state.safetensors", content)
    with pytest.raises(YoloreError, match=r"state\.safetensors: damaged: the tensor .* checksum"):
        yolore.train(resume=True)
    assert have_same_weights(run.model, yolore.load(run.folder))


def test_truncated_image_is_skipped_with_a_warning(options, capfd):
    path = shutil.copytree(options["data"], Path("data")) / "images/train/0003.png"
    write_file(path, path.read_bytes()[:3000])
    assert yolore.train(**options | {"data": "data"}).classes == OLD_CLASSES + NEW_CLASSES
    assert "0003.png: truncated" in capfd.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
def test_write_failure_gives_one_message_and_no_partial_file(options):
    import resource

    result = run_cli(
        "train",
        *format_flags(out="run", **options),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)),
    )
    assert result.returncode == 1
    assert ".safetensors: cannot write" in result.stderr and "Traceback" not in result.stderr
    assert list_file_names("run") == FILES_BEFORE_TRAINING
