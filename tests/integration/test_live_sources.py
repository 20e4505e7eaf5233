"""Streams from a local server, and a mock camera."""

import http.server
import json
import threading
import time
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from pathlib import Path

import cv2
import pytest
from support.toy_onnx import (
    write_color_detector,
)
from support.videos import INDEXED_FRAMES, RED_CELL_IMAGE, decode_frame_index, read_annotated_times

import yolore
from yolore import YoloreError, cli


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


@contextmanager
def serve_camera(connections):
    """Serve Motion JPEG. Each connection sends the next of `connections`, and later ones get status 503."""
    remaining_connections = iter(connections)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if (frame_indices := next(remaining_connections, None)) is None:
                self.send_error(503)
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for frame_index in frame_indices:
                    jpeg = cv2.imencode(".jpg", INDEXED_FRAMES[frame_index % 40])[1].tobytes()
                    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(header.encode() + jpeg + b"\r\n")
                    time.sleep(0.01)

        def log_message(self, *arguments): ...

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/camera"
        finally:
            server.shutdown()


def test_lost_stream_reconnects_then_fails_and_keeps_its_output(capfd):
    with serve_camera([range(10), range(10, 20)]) as url:
        arguments = ["--model", write_color_detector(), "--source", url, "--out", "out", "--save"]
        assert cli.main(["predict", *arguments, "--reconnect-timeout", "0.2"]) == 1
    assert (
        f"error: {url}: connection lost after frame 19, and not restored within 0.2 s"
        in capfd.readouterr().err
    )
    records = [json.loads(line) for line in Path("out/detections.jsonl").read_text().splitlines()]
    assert records[-1]["frame"] == 19 and records[-1]["time"] > 0.5
    assert len(read_annotated_times()) == len(records)


@pytest.mark.thorough
def test_label_keeps_its_images_when_a_stream_is_lost():
    with serve_camera([range(10)]) as url, pytest.raises(YoloreError, match="not restored within 30 s"):
        yolore.label(source=url, out="out")
    assert 9 in {decode_frame_index(cv2.imread(path)) for path in Path("out/images").rglob("*.jpg")}


def test_slow_consumer_gets_the_newest_frame(model):
    with serve_camera([count()]) as url, closing(model.predict(url, stream=True)) as results:
        first = next(results)
        time.sleep(0.5)
        second = next(results)
    assert second.frame - first.frame > 5 and decode_frame_index(second.orig_img) == second.frame % 40


def test_unavailable_stream_fails_without_retry(model):
    with serve_camera([]) as url, pytest.raises(YoloreError, match="no such camera or stream"):
        list(model.predict(url))


def test_local_camera_is_reopened_and_released(model, monkeypatch):
    cameras = []

    class Camera:
        """Its first connection ends after three frames."""

        def __init__(self, index):
            self.remaining_count = 10**6 if cameras else 3
            self.is_open = True
            cameras.append(self)

        def grab(self):
            time.sleep(0.01)
            self.remaining_count -= 1
            return self.remaining_count >= 0

        def retrieve(self):
            return True, RED_CELL_IMAGE

        def release(self):
            self.is_open = False

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    with closing(model.predict(0, stream=True, every=2)) as results:
        frame_indices = [result.frame for result in islice(results, 4)]
    assert frame_indices == sorted(set(frame_indices)) and not any(
        frame_index % 2 for frame_index in frame_indices
    )
    assert [camera.is_open for camera in cameras] == [False, False]
