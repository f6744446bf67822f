"""The performance page's figures. It keeps those of the measures that have no saved results."""

import re
from collections.abc import Mapping
from pathlib import Path

from benchmarks.bench import report
from benchmarks.bench.report import Section
from benchmarks.bench.targets import TARGETS

_BLOCK = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


def update(page: Path, measures: Mapping[str, Mapping]) -> dict[str, Section]:
    """Return what the page now shows."""
    text = page.read_text("utf-8")
    known = _published(_BLOCK.findall(text)[0]) | report.sections(measures)
    shown = {target.measure: known[target.measure] for target in TARGETS if target.measure in known}
    page.write_text(_BLOCK.sub(lambda _: report.markdown(shown), text), "utf-8")
    return shown


def _published(block: str) -> dict[str, Section]:
    """The reverse of `report.markdown`."""
    lines = block.splitlines()
    rows = [
        tuple(cell.strip() for cell in line.split("|")[1:-1]) for line in lines if line[:1] == "|"
    ]
    sections = {}
    for names, conditions in re.findall(r"^(`[\w`, ]+`): (.*)$", block, re.MULTILINE):
        for name in re.findall(r"\w+", names):
            own = {(target.what, target.against) for target in TARGETS if target.measure == name}
            verdicts = [row for row in rows if row[:2] in own]
            sections[name] = Section(verdicts, [row for row in rows if row[0] == name], conditions)
    return sections
