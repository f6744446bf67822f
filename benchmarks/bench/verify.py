"""A figure counts only if the contestant did the whole job."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence


class Failed(Exception):
    """A run gave no valid figure."""


def same(what: str, expected: Iterable[Hashable], found: Iterable[Hashable]) -> None:
    """Each must be found as often as it is expected, in any order."""
    wanted, got = Counter(expected), Counter(found)
    if not wanted:
        raise Failed(f"{what}: nothing was expected, so nothing is proved")
    if wanted.items() == got.items():
        return
    surplus = got - wanted
    faults = {
        "missing": wanted - got,
        "doubled": Counter({it: n for it, n in surplus.items() if it in wanted}),
        "never sent": Counter({it: n for it, n in surplus.items() if it not in wanted}),
    }
    told = [
        f"{it.total():,} {fault}, such as {next(iter(it))}" for fault, it in faults.items() if it
    ]
    raise Failed(f"{what}: {'; '.join(told)}")


def telegrams(
    expected: Sequence[tuple[str, str]],
    rows: Sequence[tuple[str, str, str, str]],
    published: Sequence[tuple[str, str, str]] | None = None,
) -> None:
    """Rows are (message id, content's MD5, uuid, category). Documents lack the MD5."""
    same("rows", expected, (row[:2] for row in rows))
    if unparsed := [name for name, _, _, category in rows if not category]:
        raise Failed(f"rows: {len(unparsed):,} were not parsed, such as {unparsed[0]}")
    if published is not None:
        same("published JSON", ((name, *rest) for name, _, *rest in rows), published)
