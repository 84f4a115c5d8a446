"""Parses a container's untrusted output into frames and messages."""

import json
import math
import struct
from typing import Any

from sandbox.errors import SandboxViolationError
from sandbox.guest import wire

ENGINE_HEADER = struct.Struct(">BxxxI")  # Docker's frame header: stream type, then length.
STDOUT = 1
MAX_STDERR_BYTES = 2000
FRAME_LIMITS = {wire.MESSAGE_STREAM: wire.MAX_FRAME_BYTES, wire.CHUNK_STREAM: wire.CHUNK_BYTES}


class ProtocolViolationError(SandboxViolationError):
    def __init__(self, detail: str) -> None:
        super().__init__(f"The program violated the sandbox protocol: {detail}.")


class FrameParser:
    """Incrementally parses the engine's attach stream, split at any offset, into guest frames."""

    def __init__(self) -> None:
        self._raw = bytearray()
        self._stdout = bytearray()
        self.stderr = b""

    def feed(self, data: bytes) -> None:
        self._raw += data
        while len(self._raw) >= ENGINE_HEADER.size:
            source, length = ENGINE_HEADER.unpack_from(self._raw)
            payload = _pop_payload(self._raw, ENGINE_HEADER.size, length)
            if payload is None:
                return
            if source == STDOUT:
                self._stdout += payload
            else:
                self.stderr = (self.stderr + payload)[-MAX_STDERR_BYTES:]

    def pop_frame(self) -> tuple[int, bytes] | None:
        """Return the next frame's stream id and payload, or None if no frame is complete."""
        if len(self._stdout) < wire.FRAME_HEADER.size:
            return None
        stream, length = wire.FRAME_HEADER.unpack_from(self._stdout)
        is_tunnel = stream >= wire.FIRST_TUNNEL_STREAM
        limit = 1 + wire.MAX_TUNNEL_DATA_BYTES if is_tunnel else FRAME_LIMITS.get(stream)
        if limit is None:
            raise ProtocolViolationError(f"a frame for unknown stream {stream}")
        if length > limit:
            raise ProtocolViolationError(f"a frame over the limit of {limit:,} bytes")
        payload = _pop_payload(self._stdout, wire.FRAME_HEADER.size, length)
        return None if payload is None else (stream, payload)


def parse_message(payload: bytes) -> wire.Message:
    try:
        wire.check_nesting(payload)
        message = _DECODER.decode(payload.decode("ascii"))
        if not isinstance(message, dict):
            raise ValueError("it is not an object")
    except ValueError as error:
        raise ProtocolViolationError(f"an unreadable message ({error})") from None
    get_field(message, "type", str)
    return message


def get_field(
    message: wire.Message, name: str, expected_type: type, max_length: int | None = None
) -> Any:
    value: Any = message.get(name)
    is_valid = type(value) is expected_type
    if not is_valid or (max_length is not None and len(value) > max_length):
        raise ProtocolViolationError(
            f"a message whose {name} is missing, too long or of the wrong type"
        )
    return value


def _pop_payload(buffer: bytearray, start: int, length: int) -> bytes | None:
    if len(buffer) < start + length:
        return None
    payload = bytes(buffer[start : start + length])
    del buffer[: start + length]
    return payload


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


_DECODER = json.JSONDecoder(parse_float=_parse_finite_float, parse_constant=_parse_finite_float)
