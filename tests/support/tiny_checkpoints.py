"""A one-level detector that builds in milliseconds, and serialisation in both `torch.save` containers."""

import io
import pickle
import types
import warnings

import torch

from support.helpers import OLD_CLASSES
from yolore.formats import pickle_writer
from yolore.models.blocks import C2f, Conv
from yolore.models.detector import Detector
from yolore.models.families import ULTRALYTICS, Architecture
from yolore.models.graph import LayerGraph
from yolore.models.heads.detect import DetectHead
from yolore.structures.preprocessing import Preprocessing


def create_tiny_detector(names=OLD_CLASSES, bin_count=16):
    graph = LayerGraph()
    graph.add(Conv(3, 8, 32, 32, padding=0))
    graph.set_levels(neck=[graph.add(C2f.create_standard(8, 8))])
    head = DetectHead.create_standard(graph.neck_shapes, len(names), bin_count)
    return Detector(Architecture("tiny", ULTRALYTICS.name), [graph], [head], names, Preprocessing(64)).eval()


def serialize_checkpoint(content, protocol, is_zip):
    buffer = io.BytesIO()
    module = types.SimpleNamespace(__name__="pickle", Pickler=pickle_writer._StubPickler, dump=pickle.dump)
    # The legacy container warns that a stub class has no source code.
    with warnings.catch_warnings(action="ignore"):
        torch.save(content, buffer, module, protocol, _use_new_zipfile_serialization=is_zip)
    return buffer.getvalue()
