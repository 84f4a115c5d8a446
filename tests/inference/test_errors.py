import json
import time
from email.utils import formatdate

import pytest

from inference import ContextOverflow
from inference.errors import read_retry_after
from tests.support.model_server import (
    build_bytes_turn,
    build_error_turn,
    build_events_turn,
    build_overflow_turn,
)


@pytest.mark.parametrize(
    ("status", "retryable"),
    [(400, False), (401, False), (404, False), (408, True), (429, True), (500, True), (529, True)],
)
def test_http_error_is_not_retried_by_adapter_and_has_no_usage(model, status, retryable):
    error = model.expect_error(build_error_turn(status, retry_after=7, message="No luck"))
    assert (error.retryable, error.retry_after, error.usage) == (retryable, 7, None)
    assert f"HTTP {status}" in error.message
    assert "No luck" in error.message
    assert len(model.server.requests) == 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        ({"retry-after": "Sun, 06 Nov 99999999999 08:49:37 GMT"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, seconds):
    assert read_retry_after(headers) == seconds


def test_a_retry_date_becomes_seconds_from_now():
    date = formatdate(time.time() + 3600, usegmt=True)
    assert 3000 < read_retry_after({"retry-after": date}) <= 3600


def test_insufficient_quota_is_not_retryable(model):
    error = model.expect_error(build_error_turn(429, code="insufficient_quota"))
    assert not error.retryable
    assert "out of quota" in error.message


def test_context_overflow_is_detected_for_each_provider(model):
    error = model.expect_error(build_overflow_turn())
    assert isinstance(error, ContextOverflow)
    assert (error.retryable, error.usage) == (False, None)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {"error": {"type": "exceed_context_size_error", "message": "too big"}}),
        (400, {"object": "error", "message": "The prompt is longer than the maximum model length"}),
        (400, [{"error": {"message": "The input token count (9) exceeds the maximum"}}]),
        (422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 4096"}),
        (500, {"detail": "Requested tokens (9000) exceed context window of 4096"}),
        (413, "Request Entity Too Large"),
    ],
)
def test_context_overflow_is_detected_in_compatible_server_formats(models, status, body):
    turn = build_bytes_turn(json.dumps(body).encode(), status, "application/json")
    assert isinstance(models["compatible"].expect_error(turn), ContextOverflow)


def test_context_overflow_as_first_event_has_no_usage(model):
    event = {"type": "error", "error": {"code": "context_length_exceeded", "message": "Too long"}}
    error = model.expect_error(build_events_turn(event))
    assert (type(error), error.usage) == (ContextOverflow, None)


def test_failed_response_uses_reported_usage(models):
    usage = {"input_tokens": 70, "output_tokens": 30}
    response = {"error": {"code": "server_error", "message": "Oops"}, "usage": usage}
    turn = build_events_turn({"type": "response.failed", "response": response})
    error = models["openai"].expect_error(turn)
    assert (error.retryable, error.usage.input_tokens, error.usage.output_tokens) == (True, 70, 30)


def test_error_message_is_truncated_printable_and_redacted(model):
    key = model.endpoint.key
    error = model.expect_error(build_error_turn(401, message=f"Bad key {key}\0\ud800 " * 1000))
    assert key not in error.message + repr(model.endpoint)
    assert error.message.isprintable()
    assert len(error.message) < 600


def test_html_response_reports_wrong_url_without_usage(model):
    error = model.expect_error(build_bytes_turn(b"<html>", content_type="text/html"))
    assert (error.retryable, error.usage) == (False, None)
    assert "check the URL" in error.message


@pytest.mark.parametrize(
    ("field", "value", "expected_label"),
    [
        ("url", "nonsense", "URL"),
        ("url", "http://[", "URL"),
        ("url", "http://127.0.0.1:port", "URL"),
        ("key", "two\nlines", "key"),
        ("provider", "other", "provider"),
    ],
)
def test_a_misconfigured_endpoint_names_the_field(model, field, value, expected_label):
    error = model.replace_endpoint(**{field: value}).expect_error()
    assert f"model's {expected_label}" in error.message
    assert (error.retryable, error.usage) == (False, None)
