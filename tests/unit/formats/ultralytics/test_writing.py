"""Writing Ultralytics checkpoints."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support.helpers import list_file_names, write_file
from support.tiny_checkpoints import create_tiny_detector

import yolore
from yolore import YoloreError
from yolore.formats.ultralytics import writing


def test_file_created_during_the_export_is_not_overwritten(monkeypatch):
    serialize = writing.serialize_with_stubs

    def serialize_while_another_program_writes(content):
        write_file("out.pt", "concurrent content")
        return serialize(content)

    monkeypatch.setattr(writing, "serialize_with_stubs", serialize_while_another_program_writes)
    with pytest.raises(YoloreError, match=r"out\.pt: cannot write: File exists"):
        yolore.Model("m", create_tiny_detector()).export(out="out.pt")
    assert Path("out.pt").read_text() == "concurrent content" and list_file_names(".") == ["out.pt"]


def test_written_checkpoint_shares_one_activation_and_logs_its_tile_size(capfd):
    detector = create_tiny_detector()
    detector.preprocessing = replace(detector.preprocessing, tile=320)
    modules = writing._build_model_stub(detector, {}).modules()
    assert sum(isinstance(module, torch.nn.SiLU) for module in modules) == 1
    writing.write_detector(detector, Path("tiled.pt"))
    assert "give Ultralytics tile=320" in capfd.readouterr().err
