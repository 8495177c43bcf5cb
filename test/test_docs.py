import re
from pathlib import Path

import pytest
import write_reference
import write_settings

ROOT = Path(__file__).parents[1]


def test_the_librarys_examples_run():
    pytest.importorskip("onnxruntime")
    names = {}
    for example in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL
    ):
        exec(example, names)
    assert names["estimate"].ok
    assert names["fit"].converged


def test_the_examples_of_obstacles_run():
    names = {}
    page = (ROOT / "docs/obstacles.md").read_text()
    alone, with_model = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(alone, names)
    assert names["found"].ground.height == pytest.approx(1.8, abs=0.05)
    pytest.importorskip("onnxruntime")
    exec(with_model, names)
    assert 0 < len(names["others"]) < len(names["found"])


def test_the_python_reference_is_current():
    written = write_reference.PAGE.read_text(encoding="utf-8")
    assert written == write_reference.page(), "run tools/write_reference.py"


def test_every_parameter_says_when_to_change_it():
    for config in write_settings.NODES.values():
        assert [name for name, about in config.about().items() if not about.when] == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            assert not heading or f"# {heading}" in re.sub(
                r"(?<=\w) ", "-", target.read_text().lower()
            )
