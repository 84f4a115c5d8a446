"""JSON request parsing and content negotiation."""

import math
from collections.abc import Iterable, Mapping
from typing import IO, Any

from django.conf import settings
from rest_framework.exceptions import APIException, ParseError
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from common.json_limits import MAX_ENVELOPE_DEPTH, JSONLimitError, parse_json


class BodyTooLargeError(APIException):
    status_code = 413


class JSONParser(BaseParser):
    media_type = "application/json"

    def parse(
        self,
        stream: IO[Any],
        media_type: str | None = None,
        parser_context: Mapping[str, Any] | None = None,
    ) -> Any:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        body = stream.read(limit + 1)
        if len(body) > limit:
            raise BodyTooLargeError(f"The body is larger than the limit of {limit // 2**20} MB.")
        try:
            return parse_json(
                body,
                MAX_ENVELOPE_DEPTH,
                parse_constant=_parse_finite_float,
                parse_float=_parse_finite_float,
            )
        except JSONLimitError as error:
            raise ParseError(f"The body {error}.") from None
        except ValueError as error:
            raise ParseError(f"The body is not valid JSON: {error}") from None


class Negotiation(DefaultContentNegotiation):
    """Content negotiation that ignores the Accept header, since each endpoint has one format."""

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        parsers = list(parsers)
        if parser := super().select_parser(request, parsers):
            return parser
        error = APIException(f"Send the body with `Content-Type: {parsers[0].media_type}`.")
        error.status_code = 415
        raise error


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number.")
    return number
