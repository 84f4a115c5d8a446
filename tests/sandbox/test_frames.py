import json
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox import SandboxViolationError
from sandbox.frames import FrameParser, parse_message
from sandbox.guest import wire
from sandbox.messages import parse_call, parse_program_outcome

deterministic_settings = settings(derandomize=True, deadline=None, database=None)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


def split_bytes(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def encode_engine_frame(data, source=1):
    return struct.pack(">BxxxI", source, len(data)) + data


@deterministic_settings
@given(
    st.lists(st.tuples(st.sampled_from([0, 2]), st.binary())),
    st.integers(1, 30),
    st.integers(1, 30),
)
def test_frames_parse_at_any_split(frames, engine_size, network_size):
    stdout = b"".join(wire.encode_frame(*frame) for frame in frames)
    stream = b"".join(
        encode_engine_frame(part) + encode_engine_frame(b"noise", 2)
        for part in split_bytes(stdout, engine_size)
    )
    parser, parsed = FrameParser(), []
    for part in split_bytes(stream, network_size):
        parser.feed(part)
        parsed += iter(parser.pop_frame, None)
    assert parsed == frames


@deterministic_settings
@given(st.integers(0, 3), st.integers(0, 40) | st.integers(0, 2**32 - 1), st.binary())
def test_arbitrary_bytes_parse_or_raise_violation(stream, length, rest):
    parser = FrameParser()
    parser.feed(encode_engine_frame(wire.FRAME_HEADER.pack(stream, length) + rest))
    with suppress(SandboxViolationError):
        for _, payload in iter(parser.pop_frame, None):
            assert payload in rest
            parse_message(payload)


@deterministic_settings
@given(st.integers(0, 60), st.integers(0, 4), st.binary(max_size=4), st.integers(1, 30))
def test_corrupt_stream_parses_identically_at_any_split(start, length, patch, size):
    stdout = wire.encode_frame(0, b'{"type": "call", "n": [1.5]}') + wire.encode_frame(2, b"data")
    corrupted = stdout[:start] + patch + stdout[start + length :]

    def parse_parts(parts):
        parser, results = FrameParser(), []
        try:
            for part in parts:
                parser.feed(encode_engine_frame(part))
                for stream, payload in iter(parser.pop_frame, None):
                    results.append(payload if stream else parse_message(payload))
        except SandboxViolationError as error:
            results.append(str(error))
        return results

    assert parse_parts(split_bytes(corrupted, size)) == parse_parts([corrupted])


@deterministic_settings
@given(
    st.sampled_from(["call", "finished", "crashed"]),
    st.sampled_from(["path", "kind", "name", "request", "log", "error", "traceback", "result"]),
    values,
)
def test_arbitrary_field_is_storable_or_raises_violation(kind, field, value):
    texts = dict.fromkeys(["kind", "name", "log", "error", "traceback"], "")
    sent = {"type": kind, "path": "0", "request": {}, **texts, field: value}
    with suppress(SandboxViolationError):
        message = parse_message(json.dumps(sent).encode())
        parsed = vars(parse_call(message) if kind == "call" else parse_program_outcome(message))
        assert all(isinstance(parsed[key], str) for key in texts.keys() & parsed.keys())
        assert json.dumps(parsed, allow_nan=False)


@pytest.mark.parametrize(
    "value",
    [b"NaN", b"-Infinity", b"1e999", b"9" * 5000, b'"\xff"', b"[" * 101 + b"]" * 101, b"[" * 10**6],
    ids=lambda value: repr(value[:9]),
)
def test_unstorable_json_is_rejected(value):
    with pytest.raises(SandboxViolationError, match="unreadable message"):
        parse_message(b'{"type": "call", "value": %b}' % value)


@deterministic_settings
@given(st.integers(97, 103), st.text('[]{}"\\a'), st.booleans())
def test_the_nesting_limit_counts_only_brackets_outside_strings(depth, text, is_object):
    value = text
    for _ in range(depth):
        value = {text: value} if is_object else [text, value]
    message = {"type": "call", "value": value}

    if depth <= wire.MAX_NESTING:
        assert parse_message(wire.encode_message(message)) == message
    else:
        with pytest.raises(SandboxViolationError, match="nested more than 100"):
            parse_message(wire.encode_message(message))


def test_the_nesting_limit_is_checked_before_parsing():
    with pytest.raises(SandboxViolationError, match="nested more than 100"):
        parse_message(b"[" * 10**6)
