"""ONNX files that Ultralytics exported, compared with its detections from them."""

import json
import shutil
from pathlib import Path

import numpy as np
from support.ultralytics_runner import requires_ultralytics, run_ultralytics

import yolore

pytestmark = requires_ultralytics

EXPORT_PROGRAM = """
import json, shutil, sys, torch
from ultralytics import YOLO

# Ultralytics would use every core, where its threads busy-wait against the other test processes.
torch.set_num_threads(1)
torch.set_num_threads = lambda thread_count: None
images = sys.argv[1:]
torch.manual_seed(0)
untrained = YOLO("yolo26n.yaml")
for module in untrained.model.modules():  # Without statistics, every anchor would score the same.
    if isinstance(module, torch.nn.BatchNorm2d):
        module.momentum = 1.0
untrained.model.train()(torch.rand(4, 3, 128, 128))
untrained.model.eval()
exports = {
    "dynamic": (YOLO("voc.pt"), 0.1, {"dynamic": True, "imgsz": 320}),
    "half-rectangle": (YOLO("voc.pt"), 0.1, {"half": True, "imgsz": (224, 320)}),
    "with-nms": (YOLO("voc.pt"), 0.25, {"nms": True, "imgsz": 320}),
    "nms-free": (untrained, 1e-6, {"nms": False, "imgsz": 128}),
    "batch": (YOLO("voc.pt"), 0.1, {"batch": 3, "imgsz": 256}),
}
detections = {}
for name, (model, conf, options) in exports.items():
    file = shutil.move(model.export(format="onnx", simplify=False, **options), f"{name}.onnx")
    size = options.get("batch", 1)
    groups = [images[i : i + size] for i in range(0, len(images), size)]
    exported = YOLO(file)
    settings = {"conf": conf, "iou": 0.7, "imgsz": options["imgsz"], "max_det": 10, "verbose": False}
    detections[name] = conf, [r.boxes.data.tolist() for group in groups for r in exported(group, **settings)]
json.dump(detections, open("detections.json", "w"))
"""


def test_each_export_gives_ultralytics_detections(oracle_directory, unpack_dataset):
    shutil.copy(oracle_directory / "yolov8n-voc.pt", "voc.pt")
    image_paths = sorted(unpack_dataset("coco-tiny").rglob("*.jpg"))[:6]
    run_ultralytics(Path.cwd(), "-c", EXPORT_PROGRAM, *image_paths)
    for name, (conf, expected) in json.loads(Path("detections.json").read_text()).items():
        results = yolore.predict(model=f"{name}.onnx", source=image_paths, conf=conf, max_det=10)
        assert sum(map(len, expected)) > 5, name
        for result, rows in zip(results, expected, strict=True):
            # Ultralytics keeps a box that lies wholly in the padding, with no area.
            rows = np.reshape(rows, (-1, 6))
            rows = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]
            actual = result.boxes.numpy().data
            np.testing.assert_allclose(actual[:, 4:], rows[:, 4:], rtol=1e-3, err_msg=name)
            # Ultralytics scales boxes back by the ratio from before the resized side was rounded.
            np.testing.assert_allclose(
                actual[:, :4], rows[:, :4], atol=0.005 * max(result.orig_shape), err_msg=name
            )
