from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import UUID

from django.core.management.base import BaseCommand, CommandError, CommandParser

from audit.models import Head
from audit.queries import get_head
from audit.trail import INSTALLATION_ID
from audit.verification import iterate_integrity_errors, list_trail_ids

MAX_ERRORS_SHOWN = 20


class Command(BaseCommand):
    help = "Check that no entry of the audit trail was edited, removed or reordered."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        add_argument = parser.add_argument
        add_argument(
            "--organization", type=UUID, metavar="ID", help="verify only this organization"
        )
        add_argument(
            "--head", action="append", default=[], help="an earlier head, to detect truncation"
        )
        add_argument(
            "--heads", type=Path, metavar="FILE", help="a file of earlier heads, one per line"
        )
        add_argument(
            "--save-heads", type=Path, metavar="FILE", help="on success, write the heads to FILE"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        earlier_heads = _parse_heads([*options["head"], *_read_lines(options["heads"])])
        organization_ids = list_trail_ids() | set(earlier_heads)
        if selected_id := options["organization"]:
            if selected_id not in organization_ids:
                raise CommandError(f"No organization with the id {selected_id} has a trail.")
            organization_ids = {selected_id}

        heads = [get_head(organization_id) for organization_id in sorted(organization_ids)]
        invalid_count = sum(not self._check_trail(head, earlier_heads[head.pk]) for head in heads)
        if invalid_count:
            hint = " If every entry is listed, CORRAL_AUDIT_KEY is not the key that signed them."
            raise CommandError(
                f"Trails that failed verification: {invalid_count:,} of {len(heads):,}.{hint}"
            )
        if options["save_heads"]:
            _save_heads(heads, options["save_heads"])
        entry_count = sum(head.number for head in heads)
        self.stdout.write(f"The audit trail is intact. Entries checked: {entry_count:,}.")

    def _check_trail(self, head: Head, earlier_heads: list[Head]) -> bool:
        name = "The installation" if head.pk == INSTALLATION_ID else f"Organization {head.pk}"
        errors = list(islice(iterate_integrity_errors(head, earlier_heads), MAX_ERRORS_SHOWN + 1))
        for error in errors[:MAX_ERRORS_SHOWN]:
            self.stdout.write(f"{name}: {error}")
        if len(errors) > MAX_ERRORS_SHOWN:
            self.stdout.write(f"{name}: Further errors are omitted.")
        return not errors


def _parse_heads(texts: list[str]) -> defaultdict[UUID, list[Head]]:
    heads = defaultdict(list)
    for text in texts:
        try:
            head = Head.parse_text(text)
        except ValueError:
            raise CommandError(
                f"{text[:120]!r} is not a valid head. Expected ORGANIZATION:NUMBER:SIGNATURE."
            ) from None
        heads[head.pk].append(head)
    return heads


def _read_lines(path: Path | None) -> list[str]:
    try:
        return path.read_text("utf-8-sig").split() if path else []
    except (OSError, UnicodeError) as error:
        raise CommandError(f"{path} can't be read as UTF-8 text: {error}") from None


def _save_heads(heads: list[Head], path: Path) -> None:
    try:
        path.write_text("".join(f"{head}\n" for head in heads))
    except OSError as error:
        raise CommandError(f"The trail is intact, but its heads can't be saved: {error}") from None
