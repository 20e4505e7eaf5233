"""Extraction of a zip or tar archive into the cache, so that it can be read as a directory."""

import hashlib
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from yolore.datasets import file_tree
from yolore.datasets.documents import MAX_NESTING_DEPTH
from yolore.utils.console import show_progress
from yolore.utils.errors import YoloreError
from yolore.utils.files import get_cache_directory

ARCHIVE_SUFFIXES = ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz"
MAX_EXPANSION_RATIO = 200
"""The limit on extracted size divided by archive size. Up to `_MIN_SIZE_LIMIT` bytes are always allowed."""
_MIN_SIZE_LIMIT = 2**29
_MEMBER_OVERHEAD_BYTES = 512
"""Added to each member's size, so that empty files count towards the limit."""
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    KeyError,
    ValueError,
)


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file with a zip or tar suffix."""
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


class _MemberValidator:
    """Validates the member paths and the cumulative extracted size of one archive."""

    def __init__(self, path: Path, directory: Path) -> None:
        self._path = path
        self._allowed_bytes = max(MAX_EXPANSION_RATIO * path.stat().st_size, _MIN_SIZE_LIMIT)
        self._free_bytes = shutil.disk_usage(directory).free
        self._total_bytes = 0
        self._links: set[tuple[str, ...]] = set()

    def validate_member(self, name: str, size: int, is_link: bool = False) -> str:
        """Return `name` with forward slashes, after adding `size` bytes to the total.

        `is_link` marks a link, below which no later member may be written. Raises `YoloreError` if the member
        is outside the output directory or exceeds a limit.
        """
        member = PureWindowsPath(name)
        parts = member.parts
        if len(parts) > MAX_NESTING_DEPTH:
            raise YoloreError(
                f"{self._path}: its directories nest deeper than the limit of {MAX_NESTING_DEPTH} levels"
            )
        is_below_link = any(parts[:length] in self._links for length in range(1, len(parts)))
        if member.anchor or ".." in parts or is_below_link:
            raise YoloreError(f"{self._path}: {name} would be written outside the archive's directory")
        if is_link:
            self._links.add(parts)
        self._total_bytes += size + _MEMBER_OVERHEAD_BYTES
        if self._total_bytes > self._allowed_bytes:
            raise YoloreError(
                f"{self._path}: expands to more than the limit of {MAX_EXPANSION_RATIO} times its size"
            )
        if self._total_bytes > self._free_bytes:
            raise YoloreError(
                f"{self._path}: not enough disk space to extract it; set YOLORE_CACHE to a larger disk"
            )
        return name.replace("\\", "/")


def _extract_zip(path: Path, directory: Path) -> None:
    try:  # macOS and Linux write UTF-8 names without setting the UTF-8 flag.
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(path)
    validator = _MemberValidator(path, directory)
    with archive:
        for entry in archive.infolist():
            if entry.flag_bits & 1:
                raise YoloreError(f"{path}: the archive is password-protected; extract it first")
            entry.filename = validator.validate_member(entry.filename, entry.file_size)
        archive.extractall(directory, show_progress(archive.infolist(), f"Extracting {path.name}"))


def _extract_tar(path: Path, directory: Path) -> None:
    validator = _MemberValidator(path, directory)

    def filter_member(entry: tarfile.TarInfo, destination: str) -> tarfile.TarInfo:
        name = validator.validate_member(entry.name, entry.size, entry.issym() or entry.islnk())
        return tarfile.data_filter(entry.replace(name=name, deep=False), destination)

    with tarfile.open(path) as archive:
        archive.extractall(directory, show_progress(archive, f"Extracting {path.name}"), filter=filter_member)
        # A compressed stream's checksum is only compared at its end.
        while archive.fileobj.read(2**20):
            pass


def _compute_fingerprint(directory: Path) -> str:
    """Return a string that changes when a file under `directory` is removed, added or edited."""
    file_stats = [path.lstat() for path in file_tree.walk_files(directory)]
    return f"{len(file_stats)} {sum(stat.st_size + stat.st_mtime_ns for stat in file_stats)}"


def extract_archive(path: Path) -> Path:
    """Extract the archive `path` into the cache, unless it is cached, and return the data directory.

    The cache key is a hash of the archive's content, so an entry is never stale. Raises `YoloreError` if the
    archive is corrupt, encrypted or too large, or has a member outside its directory.
    """
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:24]
    stem = next(
        path.name[: -len(suffix)] for suffix in ARCHIVE_SUFFIXES if path.name.lower().endswith(suffix)
    )
    directory = get_cache_directory(f"archives/{digest}") / (stem.strip(". ") or "data")
    marker = directory / ".unpacked"
    if marker.exists() and marker.read_text() != _compute_fingerprint(directory):
        shutil.rmtree(directory, ignore_errors=True)
    if not marker.exists():
        with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".tmp-") as temporary_root:
            temporary_directory = Path(temporary_root, "files")
            temporary_directory.mkdir()
            try:
                (_extract_zip if path.suffix.lower() == ".zip" else _extract_tar)(path, temporary_directory)
            except (*_CORRUPTION_ERRORS, NotImplementedError, OSError, RecursionError) as error:
                raise YoloreError(
                    f"{path}: cannot extract the archive: {str(error).splitlines()[0]}"
                ) from error
            temporary_marker = temporary_directory / marker.name
            temporary_marker.unlink(missing_ok=True)  # A member of that name may be a link.
            temporary_marker.write_text(_compute_fingerprint(temporary_directory))
            try:
                temporary_directory.rename(directory)
            except OSError:
                if not marker.exists():  # Otherwise another process has extracted the same files.
                    raise
    children = file_tree.list_directory(directory)
    if len(children) == 1 and children[0].is_dir():
        return children[0]
    return directory
