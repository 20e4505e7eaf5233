"""The signatures of the methods of `Model`. These classes are never instantiated.

Each inherits the options of its command, removes the one that the model supplies, and makes the input
positional.
"""

from dataclasses import dataclass, field

from yolore.api.options.common import Media, PathArgument, PathArguments
from yolore.api.options.export import ExportOptions
from yolore.api.options.inference import PredictOptions, ValOptions
from yolore.api.options.training import DistillOptions, ExtendOptions, TrainOptions


@dataclass(frozen=True)
class PredictSignature(PredictOptions):
    model: PathArgument = field(init=False)
    source: Media


@dataclass(frozen=True)
class ValSignature(ValOptions):
    model: PathArgument | None = field(init=False)
    data: PathArgument


@dataclass(frozen=True)
class TrainSignature(TrainOptions):
    model: PathArgument | None = field(init=False)
    data: PathArguments = ()


@dataclass(frozen=True)
class ExtendSignature(ExtendOptions):
    model: PathArgument | None = field(init=False)
    data: PathArguments = ()


@dataclass(frozen=True)
class DistillSignature(DistillOptions):
    teacher: PathArguments = field(init=False)
    data: PathArguments = ()


@dataclass(frozen=True)
class ExportSignature(ExportOptions):
    model: PathArgument = field(init=False)
