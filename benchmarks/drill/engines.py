"""Two Docker engine wrappers that the drill can stop without affecting the host's engine."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from corral.stack.process import Process
from tests.support.relay import EngineRelay
from tests.support.waiting import wait_for

DISABLED_NETWORK_OPTIONS = ("iptables", "ip6tables", "ip-forward", "ip-masq")


class PrivateEngine:
    """A dockerd with separate directories, socket and containerd namespaces. It requires root."""

    def __init__(self, directory: Path, image: str) -> None:
        self.url = f"unix://{directory}/sock"
        self._directory, self._image = directory, image
        self._host_env = dict(os.environ)
        options = {
            "host": self.url,
            "data-root": directory / "data",
            "exec-root": directory / "run",
            "pidfile": directory / "pid",
            "config-file": directory / "daemon.json",
            "containerd-namespace": f"drill-{os.getpid()}",
            "containerd-plugins-namespace": f"drill-{os.getpid()}-plugins",
            "bridge": "none",
            **dict.fromkeys(DISABLED_NETWORK_OPTIONS, "false"),
        }
        self._daemon = Process(
            "dockerd",
            ["dockerd", *(f"--{name}={value}" for name, value in options.items())],
            log=directory.with_suffix(".log"),
            orphan_signal=signal.SIGTERM,
        )

    def open(self) -> None:
        self._directory.mkdir()
        (self._directory / "daemon.json").write_text("{}")
        self.start()
        save = ["docker", "save", self._image]
        with subprocess.Popen(save, env=self._host_env, stdout=subprocess.PIPE) as save_process:
            load_result = self._run_docker("load", stdin=save_process.stdout)
        assert load_result.returncode == 0, load_result.stderr

    def start(self) -> None:
        # The PIDs of the previous daemon may have been reused by other processes.
        for pid_file in ("pid", "run/containerd/containerd.pid"):
            (self._directory / pid_file).unlink(missing_ok=True)
        self._daemon.start()
        wait_for(
            lambda: not self._daemon.is_running() or not self._run_docker("ps").returncode, 120, 0.3
        )
        assert self._daemon.is_running(), self._daemon.read_log()

    def stop(self) -> None:
        self._daemon.stop()

    def kill(self) -> None:
        self._daemon.kill()

    def close(self) -> None:
        """Stop the daemon, and remove leftover shims and mounts that reference its directory."""
        self.stop()
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if f"{self._directory}/run/".encode() in path.read_bytes():
                    os.kill(int(path.parent.name), signal.SIGKILL)
        for line in reversed(Path("/proc/mounts").read_text().splitlines()):
            if (mount_point := Path(line.split()[1])).is_relative_to(self._directory):
                subprocess.run(["umount", "--lazy", mount_point], check=False)
        shutil.rmtree(self._directory)

    def _run_docker(self, *argv: str, stdin: object = None) -> subprocess.CompletedProcess[bytes]:
        command = ["docker", f"--host={self.url}", *argv]
        return subprocess.run(command, stdin=stdin, capture_output=True)


class RelayedEngine(EngineRelay):
    """The host's engine, accessed through a socket proxy that can be stopped."""

    open = EngineRelay.start
    kill = close = EngineRelay.stop
