"""The `train` command."""

from yolore.api.commands import define_command
from yolore.api.datasets import CombinedDataset, read_datasets
from yolore.api.initialization import get_initialization_defaults, load_parent_names
from yolore.api.options.common import as_list
from yolore.api.options.training import TrainOptions
from yolore.api.results import TrainResult
from yolore.api.runs.job import Job
from yolore.api.students import build_detector
from yolore.continual.replay.memory import build_memory
from yolore.report import tables
from yolore.report.coverage import describe_coverage, make_notes_tables
from yolore.training.supervised import adapt_preset_to_supervised, build_supervised_stage
from yolore.utils.console import warn


@define_command(TrainOptions)
def train(options: TrainOptions) -> TrainResult:
    """Train a detector on labelled images. The keywords are the fields of `options`."""
    with Job(options) as job:
        options = job.options
        datasets = read_datasets(options.data, options.rename, preferred_names=load_parent_names(options))
        data = CombinedDataset.from_datasets(
            job.track_datasets(datasets), options.fraction, as_list(options.classes)
        )
        data.require_labels(options.data)
        detector = build_detector(options, data.classes)
        notes = describe_coverage(data.classes, data.train, data.val)
        for note in notes:
            warn(note)

        preset = adapt_preset_to_supervised(detector, get_initialization_defaults(options), job.overrides)
        stage = build_supervised_stage(detector, data.train, data.val, preset, job.overrides)
        result = job.train(stage, options.protocol or data.protocol)
        job.save_model(detector)
        job.save_memory(build_memory(data.train, data.val, data.classes, options.memory, options.seed))
        sections = [*tables.make_score_tables(result.evaluation), *make_notes_tables(notes)]
        return TrainResult(**job.finish(detector, result, result.evaluation, sections), notes=notes)
