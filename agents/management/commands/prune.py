from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from agents.retention.pruning import count_due_items, prune_expired_data

DATA_CATEGORIES = ("journals", "files", "decisions", "events")


class Command(BaseCommand):
    help = "Delete data past its retention period, unreferenced files and expired sessions."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--dry-run", action="store_true", help="count the expired items without deleting them"
        )

    def handle(self, *args: Any, dry_run: bool, **options: Any) -> None:
        for category in DATA_CATEGORIES:
            setting_name = f"KEEP_{category.upper()}_DAYS"
            days = getattr(settings, setting_name)
            period_text = f"for {days:,} day{'s' * (days > 1)}" if days else "forever"
            self.stdout.write(
                f"{category.capitalize()} are kept {period_text} (CORRAL_{setting_name})."
            )
        report = count_due_items() if dry_run else prune_expired_data()
        self.stdout.write("\nWould remove:" if dry_run else "\nRemoved:")
        for setting_name, count in report.counts.items():
            self.stdout.write(f"  {setting_name}: {count:,}")
        if report.problems:
            raise CommandError("\n".join(report.problems))
