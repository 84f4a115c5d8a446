"""Helpers that collect, aggregate and print benchmark samples."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import quantiles


def compute_p95(samples: Sequence[float]) -> float:
    return quantiles(samples, n=20, method="inclusive")[-1]


def read_cpu_seconds(pid: int) -> float:
    """Return the CPU seconds of process `pid` and its descendants, including those that exited."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    process_seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return process_seconds + sum(read_cpu_seconds(int(child)) for child in children)


def print_row(label: str, *values: str) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join([label, *values]), "|", flush=True)


def format_ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 0}f} ms"


def select_benchmarks(*benchmarks: Callable[..., None]) -> list[Callable[..., None]]:
    """Return the `benchmarks` whose names contain a CLI argument, or all if none is given."""
    return [
        benchmark
        for benchmark in benchmarks
        if any(pattern in benchmark.__name__ for pattern in sys.argv[1:] or [""])
    ]
