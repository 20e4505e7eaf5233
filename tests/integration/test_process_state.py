"""What yolore imports and changes in its process. Each test starts a new interpreter."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from support.helpers import CLI_COMMAND, build_test_detector, run_cli
from support.toy_onnx import draw_color_cells, get_cell_box, write_color_detector, write_test_video

import yolore

IMAGE = draw_color_cells([(2, 3)], [(5, 6)])
IMAGE[..., 0] //= 2  # Gives the blue cell a lower confidence than the red one.


def run_python(code):
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


def test_import_and_dir_load_no_command():
    code = "import sys, yolore; print('extend' in dir(yolore), {'yolore.api', 'numpy'} & sys.modules.keys())"
    assert run_python(code).stdout == "True set()\n"


@pytest.mark.parametrize("arguments", [["--help"], ["extend", "--help"], ["check", "--data", "{data}"]])
def test_help_and_check_do_not_import_pytorch(arguments, tiny_dataset, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = run_cli(*(argument.format(data=tiny_dataset) for argument in arguments))
    assert process.returncode == 0 and "tyro" in process.stderr
    assert not re.search(r"\| +torch$", process.stderr, re.M)


def test_onnx_inference_does_not_import_pytorch_and_its_boxes_act_as_tensors(tiny_dataset):
    cv2.imwrite("a.png", IMAGE)
    code = f"""
import json, sys, supervision, yolore
model = yolore.load({write_color_detector()!r}, names=["disc", "star"])
model.val({str(tiny_dataset)!r}, out="val")
yolore.check(data={str(tiny_dataset)!r})
(result,) = model.predict("a.png", save=True, save_txt=True, save_coco=True, save_crop=True)
boxes = result.boxes
box = next(iter(boxes))
print(json.dumps([
    boxes.xyxy.cpu().numpy().tolist(), boxes.xyxy[0].int().tolist(), boxes.cls.long().tolist(),
    result.names[int(box.cls)], round(float(box.conf), 2), f"{{box.conf[0]:.1f}}", box.cls[0].cpu().item(),
    [int(x) for x in box.xyxy[0]], len(boxes[boxes.conf > 0.5]), type(boxes.cpu().numpy().xywh).__name__,
    supervision.Detections.from_ultralytics(result).class_id.tolist(), "torch" in sys.modules,
]))
"""
    red, blue = get_cell_box(2, 3), get_cell_box(5, 6)
    expected = [[red, blue], red, [0, 1], "disc", 0.9, "0.9", 0, red, 1, "ndarray", [0, 1], False]
    assert json.loads(run_python(code).stdout) == expected


def test_the_light_install_runs_onnx_commands_and_names_the_missing_install(tiny_dataset):
    missing_modules = "torch timm safetensors onnx matplotlib jinja2 huggingface_hub scipy"
    model_path = write_color_detector(metadata={"names": "['disc', 'star']"})
    code = f"""
import sys
class ImportBlocker:
    def find_spec(name, path, target=None):
        if name in {missing_modules.split()}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, ImportBlocker)
from yolore.cli import main
data = {str(tiny_dataset)!r}
print(
    main(["predict", "model={model_path}", f"source={{data}}/images", "save=True"]),
    main(["val", "model={model_path}", f"data={{data}}"]),
    main(["check", "model={model_path}", f"data={{data}}"]),
    main(["label", "model={model_path}", f"source={{data}}/images", "out=labelled"]),
    main(["train", f"data={{data}}"]),
    main(["predict", f"model={{data}}/data.yaml", f"source={{data}}"]),
)
"""
    process = run_python(code)
    assert process.stdout == "0 0 0 0 1 1\n", process.stderr
    assert process.stderr.count("needs the full install") == 2


def test_commands_leave_the_process_state_unchanged(tiny_dataset):
    yolore.Model("toy", build_test_detector("yolov8n")).save("m.safetensors")
    write_test_video("v.mp4", [IMAGE] * 3)
    code = f"""
import ctypes, logging, os, signal, cv2, torch
c_symbols = []
get_symbol = ctypes.CDLL.__getattr__
ctypes.CDLL.__getattr__ = lambda library, name: c_symbols.append(name) or get_symbol(library, name)
def get_state():
    return dict(
        seed=torch.initial_seed(), generator=torch.get_rng_state().tolist(), threads=torch.get_num_threads(),
        grad=torch.is_grad_enabled(), opencv=(cv2.utils.logging.getLogLevel(), cv2.getNumThreads()),
        environment={{k: v for k, v in os.environ.items() if k.startswith(("OPENCV", "OMP", "PYTORCH"))}},
        logging=(logging.root.level, len(logging.root.handlers)), signal=signal.getsignal(signal.SIGTERM),
        mallopt="mallopt" in c_symbols,
    )
torch.manual_seed(7)
torch.set_num_threads(2)
initial_state = get_state()
import yolore
model = yolore.load("m.safetensors")
list(model.predict("v.mp4", batch=1))
model.train({str(tiny_dataset)!r}, epochs=1, fraction=0.2)
print([name for name, value in get_state().items() if value != initial_state[name]])
"""
    assert run_python(code).stdout == "[]\n"


def test_a_closed_pipe_does_not_stop_the_command():
    cv2.imwrite("a.png", IMAGE)
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [*CLI_COMMAND, "predict", "--model", write_color_detector(), "--source", "a.png", "a.png"]
    process = subprocess.run([*command, "--verbose", "--json"], stdout=write_end, stderr=write_end)
    os.close(write_end)
    assert process.returncode == 0
    assert Path("runs/predict/detections.jsonl").read_text().count("\n") == 2
