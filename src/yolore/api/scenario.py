"""The `scenario` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from yolore.api.commands import define_command
from yolore.api.datasets import CombinedDataset, read_datasets
from yolore.api.initialization import get_initialization_defaults, load_parent_names
from yolore.api.options.common import as_list
from yolore.api.options.training import ScenarioOptions
from yolore.api.results.training import ScenarioResult, ScenarioRow
from yolore.api.runs.job import Job
from yolore.api.students import build_detector
from yolore.continual.benchmark import Benchmark, MethodEntry, select_task_samples, split_classes
from yolore.continual.benchmark_scores import average_over_seeds, summarize_history
from yolore.evaluation.scoring import find_scorable_classes
from yolore.report import scenarios
from yolore.training.session import StageResult
from yolore.training.stage import Stage
from yolore.utils import distributed
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import write_csv, write_json

_DEFAULT_MEMORY_FRACTION = 0.05
_COLUMNS = "tasks", "method", "old", "new", "all", "old_by_task", "new_by_task", "all_deviation"


def _build_benchmark(
    job: Job[ScenarioOptions], data: CombinedDataset, protocol: str, seed: int, run_count: int
) -> Benchmark:
    def train_stage(directory: Path, stage: Stage) -> StageResult:
        # The table scores the final weights, as the paper's does.
        return job.train(replace(stage, saves_best=False), protocol, directory, run_count)

    return Benchmark(
        train=data.train,
        test=data.val,
        protocol=protocol,
        output_directory=job.output_directory / f"seed{seed}",
        overrides=job.overrides.with_values(seed=seed),
        first_epochs=job.options.first_epochs,
        create_detector=partial(build_detector, job.options),
        initial_preset=get_initialization_defaults(job.options),
        train_stage=train_stage,
    )


def _write_results(job: Job[ScenarioOptions], result: ScenarioResult, caption: str) -> None:
    write_json(job.output_directory / "results.json", result)
    rows = ([row[key] for key in _COLUMNS] for row in result.results)
    write_csv(job.output_directory / "results.csv", _COLUMNS, rows)
    sections = scenarios.make_scenario_sections(result.results, caption)
    job.write_report(f"Means over the seeds {result.seeds}.", sections)


def _run_scenario(job: Job[ScenarioOptions]) -> ScenarioResult:
    options = job.options
    if not options.tasks or not options.methods:
        raise YoloreError(
            f"{format_option('tasks')} and {format_option('methods')} are required, "
            f"such as {format_option('tasks', '15p5')}"
        )
    if options.seeds and options.seed:
        raise YoloreError(f"give {format_option('seed')} or {format_option('seeds')}, not both")
    datasets = job.track_datasets(
        read_datasets(options.data, options.rename, preferred_names=load_parent_names(options))
    )
    data = CombinedDataset.from_datasets(datasets, options.fraction, as_list(options.classes))
    data.require_labels(options.data)
    protocol = options.protocol or data.protocol
    capacity = (
        max(1, int(_DEFAULT_MEMORY_FRACTION * len(data.train))) if options.memory is None else options.memory
    )
    entries = [MethodEntry.parse(text, capacity) for text in dict.fromkeys(as_list(options.methods))]
    splits = {name: split_classes(data.classes, name) for name in as_list(options.tasks)}
    for split in splits.values():
        for classes in split:
            select_task_samples(data.train, classes)
        if not find_scorable_classes(data.val, split[0]):
            raise YoloreError(f"no validation image contains any of {', '.join(split[0])}")

    seeds = list(dict.fromkeys(as_list(options.seeds))) or [options.seed]
    benchmarks = [_build_benchmark(job, data, protocol, seed, len(seeds) * len(entries)) for seed in seeds]
    rows = []
    for name, split in splits.items():
        for entry in entries:
            summaries = [summarize_history(split, each.run_method(name, split, entry)) for each in benchmarks]
            rows.append(ScenarioRow(tasks=name, method=entry.label, **average_over_seeds(summaries)))

    metric = "mAP50-95" if protocol == "coco" else "mAP50"
    result = ScenarioResult(
        results=rows, protocol=protocol, metric=metric, seeds=seeds, folder=job.output_directory
    )
    caption = f"{metric}, {protocol} protocol"
    distributed.run_on_main_rank(lambda: _write_results(job, result, caption))
    for table in scenarios.make_result_tables(rows, caption):
        log(table.render_for_terminal())
    log(f"Report: {job.output_directory / 'report.html'}")
    return result


@define_command(ScenarioOptions)
def scenario(options: ScenarioOptions) -> ScenarioResult:
    """Compare continual-learning methods on class splits. The keywords are the fields of `options`."""
    with Job(options, ["seed[0-9]*", "results.json"]) as job:
        return _run_scenario(job)
