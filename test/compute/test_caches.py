"""Numba's cache follows the sources, and no state of it stops a run."""

import os
import shutil
import subprocess
import sys

import pytest

from lidar_detection_py.compute import caches

PROBE = """
from lidar_detection_py import (
    middle,
)
from lidar_detection_py.compute.jit import jit

@jit()
def answer():
    return middle.NUMBER
"""
REPORT = "from lidar_detection_py.probe import answer as a; print(a(), len(a.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    """Return a small copy of the package, whose `probe` compiles in a number two imports away."""
    copy = tmp_path / caches.PACKAGE.name
    for folder in ("compute", "core"):
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(caches.PACKAGE / folder, copy / folder, ignore=unwanted)
    (copy / "__init__.py").touch()
    (copy / "probe.py").write_text(PROBE)
    (copy / "middle.py").write_text("from lidar_detection_py.far import NUMBER\n")
    (copy / "far.py").write_text("NUMBER = 1\n")
    return copy


def run(package, before=""):
    """Return the probe's number, and whether its code came from the cache."""
    environment = os.environ | {"XDG_CACHE_HOME": str(package.parent / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-B", "-c", f"{before}\n{REPORT}"]
    number, hits = subprocess.check_output(command, cwd=package.parent, env=environment).split()
    return int(number), bool(int(hits))


def test_only_an_edit_to_what_is_imported_makes_code_stale(package):
    assert run(package) == (1, False)
    (package / "core/transforms.py").write_text("# not imported by the probe\n")
    assert run(package) == (1, True)
    (package / "far.py").write_text("NUMBER = 2\n")
    assert run(package) == (2, False)
    assert len(list(package.rglob("*.numba"))) == 1


def test_code_runs_with_nowhere_to_keep_it_and_an_old_coverage(package):
    # A file in a folder's place stops even root from writing there.
    (package / "__pycache__").touch()
    (package.parent / "cache").touch()
    (package.parent / "coverage.py").write_text('__version__ = "6.2"\n')
    assert run(package, before="import coverage") == (1, False)


def test_code_runs_on_a_full_disk(package):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(package, before=no_room) == (1, False)
    assert not list((package / "__pycache__").iterdir())


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-9] + bytes(9)]
)
def test_a_damaged_file_is_passed_over_and_mended(tmp_path, damage):
    file = caches.store([tmp_path], "code", b"1", b"the machine code")
    file.write_bytes(damage(file.read_bytes()))
    assert caches.load([tmp_path], "code", b"1") is None
    caches.store([tmp_path], "code", b"1", b"the machine code")
    assert caches.load([tmp_path], "code", b"1") == b"the machine code"


def test_the_next_folder_serves_where_one_cannot_be_written(tmp_path):
    folders = [tmp_path / "blocked", tmp_path / "free"]
    folders[0].touch()
    assert caches.store(folders, "code", b"1", b"text") == tmp_path / "free/code"
    assert caches.load(folders, "code", b"1") == b"text"
    assert caches.load(folders, "code", b"2") is None
