"""Reads the header block of a NATS message, whatever bytes it holds."""

from streamapp.records import MAX_HEADERS, text_headers

# Even with every character escaped, a block this short fits in an envelope.
_SURELY_FITS = MAX_HEADERS // 8


def read_headers(block: bytes) -> dict[str, str]:
    """A repeated name gets its values with commas between them, and a bare word an empty value."""
    values: dict[str, list[str]] = {}
    for line in block.decode(errors="backslashreplace").split("\r\n")[1:]:
        if line:
            name, _, value = line.partition(":")
            values.setdefault(name.strip(), []).append(value.strip())
    headers = {name: ", ".join(texts) for name, texts in values.items()}
    return headers if len(block) <= _SURELY_FITS else text_headers(headers.items())
