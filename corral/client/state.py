"""`corral state` and `clear-state`."""

import json
from argparse import Namespace
from itertools import islice

from corral.client.connection import Connection
from corral.client.lookups import fetch_agent
from corral.client.printing import (
    format_timestamp,
    print_json,
    print_line,
    print_stderr,
    print_table,
)

MAX_PAGE_SIZE = 200


def print_state(api: Connection, options: Namespace) -> None:
    """Print the value of `options.key` as JSON, or list the entries if it is None."""
    path = _resolve_state_path(api, options)
    if options.key is not None:
        entry = api.get(f"{path}entry/", key=options.key)
        if options.json:
            return print_json(entry)
        return print_line(json.dumps(entry["value"], ensure_ascii=False))
    fetch_count = options.limit + 1
    all_entries = api.list(path, prefix=options.prefix, limit=min(fetch_count, MAX_PAGE_SIZE))
    entries = list(islice(all_entries, fetch_count))
    if len(entries) > options.limit:
        entries.pop()
        print_stderr(f"More keys match than --limit {options.limit}. Raise it, or pass --prefix.")
    if options.json:
        return print_json(entries)
    return print_table(
        ["KEY", "BYTES", "UPDATED", "VALUE"],
        [
            [
                entry["key"],
                entry["byte_count"],
                format_timestamp(entry["updated_at"]),
                json.dumps(entry["value"], ensure_ascii=False),
            ]
            for entry in entries
        ],
    )


def clear_state(api: Connection, options: Namespace) -> None:
    path = _resolve_state_path(api, options)
    deletion = api.delete(path) if options.all else api.delete(f"{path}entry/", key=options.key)
    if options.json:
        return print_json(deletion)
    deleted_count = deletion["deleted_count"]
    return print_line(f"Deleted {deleted_count:,} key{'' if deleted_count == 1 else 's'}.")


def _resolve_state_path(api: Connection, options: Namespace) -> str:
    return f"agents/{fetch_agent(api, options.agent, options.project)['id']}/state/"
