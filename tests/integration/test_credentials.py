"""URLs with credentials, on a local server."""

import base64
import functools
import http.server
import json
import threading
import traceback
from pathlib import Path

import cv2
import pytest
from support.helpers import write_file
from support.toy_onnx import (
    get_cell_box,
    list_rounded_detections,
    write_color_detector,
    write_test_video,
)
from support.videos import RED_CELL_IMAGE

import yolore
from yolore import YoloreError, cli


@pytest.fixture
def authenticated_server(tmp_path):
    """The address of a local server of ./site that requires the password `s3cr@t` or the token `s3cr3t`."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            password = "Basic " + base64.b64encode(b"ann:s3cr@t").decode()
            if self.headers["Authorization"] != password and "token=s3cr3t" not in self.path:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="site"')
                self.end_headers()
            elif "short" in self.path:
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\nten bytes.")
            else:
                super().do_GET()

        def log_message(self, *arguments): ...

    Path("site").mkdir()
    handler = functools.partial(Handler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{site.server_port}"
        site.shutdown()


@pytest.mark.parametrize("url_template", ["http://ann:s3cr%40t@{}/{}", "http://{}/{}?v=2&token=s3cr3t"])
def test_credentials_authenticate_but_appear_in_no_file_or_message(authenticated_server, url_template, capfd):
    write_color_detector("site/m.onnx")
    write_test_video("site/v.avi", [RED_CELL_IMAGE] * 3, "mjpeg")
    cv2.imwrite("site/a.png", RED_CELL_IMAGE)
    make_url = functools.partial(url_template.format, authenticated_server)
    write_file("data/classes.txt", "red")
    write_file("data/a.txt", "0 0.3 0.4 0.4 0.4")
    cv2.imwrite("data/a.png", RED_CELL_IMAGE)
    output_flags = ["--json", "--save", "--save-coco", "--save-txt"]
    predict_arguments = ["predict", "--model", make_url("m.onnx"), *output_flags, "--source"]
    assert cli.main([*predict_arguments, make_url("v.avi"), make_url("a.png")]) == 0
    assert (
        cli.main(
            ["val", "--model", make_url("m.onnx"), "--data", str(Path("data").absolute()), "--out", "val"]
        )
        == 0
    )
    assert (
        cli.main([*predict_arguments, make_url("missing.avi")])
        == 1
        == cli.main(["check", "--data", make_url("missing")])
    )
    with pytest.raises(SystemExit):
        cli.main(["predict", "--modle", make_url("m.onnx")])
    for name, cause in (
        ("missing.onnx", "404"),
        ("short.onnx", "received 10 bytes, expected 100"),
        ("", "a web page"),
    ):
        with pytest.raises(YoloreError, match=cause) as error_info:
            yolore.load(make_url(name))
        assert "s3cr" not in "".join(traceback.format_exception(error_info.value))
    model = yolore.load(make_url("m.onnx"))
    assert list_rounded_detections(yolore.load(str(model))(RED_CELL_IMAGE)[0]) == [
        ("red", 0.9, get_cell_box(2, 3))
    ]
    stdout, stderr = capfd.readouterr()
    written_bytes = b"".join(bytes(path) + path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert json.loads(stdout)["detections"] == 4
    assert "s3cr" not in stdout + stderr + repr(model) and b"s3cr" not in written_bytes
    assert str(Path.cwd()) not in Path("val/report.html").read_text()
