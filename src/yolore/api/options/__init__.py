"""The options of each command, for Python and the command line. This package imports no large library.

The docstrings of the classes and fields are user documentation: `--help` prints them, and
`scripts/generate-reference` copies them to docs/reference.
"""

from yolore.api.options.common import Options
from yolore.api.options.datasets import CheckOptions, LabelOptions
from yolore.api.options.export import ExportOptions
from yolore.api.options.inference import PredictOptions, ValOptions
from yolore.api.options.training import (
    DemoOptions,
    DistillOptions,
    ExtendOptions,
    ScenarioOptions,
    TrainOptions,
)

OPTIONS_BY_COMMAND: dict[str, type[Options]] = {
    options_class.command_name: options_class
    for options_class in (
        DemoOptions,
        LabelOptions,
        CheckOptions,
        TrainOptions,
        ExtendOptions,
        DistillOptions,
        ScenarioOptions,
        ValOptions,
        PredictOptions,
        ExportOptions,
    )
}
