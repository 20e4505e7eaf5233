"""Detecting inputs that have changed when a run is resumed."""

import shutil
from pathlib import Path

import pytest
import torch
from support.helpers import (
    OLD_CLASSES,
    build_test_detector,
    write_file,
)
from support.toy_onnx import write_color_detector

import yolore
from yolore import YoloreError
from yolore.api.datasets import read_datasets
from yolore.api.options.training import DistillOptions, ExtendOptions, TrainOptions
from yolore.api.runs.job import Job
from yolore.datasets.synthetic import write_synthetic_dataset


def save_model(path, seed):
    torch.manual_seed(seed)
    yolore.Model(path, build_test_detector("yolov8n")).save(path)


def start_run(options):
    """Create the run's directory as a command does, with a placeholder for its finished model."""
    with Job(options) as job:
        datasets = job.track_datasets(read_datasets(job.options.data, ()))
        if not options.resume:
            write_file(job.output_directory / "model.safetensors", "finished")
    return datasets


def list_splits(dataset):
    return {
        split: [(sample.path.name, sample.objects["box"].tolist()) for sample in samples]
        for split, samples in dataset.splits.items()
    }


def test_resume_rejects_a_changed_model_file_and_keeps_the_finished_model(tiny_dataset):
    save_model("m.safetensors", seed=0)
    start_run(ExtendOptions(model="m.safetensors", data=tiny_dataset, out="run"))
    save_model("m.safetensors", seed=0)
    start_run(ExtendOptions(out="run", resume=True))
    save_model("m.safetensors", seed=1)
    with pytest.raises(YoloreError, match=r"cannot resume run: model='.*m\.safetensors' has changed"):
        yolore.extend(out="run", resume=True)
    assert Path("run/model.safetensors").read_text() == "finished"


def test_resume_names_the_changed_teacher(tiny_dataset):
    teachers = [write_color_detector("a.onnx"), write_color_detector("b.onnx")]
    start_run(DistillOptions(teacher=teachers, data=tiny_dataset, out="run"))
    write_color_detector("b.onnx", size=(96, 96))
    with pytest.raises(YoloreError, match=r"teacher='.*b\.onnx' has changed"):
        yolore.distill(out="run", resume=True)


def test_resume_rejects_a_trained_run_without_its_input_record(tiny_dataset):
    start_run(TrainOptions(data=tiny_dataset, out="run"))
    Path("run/inputs.jsonl.gz").unlink()
    with pytest.raises(YoloreError, match=r"inputs\.jsonl\.gz is missing"):
        yolore.train(out="run", resume=True)


def test_deleted_images_do_not_shift_the_seeded_split_of_a_resumed_run(capfd):
    data = write_synthetic_dataset(Path("data"), OLD_CLASSES, 13, 0, 64, seed=0)
    write_file(data / "data.yaml", {"train": "images/train", "names": OLD_CLASSES})
    (original,) = start_run(TrainOptions(data=data, out="run"))
    deleted_path = original.get_split("train")[0].path
    deleted_path.unlink()
    assert len(read_datasets(data, ())[0].get_split("val")) == 2
    (resumed,) = start_run(TrainOptions(out="run", resume=True))
    assert list_splits(resumed) == list_splits(original) and len(resumed.get_split("val")) == 3
    assert f"Skipped {deleted_path}: no such image" in capfd.readouterr().err


@pytest.mark.parametrize("change", ["label", "added image"])
def test_resume_names_the_changed_image(change, tiny_dataset):
    start_run(TrainOptions(data=shutil.copytree(tiny_dataset, "d"), out="run"))
    if change == "label":
        write_file("d/labels/val/0000.txt", "0 0.5 0.5 0.2 0.2")
    else:
        shutil.copy("d/images/val/0001.png", "d/images/train/extra-0000.png")
    with pytest.raises(YoloreError, match=r"0000\.png is new, or its size or labelling has changed"):
        yolore.train(out="run", resume=True)
