"""The output files of `predict`, which are written incrementally."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from yolore.datasets.coco_results import make_result_entries
from yolore.datasets.images import get_image_size, write_image
from yolore.inference.output_paths import assign_class_directories, assign_output_paths
from yolore.inference.results import Result
from yolore.inference.sources import MediaSource
from yolore.structures.samples import Array, Detections
from yolore.utils.files import atomic_write, write_bytes

if TYPE_CHECKING:
    from yolore.inference.video.writer import FrameSink

DETECTIONS_FILE = "detections.jsonl"
COCO_FILE = "annotations.json"
_ANNOTATED_DIRECTORY = "annotated"
_LABELS_DIRECTORY = "labels"
_FRAMES_DIRECTORY = "frames"
_CROPS_DIRECTORY = "crops"


@dataclass(frozen=True)
class SaveOptions:
    """The files to write in addition to `detections.jsonl`."""

    save_annotated: bool = False
    save_labels: bool = False
    save_coco: bool = False
    save_crops: bool = False

    def list_output_patterns(self) -> list[str]:
        """Return glob patterns for the files of an earlier run that this run would overwrite."""
        patterns = [DETECTIONS_FILE, COCO_FILE, _ANNOTATED_DIRECTORY, _LABELS_DIRECTORY, "contacts.*"]
        if self.save_coco:
            patterns.append(_FRAMES_DIRECTORY)
        if self.save_crops:
            patterns.append(_CROPS_DIRECTORY)
        return patterns


class ResultWriter(ExitStack):
    """A context manager that writes results. Streamed files get their final names on a successful exit."""

    def __init__(
        self,
        output_directory: Path,
        sources: Sequence[MediaSource],
        classes: Sequence[str],
        save_options: SaveOptions,
        frame_stride: int,
    ) -> None:
        """Assign an output path to each source.

        Args:
            output_directory: The parent of all output files.
            sources: The sources of all results that will be written.
            classes: The model's class names, in index order.
            save_options: The files to write in addition to `detections.jsonl`.
            frame_stride: The number of source frames per result, for the duration of an annotated frame.
        """
        super().__init__()
        self.output_directory = output_directory
        self._output_paths = assign_output_paths([source.name for source in sources])
        self.image_count = 0
        self.detection_count = 0
        self._sources = {source.name: source for source in sources}
        self._classes = classes
        self._class_directories = assign_class_directories(classes)
        self._save_options = save_options
        self._frame_stride = frame_stride
        self._video: tuple[str, FrameSink] | None = None
        self._source_stems = {str(path.with_suffix("")).lower() for path in self._output_paths.values()}

    def __enter__(self) -> "ResultWriter":
        temporary_path = self.enter_context(atomic_write(self.output_directory / DETECTIONS_FILE))
        self._detections_file = self.enter_context(temporary_path.open("w", encoding="utf-8"))
        self._video_stack = self.enter_context(ExitStack())
        return self

    def get_annotated_path(self, source_name: str, suffix: str) -> Path:
        """Return the path, ending in `suffix`, of the annotated copy of the source `source_name`."""
        return (
            self.output_directory / _ANNOTATED_DIRECTORY / self._output_paths[source_name].with_suffix(suffix)
        )

    def _get_output_stem(self, source_name: str, frame_index: int) -> Path:
        """Return the relative path, without a suffix, of one image's output files."""
        stem = self._output_paths[source_name].with_suffix("")
        if frame_index == 0 and self._sources[source_name].kind not in ("video", "live"):
            return stem
        stem = stem.with_name(f"{stem.name}_{frame_index:06}")
        while str(stem).lower() in self._source_stems:  # An extracted frame may also be a source.
            stem = stem.with_name(f"{stem.name}_")
        return stem

    def _has_no_file(self, source_name: str, frame_index: int) -> bool:
        source = self._sources[source_name]
        return source.kind in ("video", "live") or source.pixels is not None or frame_index > 0

    def write_result(self, result: Result, duration: float = 0.0) -> None:
        """Write the files of `result`. `duration` is the seconds for which its video displays the frame."""
        self._detections_file.write(json.dumps(result.to_record()) + "\n")
        self.image_count += 1
        self.detection_count += len(result)
        if self._save_options == SaveOptions():
            return
        stem = self._get_output_stem(result.path, result.frame)
        if self._save_options.save_labels:
            self._write_labels(result, stem)
        if self._save_options.save_crops and len(result):
            pixels = result.orig_img
            self._write_crops(result, stem, pixels)
            result = replace(result, read=pixels.view)  # Avoids decoding the image again.
        if self._save_options.save_coco and self._has_no_file(result.path, result.frame):
            write_image(self.output_directory / _FRAMES_DIRECTORY / f"{stem}.jpg", result.orig_img)
        if self._save_options.save_annotated and result.time is not None:
            self._write_video_frame(result, result.time, duration)
        elif self._save_options.save_annotated and self._sources[result.path].kind != "recording":
            suffix = self._output_paths[result.path].suffix
            suffix = suffix if suffix.lower() in (".png", ".jpg", ".jpeg") else ".jpg"
            result.save(self.output_directory / _ANNOTATED_DIRECTORY / f"{stem}{suffix}")

    def _write_labels(self, result: Result, stem: Path) -> None:
        labels_directory = self.output_directory / _LABELS_DIRECTORY
        if self.image_count == 1:
            write_bytes(labels_directory / "classes.txt", "\n".join(self._classes).encode())
        if str(stem).lower() == "classes":
            stem = Path(f"{stem}{self._output_paths[result.path].suffix}")
        boxes = result.boxes.numpy()
        lines = [
            f"{label:.0f} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
            for label, (x, y, width, height) in zip(boxes.cls.tolist(), boxes.xywhn.tolist(), strict=True)
        ]
        write_bytes(labels_directory / f"{stem}.txt", "".join(lines).encode())

    def _write_crops(self, result: Result, stem: Path, pixels: Array) -> None:
        for index, (x1, y1, x2, y2) in enumerate(result.detections.boxes):
            crop = pixels[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)]
            class_directory = self._class_directories[result.detections.names[index]]
            write_image(
                self.output_directory / _CROPS_DIRECTORY / class_directory / f"{stem}_{index}.jpg", crop
            )

    def _write_video_frame(self, result: Result, time: float, duration: float) -> None:
        from yolore.inference.video.writer import write_video

        annotated_image = result.plot()
        if self._video is None or self._video[0] != result.path or result.frame == 0:
            self._video_stack.close()
            path = self.get_annotated_path(result.path, ".mp4")
            sink = self._video_stack.enter_context(write_video(path, get_image_size(annotated_image)))
            self._video = result.path, sink
        _, add_frame = self._video
        add_frame(annotated_image, time, duration * self._frame_stride)

    def _generate_coco_images(self) -> Iterator[dict[str, Any]]:
        for image_id, record in enumerate(read_records(self.output_directory), 1):
            source_name, frame_index = record["source"], record["frame"]
            if self._has_no_file(source_name, frame_index):
                file_name = (
                    f"{_FRAMES_DIRECTORY}/{self._get_output_stem(source_name, frame_index).as_posix()}.jpg"
                )
            else:
                file_name = str(Path(source_name).absolute())
            size = {"width": record["width"], "height": record["height"]}
            yield {"id": image_id, "file_name": file_name, "frame": frame_index, **size}

    def _generate_coco_annotations(self, category_ids: dict[str, int]) -> Iterator[dict[str, Any]]:
        annotation_ids = count(1)
        for image_id, record in enumerate(read_records(self.output_directory), 1):
            for entry in make_result_entries(image_id, parse_detections(record), category_ids):
                *_, width, height = entry["bbox"]
                yield entry | {"id": next(annotation_ids), "area": width * height, "iscrowd": 0}

    def write_coco(self) -> None:
        """Convert `detections.jsonl` to a COCO data set at constant memory, after the `with` block."""
        category_ids = {name: category_id for category_id, name in enumerate(self._classes, 1)}
        with (
            atomic_write(self.output_directory / COCO_FILE) as temporary_path,
            temporary_path.open("w") as file,
        ):
            file.write('{"info": {"description": "model-labelled by yolore"}')
            _write_json_array(
                file,
                "categories",
                ({"id": category_id, "name": name} for name, category_id in category_ids.items()),
            )
            _write_json_array(file, "images", self._generate_coco_images())
            _write_json_array(file, "annotations", self._generate_coco_annotations(category_ids))
            file.write("}")


def _write_json_array(file: IO[str], key: str, entries: Iterable[dict[str, Any]]) -> None:
    file.write(f', "{key}": [')
    for index, entry in enumerate(entries):
        file.write((",\n" if index else "") + json.dumps(entry))
    file.write("]")


def read_records(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the objects of `detections.jsonl` in `directory`."""
    with (directory / DETECTIONS_FILE).open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def parse_detections(record: dict[str, Any]) -> Detections:
    """Return the detections of `record`, an object of `detections.jsonl`."""
    entries = record["detections"]
    return Detections.from_unsorted(
        [entry["xyxy"] for entry in entries],
        [entry["conf"] for entry in entries],
        [entry["name"] for entry in entries],
    )
