"""Exceptions that actions raise, besides Django's ValidationError, PermissionDenied and Http404."""


class ConflictError(Exception):
    """The request is valid, but conflicts with the current state of its resource."""


class LimitExceededError(Exception):
    """A rate or capacity limit is reached. A retry may succeed in `retry_after` seconds."""

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ServiceUnavailableError(Exception):
    """A service that Corral depends on is unavailable."""
