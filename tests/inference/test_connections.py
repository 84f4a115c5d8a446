import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from operator import attrgetter

import pytest

from inference import Abort, Aborted, UserMessage
from tests.support.model_server import ModelServer, build_error_turn, build_text_turn


def test_calls_from_different_threads_share_one_connection(model):
    model.send_request(build_text_turn("First"))
    with ThreadPoolExecutor() as pool:
        assert pool.submit(model.send_request, build_text_turn("Second")).result().text == "Second"
    assert model.server.connections == 1


def test_an_abort_that_is_already_set_sends_nothing(model):
    abort = Abort()
    assert not abort.wait(0)
    abort.set()
    assert abort.wait(60)
    error = model.expect_error(abort=abort)
    assert (type(error), error.usage, model.server.connections) == (Aborted, None, 0)


@pytest.mark.parametrize("stall_after", [None, 200], ids=["before headers", "between chunks"])
def test_abort_closes_only_its_own_call(model, stall_after):
    server, abort, gate = model.server, Abort(), threading.Event()
    model.send_request(build_text_turn("This leaves a connection to reuse"))
    server.respond = lambda request: build_text_turn(
        "word " * 300, gate=gate, stall_after=stall_after
    )
    with ThreadPoolExecutor() as pool:
        try:
            aborted_future = pool.submit(model.expect_error, abort=abort)
            server.wait_until(lambda: server.stalled_count == 1)
            other_future = pool.submit(model.send_request)
            server.wait_until(lambda: server.stalled_count == 2)
            abort.set()
            error = aborted_future.result(30)
            server.wait_until(lambda: server.disconnects == 1)
        finally:
            gate.set()
    assert (type(error), error.retryable, error.usage.estimated) == (Aborted, False, True)
    assert min(error.usage.input_tokens, error.usage.output_tokens) > 0
    assert other_future.result().text == "word " * 300


def test_abort_after_completion_keeps_connection_reusable(model):
    abort = Abort()
    model.send_request(build_text_turn("First"), abort=abort)
    assert (
        model.send_request(build_text_turn("word " * 900), on_text=lambda text: abort.set()).stop
        == "end"
    )
    assert model.server.connections == 1


@pytest.mark.parametrize("stall_after", [None, 1], ids=["before headers", "between chunks"])
def test_idle_stream_times_out_with_estimated_usage(model, stall_after):
    turn = build_text_turn("a b", gate=threading.Event(), stall_after=stall_after)
    error = model.replace_endpoint(idle_seconds=0.05).expect_error(turn)
    assert "sent nothing for 0.05 seconds" in error.message
    assert (error.retryable, error.usage.estimated) == (True, True)


def test_unreachable_server_is_retryable_without_usage(model):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = model.replace_endpoint(
            url=f"http://127.0.0.1:{closed.getsockname()[1]}"
        ).expect_error()
    assert (error.retryable, error.usage) == (True, None)


def test_five_hundred_calls_run_concurrently(models):
    server, gate = models["openai"].server, threading.Event()
    server.respond = lambda request: build_text_turn(request.messages[0]["text"], gate=gate)
    choices = list(models.values())
    with ThreadPoolExecutor(500) as pool:
        try:
            replies = [
                pool.submit(choices[n % 3].send_request, messages=[UserMessage(str(n))])
                for n in range(500)
            ]
            server.wait_until(lambda: server.stalled_count == 500, timeout=120)
        finally:
            gate.set()
    assert [reply.result().text for reply in replies] == [str(n) for n in range(500)]


def test_a_redirect_is_not_followed(model):
    with ModelServer() as redirect_target:
        location = redirect_target.get_base_url("openai") + "/responses"
        error = model.expect_error(build_error_turn(307, headers={"Location": location}))
        assert redirect_target.connections == 0
    assert "redirected" in error.message


@pytest.mark.parametrize("key", ["", "sk-own"])
def test_provider_environment_variables_are_ignored(model, monkeypatch, key):
    for prefix in ("OPENAI", "ANTHROPIC"):
        for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID", "BASE_URL"):
            monkeypatch.setenv(f"{prefix}_{name}", "ambient")
        monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "Authorization: ambient\nX-Extra: ambient")
    model.replace_endpoint(key=key).send_request(build_text_turn("Hi"))
    assert "ambient" not in str(model.last_request.headers)
    assert model.last_request.key == key


def test_request_path_and_headers_match_official_sdk(model):
    model.send_request(build_text_turn("Hi"))
    adapter_request, endpoint = model.last_request, model.endpoint
    model.server.enqueue_turns(build_text_turn("Hi"))
    library = import_module("anthropic" if endpoint.provider == "anthropic" else "openai")
    with library.Client(api_key=endpoint.key, base_url=endpoint.url) as sdk:
        resource = {"anthropic": "messages", "openai": "responses"}.get(endpoint.provider)
        list(attrgetter(resource or "chat.completions")(sdk).create(**adapter_request.body))

    def get_provider_and_headers(request):
        names = ("authorization", "x-api-key", "anthropic-version", "content-type", "accept")
        return request.provider, [request.headers.get(name) for name in names]

    assert model.last_request is not adapter_request
    assert get_provider_and_headers(adapter_request) == get_provider_and_headers(model.last_request)


@pytest.mark.parametrize(
    ("provider", "url_path", "expected_path"),
    [
        ("compatible", "/team%2Fa/v1/", "/team%2Fa/v1/chat/completions"),
        ("openai", "/a%3Fb%2541?version=1%262#top", "/a%3Fb%2541/responses?version=1%262"),
        ("anthropic", "/gateway/v1/?route=/v1/", "/gateway/v1/messages?route=/v1/"),
        ("anthropic", "/caf\u00e9", "/caf%C3%A9/v1/messages"),
    ],
)
def test_base_url_preserves_percent_escapes_and_query(models, provider, url_path, expected_path):
    model = models[provider]
    error = model.replace_endpoint(
        url=f"http://127.0.0.1:{model.server.port}{url_path}"
    ).expect_error()
    assert f"No such path: {expected_path}" in error.message


def test_neither_prompt_nor_key_is_logged(model, caplog):
    caplog.set_level(logging.DEBUG)
    model.send_request(build_text_turn("Hi"), system="confidential")
    assert "confidential" not in caplog.text
    assert model.endpoint.key not in caplog.text
