"""The main job from an installed package, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytest.importorskip("pip")


def files_in(folder):
    return {
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def test_a_wheel_from_a_git_url_runs_where_it_cannot_write(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "out", "build", "*.egg-info", "__pycache__"),
    )
    for words in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
        subprocess.check_output(
            ["git", "-c", "user.name=test", "-c", "user.email=", *words], cwd=source
        )
    pip, options = (
        [sys.executable, "-m", "pip"],
        ["--no-deps", "--no-index", "--no-build-isolation"],
    )
    subprocess.check_output([*pip, "wheel", *options, f"git+{source.as_uri()}"], cwd=tmp_path)
    subprocess.check_output(
        [*pip, "install", *options, "--no-compile", "--target", site, *tmp_path.glob("*.whl")]
    )
    package = site / "lidar_detection_py"
    assert files_in(package) == files_in(source / "lidar_detection_py")

    # A file in the cache folder's place stops even root from writing there.
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    environment = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-m", "lidar_detection_py.cli", "demo", "--scans", "3"]
    assert "3 poses, 0 missing" in subprocess.check_output(
        command, cwd=tmp_path, env=environment, text=True
    )
    assert list((tmp_path / "cache").rglob("*.numba"))
