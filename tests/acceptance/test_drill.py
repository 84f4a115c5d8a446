"""A short fault drill. It simulates engine outages by stopping a relay, so it needs no root."""

import subprocess
import sys
from pathlib import Path


def run_drill(*options):
    command = [sys.executable, "-m", "benchmarks.drill", "--seed=6", "--relay", *options]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    print(result.stdout, result.stderr)
    return result


def test_component_failures_cause_no_lost_or_duplicate_work(sandbox_image):
    result = run_drill("--runs=36")

    assert result.returncode == 0
    assert result.stdout.endswith("PASSED.\n")
