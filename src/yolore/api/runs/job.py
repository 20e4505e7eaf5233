"""One run of a training command: its device, its directory, its stages and its report."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

import torch

from yolore.api.model import Model
from yolore.api.options.common import as_list
from yolore.api.options.keywords import SETTINGS_FILE_NAME
from yolore.api.options.training import TrainingOptions
from yolore.api.results import RunResult
from yolore.api.runs import directories
from yolore.api.runs.inputs import INPUTS_FILE_NAME, RunInputs
from yolore.api.runs.saved_settings import restore_options, serialize_options
from yolore.continual.replay.memory import ReplayMemory
from yolore.datasets.dataset import Dataset
from yolore.datasets.replay_memory import write_memory
from yolore.evaluation.scoring import Evaluation, find_scorable_classes
from yolore.formats import native
from yolore.models.detector import Detector
from yolore.report.page import REPORT_FILE_NAME, Section, write_report_page
from yolore.report.scores import make_evaluation_sections
from yolore.report.training import describe_detector, make_training_sections
from yolore.training import loggers, session
from yolore.training.presets import UserOverrides
from yolore.training.session import StageResult, ValidationConfig
from yolore.training.stage import Stage
from yolore.utils import distributed
from yolore.utils.console import IS_MAIN_RANK, Paragraph, Table, log
from yolore.utils.devices import select_device
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import find_latest_version, write_json
from yolore.utils.privacy import strip_directories

MEMORY_DIRECTORY = "memory"
_COMMON_OUTPUT_PATTERNS = (
    session.MODEL_FILE,
    session.BEST_MODEL_FILE,
    session.STATE_FILE,
    session.RESULTS_FILE,
    session.CONFIG_FILE,
    SETTINGS_FILE_NAME,
    INPUTS_FILE_NAME,
    REPORT_FILE_NAME,
    MEMORY_DIRECTORY,
)


def _find_resumable_directory(options: TrainingOptions) -> Path | None:
    """Return `options.out`, or else the command's latest run directory, if it has saved settings."""
    if not options.out:
        return directories.find_latest_directory(options.command_name, SETTINGS_FILE_NAME)
    directory = Path(options.out).expanduser()
    return directory if (directory / SETTINGS_FILE_NAME).exists() else None


def _remove_temporary_files(directory: Path) -> None:
    """Remove what `atomic_write` left under `directory` when its process was killed."""
    for temporary_path in list(directory.rglob(".draft-*")):
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        else:
            temporary_path.unlink(missing_ok=True)


class Job[OptionsT: TrainingOptions](ExitStack):
    """A run of a training command. Use it in a `with` block, which closes the loggers.

    Attributes:
        options: The command's options, restored if the run is resumed, with the models loaded.
        overrides: The options that override the training configuration of each stage.
        device: The training device.
    """

    def __init__(self, options: OptionsT, output_patterns: Iterable[str] = ()) -> None:
        """Start or resume the run of `options`. `output_patterns` are globs for the command's own outputs."""
        super().__init__()
        self._output_patterns = (*_COMMON_OUTPUT_PATTERNS, *output_patterns, *as_list(options.log))
        self._resumed_directory = _find_resumable_directory(options) if options.resume else None
        self._saved_inputs = None
        self._is_first_stage = True
        if self._resumed_directory:
            options = restore_options(options, self._resumed_directory)
            # A run that has saved no weights yet may change its inputs.
            if any(self._resumed_directory.rglob("*.safetensors")):
                self._saved_inputs = RunInputs.read(self._resumed_directory)
        elif options.resume:
            log("There is no run to resume, so this one starts from the beginning")
        if not options.data:
            raise YoloreError(f"{format_option('data')} is required")
        if options.patience and options.val_every == 0:
            raise YoloreError(
                f"{format_option('patience')} needs validation during training, which "
                f"{format_option('val_every', 0)} turns off"
            )
        logger_names = as_list(options.log) if IS_MAIN_RANK else []
        self._logger_factories = {name: loggers.prepare_logger(name) for name in logger_names}
        self.device = select_device(options.device)
        self._settings = serialize_options(options)
        self._inputs = RunInputs()
        self.options = self._inputs.load_models(options, self._saved_inputs)
        self.overrides = UserOverrides.from_options(self.device, options)
        distributed.init_process_group(self.device)
        torch.manual_seed(options.seed)

    def track_datasets(self, datasets: Sequence[Dataset]) -> list[Dataset]:
        """Record `datasets` as the run's inputs. Call it before the first use of `output_directory`.

        For a resumed run, returns them with their original splits, and raises `YoloreError` if an image or a
        label has changed.
        """
        return [self._inputs.add_dataset(dataset, self._saved_inputs) for dataset in datasets]

    @cached_property
    def output_directory(self) -> Path:
        """The run directory. It is created on first use, so that invalid input leaves no files."""
        return distributed.run_on_main_rank(self._open_output_directory)

    def _open_output_directory(self) -> Path:
        if directory := self._resumed_directory:
            directories.lock_directory(directory)
            _remove_temporary_files(directory)
        else:
            directory = directories.claim_directory(
                self.options.out, self.options.command_name, self._output_patterns, is_resumable=True
            )
        write_json(directory / SETTINGS_FILE_NAME, self._settings)
        if not self._saved_inputs:
            self._inputs.write(directory)
        return directory

    @cached_property
    def _loggers(self) -> list[loggers.EpochLogger]:
        arguments = self.output_directory.resolve(), strip_directories(self._settings)
        return [
            self.enter_context(loggers.BackgroundLogger(name, partial(create_logger, *arguments)))
            for name, create_logger in self._logger_factories.items()
        ]

    def train(
        self, stage: Stage, protocol: str, parent_directory: Path | None = None, repeat_count: int = 1
    ) -> StageResult:
        """Train and validate one stage, with the run's device, loggers and callback.

        Args:
            stage: The stage. Its files are written to the subdirectory `stage.name`.
            protocol: The evaluation protocol.
            parent_directory: The parent of that subdirectory. By default `output_directory`.
            repeat_count: The number of similar stages in the run, which share the cost of compiling.
        """
        options = self.options
        needs_score = options.patience and self._is_first_stage
        if needs_score and not find_scorable_classes(stage.val_samples, stage.student.names):
            raise YoloreError(
                f"{format_option('patience')} needs a validation score, but the validation split has no "
                "boxes to score"
            )
        self._is_first_stage = False
        callbacks = [*self._loggers, options.on_epoch] if options.on_epoch else self._loggers
        validation = ValidationConfig(protocol, options.val_every, options.patience, callbacks)
        stage_directory = (parent_directory or self.output_directory) / stage.name
        return session.train_stage(stage, stage_directory, self.device, validation, repeat_count)

    def save_model(self, detector: Detector, subdirectory: str = "") -> None:
        """Write `detector` as the model file in `subdirectory` of the run directory."""
        path = self.output_directory / subdirectory / session.MODEL_FILE
        distributed.run_on_main_rank(lambda: native.write_detector(detector, path))

    def save_memory(self, memory: ReplayMemory) -> None:
        """Write `memory` to the run directory, unless it is empty or a resumed run has written it."""
        directory = self.output_directory / MEMORY_DIRECTORY
        if distributed.get_rank() == 0 and memory.samples and not directory.exists():
            write_memory(directory, memory.samples, memory.classes, memory.val)

    def write_report(self, subtitle: str, sections: Sequence[Section]) -> None:
        """Write the HTML report with `subtitle`, `sections` and the run's settings."""
        title = f"yolore {self.options.command_name}"
        write_report_page(self.output_directory, title, subtitle, sections, strip_directories(self._settings))

    def finish(
        self,
        student: Detector,
        stage_result: StageResult,
        evaluation: Evaluation | None,
        sections: Sequence[Section],
    ) -> RunResult:
        """Write the report, and return the fields that the results of all training commands share.

        Args:
            student: The final model, which `save_model` has written.
            stage_result: The stage whose training curves are reported.
            evaluation: The validation of `student`, if there were boxes to score.
            sections: The command's own report sections. Paragraphs and tables are also logged.
        """
        model_path = self.output_directory / session.MODEL_FILE
        for section in sections:
            if isinstance(section, Paragraph | Table):
                log(section.render_for_terminal())
        if distributed.get_rank() == 0:
            sections = [
                *sections,
                *make_evaluation_sections(evaluation),
                *make_training_sections(stage_result),
            ]
            self.write_report(describe_detector(student), sections)
        stage_directory = self.output_directory / stage_result.stage.name
        best_path = find_latest_version(stage_directory / session.BEST_MODEL_FILE)
        log(f"Model: {model_path}\nReport: {self.output_directory / REPORT_FILE_NAME}")
        return RunResult(
            model=Model(model_path.absolute(), student),
            best=best_path if best_path.exists() else None,
            folder=self.output_directory,
            classes=list(student.names),
            epochs=len(stage_result.epochs),
            images_per_second=stage_result.images_per_second,
            metrics=evaluation.metrics if evaluation else None,
        )
