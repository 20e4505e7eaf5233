"""Supervised training learns the synthetic shapes, and stops early once it no longer improves."""

import csv
import pickle

import pytest
from support.helpers import have_same_weights, list_file_names

import yolore


@pytest.mark.thorough
def test_yolox_converges(yolox_run):
    assert yolox_run.metrics.map50 > 0.8


def test_yolov8_converges_and_saves_its_run(yolov8_run):
    assert yolov8_run.metrics.map50 > 0.9
    expected_files = {"model.safetensors", "settings.json", "results.csv", "report.html", "memory"}
    assert expected_files <= set(list_file_names(yolov8_run.folder))
    assert have_same_weights(yolov8_run.model, yolore.load(yolov8_run.folder))
    assert len(pickle.dumps(yolov8_run.model)) < 1.2 * yolov8_run.model.path.stat().st_size


def test_patience_stops_the_run_and_best_weights_match_the_best_epoch(yolov8_run, old_data):
    """The learning rate is far too high, so the score soon decreases."""
    run = yolov8_run.model.train(old_data, epochs=50, patience=2, lr0=0.3, warmup_epochs=30, fraction=0.3)
    scores = [
        float(row["map50"]) for row in csv.DictReader((run.folder / "results.csv").read_text().splitlines())
    ]
    assert run.epochs == len(scores) == scores.index(max(scores)) + 3 < 50
    assert yolore.val(model=run.best, data=old_data).map50 == max(scores)
    assert yolore.val(model=run.folder, data=old_data).map50 == scores[-1] == run.metrics.map50
