"""Characterization tests: each command's flags, JSON keys, files, resolved settings and seeded weights.

The expected values are in `pinned/`. After a deliberate change, record them again and review the diff:

    YOLORE_RECORD_PINS=1 scripts/test tests/integration/test_pinned_behaviour.py

CPUs round differently, so losses and weight changes are compared within a tolerance. To compare two commits
bit for bit on one machine, set `YOLORE_WEIGHT_DIGESTS` to a different path for each, and diff the two files.
"""

import csv
import hashlib
import io
import json
import os
import re
from contextlib import chdir, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from safetensors.numpy import load_file

from yolore.cli import main

PIN_DIRECTORY = Path(__file__).parent / "pinned"
RELATIVE_TOLERANCE = 0.15
COMMANDS = ["check", "demo", "distill", "export", "extend", "label", "predict", "scenario", "train", "val"]
CLASS_COLORS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220), "white": (240, 240, 240)}

# By default the validation interval depends on timings, and the precision on the CPU.
TRAINING_FLAGS = "--epochs 2 --device cpu --precision fp32 --val-every 0"
# `@NAME` is the output directory of the run NAME. `--max-drop 100` keeps rounding from deciding a rollback.
TRAINING_RUNS = {
    "initial-yolov8": "train --model yolov8n --imgsz 64 --data old --lr0 1e-12",
    "initial-yolox": "train --model yolox-nano --imgsz 64 --data old --lr0 1e-12",
    "train-muon": "train --model yolov8n --imgsz 64 --data old",
    "train-sgd": "train --model yolov8n --imgsz 64 --data old --optimizer sgd",
    "train-adamw": "train --model yolov8n --imgsz 64 --data old --optimizer adamw",
    "train-yolox-muon": "train --model yolox-nano --imgsz 64 --data old",
    "train-yolox-sgd": "train --model yolox-nano --imgsz 64 --data old --optimizer sgd",
    "extend-default": "extend --model @train-muon --data blue --old-data old",
    "extend-without-old-data": "extend --model @train-muon --data blue",
    "extend-without-val-split": "extend --model @train-muon --data unsplit --old-data old",
    "extend-shared-branch": (
        "extend --model @extend-default --data white --old-data @extend-default/memory --max-drop 100"
    ),
    "extend-update": "extend --model @train-muon --data red --old-data old --max-drop 100",
    **{
        f"extend-{method}": f"extend --model @train-muon --data blue --old-data old --method {method}"
        for method in ("frozen", "hybrid", "yolo-lwf", "lwf", "erd", "rclpod", "finetune")
    },
    "extend-hybrid-unlabelled": (
        "extend --model @train-muon --data blue --old-data old/images/train --method hybrid"
    ),
    "distill-dense": "distill --teacher @train-muon --model @initial-yolox --data old --control",
    "distill-offline": "distill --teacher @train-muon --model @initial-yolov8 --data old --offline",
    "distill-yolox-kd": (
        "distill --teacher @train-yolox-muon --model @initial-yolox --data old --method yolox-kd"
    ),
    "scenario": (
        "scenario --model @initial-yolov8 --data old --tasks 1p1 --memory 4 "
        "--methods joint finetune yolo-lwf+ocdm hybrid+ocdm"
    ),
}
INITIAL_RUNS = {"yolov8n": "@initial-yolov8", "yolox-nano": "@initial-yolox"}
"""These runs' learning rate is so low that they keep the seeded initial weights of each architecture."""
OTHER_RUNS = {
    "val": "val --model @train-muon --data old --device cpu",
    "predict": "predict --model @train-muon --source old/images/val --device cpu --save-txt --save-coco",
    "check": "check --data old",
    "label": "label --source old/images/val --classes red green",
    "export": "export --model @train-muon --out runs/export/model.pt",
}


def write_dataset(directory, classes, seed, splits=("train", "val")):
    """Write 64 px images of noise, each with a colored rectangle for each of `classes`."""
    rng = np.random.default_rng(seed)
    for split in splits:
        for kind in "images", "labels":
            (directory / kind / split).mkdir(parents=True)
        for index in range(4 if split == "val" else 16):
            pixels, rows = rng.integers(80, 140, (64, 64, 3), dtype=np.uint8), []
            for class_index, name in enumerate(classes):
                width, height = rng.integers(14, 26, 2)
                x, y = 32 * class_index + rng.integers(1, 6), rng.integers(1, 36)
                pixels[y : y + height, x : x + width] = CLASS_COLORS[name]
                box = np.array([x + width / 2, y + height / 2, width, height]) / 64
                rows.append(" ".join(map(str, [class_index, *box])))
            Image.fromarray(pixels).save(directory / "images" / split / f"{index}.png")
            (directory / "labels" / split / f"{index}.txt").write_text("\n".join(rows))
    settings = {split: f"images/{split}" for split in splits} | {"names": classes}
    (directory / "data.yaml").write_text(json.dumps(settings))


@pytest.fixture(scope="module")
def run_command(tmp_path_factory):
    """A function that runs a named command once, and returns its output directory and its JSON result."""
    root = tmp_path_factory.mktemp("pinned")
    write_dataset(root / "old", ["red", "green"], seed=0)
    for seed, name in enumerate(["red", "blue", "white"], 1):
        write_dataset(root / name, [name], seed)
    write_dataset(root / "unsplit", ["blue"], seed=4, splits=["train"])

    @cache
    def run(name):
        line = f"{TRAINING_RUNS[name]} {TRAINING_FLAGS}" if name in TRAINING_RUNS else OTHER_RUNS[name]
        for dependency in re.findall(r"@([\w-]+)", line):
            run(dependency)
        line += "" if "--out" in line else f" --out @{name}"
        with chdir(root), redirect_stdout(io.StringIO()) as stdout:
            assert main([*line.replace("@", "runs/").split(), "--json"]) == 0
        return root / "runs" / name, json.loads(stdout.getvalue())

    return run


def check_pins(name, exact, approximate=None):
    """Compare the dictionaries `exact` and `approximate` with the file for `name`, or record them in it."""
    path = PIN_DIRECTORY / f"{name}.json"
    approximate = {key: float(f"{value:.3g}") for key, value in (approximate or {}).items()}
    if os.environ.get("YOLORE_RECORD_PINS"):
        pins = exact | ({"approximate": approximate} if approximate else {})
        path.write_text(json.dumps(pins, indent=1, sort_keys=True) + "\n")
    expected = json.loads(path.read_text())
    expected_approximate = expected.pop("approximate", {})
    assert exact == expected
    assert approximate == pytest.approx(expected_approximate, rel=RELATIVE_TOLERANCE, abs=1e-3)


def list_key_paths(value, prefix=""):
    """The dotted path of every key in the JSON `value`, with `[]` for the items of a list."""
    if isinstance(value, list):
        return sorted({path for item in value for path in list_key_paths(item, f"{prefix}[]")})
    if not isinstance(value, dict):
        return []
    paths = [list_key_paths(item, f"{prefix}.{key}") or [f"{prefix}.{key}"] for key, item in value.items()]
    return sorted(path for group in paths for path in group)


def find_files(directory, pattern):
    """The files under `directory` that match `pattern`, by their relative paths."""
    paths = sorted(path for path in directory.rglob(pattern) if path.is_file())
    return {path.relative_to(directory).as_posix(): path for path in paths}


def list_file_patterns(directory):
    """The relative paths of the files under `directory`, with `N` for a file's number or hash."""
    return sorted({re.sub(r"\b[0-9a-f]*\d[0-9a-f]*\b", "N", name) for name in find_files(directory, "*")})


def measure_weight_change(weights, initial_weights):
    """The L2 norm of the change from `initial_weights` to `weights`, over all convolution kernels.

    A branch holds copies of layers under other names, so a kernel is compared with the nearest initial one.
    """
    squared_distance = 0.0
    for kernel in weights.values():
        if kernel.ndim == 4:
            candidates = [initial for initial in initial_weights.values() if initial.shape == kernel.shape]
            squared_distance += min((np.square(kernel - initial).sum() for initial in candidates), default=0)
    return squared_distance**0.5


def write_weight_digests(path, run_name, model_files):
    """Add the SHA-256 digest of the tensors in each of `model_files` to the JSON file at `path`."""
    with FileLock(f"{path}.lock"):
        digests = json.loads(path.read_text()) if path.exists() else {}
        for name, file in model_files.items():
            tensors = b"".join(tensor.tobytes() for _, tensor in sorted(load_file(file).items()))
            digests[f"{run_name}/{name}"] = hashlib.sha256(tensors).hexdigest()
        path.write_text(json.dumps(digests, indent=1, sort_keys=True) + "\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_flags_and_defaults_match_pins(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    help_text = re.sub(r"\x1b\[[0-9;]*m", "", capsys.readouterr().out)
    defaults = {}
    for entry in re.split(r"^[│ ] (?=--\w)", help_text, flags=re.MULTILINE)[1:]:
        words = entry.replace("│", " ").split()
        defaults[words[0]] = re.findall(r"\((default: .*?|required)\)", " ".join(words))[-1]
    assert "--json" in defaults
    check_pins(f"flags-{command}", defaults)


@pytest.mark.parametrize("name", OTHER_RUNS)
def test_json_keys_and_files_match_pins(name, run_command):
    directory, result = run_command(name)
    check_pins(name, {"json_keys": list_key_paths(result), "files": list_file_patterns(directory)})


@pytest.mark.parametrize("name", [name for name in TRAINING_RUNS if not name.startswith("initial")])
def test_training_run_matches_pins(name, run_command):
    directory, result = run_command(name)
    model_files = find_files(directory, "model.safetensors")
    if digest_path := os.environ.get("YOLORE_WEIGHT_DIGESTS"):
        write_weight_digests(Path(digest_path), name, model_files)

    # The list of unlabelled candidates depends on comparisons between scores that are almost equal.
    if "to_label" in result:
        result = result | {"to_label": []}
    (directory / "to-label.csv").unlink(missing_ok=True)

    settings = json.loads((directory / "settings.json").read_text().replace(str(directory.parents[1]), ""))
    exact = {
        "json_keys": list_key_paths(result),
        "files": list_file_patterns(directory),
        "settings": settings,
    }
    for file_name, path in find_files(directory, "recipe.json").items():
        exact[file_name] = json.loads(path.read_text(), parse_float=lambda text: float(f"{float(text):.9g}"))

    approximate = {}
    for file_name, path in find_files(directory, "results.csv").items():
        first_row = next(csv.DictReader(path.read_text().splitlines()))
        columns = list(first_row)
        exact[file_name] = ",".join(columns)
        loss_columns = columns[1 : columns.index("lr")] if "lr" in columns else []
        approximate |= {f"{file_name} {column}": float(first_row[column]) for column in loss_columns}

    model = re.search(r"--model (\S+)", TRAINING_RUNS[name])[1]
    initial_directory, _ = run_command(INITIAL_RUNS.get(model, model).removeprefix("@"))
    initial_weights = load_file(initial_directory / "model.safetensors")
    for file_name, path in model_files.items():
        approximate[f"{file_name} change"] = measure_weight_change(load_file(path), initial_weights)
    check_pins(name, exact, approximate)
