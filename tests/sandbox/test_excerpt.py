import random

import pytest

from sandbox import Excerpt
from sandbox.guest.excerpt import HALF_LENGTH, MAX_LENGTH


def render_expected(text, offset):
    tail_offset = len(text) - HALF_LENGTH
    if len(text) <= MAX_LENGTH or offset >= tail_offset:
        return text[offset:]
    marker = f"\n[... {tail_offset - max(offset, HALF_LENGTH):,} characters omitted ...]\n"
    return text[offset:HALF_LENGTH] + marker + text[tail_offset:]


@pytest.mark.parametrize("seed", range(10))
def test_appending_excerpts_equals_the_excerpt_of_the_whole_text(seed):
    generator, text, excerpt = random.Random(seed), "", Excerpt()
    for _ in range(8):
        chunk = generator.randbytes(generator.choice([0, 1, 9000, 16384, 40_000])).hex()
        previous_length, text = len(text), text + chunk
        excerpt = excerpt.append(*Excerpt().append(chunk))
        for offset in (0, previous_length, generator.randint(0, len(text)), len(text)):
            assert excerpt.render(offset) == render_expected(text, offset)
        assert Excerpt().append(excerpt.render(), excerpt.length) == excerpt
