from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from accounts.keys import AUDIT_KEY, ENCRYPTION_KEY, KEY_VARIABLES, accept_key

CONSEQUENCES = {
    ENCRYPTION_KEY: "Enter each stored secret again. `corral doctor` counts those that remain.",
    AUDIT_KEY: "`corral verify_audit` reports every entry that was signed with the previous key.",
}


class Command(BaseCommand):
    help = "Accept the current value of a key, after the previous key was lost."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("variable", choices=KEY_VARIABLES)

    def handle(self, *args: Any, variable: str, **options: Any) -> None:
        accept_key(variable)
        self.stdout.write(f"Corral now expects this {variable}. {CONSEQUENCES[variable]}")
