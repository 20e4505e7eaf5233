"""The native model format: the stored examples of every version, and invalid descriptions."""

import copy
import json
import lzma
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support.helpers import (
    NEW_CLASSES,
    REPOSITORY_ROOT,
    build_test_detector,
    calibrate_batch_norm,
    list_objects_by_stem,
    unpack_format_1_file,
    write_file,
)

import yolore
from yolore import YoloreError
from yolore.datasets.reading import read_dataset
from yolore.formats import loading, native
from yolore.formats.tensor_file import read_tensors, write_tensors
from yolore.models.blocks import Conv
from yolore.models.fusion import fuse_conv_bn

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "tests" / "formats"
IMAGE = torch.arange(3 * 64 * 96.0).sin().square().view(1, 3, 64, 96)


@pytest.mark.parametrize(
    "archive_path",
    sorted(EXAMPLES_DIRECTORY.glob("*/*.xz")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_model_files_of_every_format_give_their_known_outputs(archive_path):
    """These files are never regenerated: a change that fails this test needs a migration."""
    expected = json.loads(archive_path.with_name("known.json").read_text())[
        archive_path.name.partition(".")[0]
    ]
    yolore.load(write_file("old.safetensors", lzma.decompress(archive_path.read_bytes()))).save(
        "saved.safetensors"
    )
    for file in "old.safetensors", "saved.safetensors":
        model = yolore.load(file).detector
        assert list(model.names) == expected["names"]
        assert vars(model.preprocessing) == {"stride": 32, "scaling": "bit-depth"} | expected["preprocessing"]
        assert [vars(origin) for origin in model.origins] == expected["origins"]
        np.testing.assert_allclose(
            model(IMAGE)[0, :, ::25].detach(), expected["output"], rtol=2e-3, atol=1e-5
        )


def test_format_1_replay_memory_opens():
    memory = read_dataset(EXAMPLES_DIRECTORY / "1" / "memory")
    samples = memory.get_split("train")
    assert memory.classes == ("disc", "star") and [sample.annotated for sample in samples] == [
        {"disc"},
        set(),
    ]
    assert list_objects_by_stem(samples) == {
        "000000": [("disc", [1, 2, 20.5, 30]), ("disc", [0, 0, 32, 32])],
        "000001": [],
    }
    assert samples[0].objects["kind"].tolist() == [0, 2]


def test_pruned_or_fused_model_round_trips():
    model = calibrate_batch_norm(build_test_detector("yolo11n").add_branch(NEW_CLASSES))
    bottleneck = next(iter(model.trunk.blocks[2].blocks))
    bottleneck.first, bottleneck.second = Conv(16, 5, 3).eval(), Conv(5, 16, 3).eval()
    for variant in model, fuse_conv_bn(model):
        native.write_detector(variant, Path("m.safetensors"))
        torch.testing.assert_close(
            native.read_detector(Path("m.safetensors")).eval()(IMAGE), model(IMAGE), rtol=1e-3, atol=2e-2
        )


def get_first_block(description):
    return description["graphs"][0]["layers"][0]["block"]


@pytest.fixture(scope="module")
def contents_by_version(tmp_path_factory):
    """The tensors and the description of a branched YOLOv8n in format 1 and in the current format."""
    path = unpack_format_1_file("yolov8n-branched", tmp_path_factory.mktemp("native"))
    current_path = path.with_name("current.safetensors")
    native.write_detector(build_test_detector("yolov8n").add_branch(NEW_CLASSES), current_path)
    return {1: read_tensors(path), 3: read_tensors(current_path)}


@pytest.mark.parametrize(
    ("version", "change", "message"),
    [
        (1, lambda description: description["preprocessing"].update(imgsz=0), "imgsz"),
        (1, lambda description: description["preprocessing"].update(imgsz=64000), "imgsz"),
        (1, lambda description: description["preprocessing"].update(tile=1), "tile"),
        (1, lambda description: description["architecture"].update(branches=[1] * 20_000), "20000 branches"),
        (
            1,
            lambda description: description["architecture"].update(class_width=10**6),
            r"the tensor heads\.0\.class_towers",
        ),
        (3, lambda description: description.update(format=99), "model format 99 needs a newer"),
        (
            3,
            lambda description: description.update(
                graphs=description["graphs"] + description["graphs"][1:] * 500
            ),
            "more layers than",
        ),
        (3, lambda description: description["names"].pop(), "5 classes cannot have 4"),
        (
            3,
            lambda description: description["heads"][0].update(strides=[8, 16, 64]),
            r"has the strides \(8, 16, 64\)",
        ),
        (
            3,
            lambda description: description["graphs"][0]["layers"][3].update(inputs=[7]),
            "only earlier layers",
        ),
        (3, lambda description: get_first_block(description).update(type="Popen"), "unknown block 'Popen'"),
        (3, lambda description: get_first_block(description).update(outputs=10**9), "takes 16 channels"),
        (3, lambda description: get_first_block(description).update(stride=4096), "stride of 4096"),
        (3, lambda description: get_first_block(description).update(padding=10**6), "padding"),
        (
            3,
            lambda description: description["graphs"][0]["layers"][10]["block"].update(factor=10**6),
            "does not divide its input stride",
        ),
    ],
)
def test_invalid_description_is_rejected_quickly(version, change, message, contents_by_version):
    path = Path("branched.safetensors")
    tensors, description = contents_by_version[version]
    description = copy.deepcopy(description)
    change(description)
    write_tensors(path, tensors, description)
    start = time.process_time()
    with pytest.raises(YoloreError, match=rf"branched\.safetensors: .*{message}"):
        yolore.load(path)
    assert time.process_time() - start < 5


@pytest.mark.parametrize("file", ["yolov8n-mobilenetv4", "yolox-nano-vit", "m.safetensors", "m.pt"])
def test_loading_draws_no_random_numbers(file):
    if "." in file:
        yolore.Model("m", build_test_detector("yolo26n")).save(file)
    path, state = file if "." in file else unpack_format_1_file(file), torch.get_rng_state()
    loading.load_detector(path)
    assert torch.equal(torch.get_rng_state(), state)
