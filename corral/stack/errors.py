class StackError(Exception):
    """A stack operation failed. The message states the cause and the remedy."""
