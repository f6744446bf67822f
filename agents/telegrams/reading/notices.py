"""NOTAMs and AFTN service messages."""

import re

_NOTAM_HEAD = re.compile(
    r"\(? ?(?:(?P<notam_number>\S++) )?NOTAM(?P<notam_type>[NRC])\b"
    r"(?: (?P<referenced_notam>[A-Z]\d{1,4}/\d\d))?",
    re.IGNORECASE,
)
_ITEM = re.compile(r"(?:^\(?| )([QA-G])\)", re.IGNORECASE | re.ASCII)
_ITEMS = {
    "Q": "qualifiers",
    "A": "location",
    "B": "valid_from",
    "C": "valid_to",
    "D": "schedule",
    "E": "text",
    "F": "lower_limit",
    "G": "upper_limit",
}
_ORDER = "".join(_ITEMS)


def read_notam(text: str) -> dict[str, str]:
    text = " ".join(text.split())
    if text.startswith("("):
        text = text.removesuffix(")")
    data = {"category": "NOTAM"}
    if head := _NOTAM_HEAD.match(text):
        data |= {name: value.upper() for name, value in head.groupdict().items() if value}

    # Items come in order, so an "A)" within item E is part of its text.
    items: list[re.Match[str]] = []
    for item in _ITEM.finditer(text):
        if not items or _ORDER.index(item[1].upper()) > _ORDER.index(items[-1][1].upper()):
            items.append(item)
    ends = [item.start() for item in items[1:]] + [len(text)]
    for item, end in zip(items, ends, strict=False):
        data[_ITEMS[item[1].upper()]] = text[item.end() : end].strip()
    if not items:
        data["text"] = text[head.end() if head else 0 :].strip()
    return data


def read_service(text: str) -> dict[str, str]:
    return {"category": "SVC", "text": " ".join(text.split())}
