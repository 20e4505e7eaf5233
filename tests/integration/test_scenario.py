import json
from pathlib import Path

import numpy as np
import pytest
from support.helpers import NEW_CLASSES, OLD_CLASSES, mark_thorough

import yolore
from yolore.continual import benchmark
from yolore.continual.planning import CONTINUAL_METHODS
from yolore.datasets.reading import read_dataset
from yolore.evaluation.metrics import Metrics
from yolore.evaluation.scoring import compute_mean_ap


@pytest.mark.parametrize("methods", [["lwf", "rclpod", "frozen"], mark_thorough(list(CONTINUAL_METHODS))])
def test_methods_run_on_yolox_from_one_first_model(tiny_dataset, methods):
    names = ["joint", *methods, "hybrid+ocdm"]
    run = yolore.scenario(
        model="yolox-nano",
        data=tiny_dataset,
        tasks="3p2",
        methods=names,
        imgsz=64,
        epochs=1,
        memory=4,
        out="s",
    )
    assert [row.method for row in run.results] == names
    assert sorted(path.name for path in Path("s/seed0").iterdir()) == ["3p2", "first-3", "joint"]
    configs = {
        path.parts[3]: json.loads(path.read_text())
        for path in Path("s").glob("seed0/3p2/*/task2/recipe.json")
    }
    # Each step has 8 new images, so all methods take the same steps.
    assert [configs[name]["batch"] for name in ("lwf", "frozen", "rclpod", "hybrid+ocdm")] == [8, 11, 16, 16]
    resumed = yolore.scenario(out="s", resume=True, seeds=(0, 1), methods="joint")
    metrics = [Metrics(**json.loads(Path(f"s/seed{seed}/joint/metrics.json").read_text())) for seed in (0, 1)]
    expected = np.mean([compute_mean_ap(each, OLD_CLASSES + NEW_CLASSES, "ap") for each in metrics])
    assert resumed.results[0].all == pytest.approx(expected)


def test_the_default_method_runs_as_in_extend_and_never_sees_the_test_images(monkeypatch, tiny_dataset):
    tasks, extend_detector = [], benchmark.extend_detector
    monkeypatch.setattr(
        benchmark, "extend_detector", lambda task, *rest: tasks.append(task) or extend_detector(task, *rest)
    )
    run = yolore.scenario(
        model="yolov8n",
        data=tiny_dataset,
        tasks="3p1",
        methods="default",
        imgsz=64,
        epochs=1,
        memory=10,
        out="s",
    )
    assert len(run.results[0].curve) == 3 and all(task.val and task.replay.val for task in tasks)
    used_paths = {
        s.path for task in tasks for s in (*task.samples, *task.val, *task.replay.train, *task.replay.val)
    }
    assert used_paths.isdisjoint(sample.path for sample in read_dataset(tiny_dataset).get_split("val"))
    directory = Path("s/seed0/3p1/default/task3")
    assert json.loads((directory / "recipe.json").read_text())["optimizer"] == "muon"
    assert json.loads((directory / "metrics.json").read_text())["images"] == 10
