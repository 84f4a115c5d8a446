import json
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from common.outbound.masking import Mask

TOKEN = "ab/ab+c<d>=="
MASK = Mask([f"Bearer {TOKEN}"])


def test_token_is_masked_in_plain_and_encoded_forms():
    for echo in (TOKEN, quote(TOKEN), "ab\\/ab+c<d>==", "ab/ab+c&lt;d&gt;==", "YWIvYWIrYzxkPj09"):
        assert MASK.mask_value(f"key {echo}.") == f"key {'*' * len(echo)}."


def test_json_keys_and_numbers_are_masked_and_other_values_unchanged():
    value = {"12345678": [12345678, 1.5, None, True, "Bearer"]}
    assert Mask(["12345678"]).mask_value(value) == {
        "********": ["********", 1.5, None, True, "Bearer"]
    }
    assert MASK.mask_value(json.loads(json.dumps(value))) == value


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([TOKEN, TOKEN[:5], "ab/", "x"])).map("".join), st.integers(1, 20))
def test_stream_is_masked_for_any_block_size(text, size):
    data = text.encode()
    blocks = [data[start : start + size] for start in range(0, len(data), size)]
    assert b"".join(MASK.mask_stream(blocks)) == data.replace(TOKEN.encode(), b"*" * len(TOKEN))


def test_block_boundaries_do_not_leak_secret_prefix():
    correct_blocks, incorrect_blocks = (
        MASK.mask_stream([b"-" * 99 + guess]) for guess in (b"ab/a", b"zzzz")
    )
    assert list(map(len, correct_blocks)) == list(map(len, incorrect_blocks))


def test_complete_line_is_not_buffered():
    assert next(MASK.mask_stream([b"data: 1\n\ndata: ab/"])) == b"data: 1\n\n"
