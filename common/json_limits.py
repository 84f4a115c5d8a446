"""Parse untrusted JSON with depth and node count limits. No Django imports: the CLI uses this."""

import json
import re
from typing import Any

MAX_JSON_DEPTH = 100
MAX_JSON_NODES = 1_000_000
"""Keys and values. Each takes at least 2 bytes, so every value of 1 MB fits."""
MAX_ENVELOPE_DEPTH = MAX_JSON_DEPTH + 5
"""The depth of a message whose fields contain a value that is `MAX_JSON_DEPTH` levels deep."""

_TOKEN = re.compile(
    r"""
    [\s,:]*+
    (?: "(?:[^"\\]++|\\.)*+"? | [^\s,:"\[\]{}]++ | \[\s*+\] | \{\s*+\}  # a node with no children
      | (?P<open>[\[{]) | (?P<close>[\]}]|\Z) )
    """,
    re.VERBOSE | re.DOTALL,
)


class JSONLimitError(ValueError):
    """The text exceeds a limit. The message is a predicate, to follow a subject: "The body"."""


class JSONDepthError(JSONLimitError):
    def __init__(self) -> None:
        super().__init__(f"is nested more than {MAX_JSON_DEPTH} levels deep")


class JSONNodeCountError(JSONLimitError):
    def __init__(self) -> None:
        super().__init__(f"has more than {MAX_JSON_NODES:,} JSON nodes (keys and values)")


def parse_json(text: str | bytes, max_depth: int = MAX_JSON_DEPTH, **options: Any) -> Any:
    """Return `json.loads(text, **options)`, after `check_json_limits` has passed."""
    check_json_limits(text, max_depth)
    return json.loads(text, **options)


def check_json_limits(text: str | bytes, max_depth: int = MAX_JSON_DEPTH) -> None:
    """Raise JSONLimitError if `text` exceeds `max_depth` or `MAX_JSON_NODES`.

    The scan builds no values and stops at the first excess. Syntax errors are left to the parser.
    """
    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), "replace")
    if len(text) <= MAX_JSON_NODES and text.count("[") + text.count("{") <= max_depth:
        return
    depth = node_count = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "close":
            depth -= 1
        else:
            node_count += 1
            depth += token.lastgroup == "open"
        if depth > max_depth:
            raise JSONDepthError
        if node_count > MAX_JSON_NODES:
            raise JSONNodeCountError
        if depth <= 0:
            return  # The root value has ended, and the parser reads no further.
