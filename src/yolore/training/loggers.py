"""Logging of each epoch's metrics to TensorBoard, MLflow or Weights & Biases, through their clients."""

import importlib.util
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from yolore.training.checkpoint import EpochRecord
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError, format_option, get_choice, get_first_line
from yolore.utils.files import write_bytes

EpochLogger = Callable[[EpochRecord], object]
Connection = AbstractContextManager[EpochLogger]
Connector = Callable[[Path, Mapping[str, Any]], Connection]
"""Opens a logger's connection, given the run's output directory and its settings."""

CLOSE_TIMEOUT = 30.0
"""The maximum number of seconds that a finished run waits for a logger's server."""
_RUN_ID_FILE = "run-id.txt"
"""The file in a logger's subdirectory that identifies the logged run, so that resuming continues it."""


def _collect_metrics(epoch: EpochRecord) -> dict[str, float]:
    metrics = {f"train/{name}": value for name, value in epoch.losses.items()}
    metrics["train/lr"] = epoch.lr
    metrics["train/images_per_second"] = epoch.images / epoch.seconds
    if epoch.map50 is not None:
        metrics["val/map50"] = epoch.map50
    return {f"{epoch.stage}/{name}" if epoch.stage else name: value for name, value in metrics.items()}


def _read_run_id(path: Path) -> str | None:
    return path.read_text().strip() if path.exists() else None


@contextmanager
def _connect_tensorboard(directory: Path, settings: Mapping[str, Any]) -> Iterator[EpochLogger]:
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(directory / "tensorboard")) as writer:

        def log_epoch(epoch: EpochRecord) -> None:
            for name, value in _collect_metrics(epoch).items():
                writer.add_scalar(name, value, epoch.number)
            writer.flush()

        yield log_epoch


def _prepare_mlflow() -> Connector:
    import mlflow

    mlflow.MlflowClient()  # Opens a local store, and sends no request to a server.
    parent = mlflow.active_run()  # The calling program's run, which is thread-local.

    def start_run(name: str, run_id: str | None) -> Any:
        try:
            if run_id:
                return mlflow.start_run(run_id)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            uri = mlflow.get_tracking_uri()
            warn(f"{format_option('log', 'mlflow')}: {uri} has no run {run_id}, so a new one starts")
        return mlflow.start_run(run_name=name, parent_run_id=parent and parent.info.run_id)

    @contextmanager
    def connect_mlflow(directory: Path, settings: Mapping[str, Any]) -> Iterator[EpochLogger]:
        id_path = directory / "mlflow" / _RUN_ID_FILE
        with start_run(directory.name, _read_run_id(id_path)) as run:
            write_bytes(id_path, run.info.run_id.encode())
            # MLflow rejects a second value for a parameter, and `resume` changes on resuming.
            mlflow.log_params(
                {name: value for name, value in settings.items() if name not in run.data.params}
            )
            yield lambda epoch: mlflow.log_metrics(_collect_metrics(epoch), step=epoch.number)

    return connect_mlflow


@contextmanager
def _connect_wandb(directory: Path, settings: Mapping[str, Any]) -> Iterator[EpochLogger]:
    import wandb

    id_path = directory / "wandb" / _RUN_ID_FILE
    run_id = _read_run_id(id_path)
    with wandb.init(
        id=run_id,
        resume="allow" if run_id else None,
        name=directory.name,
        dir=directory,
        config=dict(settings),
        reinit="create_new",
        # Without a timeout, the client's exit handler blocks while the server is unreachable.
        settings=wandb.Settings(finish_timeout=CLOSE_TIMEOUT),
    ) as run:
        write_bytes(id_path, run.id.encode())
        run.define_metric("*", step_metric="epoch")
        yield lambda epoch: run.log({"epoch": epoch.number, **_collect_metrics(epoch)})


def _prepare_wandb() -> Connector:
    import wandb

    if wandb.setup().settings.mode in ("online", "shared"):
        wandb.login(verify=True)
    return _connect_wandb


class _Client(NamedTuple):
    module_name: str
    prepare_connector: Callable[[], Connector]
    """Raises an exception if the client's configuration is invalid."""
    remedy: str = ""


_CLIENTS = {
    "tensorboard": _Client("tensorboardX", lambda: _connect_tensorboard),
    "mlflow": _Client("mlflow", _prepare_mlflow, "Check MLFLOW_TRACKING_URI and the mlflow extra"),
    "wandb": _Client("wandb", _prepare_wandb, "Run `wandb login`, or set WANDB_MODE=offline"),
}


def prepare_logger(name: str) -> Connector:
    """Validate the logger `name` and return its connector. The client reads its own configuration.

    Raises `YoloreError` if the logger is unknown, not installed or misconfigured.
    """
    client = get_choice(_CLIENTS, name, "logger")
    option = format_option("log", name)
    if importlib.util.find_spec(client.module_name) is None:
        raise YoloreError(f'{option} needs its extra: pip install ".[{name}]" in a clone')
    try:
        return client.prepare_connector()
    except Exception as error:  # The clients raise many unrelated types.
        raise YoloreError(f"{option}: {get_first_line(error).rstrip('.')}. {client.remedy}") from error


class BackgroundLogger:
    """An epoch callback that sends from its own thread, so that a server cannot block or abort training.

    An epoch that could not be sent is retried after the next one, and when the `with` block ends.
    """

    def __init__(self, name: str, connect: Callable[[], Connection]) -> None:
        """`connect` opens the connection of the logger `name`. It is retried until it succeeds."""
        self._name = name
        self._connect = connect
        self._connection = ExitStack()
        self._send_epoch: EpochLogger | None = None
        self._pending_epochs: deque[EpochRecord] = deque()
        self._has_work = threading.Event()
        self._exit_arguments: tuple[Any, ...] | None = None
        self._is_failing = False
        self._thread = threading.Thread(target=self._send_until_closed, name=f"yolore-{name}", daemon=True)

    def __enter__(self) -> Self:
        self._has_work.set()
        self._thread.start()
        return self

    def __call__(self, epoch: EpochRecord) -> None:
        """Queue `epoch` for sending."""
        self._pending_epochs.append(epoch)
        self._has_work.set()

    def __exit__(self, *exit_arguments: Any) -> None:
        self._exit_arguments = exit_arguments
        self._has_work.set()
        self._thread.join(CLOSE_TIMEOUT)
        option = format_option("log", self._name)
        if self._pending_epochs:
            warn(f"{option}: epochs not sent: {len(self._pending_epochs)}. results.csv has every epoch")
        elif self._thread.is_alive():
            warn(f"{option}: the server did not confirm the run's end within {CLOSE_TIMEOUT:g} s")

    @contextmanager
    def _warn_on_error(self) -> Iterator[None]:
        """Convert an exception into a warning, once for each run of consecutive failures."""
        try:
            yield
        except Exception as error:
            if not self._is_failing:
                cause = get_first_line(error) or type(error).__name__
                warn(f"{format_option('log', self._name)} failed, and training continues: {cause}")
            self._is_failing = True
        else:
            self._is_failing = False

    def _send_until_closed(self) -> None:
        exit_arguments = None
        while exit_arguments is None:
            self._has_work.wait()
            self._has_work.clear()
            exit_arguments = self._exit_arguments
            with self._warn_on_error():
                self._send_epoch = self._send_epoch or self._connection.enter_context(self._connect())
                while self._pending_epochs:
                    self._send_epoch(self._pending_epochs[0])
                    self._pending_epochs.popleft()
        with self._warn_on_error():
            self._connection.__exit__(*exit_arguments)
