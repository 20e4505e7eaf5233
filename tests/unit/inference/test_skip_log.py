"""The warnings and errors for unreadable inputs."""

import pytest

from yolore import YoloreError
from yolore.inference.frames import ConnectionLostError
from yolore.inference.skip_log import SkipLog


def test_deferred_warning_is_shown_once_on_flush(capfd):
    skip_log = SkipLog(defer_warnings=True)
    skip_log.add_error(YoloreError("a.jpg: empty"))
    assert capfd.readouterr().err == ""
    skip_log.flush_warnings()
    skip_log.flush_warnings()
    assert capfd.readouterr().err == "Skipped a.jpg: empty\n"


def test_first_lost_connection_is_raised_and_later_ones_are_skipped(capfd):
    skip_log = SkipLog()
    for name in "first", "second":
        skip_log.add_error(ConnectionLostError(name))
    assert skip_log.messages == ["second"] and capfd.readouterr().err == "Skipped second\n"
    with pytest.raises(ConnectionLostError, match="first"):
        skip_log.raise_connection_error()
