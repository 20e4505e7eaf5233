"""`label` keeps its images after any interruption, and the same command resumes the run."""

import resource
import shutil
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.helpers import CLI_COMMAND, list_file_names, write_file, write_test_image
from support.toy_onnx import draw_color_cells, write_color_detector, write_test_video

import yolore
from yolore import YoloreError
from yolore.datasets.images import write_image
from yolore.inference.sources import Frame, MediaSource
from yolore.labelling import journal, writing

COMMAND = [*CLI_COMMAND, "label", "--source", "in", "--classes", "crate"]


def write_source_images(image_count):
    for index in range(image_count):
        write_test_image(f"in/{index:04}.jpg", (32, 32))


def read_files(directory):
    """Map each path under `directory` to its content, or to None for a subdirectory."""
    paths = Path(directory).rglob("*")
    return {path.relative_to(directory): path.read_bytes() if path.is_file() else None for path in paths}


def count_images(directory):
    return len(list(Path(directory).glob("images/*/*")))


def interrupt_call(monkeypatch, owner, name, call_number):
    """Raise `KeyboardInterrupt` in place of call `call_number`, from 1, of the function `name` of `owner`."""
    original = getattr(owner, name)
    calls = []

    def wrapper(*arguments):
        calls.append(None)
        if len(calls) == call_number:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, name, wrapper)


@pytest.mark.parametrize("count", [None, 3])
def test_resume_after_crash_before_any_file_operation_gives_same_dataset(count, monkeypatch):
    video = write_test_video(
        "yard.mp4", [draw_color_cells(red=[(i * i % 7, i)]) | 40 * (i // 2) for i in range(6)]
    )
    run_label = partial(yolore.label, source=video, model=write_color_detector(), count=count, verbose=False)
    snapshots = []

    def wrap_with_snapshot(original):
        def wrapper(*arguments, **options):
            is_running = Path("d", journal.FILE_NAME).exists()
            if is_running and (not snapshots or read_files("d") != read_files(snapshots[-1])):
                snapshots.append(shutil.copytree("d", f"killed{len(snapshots)}/d"))
            return original(*arguments, **options)

        return wrapper

    with monkeypatch.context() as patch:
        for owner, name in (
            (Path, "rename"),
            (Path, "replace"),
            (Path, "unlink"),
            (journal.Journal, "append_record"),
        ):
            patch.setattr(owner, name, wrap_with_snapshot(getattr(owner, name)))
        run_label(out="d")
    assert len(snapshots) > 15 and count_images("d") == (count or 6)
    for directory in snapshots:
        run_label(out=directory)
        assert read_files(directory) == read_files("d"), directory


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_signal_keeps_images_and_same_command_resumes(signal_number):
    write_source_images(300)
    process = subprocess.Popen(COMMAND, stderr=subprocess.PIPE)
    while process.poll() is None and count_images("runs/label") < 10:
        time.sleep(0.001)
    process.send_signal(signal_number)
    process.communicate()
    assert process.returncode and count_images("runs/label") >= 10
    result = yolore.label(source="in", classes=["crate"])
    assert (result.folder, result.images, count_images("runs/label")) == (Path("runs/label"), 300, 300)
    assert not [name for name in list_file_names("runs/label") if name.startswith((".", "label-progress"))]


def test_write_failure_keeps_images():
    write_source_images(40)
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4000, 4000))
    run = subprocess.run(
        [*COMMAND, "--out", "in/d"], capture_output=True, text=True, preexec_fn=limit_file_size
    )
    assert run.returncode == 1 and "run the same command" in run.stderr and "Traceback" not in run.stderr
    assert 5 < count_images("in/d") < 40
    assert yolore.label(source="in", classes=["crate"], out="in/d").images == count_images("in/d") == 40


def mock_camera(monkeypatch, grey_levels):
    """Make every source yield one frame for each of `grey_levels`, and then raise `KeyboardInterrupt`."""

    def read_frames(source, *arguments, **options):
        for index, level in enumerate(grey_levels):
            yield Frame(source.name, index, partial(np.full, (64, 64, 3), level, np.uint8))
        raise KeyboardInterrupt

    monkeypatch.setattr(MediaSource, "read_frames", read_frames)


def test_second_interrupt_keeps_camera_frames_and_resume_does_not_reopen_camera(monkeypatch):
    model = write_color_detector()
    mock_camera(monkeypatch, range(0, 200, 20))
    interrupt_call(monkeypatch, writing, "_format_yolo_labels", 3)
    with pytest.raises(KeyboardInterrupt):
        yolore.label(source=7, model=model, out="d")
    assert count_images("d") == 10
    assert (
        yolore.label(source=7, model=model, out="d").images == len(list(Path("d").glob("labels/*/*"))) == 10
    )


def test_resume_appends_new_camera_frames(monkeypatch):
    model = write_color_detector()
    mock_camera(monkeypatch, [0, 20, 40, None])
    with pytest.raises(TypeError):
        yolore.label(source=7, model=model, out="d")
    earlier_images = {path.name: path.read_bytes() for path in Path("d").glob("images/*/*")}
    mock_camera(monkeypatch, [100, 120])
    with pytest.raises(KeyboardInterrupt):
        yolore.label(source=7, model=model, out="d")
    images = {path.name: path.read_bytes() for path in Path("d").glob("images/*/*")}
    assert (len(earlier_images), len(images)) == (3, 5) and earlier_images.items() <= images.items()
    assert not Path("d", journal.FILE_NAME).exists()


@pytest.fixture
def interrupted_run(monkeypatch):
    write_source_images(10)
    interrupt_call(monkeypatch, writing.DatasetWriter, "write_image", 6)
    with pytest.raises(KeyboardInterrupt):
        yolore.label(source="in", classes=["crate"])
    return Path("runs/label")


def test_interrupt_publishes_partial_dataset_and_resume_completes_it(interrupted_run):
    check_result = yolore.check(data=interrupted_run)
    assert sum(split.images for split in check_result.splits.values()) == 5
    write_image(Path("in/0000.jpg"), draw_color_cells(red=[(1, 1)]))
    assert yolore.label(source="in", classes=["crate"]).images == count_images(interrupted_run) == 11


def test_resume_publishes_images_of_deleted_source(interrupted_run):
    shutil.rmtree("in")
    assert yolore.label(source="in", classes=["crate"], out=interrupted_run).images == 5


def test_resume_rejects_changed_settings_and_edited_labels(interrupted_run):
    with pytest.raises(YoloreError, match="every= is 2, but was 1"):
        yolore.label(source="in", classes=["crate"], every=2, out=interrupted_run)
    write_file(next(interrupted_run.glob("labels/train/*")), "0 0.5 0.5 0.2 0.2\n")
    files = read_files(interrupted_run)
    with pytest.raises(YoloreError, match="labels was edited"):
        yolore.label(source="in", classes=["crate"], out=interrupted_run)
    assert yolore.label(source="in", classes=["crate"]).folder == Path("runs/label2")
    assert read_files(interrupted_run) == files
