"""The `predict` command."""

from collections.abc import Iterator
from contextlib import suppress

from yolore.api.commands import define_command
from yolore.api.model import Model, open_predictor
from yolore.api.options.common import as_list
from yolore.api.options.inference import PredictOptions
from yolore.api.runs import directories
from yolore.inference.overrides import apply_class_filter, apply_input_shape
from yolore.inference.prediction_run import PredictionConfig, PredictionRun
from yolore.inference.predictor import Thresholds
from yolore.inference.result_writer import SaveOptions
from yolore.inference.results import Result, Results
from yolore.inference.saved_run import SavedRun
from yolore.inference.sources import are_loop_frames, find_sources
from yolore.utils.errors import YoloreError


def _create_run(options: PredictOptions) -> PredictionRun:
    sources = find_sources(as_list(options.source))
    config = PredictionConfig(
        frame_stride=options.every,
        use_tracking=options.track,
        reconnect_timeout=options.reconnect_timeout,
        crs=options.crs,
        verbose=options.verbose,
    )
    config.validate_sources(sources)
    thresholds = Thresholds(options.conf, options.iou, options.max_det, options.multi_label)
    predictor = open_predictor(options.model, options, thresholds)
    predictor = apply_class_filter(predictor, as_list(options.classes))
    predictor = apply_input_shape(predictor, as_list(options.shape), options.imgsz, str(options.model))
    tracker = recording_processor = None
    if options.track and isinstance(options.model, Model) and are_loop_frames(sources):
        tracker = options.model.tracker
    if any(source.kind == "recording" for source in sources):
        from yolore.sonar.processor import XtfProcessor  # It needs the sonar extra.

        recording_processor = XtfProcessor(options.crs)
    return PredictionRun(predictor, sources, config, tracker, recording_processor)


@define_command(PredictOptions)
def predict(options: PredictOptions) -> Results | list[Result] | Iterator[Result]:
    """Detect objects in images, videos, streams and recordings. The keywords are the fields of `options`."""
    run = _create_run(options)
    save_options = SaveOptions(options.save, options.save_txt, options.save_coco, options.save_crop)
    if options.out is None and save_options == SaveOptions() and not options.json:
        if options.stream:
            return run.generate_results()
        results = run.create_results()
    else:
        patterns = save_options.list_output_patterns()
        output_directory = directories.claim_directory(options.out or None, "predict", patterns)
        saved_run = SavedRun(run, output_directory, save_options, directories.detach_locks())
        if options.stream:
            return saved_run.generate_results()
        try:
            results = saved_run.write_all()
        except YoloreError:
            if not options.out:  # A failed run leaves no empty numbered directory.
                with suppress(OSError):
                    output_directory.rmdir()
            raise
    return list(results) if options.stream is False else results
