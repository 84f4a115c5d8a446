from django.apps import AppConfig
from django.db.backends.signals import connection_created

from common.db.connections import replace_closed_connection


class CommonConfig(AppConfig):
    name = "common"

    def ready(self) -> None:
        connection_created.connect(replace_closed_connection)
