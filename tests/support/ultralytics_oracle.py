"""Calls Ultralytics through its public API. It runs as a separate program, in Ultralytics' environment.

python ultralytics_oracle.py create CASE...    write checkpoints, each with Ultralytics' outputs for it
python ultralytics_oracle.py run STEM...       run the jobs STEM.json on the checkpoints that yolore wrote

The result for each argument is written to `create.json` or `run.json` in the working directory.
"""

import functools
import json
import shutil
import socket
import sys
from pathlib import Path

import matplotlib
import numpy as np
import torch


def reject_connection(*arguments, **options):
    raise OSError("network access is disabled in the oracle")


socket.getaddrinfo = socket.socket.connect = reject_connection
# Older releases rely on PyTorch's former default.
torch.load = functools.partial(torch.load, weights_only=False)
# Ultralytics would use every core, where its threads busy-wait against the other test processes.
torch.set_num_threads(1)
torch.set_num_threads = lambda thread_count: None

from ultralytics import YOLO  # noqa: E402
from ultralytics.cfg import get_cfg  # noqa: E402
from ultralytics.nn.tasks import DetectionModel  # noqa: E402
from ultralytics.utils import SETTINGS, USER_CONFIG_DIR  # noqa: E402

CLASS_COUNT = 3
# A graph that no release ships: other kernels, a skipped level, a three-way Concat and repeated layers.
CUSTOM_GRAPH = {
    "activation": "nn.LeakyReLU(0.1)",
    "backbone": [
        [-1, 1, "Conv", [16, 5, 2]],
        [-1, 1, "DWConv", [32, 3, 2]],
        [-1, 2, "C3", [32, False]],
        [-1, 1, "Conv", [48, 3, 2]],
        [-1, 2, "Bottleneck", [48]],
        [-1, 1, "Conv", [64, 3, 2, None, 2, 2]],
        [-1, 1, "C3k2", [64, True]],
        [-1, 1, "Conv", [128, 3, 2]],
        [-1, 1, "SPPF", [128, 3]],
    ],
    "head": [
        [-1, 1, "nn.Upsample", [None, 4, "bilinear"]],
        [-3, 1, "nn.Upsample", [None, 4, "nearest"]],
        [[-1, 4, -2], 1, "Concat", [1]],
        [-1, 1, "C2f", [64, True]],
        [[8, 12], 1, "Detect", ["nc"]],
    ],
}


def build_model(name, channel_count):
    """Build the model `name` with random weights, and with few classes so that each one has labels."""
    if name == "custom":
        Path("custom.yaml").write_text(json.dumps(CUSTOM_GRAPH | {"nc": CLASS_COUNT}))
    yolo = YOLO(f"{name}.yaml")
    if yolo.task != "classify":
        settings = yolo.model.yaml | ({"channels": 1} if channel_count == 1 else {})
        yolo.model = type(yolo.model)(settings, ch=channel_count, nc=CLASS_COUNT, verbose=False)
    return yolo.model


def randomize_and_calibrate(model, images):
    """Randomise the parameters that start as constants, and set BatchNorm statistics on `images`."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 and (".bn." in name or "gamma" in name):
            parameter.mul_(0.5).add_(0.1 * torch.randn_like(parameter))
        elif "cv3" in name and name.endswith(".2.bias"):
            parameter.normal_(-3, 0.1)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    model.train()(images)
    for norm in norms:
        norm.momentum = 0.03


def compute_losses(model, images, labels):
    """Return the losses per image at the start of an 11-epoch run, and after 4 epochs."""
    height, width = images.shape[2:]
    corners = labels[:, 2:] / torch.tensor([width, height] * 2)
    xywh = torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1)
    batch = {"img": images, "batch_idx": labels[:, 0], "cls": labels[:, 1:2], "bboxes": xywh}
    model.args = get_cfg(overrides={"epochs": 11})
    initial_losses = model.loss(batch)[0]
    for _ in range(4 if hasattr(model.criterion, "update") else 0):
        model.criterion.update()
    return torch.stack([initial_losses, model.loss(batch)[0]]) / len(images)


def count_parameters(name):
    model = DetectionModel(f"{name}.yaml", verbose=False)
    return sum(parameter.numel() for parameter in model.parameters())


@torch.no_grad()
def create_checkpoint(case):
    """`case` is a model name followed by any of +grey, +fused, +nmsfree and +loss.

    With +count, write nothing and return the parameter count of the 80-class model.
    """
    name, *modifiers = case.split("+")
    if "count" in modifiers:
        return count_parameters(name)
    inputs = np.load("inputs.npz")
    images = torch.tensor(inputs["grey" if "grey" in modifiers else "rgb"])
    torch.manual_seed(0)
    model = build_model(name, images.shape[1])
    randomize_and_calibrate(model, images)
    model.eval()
    if "nmsfree" in modifiers:
        model.end2end = True
    if "fused" in modifiers:
        model.fuse(verbose=False)
    # The prefix keeps Ultralytics from treating the file name as one of its downloadable models.
    checkpoint = {"model": model.half(), "train_args": {"imgsz": 128}, "license": "AGPL-3.0"}
    torch.save(checkpoint, f"oracle-{case}.pt")
    output = model.float()(images)
    while not torch.is_tensor(output):
        output = output[0]
    expected = {"output": output}
    if "loss" in modifiers:
        expected["losses"] = compute_losses(model, images, torch.tensor(inputs["labels"]))
    np.savez(f"oracle-{case}.npz", **expected)
    return None


def convert_to_openvino(onnx_path):
    """Convert the ONNX file, because Ultralytics' own export needs the removed `torch.jit.trace`."""
    import onnx
    import openvino

    directory = Path(f"{onnx_path.stem}_openvino_model")
    openvino.save_model(openvino.convert_model(onnx_path), directory / "model.xml", compress_to_fp16=False)
    metadata = {entry.key: entry.value for entry in onnx.load(onnx_path).metadata_props}
    (directory / "metadata.yaml").write_text(json.dumps(metadata))
    return directory


def force_openvino_fp32():
    """On some CPUs OpenVINO defaults to bf16, whose errors a network with random weights amplifies."""
    import openvino

    compile_model = openvino.Core.compile_model

    def compile_in_fp32(core, model, device_name=None, config=None):
        return compile_model(core, model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    openvino.Core.compile_model = compile_in_fp32


def list_detections(results):
    return [result.boxes.data.tolist() for result in results]


def train_one_epoch(path, settings):
    """Return the keys of the trained model's tensors that were not loaded from `path`, and its checkpoint."""
    yolo = YOLO(path)
    loaded_state = {name: tensor.clone() for name, tensor in yolo.model.state_dict().items()}
    untransferred_keys = []

    def compare_states(trainer):
        state = trainer.model.state_dict()
        equal_keys = {
            key for key in state if key in loaded_state and torch.equal(state[key], loaded_state[key])
        }
        untransferred_keys.append(sorted((state.keys() | loaded_state.keys()) - equal_keys))

    yolo.add_callback("on_train_start", compare_states)
    yolo.train(epochs=1, batch=8, workers=0, amp=False, val=False, optimizer="SGD", **settings)
    return untransferred_keys[0], str(yolo.trainer.last)


def run_job(stem):
    """Predict with `stem`.pt, and run the further steps that `stem`.json lists."""
    path, job = f"{stem}.pt", json.loads(Path(f"{stem}.json").read_text())
    options = {"source": job["images"], "conf": job["conf"], "iou": 0.7, "max_det": 300, "verbose": False}
    data_options = {"data": job["data"], "plots": False, "project": str(Path("runs").absolute())}
    yolo = YOLO(path)
    results = {"names": list(yolo.names.values()), "module_count": len(list(yolo.model.modules()))}
    results["rebuilt_module_count"] = len(list(type(yolo.model)(yolo.model.yaml, verbose=False).modules()))
    results["predict"] = list_detections(yolo.predict(**options))
    if "val" in job["steps"]:
        results["val"] = YOLO(path).val(workers=0, **data_options).box.map50
    if "track" in job["steps"]:
        results["track"] = len(YOLO(path).track(tracker="bytetrack.yaml", **options))
    if "nmsfree" in job["steps"]:
        results["nmsfree"] = list_detections(YOLO(path).predict(nms=False, **options | {"conf": 1e-4}))
    if "onnx" in job["steps"]:
        onnx_path = Path(YOLO(path).export(format="onnx"))
        results["onnx"] = list_detections(YOLO(onnx_path, "detect").predict(**options))
    if "openvino" in job["steps"]:
        results["openvino"] = list_detections(
            YOLO(convert_to_openvino(onnx_path), "detect").predict(**options)
        )
    if "train" in job["steps"]:
        results["untransferred_keys"], results["trained_path"] = train_one_epoch(path, data_options)
    return results


if __name__ == "__main__":
    # Without this file, Ultralytics downloads a font for its plots.
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")
    command, *items = sys.argv[1:]
    if command == "run":
        force_openvino_fp32()
        # Training would otherwise import each installed experiment tracker and log to it.
        SETTINGS.update(dict.fromkeys(SETTINGS.keys() & {"mlflow", "tensorboard", "wandb"}, False))
    run_item = {"create": create_checkpoint, "run": run_job}[command]
    Path(f"{command}.json").write_text(json.dumps({item: run_item(item) for item in items}))
