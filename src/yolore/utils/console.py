"""Messages, tables and progress bars. They are written to stderr, by the main rank only."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO, Any, cast

import rich.box
import rich.table
from rich.console import Console, Group, RenderableType
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from yolore.utils.privacy import strip_credentials

IS_MAIN_RANK = os.environ.get("RANK", "0") == "0"


class _Stderr:
    """A proxy for the current `sys.stderr`. It ignores write errors, such as a closed pipe or a full disk."""

    def write(self, text: str) -> None:
        with suppress(OSError, ValueError, AttributeError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


# Markup is off because class and file names may contain square brackets.
_console = Console(
    file=cast(IO[str], _Stderr()), markup=False, highlight=False, emoji=False, quiet=not IS_MAIN_RANK
)
_is_silenced = ContextVar("is_silenced", default=False)


@dataclass(frozen=True)
class Table:
    """A table of text cells, for the terminal and the HTML report."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    bars: Sequence[float | None] = ()
    """A value from 0 to 1 for each row, which the report draws as a bar."""

    def render_for_terminal(self) -> Group:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for index, name in enumerate(self.header):
            table.add_column(name, justify="left" if index == 0 else "right", overflow="fold")
        for row in self.rows:
            table.add_row(*row)
        return Group("", self.title, table, *filter(None, [self.note]))


@dataclass(frozen=True)
class Paragraph:
    """A titled block of text, for the terminal and the HTML report."""

    title: str
    note: str

    def render_for_terminal(self) -> Group:
        return Group("", self.title, self.note)


@contextmanager
def silence_logs(condition: bool = True) -> Iterator[None]:
    """If `condition` is true, show only warnings within the block."""
    token = _is_silenced.set(condition or _is_silenced.get())
    try:
        yield
    finally:
        _is_silenced.reset(token)


def warn(message: str) -> None:
    """Show `message`, about a skipped or repaired input, even with `verbose=False`."""
    _console.print(strip_credentials(message), soft_wrap=True)


def log(message: RenderableType) -> None:
    """Show `message`, which is text or a rendered table, unless logs are silenced."""
    if not _is_silenced.get():
        _console.print(strip_credentials(message), soft_wrap=isinstance(message, str))


def show_progress[T](items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` while a transient progress bar named `title` counts them up to `total`."""
    if _is_silenced.get() or not _console.is_terminal:
        yield from items
        return
    _, *default_columns = Progress.get_default_columns()
    columns = TextColumn("{task.description}", markup=False), *default_columns, MofNCompleteColumn()
    with Progress(
        *columns, console=_console, transient=True, redirect_stdout=False, redirect_stderr=False
    ) as progress:
        yield from progress.track(items, total=total, description=title)
