import pytest

from tests.support.model_server import build_call_turn, build_text_turn


@pytest.fixture
def gpt(models):
    return models["openai"]


def test_request_disables_storage_and_includes_cache_key(gpt):
    gpt.send_request(build_text_turn("Hi"), cache_key="agent-1")
    assert (gpt.last_request.body["store"], gpt.last_request.body["prompt_cache_key"]) == (
        False,
        "agent-1",
    )


def test_long_cache_key_and_low_max_output_tokens_are_adjusted(gpt):
    assert (
        gpt.send_request(build_text_turn("Hi"), cache_key="k" * 200, max_output_tokens=1).text
        == "Hi"
    )


def test_encrypted_reasoning_round_trips_unchanged(gpt):
    reply = gpt.send_request(build_call_turn("shell").replace(thinking="Let me see"))
    items = gpt.continue_conversation(reply).body["input"]
    assert items[1:3] == reply.raw["output"]
    assert items[1]["encrypted_content"] == "sealed:Let me see"


def test_unencrypted_reasoning_and_dependent_ids_are_omitted(gpt):
    older = gpt.replace_endpoint(model="gpt-4.1")
    items = older.continue_conversation(
        older.send_request(build_call_turn("shell").replace(thinking="Hm"))
    ).body["input"]
    assert items[1]["type"] == "function_call"
    assert "id" not in items[1]
