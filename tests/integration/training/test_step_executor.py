"""The executor's verification of fp16, compilation and the CUDA graph, and its fallbacks."""

from dataclasses import replace

import pytest
import torch
from support.helpers import CPU, build_test_detector
from support.stages import FakeCaptureStream, build_loader_and_step, build_shallow_detector, build_tiny_stage

from yolore.training import step as step_module
from yolore.training.data import render
from yolore.training.execution import step_executor
from yolore.training.execution.step_executor import StepExecutor
from yolore.training.optim import loss_scale
from yolore.training.optim.schedule import compute_schedule


def run_two_steps(
    dataset, use_graph=False, compile_level="none", device=CPU, build_detector=build_shallow_detector
):
    """Return the losses and the final state as one dict, and the executor."""
    torch.manual_seed(0)
    stage = build_tiny_stage("yolov8n", "train", dataset, build_detector)
    loader, step = build_loader_and_step(replace(stage, config=replace(stage.config, batch_size=8)), device)
    loader.uses_fixed_shapes = True
    step.compile_level = compile_level
    executor = StepExecutor(step, use_graph)
    losses = [
        executor(spec, compute_schedule(step.config, index / 2, index + 1)).clone()
        for index, (spec, _) in enumerate(loader.iterate_epoch(0))
    ]
    return {"losses": torch.stack(losses), **step.get_state()}, executor


@pytest.fixture(scope="module")
def eager_result(tiny_dataset):
    return run_two_steps(tiny_dataset)[0]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_correct_graph_is_kept_and_verification_changes_no_state(
    tiny_dataset, eager_result, monkeypatch, capfd
):
    monkeypatch.setattr(step_executor, "CaptureStream", FakeCaptureStream)
    result, executor = run_two_steps(tiny_dataset, use_graph=True)
    assert executor.has_graph and "training continues" not in capfd.readouterr().err
    assert_identical(result, eager_result)


def replay_without_update(step, replay_graph):
    weights = step.updater.optimizer.weights.clone()
    losses = replay_graph()
    step.updater.optimizer.weights.copy_(weights)
    return losses


def replay_with_corrupt_memory(step, replay_graph):
    losses = replay_graph()
    step.updater.optimizer.first_moments[100] = torch.nan
    return losses


def replay_with_accumulating_losses(step, replay_graph):
    step.replay_count = getattr(step, "replay_count", 0) + 1
    return step.replay_count * replay_graph()


@pytest.mark.parametrize(
    ("replay_incorrectly", "message"),
    [
        (replay_without_update, "its weights differ by 100%"),
        (replay_with_corrupt_memory, "its gradients are not finite"),
        (replay_with_accumulating_losses, "its losses differ by 100%"),
    ],
)
def test_incorrect_graph_is_reported_and_disabled(
    replay_incorrectly, message, tiny_dataset, eager_result, monkeypatch, capfd
):
    class IncorrectStream(FakeCaptureStream):
        def capture_graph(self, function):
            return super().capture_graph(lambda: replay_incorrectly(function.__self__.step, function))

    monkeypatch.setattr(step_executor, "CaptureStream", IncorrectStream)
    result, executor = run_two_steps(tiny_dataset, use_graph=True)
    assert not executor.has_graph
    assert capfd.readouterr().err.count(f"({message}), so training continues eagerly") == 1
    assert_identical(result, eager_result)


def test_failed_capture_is_reported_and_training_continues(tiny_dataset, eager_result, monkeypatch, capfd):
    class FailingStream(FakeCaptureStream):
        def capture_graph(self, function):
            raise RuntimeError("operation not permitted when stream is capturing\nFurther lines.")

    monkeypatch.setattr(step_executor, "CaptureStream", FailingStream)
    assert_identical(run_two_steps(tiny_dataset, use_graph=True)[0], eager_result)
    assert capfd.readouterr().err.count("is capturing), so training continues eagerly") == 1


def compile_incorrectly(function):
    def double_losses(*arguments):
        return {name: 2 * loss for name, loss in function(*arguments).items()}

    return double_losses if function is step_module._compute_losses else function


@pytest.mark.parametrize(
    ("compile_function", "message"),
    [(lambda function: 1 / 0, "Compiling failed"), (compile_incorrectly, "its losses differ by 100%")],
)
def test_failed_or_incorrect_compilation_is_reported_and_disabled(
    compile_function, message, tiny_dataset, eager_result, monkeypatch, capfd
):
    monkeypatch.setattr(step_module, "compile_function", compile_function)
    assert_identical(run_two_steps(tiny_dataset, compile_level="all")[0], eager_result)
    assert capfd.readouterr().err.count(message) == 1


def test_compiled_code_that_differs_only_by_rounding_is_kept(tiny_dataset, monkeypatch):
    """It uses the full network, because depth amplifies rounding errors."""

    def render_without_opencv(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(render, "warp_images_with_opencv", render.warp_images)
            return render.render_batch(*arguments)

    monkeypatch.setattr(
        step_module,
        "compile_function",
        lambda function: render_without_opencv if function is render.render_batch else function,
    )
    _, executor = run_two_steps(tiny_dataset, compile_level="all", build_detector=build_test_detector)
    assert executor.step.compile_level == "all"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("compile_level", ["none", "losses"])
def test_gpu_keeps_the_graph_and_the_compiled_code(tiny_dataset, compile_level):
    _, executor = run_two_steps(
        tiny_dataset, True, compile_level, torch.device("cuda", 0), build_test_detector
    )
    assert executor.has_graph and executor.step.compile_level == compile_level


def run_first_step(dataset, precision, stem_gain=1):
    """Return the losses, the executor and the batch specification. `stem_gain` scales the first layer."""
    torch.manual_seed(0)
    stage = build_tiny_stage("yolov8n", "train", dataset)
    stage.student.trunk.blocks[0].conv.weight.data *= stem_gain
    config = replace(stage.config, batch_size=2, precision=precision, freeze_bn=True)
    loader, step = build_loader_and_step(replace(stage, config=config))
    executor, (spec, _) = StepExecutor(step, use_graph=False), next(loader.iterate_epoch(0))
    return executor(spec, compute_schedule(config, 1, 1)), executor, spec


def test_fp16_calibrates_the_loss_scale_and_matches_fp32(tiny_dataset, monkeypatch):
    monkeypatch.setattr(loss_scale, "_INITIAL_SCALE", 2.0**24)
    losses, executor, _ = run_first_step(tiny_dataset, "fp16")
    expected_losses, fp32_executor, _ = run_first_step(tiny_dataset, "fp32")
    updater = executor.step.updater
    assert updater.dtype == torch.float16 and updater.loss_scale.skipped_steps == 0
    assert 1 < updater.loss_scale.factor < 2**20
    torch.testing.assert_close(losses, expected_losses, rtol=0.01, atol=0)
    moments, expected_moments = (
        updater.optimizer.first_moments,
        fp32_executor.step.updater.optimizer.first_moments,
    )
    assert (moments - expected_moments).norm() < 0.05 * moments.norm()
    # Equal keys let a run resume on a GPU with another dtype.
    assert executor.step.get_state().keys() == fp32_executor.step.get_state().keys()


def test_fp16_overflow_in_the_first_step_falls_back_to_fp32(tiny_dataset, monkeypatch, capfd):
    monkeypatch.setattr(loss_scale, "_INITIAL_SCALE", 1.0)
    losses, executor, _ = run_first_step(tiny_dataset, "fp16", stem_gain=1e6)
    assert executor.step.updater.dtype == torch.float32 and "continues in fp32" in capfd.readouterr().err
    assert losses.isfinite().all() and losses.sum() > 0


def test_fp16_overflow_during_the_run_falls_back_to_fp32(tiny_dataset, monkeypatch, capfd):
    monkeypatch.setattr(loss_scale, "_INITIAL_SCALE", 2.0**-2)
    _, executor, spec = run_first_step(tiny_dataset, "fp16")
    executor.step.network.body.trunk.blocks[0].conv.weight.data *= 1e6
    totals = [
        executor(spec, compute_schedule(executor.step.config, 1, number)).sum() for number in (48, 49, 50)
    ]
    assert totals[:2] == [0, 0] and 0 < totals[2] < torch.inf
    assert capfd.readouterr().err.count("continues in fp32") == 1
