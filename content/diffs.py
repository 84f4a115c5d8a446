"""Revision diffs and three-way text merges."""

from common.web.diffs import LineMatcher, compare_texts
from content.models import Document, Revision

Edit = tuple[int, int, tuple[str, ...]]


def merge_texts(base: str, ours: str, theirs: str) -> str | None:
    """Merge `ours` and `theirs` into `base`. Return None if their edits overlap or are adjacent."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    lines, *sides = (text.split("\n") for text in (base, ours, theirs))
    merged: list[str] = []
    previous_end = None
    for start, end, new_lines in sorted(
        {edit for side in sides for edit in _list_edits(lines, side)}
    ):
        if previous_end is not None and start <= previous_end:
            return None
        merged += [*lines[previous_end:start], *new_lines]
        previous_end = end
    return "\n".join(merged + lines[previous_end:])


def _list_edits(before: list[str], after: list[str]) -> list[Edit]:
    return [
        (start, end, tuple(after[new_start:new_end]))
        for opcode, start, end, new_start, new_end in LineMatcher(before, after).get_opcodes()
        if opcode != "equal"
    ]


def compare_revisions(before: Document | Revision | None, after: Document | Revision) -> str:
    """Return a unified diff of the title and body of `before` and `after`."""
    old, new = (
        f"Title: {revision.title}\n\n{revision.body}" if revision else ""
        for revision in (before, after)
    )
    return "\n".join(compare_texts(old, new))
