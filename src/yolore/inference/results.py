"""Prediction results, whose attribute and method names match those of Ultralytics."""

import base64
import html
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from PIL import Image

from yolore.datasets.drawing import draw_boxes
from yolore.datasets.images import encode_image, write_image
from yolore.inference.boxes import Boxes
from yolore.inference.summary import PredictSummary
from yolore.structures.samples import Array, Detections
from yolore.utils.files import StrPath, find_unused_path

_MAX_NOTEBOOK_IMAGES = 8


@dataclass(frozen=True, eq=False)
class Result:
    """The detections of one image or frame."""

    path: str
    """The source's path or URL, without credentials. Arrays are named `image0`, `image1` and so on."""
    frame: int
    """The index of the video frame or page. It is 0 for a single image."""
    orig_shape: tuple[int, int]
    """The image's height and width."""
    names: dict[int, str] = field(repr=False)
    """The model's class names, by index."""
    detections: Detections
    read: Callable[[], Array] = field(repr=False)
    speed: dict[str, float] = field(default_factory=dict)
    """Milliseconds for `preprocess`, `inference` and `postprocess`."""
    track_ids: Array | None = None
    """(N,) with tracking. An object's id is -1 until its second detection."""
    time: float | None = None
    """For a frame of a video or live source, the seconds since its first frame."""
    as_numpy: bool = field(default=False, repr=False)
    masks = obb = keypoints = probs = None

    def __len__(self) -> int:
        return len(self.detections)

    def __getitem__(self, index: Any) -> Self:
        """Return a result with the detections that `index` selects."""
        rows = np.atleast_1d(
            np.arange(len(self))[np.asarray(index) if hasattr(index, "__array__") else index]
        )
        track_ids = None if self.track_ids is None else self.track_ids[rows]
        return replace(self, detections=self.detections[rows], track_ids=track_ids)

    def cpu(self) -> Self:
        """Return the result itself, which is always on the CPU."""
        return self

    def numpy(self) -> Self:
        """Return the result with plain NumPy arrays in its `boxes`."""
        return replace(self, as_numpy=True)

    @cached_property
    def _class_indices(self) -> list[int]:
        indices = {name: index for index, name in self.names.items()}
        return [indices[name] for name in self.detections.names]

    @cached_property
    def boxes(self) -> Boxes:
        """The boxes, confidences, class indices and track ids."""
        track_ids = [] if self.track_ids is None else [self.track_ids]
        rows = np.column_stack(
            [self.detections.boxes, *track_ids, self.detections.scores, self._class_indices]
        )
        return Boxes(rows.astype(np.float32), self.orig_shape, self.as_numpy)

    @property
    def orig_img(self) -> Array:
        """The (H, W, 3) BGR image."""
        return self.read()

    def plot(self) -> Array:
        """Return the (H, W, 3) BGR image with the detections drawn on it."""
        detections = self.detections
        classes = list(self.names.values())
        return draw_boxes(
            self.orig_img, detections.boxes, detections.names, classes, detections.scores, self.track_ids
        )

    def save(self, filename: StrPath | None = None) -> str:
        """Write `plot()` to `filename`, and return the path. The default is a new ./results_<name>.jpg."""
        frame_suffix = f"_{self.frame}" if self.frame else ""
        path = (
            Path(filename)
            if filename
            else find_unused_path(Path(f"results_{Path(self.path).stem}{frame_suffix}.jpg"))
        )
        write_image(path, self.plot())
        return str(path)

    def show(self) -> None:
        """Show `plot()` in the notebook, or else in the system's image viewer."""
        if "ipykernel" in sys.modules:
            sys.modules["IPython.display"].display(self)
        else:
            Image.fromarray(self.plot()[..., ::-1]).show(self.path)

    def _repr_jpeg_(self) -> bytes:
        return encode_image(self.plot(), ".jpg")

    def verbose(self) -> str:
        """Return the detection counts by class, such as `2 person, 1 car`."""
        counts = Counter(self.detections.names).most_common()
        return ", ".join(f"{count} {name}" for name, count in counts) or "no detections"

    def _add_track_ids(self, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self.track_ids is not None:
            for entry, track_id in zip(entries, self.track_ids.tolist(), strict=True):
                entry["track_id"] = track_id if track_id >= 0 else None
        return entries

    def summary(self, normalize: bool = False, decimals: int = 5) -> list[dict[str, Any]]:
        """Return each detection's `name`, `class`, `confidence` and `box`, rounded to `decimals` digits.

        With `normalize`, boxes are fractions of the image size.
        """
        boxes = self.detections.boxes
        if normalize:
            boxes = boxes / np.tile(self.orig_shape[::-1], 2)
        entries = [
            {
                "name": name,
                "class": self._class_indices[row],
                "confidence": round(float(self.detections.scores[row]), decimals),
                "box": dict(zip(("x1", "y1", "x2", "y2"), boxes[row].round(decimals).tolist(), strict=True)),
            }
            for row, name in enumerate(self.detections.names)
        ]
        return self._add_track_ids(entries)

    def to_json(self, normalize: bool = False, decimals: int = 5) -> str:
        """Return `summary` for `normalize` and `decimals` as JSON text."""
        return json.dumps(self.summary(normalize, decimals))

    def to_record(self) -> dict[str, Any]:
        """Return this result's object in `detections.jsonl`."""
        detections = self.detections
        rows = zip(
            detections.names,
            detections.scores.round(5).tolist(),
            detections.boxes.round(2).tolist(),
            strict=True,
        )
        entries = [{"name": name, "conf": conf, "xyxy": box} for name, conf, box in rows]
        height, width = self.orig_shape
        return {
            "source": self.path,
            "frame": self.frame,
            **({} if self.time is None else {"time": round(self.time, 6)}),
            "width": width,
            "height": height,
            "detections": self._add_track_ids(entries),
        }


class Results:
    """A lazy sequence of results. Iteration uses constant memory; indexing or `len` caches all results."""

    summary: PredictSummary | None
    """The object that `--json` prints. It is None unless the call wrote files."""

    def __init__(
        self, create_iterator: Callable[[], Iterator[Result]], summary: PredictSummary | None = None
    ) -> None:
        """`create_iterator` is called for each pass over the results. `summary` describes a saved run."""
        self._create_iterator = create_iterator
        self.summary = summary
        self._cached_results: list[Result] | None = None

    def __iter__(self) -> Iterator[Result]:
        # A generator, because `list()` calls `len`, which fills the cache, after it calls `iter`.
        yield from self._create_iterator() if self._cached_results is None else self._cached_results

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy the computed results, without the model."""
        return Results, (partial(iter, self._compute_all()), self.summary)

    def _compute_all(self) -> list[Result]:
        if self._cached_results is None:
            self._cached_results = list(self._create_iterator())
        return self._cached_results

    def __len__(self) -> int:
        return len(self._compute_all())

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        return self._compute_all()[index]

    def _repr_html_(self) -> str:
        """Return the first annotated images as HTML, for a notebook."""
        html_figures = []
        for result in islice(self, _MAX_NOTEBOOK_IMAGES):
            encoded_image = base64.b64encode(result._repr_jpeg_()).decode()
            caption = html.escape(f"{result.path}: {result.verbose()}")
            html_figures.append(
                f'<figure><img src="data:image/jpeg;base64,{encoded_image}" style="max-height: 480px">'
                f"<figcaption>{caption}</figcaption></figure>"
            )
        return "".join(html_figures)
