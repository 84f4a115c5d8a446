from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from accounts.actions.users import remove_two_factor
from accounts.models import User
from audit.actors import SYSTEM


class Command(BaseCommand):
    help = "Disable two-factor authentication for a user who lost their device and recovery codes."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("email")

    def handle(self, *args: Any, email: str, **options: Any) -> None:
        user = User.objects.filter(email__iexact=email).first()
        if user is None:
            raise CommandError(f"No user has the email address {email}.")
        was_enabled = remove_two_factor(user, actor=SYSTEM)
        self.stdout.write(f"Two-factor is {'now' if was_enabled else 'already'} off for {user}.")
