"""Line-based text diffs."""

from collections.abc import Iterable, Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate, takewhile

CONTEXT_LINES = 3
MAX_COMPARISONS = 1_000_000


class LineMatcher(SequenceMatcher[str]):
    """A SequenceMatcher limited to MAX_COMPARISONS, since matching is quadratic or worse.

    A range that exceeds the remaining budget is reported as one replacement.
    """

    b2j: dict[str, list[int]]

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._costs = [0, *accumulate(1 + len(self.b2j.get(line, ())) for line in old)]
        self._remaining_comparisons = MAX_COMPARISONS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        cost = self._costs[-1 if ahi is None else ahi] - self._costs[alo]
        if cost > self._remaining_comparisons:
            return Match(alo, blo, 0)
        self._remaining_comparisons -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)


def compare_texts(before: str, after: str) -> list[str]:
    """Return the lines of a unified diff from `before` to `after`, without the file headers."""
    old, new = before.splitlines(), after.splitlines()
    head = _count_skippable_lines(old, new)
    tail = _count_skippable_lines(reversed(old[head:]), reversed(new[head:]))
    return list(_format_hunks(old[head : len(old) - tail], new[head : len(new) - tail], head))


def _count_skippable_lines(old: Iterable[str], new: Iterable[str]) -> int:
    same = takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
    return max(sum(1 for _ in same) - CONTEXT_LINES, 0)


def _format_hunks(old: list[str], new: list[str], skipped: int) -> Iterator[str]:
    for hunk in LineMatcher(old, new).get_grouped_opcodes(CONTEXT_LINES):
        first, last = hunk[0], hunk[-1]
        old_range = _format_range(skipped + first[1], skipped + last[2])
        new_range = _format_range(skipped + first[3], skipped + last[4])
        yield f"@@ -{old_range} +{new_range} @@"
        for opcode, start, end, new_start, new_end in hunk:
            if opcode == "equal":
                yield from (f" {line}" for line in old[start:end])
            else:
                yield from (f"-{line}" for line in old[start:end])
                yield from (f"+{line}" for line in new[new_start:new_end])


def _format_range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{min(start + 1, end)},{end - start}"
