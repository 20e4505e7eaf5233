"""Peak memory of `label` against video length, and the recall of `check --model` on removed labels.

python benchmarks/labelling.py memory
python benchmarks/labelling.py findings [MODEL]

Without MODEL, the VOC checkpoint is first extended on the incomplete labels, which takes several minutes.
"""

import json
import random
import sys
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from common import WORK_DIRECTORY, extract_dataset, get_voc_checkpoint, print_header, print_row, run_yolore

from yolore.structures.box_arrays import compute_iou

REMOVED_BOX_COUNT = 30
REVIEWED_FINDING_COUNT = 60


def write_panning_video(frame_count: int) -> Path:
    """Write a video of `frame_count` frames that pans slowly across the images of `cards`."""
    image_paths = extract_dataset("cards").glob("*/*.JPG")
    panorama = np.hstack([cv2.resize(cv2.imread(str(path)), (320, 240)) for path in image_paths])
    video_path = WORK_DIRECTORY / f"{frame_count}.mp4"
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (320, 240))
    for frame_index in range(frame_count):
        left = 4 * frame_index % (panorama.shape[1] - 320)
        writer.write(panorama[:, left : left + 320].copy())
    writer.release()
    return video_path


def measure_memory() -> None:
    print_header("label", "Frames", "Images", "Seconds", "Peak MB")
    video_paths = {frame_count: write_panning_video(frame_count) for frame_count in (1000, 10_000)}
    model_options = {"model": get_voc_checkpoint(), "imgsz": 64}
    cases = {"no model": {}, "--model": model_options, "--model --count 200": model_options | {"count": 200}}
    for name, options in cases.items():
        for frame_count, video_path in video_paths.items():
            process = run_yolore("label", source=video_path, json=True, **options)
            image_count = json.loads(process.stdout)["images"]
            print_row(
                name, frame_count, image_count, round(process.wall_seconds), round(process.peak_megabytes)
            )


def remove_boxes(data_directory: Path, seed: int = 0) -> list[tuple[str, list[float]]]:
    """Remove boxes, drawn with `seed`, from the VOC labels in `data_directory`.

    Returns the image path, without its suffix, and the corners of each removed box.
    """
    documents = {path: ElementTree.parse(path) for path in sorted(data_directory.rglob("*.xml"))}
    objects = [(path, element) for path, tree in documents.items() for element in tree.findall("object")]
    removed_boxes = []
    for path, element in random.Random(seed).sample(objects, REMOVED_BOX_COUNT):
        corners = [float(element.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")]
        removed_boxes.append((str(path.with_suffix("")), corners))
        documents[path].getroot().remove(element)
        documents[path].write(path)
    return removed_boxes


def measure_finding_recall(model: str | Path | None = None) -> None:
    """Count the removed boxes among the top findings of `model`, by default a newly extended one."""
    data_directory = extract_dataset("cards")
    removed_boxes = remove_boxes(data_directory)
    if model is None:
        process = run_yolore("extend", model=get_voc_checkpoint(), data=data_directory, json=True)
        model = WORK_DIRECTORY / json.loads(process.stdout)["model"]
    process = run_yolore("check", data=data_directory, model=Path(model).absolute(), json=True)
    findings = json.loads(process.stdout)["findings"]
    recovered_count = sum(
        any(
            str(Path(finding["file"]).with_suffix("")) == image_path
            and compute_iou(np.array(finding["xyxy"]), np.array(corners)) >= 0.5
            for finding in findings[:REVIEWED_FINDING_COUNT]
        )
        for image_path, corners in removed_boxes
    )
    print_header("Boxes removed", f"Among the first {REVIEWED_FINDING_COUNT} findings", "Findings", "Seconds")
    print_row(REMOVED_BOX_COUNT, recovered_count, len(findings), process.wall_seconds)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["memory"], ["findings"]):
        sys.exit(__doc__)
    {"memory": measure_memory, "findings": measure_finding_recall}[sys.argv[1]](*sys.argv[2:])
