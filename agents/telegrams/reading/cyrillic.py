"""The Cyrillic AFTN envelope: the same teleprinter codes, printed in another alphabet."""

START, ENDING = "ЗЦЗЦ", "НННН"  # noqa: RUF001

_CYRILLIC = "АБЦДЕФГХИЙКЛМНОПЩРСТУЖВЬЫЗЯЧШЭЮЁЪ"
_LATIN = "ABCDEFGHIJKLMNOPQRSTUVWXYZQCSEUEX"
_TO_LATIN = str.maketrans(_CYRILLIC + _CYRILLIC.lower(), _LATIN * 2)


def is_cyrillic(content: str) -> bool:
    """Whether a telegram begins with the Cyrillic start signal."""
    return not content.isascii() and content.lstrip("\ufeff\x01 \t\r\n")[:4].upper() == START


def latin(text: str) -> str:
    """Letter for letter, so that a position means the same in both."""
    return text.translate(_TO_LATIN)
