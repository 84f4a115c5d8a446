"""Polling for a condition, as an alternative to fixed sleeps."""

import inspect
import time


def wait_for(predicate, timeout=30.0, interval=0.02):
    """Return the first truthy result of `predicate`, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            caller = inspect.stack()[1]
            raise AssertionError(f"Still {value!r} after {timeout} s, at line {caller.lineno}")
        time.sleep(interval)
    return value
