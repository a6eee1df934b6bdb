"""The Python examples of the README, of docs/ and of the package's docstrings run."""

import doctest
import re
from importlib import import_module

import pytest

from tests.commands import ROOT
from tests.sources import MODULES

PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYG_SAGE_DATA", str(tmp_path))


@pytest.mark.parametrize("name", [name for name, source in MODULES.items() if ">>> " in source])
def test_docstring_examples_run(name):
    results = doctest.testmod(import_module(name), verbose=False, optionflags=doctest.ELLIPSIS)
    assert results.failed == 0


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page):
    namespace = {"__name__": "example"}
    for number, block in enumerate(PAGES[page], 1):
        exec(compile(block, f"{page}, example {number}", "exec"), namespace)


def test_links_between_pages_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
