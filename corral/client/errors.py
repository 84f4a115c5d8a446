from typing import Any


class ClientError(Exception):
    """A client command failed. The message states the cause and the remedy."""


class ServerUnreachableError(ClientError):
    pass


class APIError(ClientError):
    """The API returned an `application/problem+json` response."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem["detail"])
        self.problem = problem
