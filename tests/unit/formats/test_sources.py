"""Hugging Face addresses, with no request to the hub."""

import pytest

import yolore
from yolore.formats import sources


def test_revision_can_contain_slashes(monkeypatch):
    import huggingface_hub

    requests = []

    def record_request(repository, name, repo_type, revision):
        requests.append((repository, revision, name))
        return name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", record_request)
    assert sources.is_hub_model("hf://owner/name@refs/pr/1") and sources.is_hub_model("hf://owner/name/")
    assert not sources.is_hub_model("hf://owner/name@refs/pr/1/best.pt")
    sources.locate_model_file("hf://owner/name@refs/pr/1/weights/best.pt")
    assert requests == [("owner/name", "refs/pr/1", "weights/best.pt")]
    with pytest.raises(yolore.YoloreError, match="expected hf://OWNER/NAME"):
        yolore.load("hf://owner")
