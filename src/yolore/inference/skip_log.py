"""The record of the inputs that a pass over several sources could not read."""

from yolore.inference.frames import ConnectionLostError
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError


class SkipLog:
    """Collects read errors, so that one unreadable input does not end a run."""

    def __init__(self, defer_warnings: bool = False) -> None:
        """With `defer_warnings`, only `flush_warnings` shows the messages."""
        self.messages: list[str] = []
        self._defer_warnings = defer_warnings
        self._warned_count = 0
        self._connection_error: ConnectionLostError | None = None

    def add_error(self, error: YoloreError) -> None:
        """Record `error` as a skipped input. The first lost connection is stored for raising instead."""
        if isinstance(error, ConnectionLostError) and self._connection_error is None:
            self._connection_error = error
            return
        self.messages.append(str(error))
        if not self._defer_warnings:
            self.flush_warnings()

    def flush_warnings(self) -> None:
        """Show each message that has not been shown yet."""
        for message in self.messages[self._warned_count :]:
            warn(f"Skipped {message}")
        self._warned_count = len(self.messages)

    def raise_connection_error(self) -> None:
        """Raise the stored `ConnectionLostError`, if any. Call it after all sources have been read."""
        if self._connection_error:
            raise self._connection_error
