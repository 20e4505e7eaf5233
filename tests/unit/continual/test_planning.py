"""Every route of `plan_extension`, as a table."""

import json
from dataclasses import replace

import pytest
from support.helpers import NEW_CLASSES, OLD_CLASSES
from support.tasks import make_replay_data, make_samples, make_task

from yolore import YoloreError
from yolore.continual.plan import ExtensionRequest
from yolore.continual.planning import CONTINUAL_METHODS, plan_extension, serialize_plan
from yolore.continual.replay.data import ReplayData

LABELLED = make_replay_data()
UNLABELLED = make_replay_data(labelled=[])
WITH_BRANCH = {"branches": [["cross"]], "replay": make_replay_data([*OLD_CLASSES, "cross"])}
LARGE = {
    "samples": make_samples(NEW_CLASSES, 500),
    "val": make_samples(NEW_CLASSES, 50),
    "replay": make_replay_data(val_count=50),
}


def describe_route(plan):
    """The steps of `plan`. `?` marks a check of forgetting, and `|` a choice between two models."""
    steps = []
    if step := plan.network:
        name = type(step.method).__name__.removesuffix("Method").lower()
        steps.append(name + "?" * step.checks_forgetting + "-replay" * (not step.uses_replay))
    if step := plan.branch:
        steps.append("branch" + "?" * step.checks_forgetting + "+all" * step.trains_on_all_images)
    if step := plan.consolidation:
        steps.append("|" * bool(step.selection) + "consolidation" + "?" * step.checks_forgetting)
    return " ".join(steps)


@pytest.mark.parametrize(
    ("classes", "fields", "unprotected", "route", "name", "skipped"),
    [
        (["star"], {}, OLD_CLASSES, "branch", "frozen", []),
        (["star"], {"replay": UNLABELLED}, [], "branch", "frozen", []),
        (["star"], {"reusable_val": make_samples(["star"], 3)}, [], "branch+all", "frozen", []),
        (["disc"], {"replay": UNLABELLED}, [], "update?", "hybrid", []),
        (OLD_CLASSES, {}, [], "update?", "hybrid", []),
        (["disc", "star"], {"replay": LABELLED}, [], "update? branch", "frozen", []),
        (["disc", "star"], {"replay": LABELLED}, ["square"], "branch", "frozen", ["disc"]),
        ([*OLD_CLASSES, "star"], {}, [], "branch", "frozen", OLD_CLASSES),
        (["star"], WITH_BRANCH, [], "branch?", "frozen", []),
        (["cross"], WITH_BRANCH, [], "branch?", "frozen", []),
        (["disc", "cross"], WITH_BRANCH, [], "update? branch?", "frozen", []),
        (["star"], WITH_BRANCH | {"replay": LABELLED}, [], "branch", "frozen", []),
        (["cross", "star"], {"branches": [["cross"]]}, OLD_CLASSES, "branch", "frozen", ["cross"]),
        (NEW_CLASSES, LARGE, [], "branch |consolidation", "frozen", []),
        (["disc", *NEW_CLASSES], LARGE, [], "update? branch |consolidation", "frozen", []),
    ],
)
def test_default_routes(classes, fields, unprotected, route, name, skipped):
    plan = plan_extension(make_task(classes, **fields), ExtensionRequest(), unprotected)
    assert (describe_route(plan), plan.method_name, plan.skipped_classes) == (route, name, skipped)
    assert plan.max_drop == 0.01


@pytest.mark.parametrize(
    ("method", "max_drop", "classes", "fields", "route"),
    [
        ("frozen", None, NEW_CLASSES, LARGE, "branch"),
        ("frozen", 0.1, ["star"], {}, "branch"),
        ("frozen", None, ["star"], WITH_BRANCH, "branch?"),
        ("frozen:share=false", None, ["star"], WITH_BRANCH, "branch"),
        ("hybrid", None, ["star"], {}, "branch consolidation"),
        ("hybrid", None, ["star"], {"reusable_val": make_samples(["star"], 3)}, "branch consolidation"),
        ("hybrid", 0.1, ["star"], WITH_BRANCH, "branch consolidation?"),
        ("hybrid", None, ["disc"], {}, "hybrid?"),
        ("finetune", None, ["star"], {"replay": LABELLED}, "finetune-replay"),
        ("finetune+ocdm", None, ["star"], {"replay": LABELLED}, "finetune"),
        ("lwf", None, ["star"], {}, "lwf"),
        ("erd", 0.1, ["star"], {"replay": LABELLED}, "erd?"),
        ("rclpod", None, ["star"], {"replay": LABELLED}, "rclpod"),
        ("yolo-lwf+ocdm", None, ["star"], {"replay": LABELLED}, "yololwf"),
    ],
)
def test_named_routes(method, max_drop, classes, fields, route):
    plan = plan_extension(make_task(classes, **fields), ExtensionRequest(method, max_drop))
    assert (describe_route(plan), plan.max_drop) == (route, max_drop or 0.01)


@pytest.mark.parametrize(
    ("method", "replay", "name"),
    [
        ("lwf", ReplayData(), "lwf"),
        ("lwf:gain=2", LABELLED, "lwf+ocdm"),
        ("lwf+ocdm", LABELLED, "lwf+ocdm"),
        ("finetune", LABELLED, "finetune"),
        ("rclpod", LABELLED, "rclpod"),
    ],
)
def test_a_baseline_that_replays_has_the_name_of_its_scenario_row(method, replay, name):
    assert plan_extension(make_task(["star"], replay=replay), ExtensionRequest(method)).method_name == name


@pytest.mark.parametrize(("method", "classes"), [("frozen", ["star"]), ("hybrid", ["disc"])])
def test_a_request_can_disable_the_forgetting_checks(method, classes):
    plan = plan_extension(
        make_task(classes, **WITH_BRANCH), ExtensionRequest(method, checks_forgetting=False)
    )
    assert "?" not in describe_route(plan)


@pytest.mark.parametrize(
    ("classes", "changes", "is_tried"),
    [
        pytest.param(NEW_CLASSES, {"epochs": 12}, True, id="enough epochs"),
        pytest.param(NEW_CLASSES, {"epochs": 11}, False, id="too few epochs"),
        pytest.param(NEW_CLASSES[:1], {}, False, id="too few classes"),
        pytest.param(OLD_CLASSES, {}, False, id="no new class"),
        pytest.param(NEW_CLASSES, {"samples": make_samples(NEW_CLASSES, 499)}, False, id="too few images"),
        pytest.param(NEW_CLASSES, {"val": make_samples(NEW_CLASSES, 49)}, False, id="small new val"),
        pytest.param(NEW_CLASSES, {"val": make_samples(["star"], 50)}, False, id="new class not in val"),
        pytest.param(NEW_CLASSES, {"replay": ReplayData()}, False, id="no old images"),
        pytest.param(NEW_CLASSES, {"replay": make_replay_data(val_count=49)}, False, id="small old val"),
        pytest.param(
            NEW_CLASSES,
            {"replay": replace(LARGE["replay"], train=make_samples(["disc"], 10))},
            False,
            id="old class without labels",
        ),
        pytest.param(
            NEW_CLASSES,
            {"replay": replace(LARGE["replay"], val=make_samples(["disc"], 50))},
            False,
            id="old class not in val",
        ),
    ],
)
def test_consolidation_needs_a_large_task_and_enough_validation_data(classes, changes, is_tried):
    plan = plan_extension(make_task(classes, **LARGE | changes), ExtensionRequest())
    assert bool(plan.consolidation) == is_tried


@pytest.mark.parametrize(
    ("request_", "classes", "unprotected", "message"),
    [
        (ExtensionRequest(), ["disc"], ["square", "triangle"], "could lose square, triangle"),
        (ExtensionRequest(max_drop=0.1), OLD_CLASSES, [], "max_drop= is measured on old images"),
        (ExtensionRequest("hybrid", 0.1), ["star"], [], "max_drop= is measured on old images"),
        (ExtensionRequest("lwf", 0.1), ["star"], [], "max_drop= is measured on old images"),
        (ExtensionRequest("rclpod"), ["star"], [], "needs old_data="),
        (ExtensionRequest("lwf+ocdm"), ["star"], [], "needs old_data="),
        (ExtensionRequest("frozen"), ["disc"], [], "only adds classes"),
        (ExtensionRequest("magic"), ["star"], [], "unknown method"),
        (ExtensionRequest("erd:gian=1"), ["star"], [], "no setting gian"),
        (ExtensionRequest("frozen:share=0.5"), ["star"], [], "share must be true, false"),
        (ExtensionRequest("frozen:negative_fraction=1"), ["star"], [], "between 0 and 1, not 1"),
        (ExtensionRequest("hybrid:rate=0"), ["star"], [], "rate must be above 0"),
    ],
)
def test_invalid_requests_are_refused(request_, classes, unprotected, message):
    with pytest.raises(YoloreError, match=message):
        plan_extension(make_task(classes), request_, unprotected)


@pytest.mark.parametrize("method", CONTINUAL_METHODS)
def test_serialize_plan_has_the_resolved_settings(method):
    plan = plan_extension(make_task(["star"], replay=LABELLED), ExtensionRequest(f"{method}:rate=0.7"))
    saved = json.loads(json.dumps(serialize_plan(plan)))
    assert (saved["consolidation"] or saved["branch"] or saved["network"])["rate"] == 0.7
