"""Run an agent against a real model. See CONTRIBUTING.md for the model server setup."""

import json
import os
from urllib.request import Request, urlopen

import pytest

from tests.support.stack import Stack

pytestmark = pytest.mark.real_model

MODEL_NAME = os.environ.get("CORRAL_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
MODEL_URL = os.environ.get("CORRAL_TEST_MODEL_URL", "http://127.0.0.1:8765/v1")
QUESTIONS = ["What is the capital of France?", "Name one color. Answer in one word."]


def request_completion(question):
    """Return the model server's completion and token usage for `question`.

    The server must use greedy decoding, as the default model does.
    """
    body = {
        "model": MODEL_NAME,
        "messages": [{"role": "user", "content": question}],
        "max_tokens": 500,
    }
    headers = {"Content-Type": "application/json"}
    with urlopen(
        Request(f"{MODEL_URL}/chat/completions", json.dumps(body).encode(), headers)
    ) as reply:
        return json.load(reply)


def test_run_token_counts_match_server_usage():
    replies = [request_completion(question) for question in QUESTIONS]
    code = "def main(run): return [run.model(question) for question in run.input]"

    with Stack(
        env={"CORRAL_MODEL": f"compatible:{MODEL_NAME}", "CORRAL_MODEL_URL": MODEL_URL}
    ) as stack:
        api = stack.api
        run = api.wait_for_run(api.start_run(api.create_agent(code=code), QUESTIONS), timeout=600)
        [usage_record] = api.get(f"usage/?run={run['id']}").json()["results"]

    assert run["result"] == [reply["choices"][0]["message"]["content"] for reply in replies]
    assert usage_record["input_tokens"] == sum(reply["usage"]["prompt_tokens"] for reply in replies)
    assert usage_record["output_tokens"] == sum(
        reply["usage"]["completion_tokens"] for reply in replies
    )
    assert not usage_record["estimated"]
