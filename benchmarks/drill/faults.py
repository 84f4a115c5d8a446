"""Fault injection. Each fault restores its component, and does not wait for Corral to recover."""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from redis import Redis

from benchmarks.drill.cluster import RECOVERY_TIMEOUT_SECONDS, Cluster
from benchmarks.drill.launcher import Command
from benchmarks.drill.mock_services import MockModel
from benchmarks.drill.traffic import TrafficGenerator
from corral.stack.process import Process, wait_until
from corral.stack.up import probe_readiness
from tests.support.waiting import wait_for

RUNS_PER_ROUND = 300
LONG_FREEZE_SECONDS = 12
"""Longer than the database pool's timeout of 10 s, and than CORRAL_SILENCE_SECONDS."""
MAX_SHORT_FREEZE_SECONDS = 5
BURST_RUN_COUNT = 8
BURST_OPERATIONS = [
    "print",
    "insert",
    "write",
    "shell-insert",
    "insert",
    "model",
    "large-write",
    "insert",
]
BURST_TIMEOUT_SECONDS = 20
OPEN_ATTEMPTS_SQL = """
    SELECT process.pid, hold.id IS NOT NULL AS has_model_call FROM agents_attempt attempt
    JOIN agents_process process ON process.id = attempt.worker_id
    LEFT JOIN billing_tokenreservation hold USING (run_id)
    WHERE attempt.ended_at IS NULL
"""


class FaultInjector:
    def __init__(
        self, cluster: Cluster, model: MockModel, traffic: TrafficGenerator, seed: int
    ) -> None:
        self.findings: list[str] = []
        self._cluster, self._model, self._traffic = cluster, model, traffic
        self._random = Random(f"faults {seed}")
        self._injection_counts = Counter[str]()
        self._is_first_injection = True
        self._resume_timers: dict[object, threading.Timer] = {}
        self._faults_by_name: dict[str, Callable[[], None]] = {
            "kill-worker": lambda: self._restart_component(self._choose_worker(), "kill"),
            "stop-worker": self._stop_worker,
            "restart-worker": self._restart_worker,
            "freeze-worker": self._freeze_worker,
            "kill-control": partial(self._restart_component, cluster.control, "kill"),
            "freeze-control": partial(self._freeze_in_background, cluster.control),
            "kill-beat": partial(self._restart_component, cluster.beat, "kill"),
            "freeze-beat": partial(self._freeze_in_background, cluster.beat),
            "stop-postgres": partial(self._restart_component, cluster.postgres, "stop"),
            "kill-postgres": partial(self._restart_component, cluster.postgres, "kill"),
            "freeze-postgres": partial(self._freeze_server, cluster.postgres),
            "kill-redis": partial(self._restart_component, cluster.redis, "kill"),
            "empty-redis": self._flush_redis,
            "freeze-redis": partial(self._freeze_server, cluster.redis),
            "stop-engine": partial(self._restart_component, cluster.engine, "stop"),
            "kill-engine": partial(self._restart_component, cluster.engine, "kill"),
            "fill-disk": self._fill_disk,
            "fail-model": self._fail_model,
        }

    def build_sequence(self, run_count: int, names: list[str] | None) -> list[str]:
        """Return shuffled rounds of fault names. A full round kills and freezes a worker twice."""
        if unknown := set(names or ()) - self._faults_by_name.keys():
            raise SystemExit(
                f"No fault is named {min(unknown)}. Use: {', '.join(self._faults_by_name)}."
            )
        round_count = run_count // RUNS_PER_ROUND
        fault_names = names or [
            *self._faults_by_name,
            *(["kill-worker", "freeze-worker"] if round_count else []),
        ]
        if "fill-disk" in fault_names and (error := self._cluster.disk.mount_error):
            if names:
                raise SystemExit(f"fill-disk needs to mount a tmpfs. Run as root. {error}")
            print(f"Skipping fill-disk, which needs to mount a tmpfs. {error}")
            fault_names.remove("fill-disk")
        return [name for _ in range(round_count or 1) for name in self._shuffle_round(fault_names)]

    def inject_fault(self, name: str) -> None:
        self._injection_counts[name] += 1
        self._is_first_injection = self._injection_counts[name] == 1
        self._faults_by_name[name]()

    def wait_until_resumed(self, *commands: object) -> None:
        """Wait for the background freezes of `commands` to end."""
        for command in commands:
            if timer := self._resume_timers.pop(command, None):
                timer.join()

    def _shuffle_round(self, fault_names: list[str]) -> list[str]:
        """Shuffle `fault_names`, ordering each kill before the freeze that would block it."""
        names = self._random.sample(fault_names, len(fault_names))
        for pair in (("kill-control", "freeze-control"), ("kill-beat", "freeze-beat")):
            if set(pair) <= set(names):
                first, second = sorted(map(names.index, pair))
                names[first], names[second] = pair
        return names

    def _restart_component(self, component: Any, stop_method: str) -> None:
        self.wait_until_resumed(component)
        getattr(component, stop_method)()
        self._sleep_with_jitter()
        component.start()

    def _stop_worker(self) -> None:
        worker = self._choose_worker()
        worker.send_signal(signal.SIGTERM)
        # Kill the worker after a grace period, as a deployment does.
        worker.wait(10)
        self._restart_component(worker, "kill")

    def _restart_worker(self) -> None:
        """Restart a worker that must abort model calls after CORRAL_HANDOVER_SECONDS."""
        with self._stall_model_calls():
            worker = self._choose_worker()
            worker.send_signal(signal.SIGTERM)
            if (exit_code := worker.wait(RECOVERY_TIMEOUT_SECONDS)) != 0:
                self.findings.append(f"{worker.name} has exit code {exit_code} after SIGTERM.")
                worker.kill()
        worker.start()

    def _freeze_worker(self) -> None:
        """Freeze a worker until its runs are reassigned, so only fencing blocks its writes."""
        worker = self._choose_worker()
        worker.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: not self._list_attempts(worker), RECOVERY_TIMEOUT_SECONDS, 0.2)
            self._sleep_with_jitter()
        finally:
            worker.send_signal(signal.SIGCONT)

    def _freeze_in_background(self, command: Command) -> None:
        """Freeze `command` without blocking.

        Jobs do not need it, so later faults overlap this one.
        """
        self.wait_until_resumed(command)
        command.send_signal(signal.SIGSTOP)
        timer = threading.Timer(
            self._choose_freeze_seconds(), command.send_signal, [signal.SIGCONT]
        )
        self._resume_timers[command] = timer
        timer.start()

    def _freeze_server(self, server: Process) -> None:
        """Freeze `server` while stalled model calls complete."""
        with self._stall_model_calls() as resume_model_calls, freeze_process_tree(server.pid):
            resume_model_calls()
            time.sleep(self._choose_freeze_seconds())

    def _fill_disk(self) -> None:
        """Fill the disk while stalled model calls complete and their runs write files."""
        with self._stall_model_calls() as resume_model_calls, self._cluster.disk.fill():
            resume_model_calls()
            readiness = probe_readiness(self._cluster.address, self._cluster.url) or "200"
            if "disk is full" not in readiness:
                self.findings.append(f"/readyz does not report the full disk: {readiness}")
            self._sleep_with_jitter(2)

    def _flush_redis(self) -> None:
        with Redis.from_url(self._cluster.redis.url) as client:
            client.flushall()

    def _fail_model(self) -> None:
        self._model.is_down = True
        self._sleep_with_jitter(1)
        self._model.is_down = False

    @contextmanager
    def _stall_model_calls(self) -> Iterator[Callable[[], None]]:
        """Stall every new model call mid-stream. Yield a function that lets them complete.

        A fault's first injection submits a burst of jobs, so even a small drill has such calls.
        """
        self._model.stall_calls()
        try:
            timeout = 1
            if self._is_first_injection:
                self._traffic.submit_burst(BURST_RUN_COUNT, BURST_OPERATIONS)
                timeout = BURST_TIMEOUT_SECONDS
            wait_until(lambda: len(self._model.stalled_keys) >= BURST_RUN_COUNT - 2, timeout)
            yield self._model.resume_calls
        finally:
            self._model.resume_calls()

    def _choose_freeze_seconds(self) -> float:
        short_seconds = self._random.uniform(1, MAX_SHORT_FREEZE_SECONDS)
        return LONG_FREEZE_SECONDS if self._is_first_injection else short_seconds

    def _choose_worker(self) -> Command:
        """Return the worker with the most in-flight model calls, then the most open attempts."""

        def get_load(worker: Command) -> tuple[int, int]:
            attempts = self._list_attempts(worker)
            return sum(attempt.has_model_call for attempt in attempts), len(attempts)

        wait_until(
            lambda: any(row.has_model_call for row in self._cluster.execute_sql(OPEN_ATTEMPTS_SQL)),
            1,
        )
        return max(self._cluster.workers, key=get_load)

    def _list_attempts(self, worker: Command) -> list[Any]:
        return [
            row
            for row in self._cluster.execute_sql(OPEN_ATTEMPTS_SQL)
            if row.pid == worker.process.pid
        ]

    def _sleep_with_jitter(self, minimum_seconds: float = 0) -> None:
        time.sleep(minimum_seconds + self._random.random())


@contextmanager
def freeze_process_tree(parent_pid: int) -> Iterator[None]:
    """SIGSTOP a process and its children. Each Postgres backend has its own process group."""
    pids = [parent_pid]
    os.kill(parent_pid, signal.SIGSTOP)
    try:
        # Once it has stopped, the parent neither forks nor reaps, so no pid below can be reused.
        os.waitid(os.P_PID, parent_pid, os.WSTOPPED)
        pids += map(int, Path(f"/proc/{parent_pid}/task/{parent_pid}/children").read_text().split())
        for pid in pids[1:]:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in reversed(pids):
            os.kill(pid, signal.SIGCONT)
