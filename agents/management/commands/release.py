from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import ProgrammingError

from accounts.keys import require_keys
from agents.controls.kill_switches import clear_kill_switch
from agents.runs.restore_hold import get_restore_hold
from audit.actors import Actor, ActorKind


class Command(BaseCommand):
    help = "Lift the restore hold, so that runs, notifications and email resume."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            require_keys()
            switch = get_restore_hold()
        except ProgrammingError as error:
            message = "Migrations are pending. Start Corral, or run `corral prepare`, first."
            raise CommandError(message) from error
        if switch is None:
            self.stdout.write("This installation has no restore hold.")
            return
        clear_kill_switch(switch, actor=Actor(ActorKind.STAFF, "corral release"))
        self.stdout.write("Released. Runs resume, and pending notifications and email are sent.")
