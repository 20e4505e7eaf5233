"""Wall time of each command through the command line and the Python API, on a small or a large input.

python benchmarks/commands.py [--models yolov8 yolox] [--large]
"""

import contextlib
import time

import cv2
import numpy as np
from common import (
    WORK_DIRECTORY,
    extract_dataset,
    get_reference_directory,
    get_voc_checkpoint,
    make_parser,
    print_header,
    print_row,
    run_yolore,
)

import yolore

STUDENT_BY_FAMILY = {"yolov8": "yolov8n", "yolox": "yolox-nano"}


def prepare_cases(family: str, is_large: bool) -> dict[str, tuple[str, dict[str, object]]]:
    """Write the inputs for `family`, large if `is_large`. Returns each case's command and options."""
    model, student = WORK_DIRECTORY / f"{family}.safetensors", STUDENT_BY_FAMILY[family]
    if family == "yolov8":
        yolore.load(get_voc_checkpoint()).save(model)
    else:
        yolore.load(get_reference_directory() / "oracles" / "yolox-nano-swdd.pth", ["person", "car"]).save(
            model
        )
    image_paths = sorted((extract_dataset("aquarium") / "train" / "images").iterdir())
    video_path, wide_image_path = WORK_DIRECTORY / "clip.mp4", WORK_DIRECTORY / "wide.png"
    writer = cv2.VideoWriter(video_path, cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 360))
    for path in image_paths[: 400 if is_large else 40]:
        writer.write(cv2.resize(cv2.imread(path), (640, 360)))
    writer.release()
    wide_image = np.hstack([cv2.imread(image_paths[0])] * 8)
    cv2.imwrite(wide_image_path, cv2.resize(wide_image, (4168, 5000 if is_large else 500)))
    image_source = image_paths[0].parent if is_large else image_paths[0]
    training = {
        "data": extract_dataset("cards"),
        "epochs": 1,
        "imgsz": 320,
        "fraction": 1 if is_large else 0.1,
    }
    return {
        "train": ("train", {"model": student, **training}),
        "extend": ("extend", {"model": model, **training}),
        "distill": ("distill", {"teacher": model, "model": student, **training}),
        "val": ("val", {"model": model, "data": extract_dataset("voc07-320" if is_large else "coco-tiny")}),
        "predict, images": ("predict", {"model": model, "source": image_source, "json": True}),
        "predict, video": ("predict", {"model": model, "source": video_path, "save": True}),
        "predict, tiles": ("predict", {"model": model, "source": wide_image_path, "tile": 500, "json": True}),
        "check": ("check", {"data": extract_dataset("voc07-320" if is_large else "cards")}),
    } | ({} if is_large else {"export": ("export", {"model": model})})


def time_api_call(command: str, options: dict[str, object]) -> float:
    """Return the seconds that the function `command` takes with `options` in this process."""
    function = getattr(yolore, command)
    with contextlib.chdir(WORK_DIRECTORY), contextlib.redirect_stdout(None), contextlib.redirect_stderr(None):
        start_time = time.perf_counter()
        function(**options)
        return time.perf_counter() - start_time


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=STUDENT_BY_FAMILY, default=list(STUDENT_BY_FAMILY))
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    print_header("Case", "Family", "CLI", "API")
    for family in arguments.models:
        for name, (command, options) in prepare_cases(family, arguments.large).items():
            print_row(
                name, family, run_yolore(command, **options).wall_seconds, time_api_call(command, options)
            )


if __name__ == "__main__":
    main()
