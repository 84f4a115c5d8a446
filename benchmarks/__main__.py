"""`python -m benchmarks [NAME...]` runs each benchmark in a separate process."""

import argparse
import subprocess
import sys

BENCHMARK_NAMES = (
    *("runs", "costs", "capacity", "triggers", "pages", "features"),
    *("workflows.fan_out", "workflows.timers", "workflows.events", "workflows.wait_loop"),
    *("workflows.children", "workflows.queues"),
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARK_NAMES)}")
for name in parser.parse_args().names or BENCHMARK_NAMES:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
