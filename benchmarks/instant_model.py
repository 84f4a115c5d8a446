"""A minimal-overhead Chat Completions server on loopback.

The first user message has the format `task:ID:COMMANDS:DELAY`. The model requests COMMANDS shell
commands, one per turn, and then returns text. It sleeps DELAY seconds before each turn.
"""

import asyncio
import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

TASK_PATTERN = re.compile(rb"task:(\w+):(\d+):(\d+)")
TOOL_RESULT_PATTERN = re.compile(rb'"role": ?"tool"')
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


class InstantModel:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        self.url = f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        self._arrivals: dict[tuple[str, int], Future[float]] = {}
        threading.Thread(target=self._read_arrivals, args=[process.stdout], daemon=True).start()

    def build_task(self, command_count: int, delay_seconds: int = 0) -> str:
        return f"task:{uuid4().hex}:{command_count}:{delay_seconds}"

    def wait_for_results(self, task: str, result_count: int) -> float:
        """Wait for the request of `task` with `result_count` tool results.

        Return its monotonic time.
        """
        return self._arrivals.setdefault((task, result_count), Future()).result(600)

    def _read_arrivals(self, lines: Iterator[str]) -> None:
        for task, result_count, timestamp in map(str.split, lines):
            arrival = self._arrivals.setdefault((task, int(result_count)), Future())
            if not arrival.done():
                arrival.set_result(float(timestamp))


@contextmanager
def start_model() -> Iterator[InstantModel]:
    command = [sys.executable, "-m", "benchmarks.instant_model"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield InstantModel(process)
        finally:
            process.kill()


async def run_server() -> None:
    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = head.lower().partition(b"content-length:")[2].split()[0]
            body = await reader.readexactly(int(length))
            task, result_count = TASK_PATTERN.search(body), len(TOOL_RESULT_PATTERN.findall(body))
            assert task
            if result_count in (0, 1, int(task[2])):
                print(task[0].decode(), result_count, time.monotonic(), flush=True)
            await asyncio.sleep(int(task[3]))
            writer.write(build_response(result_count, int(task[2]), b"stream_options" in body))


def build_response(result_count: int, command_count: int, is_streamed: bool) -> bytes:
    message: dict[str, Any] = {"role": "assistant", "content": "Done."}
    if result_count < command_count:
        arguments = json.dumps({"command": f"echo {result_count} >> notes.txt; wc -l notes.txt"})
        call = {"index": 0, "id": f"call_{result_count}", "type": "function"}
        call["function"] = {"name": "shell", "arguments": arguments}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "tool_calls" if result_count < command_count else "stop"}
    choice["delta" if is_streamed else "message"] = message
    body = json.dumps({"id": "reply", "model": "instant", "choices": [choice], "usage": USAGE})
    content_type = "text/event-stream" if is_streamed else "application/json"
    body = f"data: {body}\n\ndata: [DONE]\n\n" if is_streamed else body
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


if __name__ == "__main__":
    asyncio.run(run_server())
