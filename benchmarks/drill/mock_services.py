"""The drill's mock model and HTTP endpoint, which record their calls and fail at random."""

import json
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from queue import SimpleQueue
from random import Random

from benchmarks.drill.program import build_tool_call, parse_script, summarize_result
from tests.support.http_server import MockResponse, Request
from tests.support.model_server import (
    RecordedRequest,
    Turn,
    build_call_turn,
    build_error_turn,
    build_text_turn,
    count_tokens,
)

FILLER_TEXT = " and so on" * 15
FAILURE_RATE = 0.06
STALL_SECONDS = 2
TOKENS_BEFORE_STALL = 5
TOKENS_BEFORE_BREAK = 2


@dataclass(frozen=True)
class ServedCall:
    """One model request. A reply that the client aborted is counted as complete."""

    input_tokens: int
    output_tokens: int
    failed: bool

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class MockModel:
    def __init__(self, seed: int) -> None:
        self.served = defaultdict[str, list[ServedCall]](list)
        """The served calls, by script key."""
        self.stalled = SimpleQueue[str]()
        self.is_down = False
        self.stalled_keys: list[str] = []
        """The script key of each call that has stalled since `stall_calls`."""
        self._seed = seed
        self._resumed = threading.Event()
        self._resumed.set()

    def stall_calls(self) -> None:
        """Stall each new reply after `TOKENS_BEFORE_STALL` tokens, until `resume_calls`."""
        self.stalled_keys, self._resumed = [], threading.Event()

    def resume_calls(self) -> None:
        self._resumed.set()

    def respond(self, request: RecordedRequest) -> Turn:
        key, operation, turn = _choose_turn(request)
        rng = Random(f"model {self._seed} {key} {len(self.served[key])}")
        failed = operation == "model-error" or self.is_down or rng.random() < FAILURE_RATE
        if operation == "model-error":
            turn = build_error_turn(400)
        elif failed:
            options = ("drop_after", "end_after", "error_after")
            failing_turns = (turn.replace(**{option: TOKENS_BEFORE_BREAK}) for option in options)
            turn = rng.choice(
                [build_error_turn(500), build_error_turn(429, retry_after=0), *failing_turns]
            )

        texts = [turn.text, *(arguments for _, arguments in turn.tool_calls)]
        output_tokens = min(sum(map(count_tokens, texts)), request.max_output_tokens)
        if failed:
            output_tokens = min(output_tokens, TOKENS_BEFORE_BREAK)
        self.served[key].append(
            ServedCall(request.input_tokens * (turn.status == 200), output_tokens, failed)
        )
        if operation == "stall":
            self.stalled.put(key)
        if not (failed or (resumed := self._resumed).is_set()):
            self.stalled_keys.append(key)
            return turn.replace(gate=resumed, stall_after=TOKENS_BEFORE_STALL)
        time.sleep(STALL_SECONDS if operation == "stall" else rng.uniform(0, 0.4))
        return turn


def _choose_turn(request: RecordedRequest) -> tuple[str, str, Turn]:
    """Return the script key, the current operation and the correct reply for `request`."""
    first_message = request.messages[0]["text"]
    if not request.tool_names:
        operation, key = first_message.split()
        return key, operation, build_text_turn(key + FILLER_TEXT)
    key, operations = parse_script(json.loads(first_message.partition("Input: ")[2]))
    texts = [message["text"] for message in request.messages if message["role"] == "tool"]
    # Some protocols prefix an error result with text, so parse from the first brace.
    results = [json.loads(text[text.index("{") :]) for text in texts]
    if len(results) == len(operations):
        return (
            key,
            "",
            build_text_turn(json.dumps([summarize_result(result) for result in results])),
        )
    operation = operations[len(results)]
    name, arguments = build_tool_call(operation, f"{key}/{len(results)}")
    return key, operation, build_call_turn(name, **arguments)


def respond_to_endpoint_call(seed: int, request: Request) -> MockResponse | None:
    """Respond after a random delay, or return None for 3% of calls to drop the connection."""
    rng = Random(f"endpoint {seed} {request.body!r}")
    time.sleep(rng.uniform(0, 0.4))
    return None if rng.random() < 0.03 else MockResponse("ok")
