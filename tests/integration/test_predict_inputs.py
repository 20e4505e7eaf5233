"""The input size, source types and write errors of the `predict` command."""

import json
import resource
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.helpers import build_test_detector, list_file_names, run_cli, write_file
from support.toy_onnx import (
    draw_color_cells,
    get_cell_box,
    write_color_detector,
    write_test_video,
)
from support.videos import INDEXED_FRAMES, RED_CELL_IMAGE

import yolore
from yolore import YoloreError, cli
from yolore.models.runtime import TorchRuntime


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


def test_each_file_of_a_directory_is_read_or_reported(model, capfd):
    red, black = (Image.fromarray(pixels[..., ::-1]) for pixels in (RED_CELL_IMAGE, draw_color_cells()))
    write_file("in/labels.txt", "a note")
    write_file("in/noise.bin", np.random.default_rng(0).bytes(8000))
    red.save("in/a.avif")
    red.save("in/no-suffix", "PNG")
    for name in "pages.tif", "moving.gif", "moving.webp":
        black.copy().save(f"in/{name}", save_all=True, append_images=[red.copy()], lossless=True)
    write_test_video("in/camcorder.MTS", [RED_CELL_IMAGE] * 5, container="mpegts")
    write_test_video("in/recorder.dat", [RED_CELL_IMAGE] * 3, container="flv")
    jpeg = cv2.imencode(".jpg", cv2.resize(RED_CELL_IMAGE, (640, 640), interpolation=cv2.INTER_NEAREST))[
        1
    ].tobytes()
    write_file("in/camera.mjpg", jpeg * 3)
    with zipfile.ZipFile("in/photos.zip", "w") as archive:
        for index in range(20):
            archive.writestr(f"{index}.jpg", jpeg)
    results = model.predict("in", out="out", save=True, save_txt=True)
    counts = {}
    for result in results:
        counts.setdefault(Path(result.path).name, []).append(len(result))
    assert counts == {
        "a.avif": [1],
        "camcorder.MTS": [1] * 5,
        "camera.mjpg": [1] * 3,
        "moving.gif": [0, 1],
        "moving.webp": [0, 1],
        "no-suffix": [1],
        "pages.tif": [0, 1],
        "recorder.dat": [1] * 3,
    }
    assert results.summary["skipped"] == [
        f"in/{name}: neither an image nor a video" for name in ("noise.bin", "photos.zip")
    ]
    assert "noise.bin" in capfd.readouterr().err and len(list_file_names("out/labels")) == 1 + len(results)
    assert all(result.orig_img[..., 2].max() > 200 for result in results if len(result))


@pytest.mark.parametrize("source", ["empty.jpg", "missing.jpg", "empty.mp4", "directory"])
def test_unreadable_source_raises(model, source):
    write_file("empty.jpg", b"")
    write_file("empty.mp4", b"")
    Path("directory").mkdir()
    with pytest.raises(YoloreError, match=source):
        model.predict(source, out="out")
    assert not Path("out/detections.jsonl").exists()


def test_full_disk_fails_without_leaving_a_partial_video():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = run_cli(
        "predict",
        f"model={write_color_detector()}",
        f"source={write_test_video('v.mp4', INDEXED_FRAMES)}",
        "save=1",
        preexec_fn=limit_file_size,
    )
    assert (
        process.returncode == 1
        and process.stderr.count("\n") == 1
        and "v.mp4: cannot write" in process.stderr
    )
    assert not [path for path in Path("runs").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "arguments",
    [
        ["imgsz=[64,96]"],
        ["imgsz=(64, 96)"],
        ["imgsz=64,96"],
        ["--imgsz", "64", "96"],
        ["--imgsz=64,96"],
        ["cfg=s.yaml"],
    ],
)
def test_imgsz_accepts_height_and_width(arguments):
    write_file("s.yaml", "imgsz: [64, 96]")
    cv2.imwrite("a.png", draw_color_cells([(9, 3)], size=(96, 64)))
    model_path = write_color_detector(size=(96, 64))
    assert cli.main(["predict", *arguments, "--model", model_path, "--source", "a.png"]) == 0
    record = json.loads(Path("runs/predict/detections.jsonl").read_text())
    assert record["detections"][0]["xyxy"] == get_cell_box(9, 3)


def test_imgsz_pair_sets_the_input_shape(model, monkeypatch):
    shapes, run_network = [], TorchRuntime.__call__
    monkeypatch.setattr(
        TorchRuntime,
        "__call__",
        lambda runtime, images, *arguments: (
            shapes.append(images.shape[1:3]) or run_network(runtime, images, *arguments)
        ),
    )
    checkpoint = yolore.Model("toy", build_test_detector("yolov8n").eval())
    for imgsz in (128, 64), [96]:
        list(checkpoint.predict(RED_CELL_IMAGE, imgsz=imgsz))
    assert shapes == [(128, 64), (96, 96)]
    with pytest.raises(YoloreError, match="takes only a height of 64 and a width of 64"):
        model.predict(RED_CELL_IMAGE, imgsz=(32, 64))
    with pytest.raises(YoloreError, match="the long side, or height and width"):
        model.predict(RED_CELL_IMAGE, imgsz=(64, 64, 3))
