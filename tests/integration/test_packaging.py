"""The wheel, and the distribution without PyTorch."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from support.helpers import REPOSITORY_ROOT


def test_the_wheel_contains_every_file_of_the_package():
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path("dist").absolute()]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    source_root = REPOSITORY_ROOT / "src"
    source_paths = [path for path in source_root.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        assert {path.relative_to(source_root).as_posix() for path in source_paths} <= set(wheel.namelist())


def test_the_light_distribution_has_a_subset_of_the_dependencies_and_the_same_script():
    full, light = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        for directory in (REPOSITORY_ROOT, REPOSITORY_ROOT / "light")
    )
    assert set(light["dependencies"]) < set(full["dependencies"])
    assert light["scripts"] == full["scripts"]
