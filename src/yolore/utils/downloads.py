"""HTTP downloads and Hugging Face addresses."""

from pathlib import Path
from typing import TYPE_CHECKING

from yolore.utils.errors import YoloreError
from yolore.utils.files import atomic_write
from yolore.utils.privacy import strip_credentials

if TYPE_CHECKING:
    from huggingface_hub import HfUri

_TIMEOUT_SECONDS = 60


def is_http(text: str) -> bool:
    """Return whether `text` is an HTTP or HTTPS URL."""
    return text.lower().startswith(("http://", "https://"))


def parse_hub_address(address: str) -> "HfUri":
    """Parse `address`, of the form `hf://OWNER/NAME[@REVISION][/FILE]`, or raise `YoloreError`.

    The revision may contain slashes, as in `refs/pr/1`.
    """
    from huggingface_hub import parse_hf_uri

    try:
        return parse_hf_uri(address.rstrip("/"))
    except ValueError as error:
        raise YoloreError(f"{address}: expected hf://OWNER/NAME or hf://OWNER/NAME/FILE. {error}") from error


def download_file(url: str, path: Path) -> None:
    """Download `url` to `path` atomically, or raise `YoloreError`.

    The URL's password is sent only to its own host, also after a redirect.
    """
    import httpx  # Imported on demand, to keep start-up fast.

    error_prefix = f"{strip_credentials(url)}: cannot fetch"
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
            if not response.is_success:
                raise YoloreError(f"{error_prefix}: HTTP {response.status_code} {response.reason_phrase}")
            if response.headers.get("content-type", "").lower().startswith("text/html"):
                raise YoloreError(
                    f"{error_prefix}: the server sent a web page; use the URL of the file itself"
                )
            with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
                file.writelines(response.iter_bytes())
    except httpx.HTTPError as error:
        raise YoloreError(f"{error_prefix}: {str(error) or type(error).__name__}") from None
    except (httpx.InvalidURL, ValueError):  # Their messages may contain the URL's credentials.
        raise YoloreError(f"{error_prefix}: the URL is invalid") from None
