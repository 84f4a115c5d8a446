from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from accounts.actions.signin import create_signin_link
from accounts.models import User


class Command(BaseCommand):
    help = "Print a new single-use sign-in link."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("email", nargs="?", help="the user's email (default: the first user)")

    def handle(self, *args: Any, email: str | None, **options: Any) -> None:
        users = User.objects.filter(is_active=True).order_by("created_at")
        user = (users.filter(email__iexact=email) if email else users).first()
        if user is None:
            raise CommandError(
                f"No active user has the email address {email}."
                if email
                else "No users exist. Run `corral bootstrap` to create the first one."
            )
        if not user.email_confirmed:
            self.stderr.write(
                f"The email address {user} is not confirmed. Give this link only to its owner: "
                "it revokes the account's current password, sessions and tokens."
            )
        self.stdout.write(create_signin_link(user))
