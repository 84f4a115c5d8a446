"""A private Redis server without persistence: its data can be rebuilt from Postgres."""

import shutil
from pathlib import Path

import redis

from common.redis import ping_redis
from corral.stack.errors import StackError
from corral.stack.process import Process

OPTIONS = {
    "port": "0",
    "unixsocket": "redis.sock",
    "unixsocketperm": "700",
    "save": "",
    "loglevel": "warning",
}


class Redis(Process):
    """A server with its socket in `directory`, a path under a `shorten_path` result."""

    def __init__(self, directory: Path) -> None:
        super().__init__("redis", log=directory.with_suffix(".log"))
        self.directory = directory
        self.url = f"unix://{directory}/redis.sock"

    def start(self) -> None:
        """Start the server, and wait until it responds to PING."""
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if not program:
            raise StackError(
                "The Redis server is not installed. Install it (apt-get install redis-server), "
                "or set REDIS_URL to an existing server."
            )
        self.directory.mkdir(mode=0o700, exist_ok=True)
        flags = [argument for name, value in OPTIONS.items() for argument in (f"--{name}", value)]
        self._spawn_process([program, *flags], cwd=self.directory)
        self._wait_until_ready(self._is_ready, timeout=30)

    def _is_ready(self) -> bool:
        try:
            ping_redis(self.url)
        except redis.RedisError:
            return False
        return True
