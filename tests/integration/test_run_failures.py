"""Files that are deleted or locked during a run, and allocations that fail."""

import json
import os
from pathlib import Path

import pytest
from support.helpers import (
    OLD_CLASSES,
    QUICK_TRAIN_OPTIONS,
    build_test_detector,
    have_same_weights,
)

import yolore
from yolore import YoloreError
from yolore.api.runs.job import Job
from yolore.datasets.synthetic import write_synthetic_dataset
from yolore.training import step


def test_images_deleted_during_extend_are_skipped_and_the_run_resumes(capfd):
    yolore.Model("toy", build_test_detector("yolov8n")).save("m.safetensors")
    write_synthetic_dataset(Path("new"), ["star"], 4, 2, 64, seed=0)
    write_synthetic_dataset(Path("old"), OLD_CLASSES, 4, 2, 64, seed=1)
    deleted_paths = [
        Path(data, "images", split, "0001.png") for data in ("new", "old") for split in ("train", "val")
    ]
    run = yolore.extend(
        model="m.safetensors",
        data="new",
        old_data="old",
        method="hybrid",
        max_drop=100,
        epochs=1,
        device="cpu",
        on_epoch=lambda _: [path.unlink(missing_ok=True) for path in deleted_paths],
    )
    messages = capfd.readouterr().err
    assert all(f"{path}: no such image" in messages for path in deleted_paths)
    memory = json.loads((run.folder / "memory/memory.json").read_text())
    assert (len(memory["images"]), len(memory["held_out"]), run.metrics.images) == (6, 2, 2)
    (run.folder / "report.html").unlink()
    assert have_same_weights(run.model, yolore.extend(resume=True).model)
    assert (run.folder / "report.html").exists()


def test_files_that_are_open_in_another_program_do_not_stop_training(monkeypatch, capfd):
    """Windows denies replacing an open file."""
    original_replace = os.replace

    def replace_unless_open(source, destination):
        if Path(destination).name in ("results.csv", "state.safetensors") and Path(destination).exists():
            raise PermissionError(13, "Access is denied")
        original_replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    monkeypatch.setattr(Job, "write_report", lambda *_: None)
    run = yolore.train(
        data=write_synthetic_dataset(Path("data"), OLD_CLASSES, 2, 1, 64, seed=0),
        epochs=2,
        **QUICK_TRAIN_OPTIONS,
    )
    assert "results.csv is open in another program" in capfd.readouterr().err
    assert [
        len((run.folder / name).read_text().splitlines()) for name in ("results.csv", "results.pending.csv")
    ] == [2, 3]
    monkeypatch.setattr(os, "replace", original_replace)
    yolore.train(resume=True)
    assert "Resuming after epoch 2" in capfd.readouterr().err
    assert len((run.folder / "results.csv").read_text().splitlines()) == 3
    assert not (run.folder / "results.pending.csv").exists()


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 6553600 bytes."),
        MemoryError(),
    ],
)
def test_out_of_memory_errors_of_windows_and_numpy_name_the_batch_size(error, tiny_dataset, monkeypatch):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(step.TrainStep, "__call__", raise_error)
    with pytest.raises(YoloreError, match="cpu is out of memory; lower batch=8 or imgsz="):
        yolore.train(data=tiny_dataset, epochs=1, **QUICK_TRAIN_OPTIONS)
