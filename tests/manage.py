"""Run a management command on temporary servers: `python -m tests.manage makemigrations`."""

import os
import sys

from django.conf import settings
from django.core.management import execute_from_command_line
from django.db import connection

from tests.support.services import Services

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    with Services(settings.DATA_DIR):
        try:
            execute_from_command_line(sys.argv)
        finally:
            connection.close_pool()
