"""`run_extension` with scripted measurements and a stage runner that trains nothing."""

import copy
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import torch
from support.helpers import NEW_CLASSES
from support.tasks import make_replay_data, make_samples, make_task

from yolore.continual import consolidation, pipeline
from yolore.continual.consolidation import ConsolidationConfig
from yolore.continual.forgetting import ForgettingEvaluator
from yolore.continual.plan import BranchStep, ConsolidationStep, ExtensionPlan, NetworkStep
from yolore.continual.summaries import CandidateScores, ForgettingSummary
from yolore.training.session import StageResult
from yolore.training.stage import Stage


@dataclass(frozen=True)
class FakeMethod:
    """Its students are one weight each, which the runner increments."""

    shares_branch: bool = True

    def build_stage(self, task):
        student = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
        student.weight.zero_()
        student.names, student.names_by_head = task.model.names, task.model.names_by_head
        return Stage(student, None, None)

    def build_consolidation_stage(self, task, branch_stage):
        return self.build_stage(task)

    def build_final_stage(self, task, stage):
        return copy.copy(stage)


@pytest.fixture
def run_plan(monkeypatch):
    def run(classes=NEW_CLASSES, drops=(), scores=(), **steps):
        """`drops` and `scores` are the successive measurements of forgetting and of mAP50."""
        remaining_drops, remaining_scores, stage_names = list(drops), list(scores), []

        def measure(self, model):
            drop = remaining_drops.pop(0)
            return ForgettingSummary(
                images=5,
                against_labels=True,
                drop=drop,
                drop_as_trained=drop,
                kept_share=1.0,
                separate_branch=False,
            )

        def score_candidate(model, task):
            return CandidateScores(map50=remaining_scores.pop(0), alarm_share=0, alarm_share_bound=0)

        def run_stage(stage):
            stage_names.append(stage.name)
            stage.student.weight += 1
            return StageResult(stage, [], None)

        monkeypatch.setattr(ForgettingEvaluator, "measure", measure)
        monkeypatch.setattr(consolidation, "score_candidate", score_candidate)
        monkeypatch.setattr(
            pipeline, "native", SimpleNamespace(write_detector=lambda model, path: path.touch())
        )
        task = make_task(
            classes, [["cross"]], replay=make_replay_data(), reusable_val=make_samples(classes, 3)
        )
        result = pipeline.run_extension(task, ExtensionPlan(method_name="frozen", **steps), run_stage)
        assert not remaining_drops and not remaining_scores
        return task, result, stage_names

    return run


UPDATE = NetworkStep(FakeMethod(), checks_forgetting=True, stage_name="update")
BRANCH = BranchStep(FakeMethod())
SHARED_BRANCH = replace(BRANCH, checks_forgetting=True)
OPTIONAL_CONSOLIDATION = ConsolidationStep(FakeMethod(), selection=ConsolidationConfig())


@pytest.mark.parametrize(("drops", "fraction"), [([0.01], 1), ([0.2, 0.1, 0.005], 0.5), ([0.2] * 4 + [0], 0)])
def test_an_update_is_rolled_back_until_the_drop_is_allowed(run_plan, drops, fraction):
    _, result, _ = run_plan(drops=drops, network=UPDATE)
    assert result.model.weight.item() == result.forgetting.kept_share == fraction
    assert (result.forgetting.drop_as_trained, result.forgetting.drop) == (drops[0], drops[-1])
    assert not result.stage_result.stage.saves_best


def test_a_shared_branch_within_the_limit_is_kept(run_plan):
    _, result, stage_names = run_plan(drops=[0.2, 0.004, 0.006], network=UPDATE, branch=SHARED_BRANCH)
    assert stage_names == ["update", ""] and result.stage_result.stage.student is result.model
    assert (result.forgetting.drop, result.forgetting.kept_share) == (0.006, 0.75)


def test_a_shared_branch_over_the_limit_is_replaced_by_a_separate_one(run_plan):
    _, result, stage_names = run_plan(["cross", "star"], drops=[0.2], branch=SHARED_BRANCH)
    assert stage_names == ["", "separate-branch"] and result.skipped_classes == ["cross"]
    assert result.forgetting.separate_branch and (
        result.forgetting.drop,
        result.forgetting.drop_as_trained,
    ) == (0, 0.2)


def test_a_reverted_branch_with_no_new_class_returns_the_old_model(run_plan):
    task, result, stage_names = run_plan(
        ["cross"], drops=[0.2], branch=replace(SHARED_BRANCH, trains_on_all_images=True)
    )
    assert result.model is task.model and result.forgetting.kept_share == 0 and stage_names == [""]


@pytest.mark.parametrize(("final_drop", "weight"), [(0.008, 2), (0.02, 1)])
def test_the_final_stage_is_reverted_if_it_exceeds_the_limit(run_plan, final_drop, weight):
    step = replace(SHARED_BRANCH, trains_on_all_images=True)
    _, result, stage_names = run_plan(drops=[0.002, final_drop], branch=step)
    assert stage_names == ["", "all-images"] and result.model.weight.item() == weight
    if weight == 2:
        assert result.validated_model.weight.item() == 1 and result.forgetting.drop == final_drop
    else:
        assert result.validated_model is None and result.forgetting.drop == 0.002


def test_a_winning_consolidation_is_a_hybrid_result(run_plan):
    step = replace(BRANCH, trains_on_all_images=True)
    _, result, stage_names = run_plan(
        drops=[0], scores=[0.5, 0.6], branch=step, consolidation=OPTIONAL_CONSOLIDATION
    )
    assert stage_names == ["", "fold"] and result.stage_result.stage.name == "fold"
    assert (result.method_name, result.consolidation.verdict) == ("hybrid", "kept")


def test_a_losing_consolidation_leaves_the_branch(run_plan):
    _, result, _ = run_plan(
        drops=[0.1], scores=[0.5, 0.6], branch=BRANCH, consolidation=OPTIONAL_CONSOLIDATION
    )
    assert (result.method_name, result.consolidation.verdict) == ("frozen", "forgets")
    assert result.stage_result.stage.name == "" and result.forgetting is None


def test_a_branch_that_cannot_be_outscored_is_not_consolidated(run_plan):
    _, result, stage_names = run_plan(scores=[0.99], branch=BRANCH, consolidation=OPTIONAL_CONSOLIDATION)
    assert stage_names == [""] and result.consolidation is None
