"""Audit trail export. Every row includes the head, so sorting or truncating the file keeps it."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import StreamingHttpResponse

from audit.models import Entry, Head
from audit.queries import BATCH_SIZE, get_head, iterate_entries
from common.db.jsontext import dump_json
from common.spreadsheets import write_csv
from common.web.downloads import stream_download

FORMATS = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}
COLUMNS = [
    "number",
    "created_at",
    "action",
    "actor",
    "actor_kind",
    "actor_id",
    "run",
    "reason",
    "data",
    "id",
    "organization",
    "seal",
    "head",
]


def export_trail(
    organization_id: UUID, entries: QuerySet[Entry], file_format: str
) -> StreamingHttpResponse:
    """Stream the `entries` of the organization's trail up to its current head, oldest first."""
    head = get_head(organization_id)
    exported_entries = iterate_entries(entries.filter(organization_id=organization_id), head.number)
    rows = (_serialize_entry(entry, head) for entry in exported_entries)
    chunks = _write_csv(rows) if file_format == "csv" else _write_jsonl(rows)
    response = stream_download(f"audit-{head.pk}-{head.number}.{file_format}", chunks)
    response["Content-Type"] = FORMATS[file_format]
    response["Audit-Head"] = str(head)
    return response


def _serialize_entry(entry: Entry, head: Head) -> dict[str, Any]:
    return {
        "number": entry.number,
        "created_at": entry.created_at.isoformat(),
        "action": entry.action,
        "actor": entry.actor_name,
        "actor_kind": entry.actor_kind,
        "actor_id": entry.actor_id and str(entry.actor_id),
        "run": entry.run_id and str(entry.run_id),
        "reason": entry.reason,
        "data": entry.data,
        "id": str(entry.id),
        "organization": str(entry.organization_id),
        "seal": entry.signature,
        "head": str(head),
    }


def _write_csv(rows: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    flat_rows = (row | {"data": dump_json(row["data"])} for row in rows)
    return write_csv(COLUMNS, ([row[name] for name in COLUMNS] for row in flat_rows))


def _write_jsonl(rows: Iterator[dict[str, Any]]) -> Iterator[bytes]:
    while batch := list(islice(rows, BATCH_SIZE)):
        yield "".join(f"{dump_json(row)}\n" for row in batch).encode()
