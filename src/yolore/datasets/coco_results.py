"""Result files: detections in COCO's format or in `predict`'s JSON Lines, matched to a data set."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolore.datasets import file_tree
from yolore.datasets.dataset import Dataset
from yolore.datasets.documents import read_json, read_json_lines, translate_parse_errors
from yolore.datasets.readers.coco import index_by_id, normalize_id, read_box, require_pixels
from yolore.datasets.sample_builder import parse_class_name, parse_number
from yolore.datasets.shapes import Box
from yolore.structures import box_arrays
from yolore.structures.class_names import find_respellings, format_class_names
from yolore.structures.samples import Detections, Sample
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError, format_option

CocoId = int | str
_NAME_KEYS = "category_name", "class_name", "name", "label"
_MAX_COMPARED_IMAGES = 200


class _ImageReference(NamedTuple):
    id: str | None
    file: str | None


class _Result(NamedTuple):
    category: str
    """A class name if the file has names, and otherwise a category id."""
    box: Box
    score: float


class _ResultFile(NamedTuple):
    images: dict[_ImageReference, list[_Result]]
    has_names: bool


def get_image_id(sample: Sample) -> CocoId:
    """Return the COCO id of `sample`, or its file stem if it has none."""
    return sample.path.stem if sample.id is None else sample.id


def _get_categories(dataset: Dataset) -> Mapping[CocoId, str]:
    if dataset.categories:
        return dataset.categories
    return dict(enumerate(dataset.classes))


def get_category_ids(dataset: Dataset) -> dict[str, CocoId]:
    """Map each class of `dataset` to its id in the label files, or else to its index in the class list."""
    ids: dict[str, CocoId] = {}
    for id, name in _get_categories(dataset).items():
        ids.setdefault(name, id)
    return ids


def make_result_entries(
    image_id: CocoId, detections: Detections, category_ids: Mapping[str, CocoId]
) -> list[dict[str, Any]]:
    """Return the COCO result entries for the `detections` in the image `image_id`.

    `category_ids` maps class names to ids. Detections of other classes are omitted.
    """
    rows = zip(
        box_arrays.to_ltwh(detections.boxes).tolist(),
        detections.scores.tolist(),
        detections.names,
        strict=True,
    )
    return [
        {"image_id": image_id, "category_id": category_ids[name], "bbox": box, "score": score}
        for box, score, name in rows
        if name in category_ids
    ]


def _parse_coco(path: Path) -> _ResultFile:
    content = read_json(path)
    names = {}
    files = {}
    entries = content
    if isinstance(content, dict):
        entries = content["annotations"]
        names = {
            key: category["name"]
            for key, category in index_by_id(content.get("categories", []), "categories", path).items()
        }
        files = {
            key: image.get("file_name")
            for key, image in index_by_id(content.get("images", []), "images", path).items()
        }
    name_key = None
    if entries and not names:
        name_key = next((key for key in _NAME_KEYS if isinstance(entries[0].get(key), str)), None)
    images = defaultdict(list)
    for index, entry in enumerate(entries):
        location = f"{path}: [{index}]"
        category = entry[name_key] if name_key else normalize_id(entry["category_id"])
        if names and category not in names:
            raise YoloreError(f"{location}: category_id {category} is not among its categories")
        id = None if "file_name" in entry and "image_id" not in entry else normalize_id(entry["image_id"])
        result = _Result(
            names.get(category, category), read_box(entry, location), parse_number(entry["score"], location)
        )
        images[id, entry.get("file_name") or files.get(id or "")].append(result)
    references = {_ImageReference(*key): results for key, results in images.items()}
    return _ResultFile(references, has_names=bool(names or name_key))


def _parse_predict_output(path: Path) -> _ResultFile:
    images = defaultdict(list)
    for line, record in read_json_lines(path):
        location = f"{path}:{line}"
        for row in record["detections"]:
            x1, y1, x2, y2 = (parse_number(value, location) for value in row["xyxy"])
            result = _Result(row["name"], (x1, y1, x2, y2), parse_number(row["conf"], location))
            images[_ImageReference(None, record["source"])].append(result)
    return _ResultFile(images, has_names=True)


class _SampleLookup:
    """Finds the sample that a result refers to: by file name if it has one, and otherwise by id."""

    def __init__(self, dataset: Dataset, evaluated_samples: Sequence[Sample]) -> None:
        self._dataset = dataset
        self._evaluated_samples = set(evaluated_samples)
        self._samples_by_id: dict[str, list[Sample]] = defaultdict(list)
        self._samples_by_stem: dict[str, list[Sample]] = defaultdict(list)
        for sample in dict.fromkeys([*evaluated_samples, *dataset.get_split("all")]):
            self._samples_by_id[normalize_id(get_image_id(sample))].append(sample)
            stem = file_tree.normalize_file_name(sample.path.stem)
            self._samples_by_stem[stem].append(sample)
            if stem.isdecimal() and stem != str(int(stem)):  # Tools write the stem `000012` as the id 12.
                self._samples_by_stem[str(int(stem))].append(sample)

    def _find_by_file(self, stated_path: str) -> list[Sample]:
        """Return the samples with the stem of `stated_path` that share the longest path suffix with it."""
        parts = [
            file_tree.normalize_file_name(part) for part in reversed(file_tree.split_stated_path(stated_path))
        ]
        name = parts[0]
        candidates = self._samples_by_stem.get(name.rpartition(".")[0]) or self._samples_by_stem.get(name, [])

        def count_common_suffix(sample: Sample) -> int:
            return file_tree.count_common_prefix(
                parts, map(file_tree.normalize_file_name, reversed(sample.path.parts))
            )

        max_length = max(map(count_common_suffix, candidates), default=0)
        return [sample for sample in candidates if count_common_suffix(sample) == max_length]

    def find_sample(self, image: _ImageReference) -> Sample | None:
        """Return the sample for `image`, or None. Raises `YoloreError` if several evaluated samples match."""
        if image.file:
            candidates = self._find_by_file(image.file)
        elif image.id in self._samples_by_id:
            candidates = self._samples_by_id[image.id]
        elif image.id and (self._dataset.format != "coco" or not image.id.isdecimal()):
            candidates = self._find_by_file(image.id)
        else:
            return None
        evaluated = [sample for sample in candidates if sample in self._evaluated_samples]
        if len(evaluated) > 1:
            raise YoloreError(
                f"{self._dataset.path}: {evaluated[0].path} and {evaluated[1].path} share an id or a name, "
                f"so select one split with {format_option('split')}"
            )
        return next(iter(evaluated or candidates), None)


def _list_numberings(dataset: Dataset, prefer_one_based: bool) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the description and id-to-name mapping of each candidate numbering, most likely first."""
    names_by_id = {normalize_id(id): name for id, name in _get_categories(dataset).items()}
    one_based = (
        "count the classes from 1",
        {str(index): name for index, name in enumerate(names_by_id.values(), 1)},
    )
    if dataset.format == "coco":
        yield "are those of the labels", names_by_id
    if prefer_one_based:
        yield one_based
    yield "count the classes from 0", {str(index): name for index, name in enumerate(names_by_id.values())}
    yield one_based


def _match_results_to_objects(results: Mapping[Sample, Sequence[_Result]]) -> Iterator[tuple[str, str]]:
    """Yield the category of the highest-scoring matching result and the true class, for some objects."""
    for sample, image_results in list(results.items())[:_MAX_COMPARED_IMAGES]:
        if image_results and len(sample.objects):
            ious = box_arrays.compute_iou(
                sample.objects["box"][:, None], np.array([result.box for result in image_results])
            )
            match_scores = np.where(ious >= 0.5, [result.score for result in image_results], -np.inf)
            for name, row in zip(sample.objects["name"], match_scores, strict=True):
                if np.isfinite(row.max()):
                    yield image_results[row.argmax()].category, name


def _resolve_category_names(
    path: Path, results: Mapping[Sample, Sequence[_Result]], dataset: Dataset, has_file_names: bool
) -> dict[str, str]:
    """Map the category ids in `results` to the class names of `dataset`.

    Ultralytics writes a `file_name` into each result and numbers classes from 1, so `has_file_names` makes
    that numbering the preferred one.
    """
    used_ids = {result.category for image_results in results.values() for result in image_results}
    numberings = dict(_list_numberings(dataset, prefer_one_based=has_file_names))
    expected = next(iter(numberings))
    if (
        used_ids
        and used_ids.isdisjoint(numberings[expected])
        and not any(id.lstrip("-").isdecimal() for id in used_ids)
    ):
        return {name: name for name in used_ids}  # The ids are class names.
    candidates = [numbering for numbering, names in numberings.items() if used_ids <= names.keys()]
    if not candidates or (dataset.format == "coco" and expected not in candidates and not has_file_names):
        unknown_id = min(used_ids - numberings[expected].keys())
        raise YoloreError(
            f"{path}: {dataset.path} has no category {unknown_id}; add `categories` with the names"
        )
    selected = candidates[0]
    if any(
        numberings[numbering][id] != numberings[selected][id] for numbering in candidates for id in used_ids
    ):
        pairs = list(_match_results_to_objects(results))
        agreement = {
            numbering: sum(numberings[numbering][id] == name for id, name in pairs)
            for numbering in candidates
        }
        best = max(candidates, key=lambda numbering: agreement[numbering])
        if agreement[best] > 2 * agreement[selected] + 2:
            raise YoloreError(
                f"{path}: its category ids have an offset: they fit the labels if they {best}, "
                f"and not if they {selected}. Give each result a `category_name`"
            )
    if selected != next(_list_numberings(dataset, prefer_one_based=False))[0]:
        warn(f"{path}: its category ids are assumed to {selected}")
    return numberings[selected]


def read_results(path: Path, dataset: Dataset, samples: Sequence[Sample]) -> list[Detections]:
    """Read the result file `path`, and return the detections for each of `samples` of `dataset`.

    Classes are matched by name if the file has names, and otherwise by category id. Raises `YoloreError` if
    the file is malformed, or if its images or classes do not match `dataset`.
    """
    with translate_parse_errors("COCO results", path):
        result_file = _parse_predict_output(path) if path.suffix.lower() == ".jsonl" else _parse_coco(path)
        require_pixels(
            [result.box for image_results in result_file.images.values() for result in image_results], path
        )
        lookup = _SampleLookup(dataset, samples)
        results: dict[Sample, list[_Result]] = defaultdict(list)
        unknown_images = []
        for image, image_results in result_file.images.items():
            if sample := lookup.find_sample(image):
                results[sample] += image_results
            else:
                unknown_images.append(image)
    if unknown_images:
        message = f"{path}: {dataset.path} has no image {unknown_images[0].file or unknown_images[0].id}"
        if not results or not unknown_images[0].file:
            raise YoloreError(message)
        warn(f"{message}; the results for {len(unknown_images):,} such images are not scored")

    if result_file.has_names:
        categories = dict.fromkeys(
            result.category for image_results in results.values() for result in image_results
        )
        names = {name: parse_class_name(name, str(path)) for name in categories}
    else:
        names = _resolve_category_names(
            path, results, dataset, any(image.file for image in result_file.images)
        )
    spellings = find_respellings(names.values(), dataset.classes)
    names = {category: spellings.get(name, name) for category, name in names.items()}
    if unknown_classes := [name for name in dict.fromkeys(names.values()) if name not in dataset.classes]:
        if result_file.has_names and len(unknown_classes) == len(set(names.values())):
            raise YoloreError(
                f"{path}: none of its classes ({format_class_names(unknown_classes)}) is among those of "
                f"{dataset.path} ({format_class_names(dataset.classes)}); see {format_option('rename')}"
            )
        warn(f"Only in {path}, and not scored: {format_class_names(unknown_classes)}")

    detections = []
    for sample in samples:
        image_results = results.get(sample, [])
        boxes = [result.box for result in image_results]
        scores = [result.score for result in image_results]
        detections.append(
            Detections.from_unsorted(boxes, scores, [names[result.category] for result in image_results])
        )
    return detections
