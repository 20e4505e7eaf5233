"""The default method's choice between a branch and one plain network, with lowered thresholds."""

import json
import shutil
from functools import partial

import pytest
from support.helpers import NEW_CLASSES, OLD_CLASSES, have_same_weights, mark_thorough
from support.tasks import write_shapes

import yolore
from yolore.cli import main
from yolore.continual import planning
from yolore.continual.consolidation import ConsolidationConfig


@pytest.fixture
def options(monkeypatch, yolov8_run, old_data):
    """The options of a short run that consolidates, and accepts any score on the new data."""
    monkeypatch.setattr(planning, "should_try_consolidation", lambda task, config: True)
    monkeypatch.setattr(planning, "ConsolidationConfig", partial(ConsolidationConfig, min_gain=-1))
    data = write_shapes("new", NEW_CLASSES, 1, 16, 8)
    return {
        "model": yolov8_run.folder,
        "data": data,
        "old_data": old_data,
        "epochs": 1,
        "memory": 16,
        "device": "cpu",
    }


def test_a_winning_consolidation_equals_hybrid_and_saves_the_branch(options, yolov8_run):
    run = yolore.extend(max_drop=100, **options)
    assert (run.method, run.fold.verdict, run.best) == ("hybrid", "kept", None)
    assert not list(run.folder.rglob("best.safetensors"))
    saved, branched = yolore.load(run.folder), yolore.load(run.folder / "branched.safetensors")
    assert have_same_weights(saved, yolore.extend(method="hybrid", **options).model)
    assert have_same_weights(branched, yolore.extend(method="frozen", **options).model)
    for model, scores in (saved, run.fold.folded), (branched, run.fold.branched):
        assert model.val(options["data"], protocol="voc").map50 == pytest.approx(scores.map50)
    before, after = (
        model.val(options["old_data"], protocol="voc").map50 for model in (yolov8_run.model, saved)
    )
    assert run.guard.drop == run.fold.drop == pytest.approx(before - after)


def test_a_consolidation_that_forgets_returns_the_branch_also_on_resuming(options, capfd):
    run = yolore.extend(lr0=2, **options)
    assert (run.method, run.guard, run.fold.verdict) == ("frozen", None, "forgets")
    assert any("max_drop= allows more" in note for note in run.notes)
    branched = yolore.load(run.folder / "branched.safetensors")
    assert have_same_weights(yolore.load(run.folder), branched)
    shutil.rmtree(run.folder / "fold")
    capfd.readouterr()
    main(["extend", "--resume", "--out", str(run.folder), "--json"])
    assert json.loads(capfd.readouterr().out)["fold"] == run.fold
    assert have_same_weights(yolore.load(run.folder), branched)


@pytest.mark.parametrize("has_branch", [False, mark_thorough(True)])
def test_consolidation_follows_an_update_of_known_classes(options, tiny_dataset, has_branch):
    if has_branch:
        first = yolore.extend(method="frozen", rename="star=sun", **options)
        options |= {"model": first.folder, "old_data": first.folder / "memory"}
    run = yolore.extend(max_drop=100, **options | {"data": tiny_dataset})
    assert (run.folder / "update").exists() and len(run.model.detector.heads) == 1
    assert run.classes == [*OLD_CLASSES, *(["sun", "diamond", "star"] if has_branch else NEW_CLASSES)]
    assert run.model.val(options["old_data"]).classes["disc"].ap50 > 0.9
