class OutboundError(Exception):
    """An outbound request failed. The message is user-facing, and has no path, header or body."""


class OutboundBlockedError(OutboundError):
    """The outbound guard blocked the connection. A retry would fail in the same way."""
