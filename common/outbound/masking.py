"""Masking of secrets that a server echoes in its response."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

MIN_SECRET_LENGTH = 6
"""Masking shorter strings would corrupt ordinary content."""


class Mask:
    """Replaces secret header values, their components and common encodings with asterisks.

    Lengths are preserved, so that a masked body still matches its framing.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        parts = [
            line
            for secret in secrets
            for part in _split_secret(secret)
            for line in part.split("\n")
        ]
        variants = {
            variant
            for part in parts
            if len(part) >= MIN_SECRET_LENGTH
            for variant in _list_encodings(part)
        }
        self._text_variants = sorted(variants, key=len, reverse=True)
        self._byte_variants = [text.encode() for text in self._text_variants]

    def mask_bytes(self, data: bytes) -> bytes:
        for variant in self._byte_variants:
            data = data.replace(variant, b"*" * len(variant))
        return data

    def mask_value(self, value: Any) -> Any:
        """Return the JSON `value` with secrets masked in every string, including keys."""
        if isinstance(value, dict):
            return {self.mask_value(key): self.mask_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask_value(item) for item in value]
        if isinstance(value, str):
            for text in self._text_variants:
                value = value.replace(text, "*" * len(text))
        elif (masked := self.mask_value(str(value))) != str(value):
            return masked
        return value

    def mask_stream(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        buffered = b""
        for block in blocks:
            ready, buffered = self.mask_and_split(buffered + block)
            yield ready
        yield buffered

    def mask_and_split(self, data: bytes) -> tuple[bytes, bytes]:
        """Mask `data`, and split off the end of its last line, where a secret may begin.

        The split index must not depend on whether a secret begins there. An agent can observe the
        index, and could use a server that echoes its guesses to recover a secret one character at a
        time.
        """
        data = self.mask_bytes(data)
        split_index = max(
            len(data) - max(map(len, self._byte_variants), default=0), data.rfind(b"\n") + 1
        )
        return data[:split_index], data[split_index:]


def _split_secret(secret: str) -> Iterator[str]:
    """Yield `secret` and its components: a bearer token, a Basic password, or cookie values."""
    yield secret
    scheme, _, credentials = secret.partition(" ")
    yield credentials
    yield from re.findall(r'="?([^=;,\s"]{16,})', secret)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            pair = base64.b64decode(credentials).decode()
            username, _, password = pair.partition(":")
            # Some services use the API key as the username.
            yield from (pair, password if len(password) >= MIN_SECRET_LENGTH else username)


def _list_encodings(part: str) -> set[str]:
    in_json = json.dumps(part)[1:-1]
    return {
        part,
        in_json,
        in_json.replace("/", "\\/"),
        html.escape(part),
        quote(part),
        quote(part, safe=""),
        quote_plus(part),
        base64.b64encode(part.encode()).decode().rstrip("="),
    }
