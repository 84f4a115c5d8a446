import getpass
from typing import Any

from django.contrib.auth.management.commands import changepassword

from accounts.actions.audit_entries import record_user_entries
from accounts.actions.signin import revoke_credentials
from accounts.models import User
from audit.actors import SYSTEM


class Command(changepassword.Command):
    help = "Reset a user's password, and revoke their API tokens and sign-in links."

    def handle(self, *args: Any, **options: Any) -> str:
        message = super().handle(*args, **options)
        user = User.objects.get(email=options["username"] or getpass.getuser())
        revoke_credentials(user, actor=SYSTEM)
        record_user_entries(user, "user.password_reset", actor=SYSTEM)
        return f"{message}. Their API tokens are revoked."
