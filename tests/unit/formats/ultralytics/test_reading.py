"""Checkpoints in the containers, wrappers and class name encodings that Ultralytics also loads."""

import copy
import json
import zipfile
from collections import defaultdict

import numpy as np
import pytest
import torch
from support.helpers import OLD_CLASSES, calibrate_batch_norm, make_test_batch, write_file, write_test_image
from support.tiny_checkpoints import create_tiny_detector, serialize_checkpoint
from torch import nn
from torch.nn.utils import prune

import yolore
from yolore import YoloreError
from yolore.formats.pickle_writer import create_module_stub, serialize_with_stubs
from yolore.formats.ultralytics import writing
from yolore.teachers.loss_term import TeacherLossTerm
from yolore.teachers.online import OnlineTeacher

IMAGES = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
TRAIN_ARGS = {"imgsz": 64}


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    return calibrate_batch_norm(create_tiny_detector())


@pytest.fixture
def model(original):
    """The stub modules that Ultralytics would pickle for `original`."""
    return writing._build_model_stub(original, {})


def save_checkpoint(model, train_args=TRAIN_ARGS):
    return write_file("m.pt", serialize_with_stubs({"model": model, "train_args": train_args}))


def assert_loads_as(path, original, names=OLD_CLASSES):
    loaded = yolore.load(path).detector
    assert list(loaded.names) == names and loaded.preprocessing.imgsz == 64
    torch.testing.assert_close(loaded(IMAGES), original(IMAGES))


def rewrite_zip(path, change=lambda content: content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, content in entries.items():
            archive.writestr(name, change(content) if name.endswith("data.pkl") else content)


@pytest.mark.parametrize(("protocol", "is_zip"), [(1, True), (4, True), (2, False), (5, False)])
def test_every_protocol_and_container_loads(protocol, is_zip, model, original):
    write_file("m.pt", serialize_checkpoint({"model": model, "train_args": TRAIN_ARGS}, protocol, is_zip))
    assert_loads_as("m.pt", original)


def test_deflated_dill_checkpoint_loads(model, original):
    def load_types_as_dill(content):
        assert b"c__builtin__\nset\n" in content
        return content.replace(b"c__builtin__\nset\n", b"cdill._dill\n_load_type\nX\3\0\0\0set\x85R")

    rewrite_zip(save_checkpoint(model), load_types_as_dill, zipfile.ZIP_DEFLATED)
    assert_loads_as("m.pt", original)


def test_checksums_are_verified_if_the_file_has_them(model, original):
    content = bytearray(save_checkpoint(model).read_bytes())
    content[content.index(model.model[0].conv.weight.numpy().tobytes()[:64])] ^= 1
    with pytest.raises(YoloreError, match=r"damaged.*CRC"):
        yolore.load(write_file("flipped.pt", bytes(content)))
    torch.serialization.set_crc32_options(False)
    try:
        save_checkpoint(model)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_loads_as("m.pt", original)


class CompiledModule:
    """Pickles like the result of `torch.compile`, whose import takes seconds."""

    def __init__(self, module):
        self.module = module

    def __reduce__(self):
        return type(create_module_stub("torch._dynamo.eval_frame.OptimizedModule")), (self.module, getattr)


def wrap_for_distillation(model):
    teacher = writing._build_model_stub(create_tiny_detector(["other"]), {})
    return create_module_stub(
        "ultralytics.nn.distill_model.DistillationModel", teacher_model=teacher, student_model=model
    )


@pytest.mark.parametrize(
    "wrap",
    [CompiledModule, wrap_for_distillation, lambda model: CompiledModule(nn.DataParallel(model))],
    ids=["compiled", "distillation", "compiled-data-parallel"],
)
def test_wrapped_model_loads(wrap, model, original):
    write_file("m.pt", serialize_with_stubs({"model": None, "ema": wrap(model), "train_args": TRAIN_ARGS}))
    assert_loads_as("m.pt", original)


def test_pickled_yolo_object_loads_with_its_settings(model, original):
    checkpoint = {"train_args": TRAIN_ARGS, "license": "AGPL-3.0"}
    callbacks = defaultdict(list, on_train_end=[print])
    write_file(
        "m.pt",
        serialize_with_stubs(
            create_module_stub("ultralytics.YOLO", model=model, ckpt=checkpoint, callbacks=callbacks)
        ),
    )
    assert_loads_as("m.pt", original)
    assert yolore.load("m.pt").detector.origins[0].licence == "AGPL-3.0"


def test_quantization_aware_model_loads_in_float(model, original, capfd):
    for block in [module for module in model.modules() if type(module).__name__ == "Conv"]:
        quantized = create_module_stub("ultralytics.utils.torch_utils.QuantConv2d")
        vars(quantized).update(vars(block.conv))
        quantized.register_buffer("amax", torch.tensor(6.0))
        block.conv = quantized
    assert_loads_as(save_checkpoint(model), original)
    assert "its weights load in float" in capfd.readouterr().err


def test_pruning_masks_are_applied(model):
    convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    for convolution in convolutions:
        prune.l1_unstructured(convolution, "weight", 0.3)
    masked = yolore.load(save_checkpoint(model)).detector
    for convolution in convolutions:
        prune.remove(convolution, "weight")
    assert_loads_as(save_checkpoint(model), masked)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"2": "c", "0": "a", "1": "b"}, ["a", "b", "c"]),
        ({0: "", 1: None, 2: " c "}, ["class0", "class1", "c"]),
        ((False, 1.5, 7), ["False", "1.5", "7"]),
        (dict(zip(np.arange(3), np.array(["a", "é", "cc"]), strict=True)), ["a", "é", "cc"]),
        (None, ["0", "1", "2"]),
    ],
)
def test_class_names_load_from_every_encoding(stored, expected, model, original):
    model.names = stored
    assert_loads_as(save_checkpoint(model), original, expected)


def save_quadrant_model(model, names, class_indices, train_args=TRAIN_ARGS):
    """Save and load `model`, changed to detect each of `class_indices` in each quadrant of a 64 px image."""
    head = model.model[-1]
    for tower in *head.cv2, *head.cv3:
        tower[-1].weight.zero_()
        tower[-1].bias.fill_(-20)
    head.cv3[0][-1].bias[class_indices] = 3
    head.cv2[0][-1].bias.view(4, 16)[:, :2] = 0
    model.names = dict(enumerate(names))
    return yolore.load(save_checkpoint(model, train_args))


def write_quadrant_data(names, class_indices):
    write_test_image("set/images/a.png", (64, 64))
    centres = [(x, y) for x in (0.25, 0.75) for y in (0.25, 0.75)]
    rows = [f"{index} {x} {y} 0.5 0.5\n" for index, (x, y) in zip(class_indices, centres, strict=True)]
    write_file("set/labels/a.txt", "".join(rows))
    return write_file("set/data.yaml", f"train: images\nval: images\nnames: {json.dumps(names)}\n")


@pytest.mark.parametrize("class_indices", [[1], [2], [1, 2]])
def test_outputs_that_share_a_name_are_one_class(class_indices, model):
    names = ["crate", "vehicle", "vehicle"]
    loaded = save_quadrant_model(model, names, class_indices)
    metrics = loaded.val(write_quadrant_data(names, [1, 2, 2, 2]))
    assert (metrics["map50"], metrics["tp"], metrics["fp"]) == (1, 4, 0)
    (result,) = loaded.predict("set/images/a.png", classes=["vehicle"], multi_label=True)
    assert list(result.detections.names) == ["vehicle"] * 4
    assert list(yolore.load(loaded.export(out="back.pt").model).names.values()) == names


def test_val_treats_two_spellings_of_a_name_as_one_class(model):
    names = ["crate", "Vehicle", "vehicle"]
    metrics = save_quadrant_model(model, names, [1]).val(write_quadrant_data(names, [1, 2, 2, 2]))
    assert (metrics["map50"], metrics["tp"]) == (1, 4)


def test_duplicate_name_keeps_its_weights_and_teacher_uses_every_output(original):
    detector = copy.deepcopy(original)
    detector.names = "crate", "vehicle", "vehicle"
    extended = detector.with_classes([*detector.names, "drum"])
    torch.testing.assert_close(extended(IMAGES)[:, :7], original(IMAGES))
    teacher = TeacherLossTerm(
        OnlineTeacher(detector.build_network()), detector.names, ["vehicle", "drum", "crate"], []
    )
    outputs = teacher.source(make_test_batch(IMAGES, [], 3))
    expected = torch.stack([outputs.logits[..., 0], outputs.logits[..., 1:].amax(-1)], -1)
    assert teacher.student_indices.tolist() == [2, 0]
    torch.testing.assert_close(outputs.select_classes(teacher.teacher_indices).logits, expected)


def test_single_cls_model_is_scored_on_all_objects(model):
    loaded = save_quadrant_model(model, OLD_CLASSES, [0], TRAIN_ARGS | {"single_cls": True})
    data = write_quadrant_data(OLD_CLASSES, [0, 1, 2, 2])
    assert loaded.names == {0: "item"}
    for variant in loaded, yolore.load(loaded.export(out="back.pt").model):
        metrics = variant.val(data)
        assert (metrics["map50"], metrics["tp"]) == (1, 4)


def test_anchor_based_yolov5_is_rejected_with_export_instructions():
    head = create_module_stub("models.yolo.Detect", m=nn.ModuleList([nn.Conv2d(8, 21, 1)]))
    head.register_buffer("anchors", torch.ones(1, 3, 2))
    layers = nn.Sequential(
        create_module_stub("models.common.Focus"), create_module_stub("models.common.BottleneckCSP"), head
    )
    save_checkpoint(create_module_stub("models.yolo.Model", model=layers, names=["crate", "drum"]))
    with pytest.raises(YoloreError, match=r"m\.pt: an anchor-based YOLOv5.*--include onnx.*teacher="):
        yolore.load("m.pt")
