"""The context and the recorded timings of a benchmark scenario."""

import random
import string
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from statistics import median
from typing import Any
from uuid import uuid4

from benchmarks.client import OwnerClient
from benchmarks.installation import Installation
from tests.support.stack import run_corral

MAX_SAMPLES, MAX_SAMPLING_SECONDS = 5, 0.5
"""A call is repeated until it reaches either the sample count or the total duration."""
_random = random.Random(0)
WORDS = [
    "".join(_random.choices(string.ascii_lowercase, k=_random.randint(3, 9))) for _ in range(20_000)
]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def generate_text(length: int) -> str:
    """Return `length` characters of random lines, with Zipf-distributed words from `WORDS`."""
    words = _random.choices(WORDS, cum_weights=_WEIGHTS, k=length // 4)
    lines = (" ".join(words[start : start + 10]) for start in range(0, len(words), 10))
    return "\n".join(lines)[:length]


class ScenarioTimer:
    """Records the timings of one scenario at one input size, in a new project."""

    def __init__(self, corral: Installation, owner: OwnerClient) -> None:
        self.corral, self.owner = corral, owner
        first_organization_sql = (
            "SELECT id::text FROM accounts_organization ORDER BY created_at LIMIT 1"
        )
        [[self.organization]] = corral.execute_sql(first_organization_sql)
        project_fields = {"organization": self.organization, "name": uuid4().hex}
        self.project = owner.post("projects/", project_fields)["id"]
        self.seconds: dict[tuple[str, str], float] = {}

    def create_agent(self, code: str) -> str:
        return self.corral.create_agent(project=self.project, code=code)

    @contextmanager
    def time_once(self, feature: str, interface: str) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        self.seconds[feature, interface] = time.monotonic() - start_time

    def time_call(self, feature: str, interface: str, call: Callable[[], object]) -> None:
        samples: list[float] = []
        while len(samples) < MAX_SAMPLES and sum(samples) < MAX_SAMPLING_SECONDS:
            with self.time_once(feature, interface):
                call()
            samples.append(self.seconds[feature, interface])
        self.seconds[feature, interface] = median(samples)

    def time_reads(self, feature: str, *paths: str) -> None:
        """Time a GET of each of `paths`.

        An absolute path is a page, and a relative path is an API call.
        """
        for path in paths:
            self.time_call(
                feature, "Page" if path[0] == "/" else "API", partial(self.owner.get, path)
            )

    def time_tool(self, tool: str, /, **arguments: Any) -> None:
        self.time_call(f"`{tool}`", "MCP", lambda: self.owner.call_tool(tool, **arguments))

    def time_command(self, *argv: object, label: str = "", **variables: str) -> None:
        """Time one execution of the `corral` command `argv`, from process start to exit."""
        with self.time_once(f"`{argv[0]}`{label}", "Command"):
            result = run_corral(*argv, env=self.corral.stack.env | variables)
        assert result.returncode == 0, (result.stdout + result.stderr)[-2000:]
