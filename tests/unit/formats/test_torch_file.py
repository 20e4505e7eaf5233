"""Loading a checkpoint never executes its pickle."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from support.helpers import (
    write_file,
)

import yolore
from yolore import YoloreError


@pytest.mark.parametrize(
    "call", [(os.mkdir, ("ran",)), (exec, ("open('ran', 'w')",)), (shutil.copy, ("a.pt", "ran"))]
)
@pytest.mark.parametrize(
    "save", [torch.save, lambda content, path: write_file(path, pickle.dumps(content, 2))]
)
def test_loading_runs_no_code_from_the_file(call, save):
    class Payload:
        def __reduce__(self):
            return call

    save({"model": Payload()}, "a.pt")
    with pytest.raises(YoloreError, match=r"a\.pt"):
        yolore.load("a.pt")
    assert not Path("ran").exists()
