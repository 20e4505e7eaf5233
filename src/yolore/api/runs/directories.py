"""Output directories. A run never overwrites earlier results or writes to a directory that is in use."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import StrPath

_DEFAULT_PARENT_DIRECTORY = Path("runs")
_LOCK_FILE_NAME = ".yolore.lock"
_locks: ContextVar[ExitStack | None] = ContextVar("locks", default=None)


@contextmanager
def hold_locks() -> Iterator[None]:
    """Keep the directories that are locked inside the block locked until it ends."""
    with ExitStack() as stack:
        token = _locks.set(stack)
        try:
            yield
        finally:
            _locks.reset(token)


def detach_locks() -> ExitStack:
    """Transfer the held locks to the caller, for work that continues after the command has returned."""
    return (_locks.get() or ExitStack()).pop_all()


def lock_directory(directory: Path) -> None:
    """Lock `directory` until `hold_locks` ends. Raises `YoloreError` if another run holds the lock.

    The operating system releases the lock of a process that is killed.
    """
    stack = _locks.get()
    if stack is None:
        return
    import filelock  # Deferred, so that commands that write nothing start faster.

    lock_path = directory / _LOCK_FILE_NAME
    try:
        stack.enter_context(filelock.FileLock(lock_path, timeout=0, thread_local=False))
    except filelock.Timeout:
        raise YoloreError(
            f"{directory}: another run is writing to it; choose another {format_option('out')}"
        ) from None
    except OSError:  # Some network file systems do not support locks.
        pass
    stack.callback(_remove_lock_file, lock_path)


def _remove_lock_file(lock_path: Path) -> None:
    with suppress(OSError):  # Windows cannot remove an open file. There, filelock removes it on release.
        lock_path.unlink()


def find_latest_directory(command_name: str, marker_name: str) -> Path | None:
    """Return the numbered directory of `command_name` whose file `marker_name` was modified last."""
    marker_paths = [
        path
        for path in _DEFAULT_PARENT_DIRECTORY.glob(f"{command_name}*/{marker_name}")
        if path.parent.name.rstrip("0123456789") == command_name
    ]
    return max(marker_paths, key=lambda path: path.stat().st_mtime).parent if marker_paths else None


def _create_numbered_directory(command_name: str) -> Path:
    """Create the first of runs/<command_name>, runs/<command_name>2, ... that does not exist."""
    _DEFAULT_PARENT_DIRECTORY.mkdir(exist_ok=True)
    for number in itertools.count(1):
        directory = _DEFAULT_PARENT_DIRECTORY / (command_name if number == 1 else f"{command_name}{number}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory


def require_unused_directory(
    directory: StrPath, output_patterns: Iterable[str], is_resumable: bool = False
) -> None:
    """Raise `YoloreError` if one of the glob `output_patterns` matches an entry of `directory`.

    With `is_resumable`, the message suggests resuming the earlier run.
    """
    root = Path(directory).expanduser()
    if existing_path := next((path for pattern in output_patterns for path in root.glob(pattern)), None):
        hint = f", or add {format_option('resume', True)}" if is_resumable else ""
        raise YoloreError(f"{existing_path} exists already; choose another {format_option('out')}{hint}")


def claim_directory(
    requested_directory: StrPath | None,
    command_name: str,
    output_patterns: Iterable[str],
    is_resumable: bool = False,
) -> Path:
    """Create, lock and return an output directory. Raises `YoloreError` if it is in use or has results.

    Args:
        requested_directory: The value of the option `out`. None creates a numbered directory under runs/.
        command_name: The base name of a numbered directory.
        output_patterns: Globs for the entries that the command writes, none of which may exist yet.
        is_resumable: Whether the error message suggests resuming the earlier run.
    """
    if requested_directory is None:
        directory = _create_numbered_directory(command_name)
    else:
        directory = Path(requested_directory).expanduser()
    directory.mkdir(parents=True, exist_ok=True)
    lock_directory(directory)
    require_unused_directory(directory, output_patterns, is_resumable)
    return directory
