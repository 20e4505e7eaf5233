"""Model downloads from a local server, their cache, and the handling of credentials."""

import functools
import http.server
import json
import os
import socket
import threading
from pathlib import Path

import pytest
import torch
from support.helpers import (
    have_same_weights,
    run_cli,
    write_file,
)
from support.tiny_checkpoints import create_tiny_detector

import yolore
from yolore import YoloreError
from yolore.formats import native, sources
from yolore.utils.privacy import strip_credentials


@pytest.fixture
def server(tmp_path):
    """Serves ./site on the loopback address, with the headers that the Hugging Face client expects."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("ETag", '"1"')
            self.send_header("X-Repo-Commit", "0" * 40)
            super().end_headers()

        def log_message(self, *arguments):
            requests.append(self.path)

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site")
    ) as site:
        threading.Thread(target=site.serve_forever).start()
        yield f"http://127.0.0.1:{site.server_port}", requests
        site.shutdown()


def test_url_is_downloaded_once(server):
    address, requests = server
    native.write_detector(create_tiny_detector(), Path("site/m.safetensors"))
    assert [yolore.load(f"{address}/m.safetensors").names[0] for _ in range(2)] == ["disc"] * 2
    assert requests == ["/m.safetensors"]
    with pytest.raises(YoloreError, match=r"gone\.pt: cannot fetch.*404"):
        yolore.load(f"{address}/gone.pt")


@pytest.mark.parametrize("parameter", ["key", "token", "password"])
def test_urls_that_differ_in_a_secret_parameter_are_cached_separately(parameter, server):
    address, requests = server
    urls = [f"{address}/dl?{parameter}={value}" for value in ("old", "new")]
    for url, content in zip(urls, ("first", "second"), strict=True):
        write_file("site/dl", content)
        assert [
            sources.locate_model_file(source).read_text() for source in (url, url, strip_credentials(url))
        ] == [content] * 3
    assert len(requests) == 2


def test_run_stores_no_credential_and_shareable_files_contain_no_directory(
    server, old_data, tiny_dataset, capfd
):
    yolore.Model("m", create_tiny_detector()).save("site/m.pt")
    url = server[0].replace("//", "//ann:s3cret@") + "/m.pt?token=t0ken"
    run = yolore.extend(
        model=url, data=tiny_dataset, old_data=old_data, memory=4, epochs=1, fraction=0.5, json=True
    )
    assert server[1] == ["/m.pt?token=t0ken"] and run.pt.exists()
    files = {path.name: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    for name, content in {**files, "messages": "".join(capfd.readouterr()).encode()}.items():
        assert b"s3cret" not in content and b"t0ken" not in content, name
    for name in "report.html", "recipe.json", "memory.json", "model.safetensors", "model.pt":
        for directory in tiny_dataset.parent, old_data.parent, Path.cwd():
            assert os.fsencode(directory) not in files[name], name
    assert have_same_weights(run.model, yolore.extend(resume=True).model)


def test_hugging_face_file_is_downloaded(server, tiny_dataset, tmp_path):
    native.write_detector(create_tiny_detector(), Path("site/owner/repo/resolve/main/m.safetensors"))
    # The environment's settings for the real hub, such as its token and timeouts, must not reach this server.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": server[0], "HF_HOME": str(tmp_path / "hub")}
    process = run_cli(
        "val", "--model", "hf://owner/repo/m.safetensors", "--data", tiny_dataset, "--json", env=environment
    )
    assert "disc" in json.loads(process.stdout)["classes"]


def test_official_yolox_weights_load_by_name(server, oracle_directory, monkeypatch):
    content = torch.load(oracle_directory / "yolox-nano-swdd.pth")
    content["model"] |= {
        key: value.repeat_interleave(40, 0) for key, value in content["model"].items() if "cls_preds" in key
    }
    Path("site").mkdir()
    torch.save(content, Path("site") / sources.OFFICIAL_WEIGHTS["yolox-nano-coco"])
    monkeypatch.setenv("YOLORE_YOLOX_URL", server[0])
    names = yolore.load("yolox-nano-coco").names
    assert (names[0], names[79], server[1]) == ("person", "toothbrush", ["/yolox_nano.pth"])


def test_training_a_named_model_makes_no_network_request(tiny_dataset, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: attempts.append(arguments))
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments))
    run = yolore.train(model="yolov8n", data=tiny_dataset, imgsz=64, epochs=1)
    assert len(run.model.predict(tiny_dataset / "images/val")) == 10 and not attempts


def test_default_model_starts_from_the_pretrained_weights(tiny_dataset, monkeypatch):
    """The hub cache is patched to return random weights, which timm loads as it would the pretrained ones."""
    import huggingface_hub
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(99)
    pretrained = timm.create_model("mobilenetv4_conv_small").state_dict()
    save_file(pretrained, "cached.safetensors")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: "cached.safetensors")
    run = yolore.train(data=tiny_dataset, imgsz=64, epochs=1, backbone_lr=0)
    backbone = dict(run.model.detector.trunk.blocks[0].net.named_parameters())
    assert len(backbone) > 100 and run.model.detector.origins[0].licence == "apache-2.0"
    torch.testing.assert_close(backbone, {name: pretrained[name] for name in backbone})
    assert have_same_weights(run.model, yolore.load(run.folder))
