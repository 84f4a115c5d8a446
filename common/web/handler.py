"""An ASGI handler that switches threads once per request."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse


class Handler(ASGIHandler):
    """Runs all views and middleware in one synchronous call, instead of one thread switch each."""

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        response = await sync_to_async(self.get_response)(request)
        # Django would buffer a synchronous iterator in memory before sending any of it.
        if isinstance(response, StreamingHttpResponse) and not response.is_async:
            response.streaming_content = _iterate_chunks_async(iter(response))
        return response


async def _iterate_chunks_async(chunks: Iterator[Any]) -> AsyncIterator[Any]:
    read_chunk = sync_to_async(lambda: next(chunks, None))
    while (chunk := await read_chunk()) is not None:
        yield chunk
