"""The policy of `extend`: a pure function from a task and the user's request to a plan."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from yolore.continual import baselines
from yolore.continual.branch import BranchMethod, find_shareable_classes
from yolore.continual.consolidation import ConsolidationConfig, should_try_consolidation
from yolore.continual.hybrid import HybridMethod, UpdateMethod
from yolore.continual.method import ContinualMethod, require_replay_for_max_drop
from yolore.continual.plan import (
    UPDATE_STAGE,
    ConsolidationStep,
    ExtensionPlan,
    ExtensionRequest,
    NetworkStep,
)
from yolore.continual.task import Task
from yolore.structures.class_names import format_class_names
from yolore.training.method_settings import build_method, get_method_settings, parse_method
from yolore.utils.errors import YoloreError, format_option

CONTINUAL_METHODS: dict[str, type[ContinualMethod]] = {
    "finetune": baselines.FinetuneMethod,
    "lwf": baselines.LwfMethod,
    "erd": baselines.ErdMethod,
    "rclpod": baselines.RclpodMethod,
    "yolo-lwf": baselines.YoloLwfMethod,
    "hybrid": HybridMethod,
    "frozen": BranchMethod,
}


def parse_continual_method(text: str) -> tuple[str, ContinualMethod]:
    """The name and the configured method for `text`, which is `NAME[+ocdm][:SETTING=VALUE,...]`."""
    name, settings = parse_method(text)
    return name, build_method(CONTINUAL_METHODS, name.removesuffix("+ocdm"), settings)


def plan_extension(
    task: Task, request: ExtensionRequest, unprotected_classes: Sequence[str] = ()
) -> ExtensionPlan:
    """Select the steps for `task` and `request`. This runs no model and writes no file.

    `unprotected_classes` is the result of `find_unprotected_classes`, which only the default method reads.
    Raises `YoloreError` if the method needs old images and there are none, or if it could lose classes.
    """
    if request.method is None:
        plan = _plan_default(task, request, unprotected_classes)
    else:
        name, method = parse_continual_method(request.method)
        if (method.requires_replay or name.endswith("+ocdm")) and not task.replay.train:
            raise YoloreError(
                f"{format_option('method', name)} replays old images, so it needs {format_option('old_data')}"
            )
        plan = method.plan_steps(task, request, name)
    return plan if request.max_drop is None else replace(plan, max_drop=request.max_drop)


def _plan_default(task: Task, request: ExtensionRequest, unprotected_classes: Sequence[str]) -> ExtensionPlan:
    main_classes = task.model.names_by_head[0]
    learned_classes = [name for name in task.known_classes if name in find_shareable_classes(task)]
    branch = BranchMethod().plan_step(task, request) if task.new_classes or learned_classes else None

    update = None
    has_main_labels = not set(main_classes).isdisjoint(task.known_classes)
    if has_main_labels and not unprotected_classes and (task.replay.train or not task.new_classes):
        stage_name = UPDATE_STAGE if branch else ""
        update = NetworkStep(UpdateMethod(), request.checks_forgetting, stage_name=stage_name)
        learned_classes += main_classes

    if branch is None and update is None:
        branch_classes = [name for name in task.model.names if name not in (*main_classes, *task.classes)]
        raise YoloreError(
            "the data has no new class, and training on it could lose "
            f"{format_class_names(unprotected_classes or branch_classes or main_classes)}; "
            f"give {format_option('old_data')} that shows those (labels are optional), drop them with "
            f"{format_option('keep')}, or accept the loss with {format_option('method', 'hybrid')}"
        )
    if branch is None:
        require_replay_for_max_drop(task, request)

    consolidation = None
    if branch and should_try_consolidation(task, selection := ConsolidationConfig()):
        consolidation = ConsolidationStep(HybridMethod(), selection=selection)
        branch = replace(branch, saves_best=False)
    return ExtensionPlan(
        method_name="frozen" if branch else "hybrid",
        network=update,
        branch=branch,
        consolidation=consolidation,
        skipped_classes=[name for name in task.known_classes if name not in learned_classes],
    )


def serialize_plan(plan: ExtensionPlan) -> dict[str, Any]:
    """The resolved settings of each step of `plan`, as JSON."""
    steps = {"network": plan.network, "branch": plan.branch, "consolidation": plan.consolidation}
    selection = plan.consolidation and plan.consolidation.selection
    return {
        "method": plan.method_name,
        "max_drop": plan.max_drop,
        **{name: step and get_method_settings(step.method) for name, step in steps.items()},
        "selection": selection and asdict(selection),
    }
