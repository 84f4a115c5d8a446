import re

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def make_printable(text: str) -> str:
    """Replace NUL and lone surrogates in `text`, which Postgres or UTF-8 cannot represent."""
    return _UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def truncate_text(text: str, length: int) -> str:
    """Return `text` made printable and truncated to at most `length` characters."""
    return make_printable(text if len(text) <= length else text[: length - 1] + "…")
