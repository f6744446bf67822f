"""The manual says what the code does, and its links and named tests exist."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_reference_pages_match_the_code():
    for path, text in runpy.run_path(f"{ROOT}/scripts/reference.py")["pages"]().items():
        assert path.read_text() == text, "run scripts/reference.py"


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_each_guarantee_names_a_test_that_exists():
    page = (ROOT / "docs/concepts/guarantees.md").read_text()
    named = re.findall(r"\[`(test_\w+)`\]\(\.\./\.\./([^)]+)\)", page)
    assert len(named) > 10
    for name, path in named:
        assert f"def {name}(" in (ROOT / path).read_text(), name
