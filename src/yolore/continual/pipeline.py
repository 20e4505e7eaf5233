"""Execution of an `ExtensionPlan`, one function for each step."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from yolore.continual import consolidation
from yolore.continual.forgetting import ForgettingEvaluator, find_unprotected_classes, update_summary
from yolore.continual.plan import (
    ALL_IMAGES_STAGE,
    CONSOLIDATION_STAGE,
    SEPARATE_BRANCH_STAGE,
    BranchStep,
    ConsolidationStep,
    ExtensionPlan,
    ExtensionRequest,
    NetworkStep,
)
from yolore.continual.planning import plan_extension, serialize_plan
from yolore.continual.summaries import ConsolidationSummary, ForgettingSummary
from yolore.continual.task import Task
from yolore.formats import native
from yolore.models.detector import Detector
from yolore.structures.class_names import format_class_names
from yolore.training.runner import write_method_file
from yolore.training.session import StageResult
from yolore.training.stage import Stage
from yolore.utils import distributed
from yolore.utils.console import log

BRANCHED_MODEL_FILE = "branched.safetensors"

type StageCallback = Callable[[Stage], StageResult]
"""Trains the student of a stage in place."""


@dataclass(frozen=True)
class ExtensionResult:
    """The model after a step, and what the steps up to it have measured."""

    model: Detector
    method_name: str
    skipped_classes: Sequence[str]
    """Known classes whose new labels were not learned."""
    stage_result: StageResult | None = None
    """The main stage that trained `model`, or the last stage if all were reverted."""
    forgetting: ForgettingSummary | None = None
    consolidation: ConsolidationSummary | None = None
    validated_model: Detector | None = None
    """`model` before it trained on `Task.reusable_val`, if it did. Only this can be scored on those."""


@dataclass(frozen=True)
class _Context:
    """What all steps of one extension share."""

    task: Task
    run_stage: StageCallback
    evaluator: ForgettingEvaluator


def extend_detector(task: Task, request: ExtensionRequest, run_stage: StageCallback) -> ExtensionResult:
    """Plan `task` according to `request`, save the plan's settings, and train each stage with `run_stage`."""
    plan = plan_extension(task, request, find_unprotected_classes(task) if request.method is None else ())
    log(
        f"Method: {plan.method_name}. New classes: {format_class_names(task.new_classes)}. "
        f"Old images: {len(task.replay.train):,}."
    )
    result = run_extension(task, plan, run_stage)
    write_method_file(task.get_output_directory(), serialize_plan(plan))
    return result


def run_extension(task: Task, plan: ExtensionPlan, run_stage: StageCallback) -> ExtensionResult:
    """Carry out `plan` on `task`, training each stage with `run_stage`."""
    context = _Context(task, run_stage, ForgettingEvaluator.from_task(task, plan.max_drop))
    result = ExtensionResult(task.model, plan.method_name, plan.skipped_classes)
    if plan.network:
        result = _train_network(context, result, plan.network)
        context = replace(context, task=replace(task, model=result.model))
    if plan.branch:
        result = branched = _train_branch(context, result, plan.branch)
        if plan.consolidation:
            result = _consolidate_branch(context, result, plan.consolidation)
        if plan.branch.trains_on_all_images and result.model is branched.model:
            result = _train_on_all_images(context, result, plan.branch)
    return result


def _train_with_rollback(
    context: _Context, result: ExtensionResult, stage: Stage, checks_forgetting: bool
) -> ExtensionResult:
    """Train `stage`. If `checks_forgetting`, revert as much of it as the old classes need."""
    if not (checks_forgetting and context.evaluator.has_samples):
        return replace(result, model=stage.student, stage_result=context.run_stage(stage))
    initial_model = copy.deepcopy(stage.student)
    # The best epoch by the new images' score would not have been checked for forgetting.
    stage_result = context.run_stage(replace(stage, saves_best=False))
    forgetting = context.evaluator.roll_back(stage.student, initial_model)
    return replace(result, model=stage.student, stage_result=stage_result, forgetting=forgetting)


def _train_network(context: _Context, result: ExtensionResult, step: NetworkStep) -> ExtensionResult:
    task = context.task
    if not step.uses_replay:
        task = replace(task, replay=replace(task.replay, train=()))
    stage = replace(step.method.build_stage(task), name=step.stage_name)
    return _train_with_rollback(context, result, stage, step.checks_forgetting)


def _train_branch(context: _Context, result: ExtensionResult, step: BranchStep) -> ExtensionResult:
    stage = replace(
        step.method.build_stage(context.task),
        name=step.stage_name,
        saves_best=step.saves_best and not step.checks_forgetting,
    )
    trained = replace(result, model=stage.student, stage_result=context.run_stage(stage))
    forgetting = context.evaluator.measure(trained.model) if step.checks_forgetting else None
    if forgetting is None:
        return trained
    if result.forgetting:
        forgetting = update_summary(forgetting, kept_share=result.forgetting.kept_share)
    if forgetting.drop <= context.evaluator.max_drop:
        return replace(trained, forgetting=forgetting)
    log(f"Sharing a branch cost the old classes {100 * forgetting.drop:.1f} points, so it is reverted")
    reverted = replace(result, stage_result=result.stage_result or trained.stage_result)
    return _train_separate_branch(context, reverted, step, forgetting)


def _train_separate_branch(
    context: _Context, result: ExtensionResult, step: BranchStep, shared_forgetting: ForgettingSummary
) -> ExtensionResult:
    """Leave the earlier branches of `result` unchanged, and give any new classes a branch of their own."""
    task = context.task
    main_classes = task.model.names_by_head[0]
    skipped = [
        name for name in task.known_classes if name not in main_classes or name in result.skipped_classes
    ]
    forgetting = update_summary(
        shared_forgetting,
        drop=result.forgetting.drop if result.forgetting else 0.0,
        kept_share=shared_forgetting.kept_share if task.new_classes or result.forgetting else 0.0,
        separate_branch=bool(task.new_classes),
    )
    result = replace(result, skipped_classes=skipped, forgetting=forgetting)
    if not task.new_classes:
        return result
    stage = replace(step.method, shares_branch=False).build_stage(task)
    stage = replace(stage, name=SEPARATE_BRANCH_STAGE, saves_best=step.saves_best)
    return replace(result, model=stage.student, stage_result=context.run_stage(stage))


def _consolidate_branch(
    context: _Context, result: ExtensionResult, step: ConsolidationStep
) -> ExtensionResult:
    task = context.task
    assert result.stage_result
    branch_stage = result.stage_result.stage
    if step.selection is None:
        stage = step.method.build_consolidation_stage(task, branch_stage)
        return _train_with_rollback(context, result, stage, step.checks_forgetting)

    branched_scores = consolidation.score_candidate(result.model, task)
    if branched_scores.map50 + step.selection.min_gain > 1:
        return result
    path = task.get_output_directory() / BRANCHED_MODEL_FILE
    distributed.run_on_main_rank(lambda: native.write_detector(result.model, path))
    log(
        f"The model with the branch is ready: {path}\n"
        "With this many new classes one plain network may score higher, so the branch is now consolidated"
    )
    stage = step.method.build_consolidation_stage(task, branch_stage)
    stage_result = context.run_stage(replace(stage, name=CONSOLIDATION_STAGE, saves_best=False))
    forgetting = context.evaluator.measure(stage.student)
    assert forgetting
    scores = consolidation.score_candidate(stage.student, task)
    summary = consolidation.select_model(
        branched_scores, scores, forgetting.drop, context.evaluator.max_drop, step.selection
    )
    if summary.verdict != consolidation.Verdict.KEPT:
        return replace(result, consolidation=summary)
    return ExtensionResult(stage.student, "hybrid", (), stage_result, forgetting, summary)


def _train_on_all_images(context: _Context, result: ExtensionResult, step: BranchStep) -> ExtensionResult:
    if result.model is context.task.model:  # The shared branch was reverted.
        return result
    assert result.stage_result
    val_count = len(context.task.reusable_val)
    validated_model = copy.deepcopy(result.model)
    log(f"The data set is small, so the branch now also trains on its {val_count} validation images")
    stage = step.method.build_final_stage(context.task, result.stage_result.stage)
    context.run_stage(replace(stage, name=ALL_IMAGES_STAGE))
    forgetting = result.forgetting
    if forgetting and (measured := context.evaluator.measure(result.model)):
        if measured.drop > context.evaluator.max_drop:
            log(f"That stage cost the old classes {100 * measured.drop:.1f} points, so it is reverted")
            result.model.load_state_dict(validated_model.state_dict())
            return result
        forgetting = update_summary(forgetting, drop=measured.drop)
    return replace(result, forgetting=forgetting, validated_model=validated_model)
