"""Corral's settings with temporary values, so that no test or check accesses real data."""

import os
import re
import secrets
from pathlib import Path

from corral.stack.postgres import Postgres
from corral.stack.redis import Redis

_installation = f"test-{secrets.token_hex(6)}"
_data_directory = Path("/tmp", f"corral-{_installation}")

for _name in list(os.environ):
    if re.match(r"CORRAL_(?!TEST_)|ANTHROPIC_|OPENAI_|CELERY_", _name):
        del os.environ[_name]

os.environ.update(
    CORRAL_DATA_DIR=str(_data_directory),
    CORRAL_INSTALLATION=_installation,
    CORRAL_URL="http://127.0.0.1:8000",
    CORRAL_SECRET_KEY=secrets.token_urlsafe(48),
    CORRAL_ENCRYPTION_KEY=secrets.token_urlsafe(48),
    CORRAL_AUDIT_KEY=secrets.token_urlsafe(48),
    # No other host is resolved or contacted, regardless of the URLs that a test uses.
    CORRAL_OUTBOUND_HOSTS="127.0.0.1,127.0.0.2,localhost",
    DATABASE_URL=Postgres(_data_directory / "postgres").url,
    REDIS_URL=Redis(_data_directory / "redis").url,
)

from config.settings import *  # noqa: E402, F403
from config.settings import DATABASES  # noqa: E402

# The server is temporary, so tests use the database in DATABASE_URL directly, and their child
# processes can use the same URL.
DATABASES["default"]["TEST"] = {"NAME": "corral"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
