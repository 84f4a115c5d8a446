from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from accounts.actions.staff import MAX_STAFF_TOKEN_DAYS, STAFF_TOKEN_DAYS, create_staff_token
from accounts.models import User
from audit.actors import SYSTEM


class Command(BaseCommand):
    help = "Print a new token for the staff API."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("email", help="the email of the staff member who owns the token")
        parser.add_argument(
            "--days",
            type=int,
            default=STAFF_TOKEN_DAYS,
            help="days until expiry; default: %(default)s",
        )

    def handle(self, *args: Any, email: str, days: int, **options: Any) -> None:
        if not 1 <= days <= MAX_STAFF_TOKEN_DAYS:
            raise CommandError(f"--days must be from 1 to {MAX_STAFF_TOKEN_DAYS}, not {days}.")
        user = User.objects.filter(email__iexact=email, is_staff=True, is_active=True).first()
        if user is None:
            raise CommandError(f"No active staff member has the email address {email}.")
        self.stdout.write(create_staff_token(user, "Staff API", days=days, actor=SYSTEM)[1])
