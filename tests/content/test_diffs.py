from difflib import unified_diff

from hypothesis import given, settings
from hypothesis import strategies as st

from common.web.diffs import compare_texts
from content.diffs import merge_texts

BASE_LINES = [f"line {number}" for number in range(12)]
edits = st.dictionaries(
    st.sampled_from(BASE_LINES), st.sampled_from(["delete", "change", "add"]), max_size=3
)


def apply_edits(edits, author):
    def rewrite_line(line):
        new = f"{author} at {line}"
        return {"delete": [], "change": [new], "add": [line, new], None: [line]}[edits.get(line)]

    return [new for line in BASE_LINES for new in rewrite_line(line)]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(edits, edits)
def test_merge_includes_all_changes_or_reports_conflict(our_edits, their_edits):
    ours, theirs = apply_edits(our_edits, "we"), apply_edits(their_edits, "they")
    base, *sides = ("\n".join(lines) for lines in (BASE_LINES, ours, theirs))

    merged = merge_texts(base, *sides)

    assert merged == merge_texts(base, *reversed(sides))
    if merged is None:
        distances = [
            abs(BASE_LINES.index(a) - BASE_LINES.index(b)) for a in our_edits for b in their_edits
        ]
        assert min(distances) <= 1
    else:
        kept, added = {*ours} & {*theirs}, {*ours, *theirs} - {*BASE_LINES}
        assert sorted(merged.split("\n")) == sorted(kept | added)


def test_small_change_in_long_text_produces_minimal_diff():
    before = [f"line {number}" for number in range(20_000)]
    after = [*before[:9000], "new", *before[9001:]]

    lines = compare_texts("\n".join(before), "\n".join(after))

    assert lines == list(unified_diff(before, after, lineterm=""))[2:]
    assert len(lines) == 9


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(*[st.lists(st.sampled_from("abc"), max_size=3)] * 2)
def test_output_matches_unified_diff(before, after):
    lines = compare_texts("\n".join(before), "\n".join(after))

    assert lines == list(unified_diff(before, after, lineterm=""))[2:]


def test_changes_at_both_ends_of_long_text_are_diffed_and_merged():
    base = "\n".join(f"line {number}" for number in range(20_000))

    merged = merge_texts(base, f"first\n{base}", f"{base}\nlast")

    assert merged == f"first\n{base}\nlast"
    assert [line for line in compare_texts(base, merged) if line[0] in "+-"] == ["+first", "+last"]


def test_diff_over_cost_limit_replaces_block_and_preserves_all_lines():
    before = [f"line {number % 100}" for number in range(3000)]
    after = [line if number % 2 else "changed" for number, line in enumerate(before)]

    lines = compare_texts("\n".join(before), "\n".join(after))[1:]

    assert 0 < sum(line[0] == " " for line in lines) < 100
    assert [line[1:] for line in lines if line[0] != "+"] == before
    assert [line[1:] for line in lines if line[0] != "-"] == after
