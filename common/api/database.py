"""Database access for long-lived async code."""

import asyncio
from collections.abc import Callable

from django.db import connection


async def run_query_in_thread[**Arguments, Result](
    query: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Call `query` on a pooled thread, then release the thread and its database connection."""

    def call_query() -> Result:
        try:
            return query(*args, **kwargs)
        finally:
            connection.close()

    return await asyncio.to_thread(call_query)
