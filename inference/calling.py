"""One streamed call to a model, with its usage accounted for however it ends."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

from inference.abort import Abort
from inference.connections import borrow_connection
from inference.conversation import Endpoint, Reply, Request, Usage
from inference.errors import Aborted, ModelError, Rejection, explain_rejection
from inference.measuring import measure_request
from inference.plain_json import WRONG_SHAPE, nests_deeper, parse_leniently, write_json
from inference.registry import ADAPTERS

MAX_REPLY_CHARACTERS = 2 * 2**20
MAX_RAW_CHARACTERS = 8 * 2**20
MAX_STREAM_CHARACTERS = 128 * 2**20
MAX_RAW_DEPTH = 100

_USUAL_TOKEN_LENGTH = 4
# A reply whose tokens would have to average more than this has passed its cap.
_IMPLAUSIBLE_TOKEN_LENGTH = 16
_CAP_GRACE_CHARACTERS = 256


def call_model(
    endpoint: Endpoint,
    request: Request,
    abort: Abort,
    on_text: Callable[[str], None] | None = None,
) -> Reply:
    """Make one request, with no retry. Raises `ModelError`, or whatever `on_text` raises."""
    if abort.is_set():
        raise Aborted
    call = _Call(_resolve_endpoint(endpoint), request, abort)
    with closing(call.stream_text()) as pieces:
        for piece in pieces:
            if on_text:
                on_text(piece)
    return call.build_reply()


def _resolve_endpoint(endpoint: Endpoint) -> Endpoint:
    if endpoint.provider not in ADAPTERS:
        raise ModelError(f"The model's provider is unknown. Use one of: {', '.join(ADAPTERS)}.")
    url = endpoint.url.strip() or ADAPTERS[endpoint.provider].default_url
    key = endpoint.key.strip()
    if not (key.isascii() and key.isprintable()):
        raise ModelError("The model's key has characters that no key has. Ask staff to correct it.")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable():
        raise ModelError("The model's URL is not an http or https address. Ask staff to set it.")
    return replace(endpoint, url=url, key=key)


class _Call:
    def __init__(self, endpoint: Endpoint, request: Request, abort: Abort) -> None:
        self._endpoint = endpoint
        self._request = request
        self._abort = abort
        self._adapter = ADAPTERS[endpoint.provider]
        self._reader = self._adapter.reader()
        self._request_arrived = False
        self._overran = False
        try:
            body = write_json(self._adapter.write_request(endpoint.model, request))
        except WRONG_SHAPE as error:
            raise ModelError(
                "The conversation can't be sent to this provider, perhaps because another "
                "provider began it. Start a new run."
            ) from error
        self._body = body.encode(errors="replace")  # Providers refuse lone surrogates.

    def stream_text(self) -> Generator[str]:
        """Read the whole answer, yielding its visible text."""
        try:
            yield from self._exchange()
            if self._reader.stop is None:
                raise ModelError("The model's reply ended early. Try again.", retryable=True)
        except Exception as error:
            # What breaks after the reply's end can cost only its usage figures.
            if self._reader.stop is None:
                raise self._explain(error) from None

    def build_reply(self) -> Reply:
        reader = self._reader
        try:
            text, raw = reader.finish()
            if nests_deeper(raw, MAX_RAW_DEPTH) or len(write_json(raw)) > MAX_RAW_CHARACTERS:
                raise ValueError("the reply is too large")
            self._adapter.write_reply(raw)  # A reply that can't go back would end the run later.
        except WRONG_SHAPE as error:
            raise self._explain(error) from None
        calls = tuple(reader.calls.by_id.values())
        stop = reader.stop or "end"
        if calls and stop == "end":
            stop = "tool_calls"
        return Reply(text, calls, stop, self._count_usage(), raw)

    def _exchange(self) -> Iterator[str]:
        with borrow_connection(self._endpoint) as connection:
            events = connection.stream_events(self._body, self._abort)
            try:
                yield from self._read_events(events)
            finally:
                events.close()
                self._request_arrived = connection.request_arrived

    def _read_events(self, events: Iterable[str]) -> Iterator[str]:
        reader, received = self._reader, 0
        plausible = self._request.max_output_tokens * _IMPLAUSIBLE_TOKEN_LENGTH
        limit = min(plausible + _CAP_GRACE_CHARACTERS, MAX_REPLY_CHARACTERS)
        for data in events:
            if reader.stop is None and self._abort.is_set():
                raise Aborted
            if data == "[DONE]":
                reader.read_done()
            elif data and (text := reader.read_event(parse_leniently(data))):
                yield text
            received += len(data) + 1
            if reader.characters > limit or received > MAX_STREAM_CHARACTERS:
                reader.stop, self._overran = "length", True
                return

    def _explain(self, cause: Exception) -> ModelError:
        reader, served = self._reader, self._request_arrived
        if isinstance(cause, Rejection):
            served = bool(reader.input_tokens or reader.characters)
        if self._abort.is_set():
            error: ModelError = Aborted()
        elif isinstance(cause, Rejection):
            error = explain_rejection(cause, self._endpoint.key)
        elif isinstance(cause, ModelError):
            error = cause
        elif served:
            error = ModelError(
                f"The model's reply was malformed or too large ({type(cause).__name__}). "
                "Try again, or ask staff to check the model's provider and URL.",
                retryable=True,
            )
        else:
            error = ModelError(
                f"The request to the model could not be made ({type(cause).__name__}). "
                "Ask staff to check the model's URL."
            )
        if served:
            error.usage = usage = self._count_usage()
            # Each piece of a stream is at least one token.
            confirmed = replace(usage, output_tokens=max(reader.output_tokens, reader.pieces))
            error.confirmed_usage = replace(confirmed, input_tokens=reader.input_tokens)
        return error

    def _count_usage(self) -> Usage:
        reader = self._reader
        input_tokens, output_tokens = reader.input_tokens, reader.output_tokens
        output_is_known = (
            reader.output_is_final
            and reader.stop is not None
            and not self._overran
            and (output_tokens > 0 or (input_tokens > 0 and not reader.characters))
        )
        if not input_tokens:
            input_tokens = min(
                math.ceil(len(self._body) / _USUAL_TOKEN_LENGTH),
                measure_request(self._endpoint.provider, self._request),
            )
        if not output_is_known:
            guess = max(math.ceil(reader.characters / _USUAL_TOKEN_LENGTH), reader.pieces)
            if not self._overran:
                guess = min(guess, self._request.max_output_tokens)
            output_tokens = max(output_tokens, guess, 1)
        cached = min(reader.cached_tokens, input_tokens)
        return Usage(
            input_tokens=input_tokens,
            cached_tokens=cached,
            cache_write_tokens=min(reader.cache_write_tokens, input_tokens - cached),
            output_tokens=output_tokens,
            estimated=not (reader.input_tokens and output_is_known),
        )
