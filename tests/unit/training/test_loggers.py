"""The background thread of a logger."""

import threading
from contextlib import nullcontext

from yolore.training.checkpoint import EpochRecord
from yolore.training.loggers import BackgroundLogger


def test_failed_epochs_are_sent_after_the_outage(capfd):
    epochs = [EpochRecord(number, {}, 0.1, 8, 1.0, 0.0) for number in (1, 2, 3)]
    sent_epochs, has_failed = [], threading.Event()

    def send_epoch(epoch):
        if epoch.number == 2 and not has_failed.is_set():
            has_failed.set()
            raise ConnectionError("503 Service Unavailable")
        sent_epochs.append(epoch)

    with BackgroundLogger("mlflow", lambda: nullcontext(send_epoch)) as logger:
        logger(epochs[0])
        logger(epochs[1])
        has_failed.wait()
        logger(epochs[2])
    assert sent_epochs == epochs
    assert capfd.readouterr().err == "log='mlflow' failed, and training continues: 503 Service Unavailable\n"
