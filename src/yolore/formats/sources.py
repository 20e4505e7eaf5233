"""Resolves a model source to a local file: a path, a URL, a Hugging Face file or an official name."""

import hashlib
import os
from importlib import resources
from pathlib import Path
from urllib.parse import unquote

from yolore.utils.console import log
from yolore.utils.downloads import download_file, is_http, parse_hub_address
from yolore.utils.errors import YoloreError
from yolore.utils.files import StrPath, get_cache_directory
from yolore.utils.privacy import is_url, strip_credentials

_YOLOX_RELEASE_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
OFFICIAL_WEIGHTS = {
    f"yolox-{size}-coco": f"yolox_{size}.pth" for size in ("nano", "tiny", "s", "m", "l", "x")
}


def read_coco_names() -> list[str]:
    """Return the 80 COCO class names, in the order of the official weights' outputs."""
    return resources.files(__package__).joinpath("coco-names.txt").read_text().splitlines()


def _hash_url(url: str) -> str:
    return hashlib.sha256(os.fsencode(url)).hexdigest()[:16]


def _download_cached(url: str) -> Path:
    """Return the cached file for `url`, and download it if necessary.

    The cache key is the URL without credentials, because a run's saved settings contain only that.
    """
    public_url = strip_credentials(url)
    name = Path(unquote(public_url.partition("?")[0])).name or "model"
    path = get_cache_directory("downloads") / _hash_url(public_url) / name
    # Other credentials may select another file, so a marker records the full URL of the last download.
    marker = path.with_name(f".source-{_hash_url(url)}")
    if not path.exists() or not (url == public_url or marker.exists()):
        log(f"Fetching {name}")
        download_file(url, path)
        for stale_marker in path.parent.glob(".source-*"):
            stale_marker.unlink(missing_ok=True)
        marker.touch()
    return path


def is_hub_model(source: StrPath) -> bool:
    """Return whether `source` names a whole Hugging Face repository, `hf://OWNER/NAME`, and no file."""
    text = os.fspath(source)
    return text.startswith("hf://") and not parse_hub_address(text).path_in_repo


def _download_from_hub(address: str) -> Path:
    from huggingface_hub import hf_hub_download

    uri = parse_hub_address(address)
    try:
        return Path(hf_hub_download(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision))
    except Exception as error:  # The hub's client raises many unrelated types.
        raise YoloreError(f"{address}: cannot fetch it as hf://OWNER/REPOSITORY/FILE: {error}") from error


def _create_not_found_error(text: str, path: Path) -> YoloreError:
    if path.suffix:
        return YoloreError(f"{path}: no such model file")
    from yolore.models.families import get_families_by_model_name

    if text in get_families_by_model_name():
        return YoloreError(f"{text} is an architecture with no weights; give a trained model's file")
    return YoloreError(
        f"{path}: no such model file; the built-in models are {', '.join(get_families_by_model_name())}"
    )


def locate_model_file(source: StrPath) -> Path:
    """Return the local file for `source`. A remote file is downloaded once and cached.

    `source` is a file, a run directory, an HTTP(S) URL, `hf://OWNER/REPOSITORY/FILE` or a key of
    `OFFICIAL_WEIGHTS`. Raises `YoloreError` if the file does not exist or cannot be downloaded.
    """
    text = os.fspath(source)
    if text in OFFICIAL_WEIGHTS:
        return _download_cached(
            f"{os.environ.get('YOLORE_YOLOX_URL', _YOLOX_RELEASE_URL)}/{OFFICIAL_WEIGHTS[text]}"
        )
    if is_http(text):
        return _download_cached(text)
    if text.startswith("hf://"):
        return _download_from_hub(text)
    if is_url(text):
        raise YoloreError(f"{text}: models are fetched from http://, https:// and hf:// only")
    path = Path(text).expanduser()
    if path.is_dir():
        path /= "model.safetensors"
    if not path.is_file():
        raise _create_not_found_error(text, path)
    return path
