"""Failed model calls: whose fault, whether to retry, and what to tell the agent's owner."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from inference.conversation import Usage

MAX_DETAIL_CHARACTERS = 400

_OVERFLOW = re.compile(
    r"context_length_exceeded|request_too_large|exceed_context_size"
    r"|(prompt|input) (is )?too (long|large)"
    r"|maximum (context|prompt|model) length|reduce the length of the messages"
    r"|(exceed|longer than|greater than|overflow).{0,60}context[ _](window|length|size|limit)"
    r"|context (window|length|size).{0,30}exceed|context length of only"
    r"|input token count.{0,40}exceeds|exceeded model token limit"
    r"|`inputs`.{0,40}(must be <=|must have less than)",
    re.IGNORECASE,
)
_OUT_OF_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|billing_(error|hard_limit|not_active)"
    r"|credit balance|spend(ing)?[_ ]limit|api usage limits",
    re.IGNORECASE,
)
# Errors inside a stream have a name instead of a status.
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "BadRequestError": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class ModelError(Exception):
    """A call gave no reply. `usage` is None if the provider served nothing.

    Otherwise `usage` is the best estimate, and `confirmed_usage` is a lower bound.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.retryable = retryable
        self.retry_after = retry_after
        self.usage = usage
        self.confirmed_usage: Usage | None = None


class ContextOverflow(ModelError):
    """The conversation is longer than the model accepts."""


class Aborted(ModelError):
    """The caller ended the call."""

    def __init__(self, message: str = "The model call was stopped.") -> None:
        super().__init__(message)


class Rejection(Exception):
    """The provider's own error, as it arrived. It may quote the key, so it is never shown."""

    def __init__(self, body: object, status: int = 0, retry_after: float | None = None) -> None:
        super().__init__()
        self.body = body
        self.status = status
        self.retry_after = retry_after


def explain_rejection(rejection: Rejection, key: str) -> ModelError:
    """Turn a provider's error into advice."""
    words, names = _read_error(rejection.body)
    said = f" It said: {quote_detail(words, key)}" if words.strip() else ""
    evidence = f"{' '.join(names)} {words}"[:4000]
    status = rejection.status or _infer_status(names)
    label = f" (HTTP {rejection.status})" if rejection.status else ""

    if status == 402 or _OUT_OF_QUOTA.search(evidence):
        return ModelError(
            f"The provider account is out of quota{label}. "
            f"Ask staff to add credit with the provider.{said}"
        )
    if status == 413 or (status != 429 and _OVERFLOW.search(evidence)):
        return ContextOverflow(
            f"The conversation is too long for this model{label}. "
            f"Shorten the input or choose a model with a larger context.{said}"
        )
    retryable = status in (408, 409, 429) or status >= 500
    if status == 429:
        event, advice = "is limiting requests", "Try again later."
    elif retryable:
        event, advice = "failed", "Try again later."
    elif status in (401, 403):
        event, advice = "refused the key", "Ask staff to check the model's key."
    elif status == 404:
        event, advice = "has no such model", "Ask staff to check the model's name and URL."
    elif status < 400:
        event, advice = "redirected the request", "Ask staff to set the model's final URL."
    else:
        event, advice = "rejected the request", "Check the agent's tools and model."
    return ModelError(
        f"The model provider {event}{label}. {advice}{said}",
        retryable=retryable,
        retry_after=rejection.retry_after,
    )


def quote_detail(text: str, key: str) -> str:
    """Make a stranger's words safe to store and show: short, printable and without the key."""
    text = text.replace(key, "[key]") if key else text
    short = text[:MAX_DETAIL_CHARACTERS]
    return " ".join("".join(c if c.isprintable() else " " for c in short).split())


def read_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the wait that the provider asks for, in seconds."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(amount := float(headers[name])):
                return max(0.0, amount / per_second)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - time.time())
    return None


def _read_error(body: object) -> tuple[str, list[str]]:
    """Find the sentence and the code names, however this server wraps them."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        body = {"message": body}
    plain = {name: str(value) for name, value in body.items() if isinstance(value, str | int)}
    names = [plain[name] for name in ("code", "type") if name in plain]
    return plain.get("message") or plain.get("detail", ""), names


def _infer_status(names: list[str]) -> int:
    for name in names:
        if re.fullmatch(r"[45][0-9][0-9]", name):
            return int(name)
        if name in _STATUS_OF_NAME:
            return _STATUS_OF_NAME[name]
    return 500
