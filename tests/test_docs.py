"""The manual says what the code does, and its links and named tests exist."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LISTING = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
TRACKED = [ROOT / name for name in LISTING.split("\0") if (ROOT / name).is_file()]
PAGES = sorted({*(ROOT / "docs").rglob("*.md"), *(it for it in TRACKED if it.suffix == ".md")})
# A release printed these paths, or wrote them into settings files. Each points to its new page.
MOVED = {ROOT / "docs/settings.md", ROOT / "docs/switching.md"}


def test_the_reference_pages_match_the_code():
    for path, text in runpy.run_path(f"{ROOT}/scripts/reference.py")["pages"]().items():
        assert path.read_text() == text, "run scripts/reference.py"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def exists(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [it for it in links(page) if not exists(*it)] == []


def test_every_page_that_any_file_names_exists():
    named = {
        (file, ROOT / path, anchor)
        for file in TRACKED
        for path, anchor in re.findall(
            r"\b(docs/[\w/-]+\.md|benchmarks/[\w/-]+\.md)(?:#([\w-]+))?",
            file.read_text(errors="replace"),
        )
    }
    assert {".py", ".yml", ".toml", ".md"} <= {file.suffix for file, _, _ in named}
    assert [(file, *link) for file, *link in named if not exists(*link)] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target for target, _ in links(index)}
    assert set(index.parent.rglob("*.md")) - listed == {index, *MOVED}


def test_each_guarantee_names_a_test_that_exists():
    page = (ROOT / "docs/concepts/guarantees.md").read_text()
    named = re.findall(r"\[`(test_\w+)`\]\(\.\./\.\./([^)]+)\)", page)
    assert len(named) > 10
    for name, path in named:
        assert f"def {name}(" in (ROOT / path).read_text(), name
