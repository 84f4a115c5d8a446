"""Conversion of exceptions to RFC 9457 problem documents."""

import logging
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from django.core import exceptions as django
from django.db import InterfaceError, OperationalError
from django.http import Http404, HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from redis import RedisError
from rest_framework import exceptions
from rest_framework.fields import get_error_detail

from common.errors import ConflictError, LimitExceededError, ServiceUnavailableError
from common.probes import describe_write_failure
from common.text import truncate_text

CONTENT_TYPE = "application/problem+json"
MAX_FIELDS = 50
MAX_MESSAGE_LENGTH = 1000
NOT_FOUND = "This does not exist, or you have no access to it."

logger = logging.getLogger(__name__)


def build_problem_response(
    status: int, detail: str, *, retry_after: int | None = None, **extensions: Any
) -> JsonResponse:
    """Return a problem response with `status` and `detail`.

    A view returns it instead of raising when its transaction must still commit.
    """
    problem = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    problem |= {"detail": detail, **extensions}
    response = JsonResponse(problem, status=status, content_type=CONTENT_TYPE)
    if retry_after is not None:
        response["Retry-After"] = retry_after
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    return response


def handle_api_exception(error: Exception, context: Any = None) -> JsonResponse | None:
    """Return the problem response for `error`, or None if it is an internal server error."""
    if cause := describe_write_failure(error):
        logger.warning("A request failed on a storage write. %s", cause)
        return build_problem_response(503, f"{cause} Contact your administrator.", retry_after=60)
    match error:
        case django.ValidationError():
            return _build_validation_response(get_error_detail(error))
        case exceptions.ValidationError():
            return _build_validation_response(error.detail)
        case Http404():
            return build_problem_response(404, NOT_FOUND)
        case django.PermissionDenied():
            return build_problem_response(
                403, str(error) or "You do not have permission to do this."
            )
        case django.RequestDataTooBig():
            return build_problem_response(413, "The request body is too large.")
        case ConflictError():
            return build_problem_response(409, str(error))
        case LimitExceededError():
            return build_problem_response(429, str(error), retry_after=error.retry_after)
        case ServiceUnavailableError():
            return build_problem_response(503, str(error), retry_after=5)
        case OperationalError() | InterfaceError() | RedisError():
            logger.warning(
                "A request failed because Postgres or Redis is unavailable", exc_info=error
            )
            server = "Redis" if isinstance(error, RedisError) else "The database"
            return build_problem_response(
                503, f"{server} is unavailable. Try again shortly.", retry_after=5
            )
        case exceptions.NotAuthenticated():
            return build_problem_response(
                401, "Send an API token as `Authorization: Bearer TOKEN`."
            )
        case exceptions.APIException():
            return build_problem_response(
                error.status_code, truncate_text(str(error.detail), MAX_MESSAGE_LENGTH)
            )
    return None


@csrf_exempt
def reject_unknown_path(request: HttpRequest) -> JsonResponse:
    hint = "See /api/docs/." if request.path.endswith("/") else "Paths end with a slash."
    return build_problem_response(404, f"There is no endpoint at this path. {hint}")


def _build_validation_response(detail: Any) -> JsonResponse:
    errors: dict[str, list[str]] = {}
    for field, message in _flatten_errors(detail):
        errors.setdefault(truncate_text(field, 200), []).append(
            truncate_text(message, MAX_MESSAGE_LENGTH)
        )
        if len(errors) == MAX_FIELDS:
            break
    messages = [
        f"{field}: {message}" if field else message for field in errors for message in errors[field]
    ]
    errors.pop("", None)
    return build_problem_response(400, " ".join(messages[:MAX_FIELDS]), errors=errors)


def _flatten_errors(detail: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield (field path, message) for each error in `detail`. A path looks like `events.2`."""
    if isinstance(detail, dict):
        for name, child in detail.items():
            is_non_field = name in ("non_field_errors", django.NON_FIELD_ERRORS)
            yield from _flatten_errors(child, path if is_non_field else (*path, str(name)))
    elif isinstance(detail, list):
        for index, child in enumerate(detail):
            yield from _flatten_errors(
                child, path if isinstance(child, str) else (*path, str(index))
            )
    else:
        yield ".".join(path), str(detail)
