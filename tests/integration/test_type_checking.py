"""A type checker sees the keywords of the commands and the fields of their results."""

import re
import subprocess
import sys

from support.helpers import REPOSITORY_ROOT, write_file

# A line that must be rejected ends in the expected error code. All other lines must be accepted.
PROGRAM = """\
from pathlib import Path
from typing import assert_type

import yolore

model = yolore.load("best.pt")
run = yolore.extend(model=model, data="new", old_data=[Path("old")], epochs=3)
run = model.extend("new", old_data="old", keep=["car"])
run = model.extend(data="new", max_drop=2)
assert run.metrics and run.old_scene_recall
assert_type(run.model, yolore.Model)
assert_type(run.metrics.map50, float)
assert_type(run.metrics.classes["car"].ap50, float)
assert_type(run.old_scene_recall.recall, float)
assert_type(model.val("old").map50, float)
assert_type(model.train("new", lr0=0.01).notes, list[str])
assert_type(model.distill("photos", model="yolox-nano").speedup, float)
assert_type(model.export(int8=True, data="old").model, Path)
assert_type(model.predict("a.jpg", conf=0.4)[0].path, str)
assert_type(model("a.jpg", conf=0.4)[0].path, str)
assert_type(yolore.check(data="old").splits["val"].images, int)
assert_type(yolore.label(source="a.mp4").boxes, int)
assert_type(yolore.scenario(data="old", tasks="3p2").results[0].method, str)
assert_type(yolore.demo().folder, Path)
print(run["model"])

yolore.extend(model=model, data="new", olddata="old")  # call-arg
model.extend("new", olddata="old")  # call-arg
model.extend("new", model="other.pt")  # call-arg
model("a.jpg", confidence=0.4)  # call-arg
model.extend("new", epochs="3")  # arg-type
yolore.train(data="new", optimizer="adam")  # arg-type
run.metrics.map5O  # attr-defined
run.metric  # attr-defined
yolore.extnd  # attr-defined
"""
# Without third-party packages, and with no check of yolore's function bodies, mypy takes a few seconds.
MYPY_CONFIG = f"""\
[mypy]
mypy_path = {REPOSITORY_ROOT / "src"}
no_site_packages = True
ignore_missing_imports = True

[mypy-yolore.*]
ignore_errors = True
"""


def test_mypy_rejects_exactly_the_misspelt_keywords_and_result_fields():
    write_file("mypy.ini", MYPY_CONFIG)
    command = [sys.executable, "-m", "mypy", "--config-file", "mypy.ini", write_file("program.py", PROGRAM)]
    process = subprocess.run(command, capture_output=True, text=True)
    errors = re.findall(r"^program\.py:(\d+): error: .*\[([a-z-]+)\]$", process.stdout, re.M)
    expected_errors = [
        (str(line_number), line.partition("  # ")[2])
        for line_number, line in enumerate(PROGRAM.splitlines(), 1)
        if "  # " in line
    ]
    assert errors == expected_errors, process.stdout + process.stderr
