"""Display of action errors as form errors, flash messages or error pages."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils.deprecation import MiddlewareMixin
from django.utils.http import url_has_allowed_host_and_scheme
from redis import RedisError

from common.errors import ConflictError, LimitExceededError, ServiceUnavailableError
from common.probes import describe_write_failure
from common.text import truncate_text
from common.web.middleware import is_page_request

STATUS_BY_ERROR: dict[type[Exception], int] = {
    ValidationError: 400,
    ConflictError: 409,
    LimitExceededError: 429,
    ServiceUnavailableError: 503,
}
MAX_MESSAGE_LENGTH = 1000


@contextmanager
def capture_form_errors(form: BaseForm) -> Iterator[None]:
    """Catch an action error and add it to the bound `form`, so the page keeps the user's input."""
    try:
        yield
    except tuple(STATUS_BY_ERROR) as error:
        for name, text in _list_error_messages(error):
            if name in form.fields:
                form.add_error(name, text)
            else:
                form.add_error(None, _format_field_error(name, text))


def redirect_back(request: HttpRequest, fallback: str = "/") -> HttpResponseRedirect:
    """Redirect to the Referer if it has the same host, and otherwise to `fallback`."""
    referer = request.headers.get("Referer", "")
    is_same_host = url_has_allowed_host_and_scheme(referer, {request.get_host()})
    return HttpResponseRedirect(referer if is_same_host else fallback)


def format_action_error(error: Exception) -> str:
    return " ".join(_format_field_error(name, text) for name, text in _list_error_messages(error))


class ActionErrorMiddleware(MiddlewareMixin):
    """Converts an action error to a redirect with a message for POST, or else an error page."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, RedisError):
            error = ServiceUnavailableError("Redis is unavailable. Try again shortly.")
        elif cause := describe_write_failure(error):
            error = ServiceUnavailableError(f"{cause} Contact your administrator.")
        status = next(
            (
                code
                for error_class, code in STATUS_BY_ERROR.items()
                if isinstance(error, error_class)
            ),
            None,
        )
        if status is None or not is_page_request(request):
            return None
        if request.method == "POST":
            messages.error(request, format_action_error(error))
            return redirect_back(request)
        return render(request, "400.html", {"problem": format_action_error(error)}, status=status)


def _list_error_messages(error: Exception) -> list[tuple[str, str]]:
    errors: dict[str, list[str]]
    if not isinstance(error, ValidationError):
        errors = {NON_FIELD_ERRORS: [str(error)]}
    elif hasattr(error, "error_dict"):
        errors = error.message_dict
    else:
        errors = {NON_FIELD_ERRORS: error.messages}
    return [
        (name, truncate_text(text, MAX_MESSAGE_LENGTH)) for name in errors for text in errors[name]
    ]


def _format_field_error(name: str, text: str) -> str:
    return text if name == NON_FIELD_ERRORS else f"{name.replace('_', ' ').capitalize()}: {text}"
