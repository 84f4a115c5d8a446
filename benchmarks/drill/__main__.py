"""Execute a mixed workload on a private installation under fault injection, then verify it."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.drill.cluster import Cluster


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drill", description=__doc__)
    add_argument = parser.add_argument
    add_argument("--seed", type=int, required=True, help="seeds the workload and the faults")
    add_argument("--runs", type=int, default=1000, help="default: %(default)s")
    add_argument("--faults", nargs="+", metavar="NAME", help="the faults to inject; default: all")
    add_argument(
        "--relay", action="store_true", help="use a relay to the host's engine, not a private one"
    )
    add_argument(
        "--break-fence", action="store_true", help="disable fencing, so the drill must fail"
    )
    add_argument(
        "--keep", action="store_true", help="keep the logs and the database even if it passes"
    )
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Not TMPDIR, whose path may exceed the length limit for Unix sockets.
    directory = Path(tempfile.mkdtemp(prefix="corral-drill-", dir="/tmp"))
    print(f"Seed {options.seed}, with logs in {directory}", flush=True)
    cluster = Cluster(directory, options.runs, relay=options.relay, break_fence=options.break_fence)
    with cluster:
        from benchmarks.drill.runner import run_drill  # Requires django.setup().

        findings = run_drill(cluster, options.seed, options.runs, options.faults)
    print(f"FAILED. Findings: {len(findings):,}." if findings else "PASSED.")
    if not (findings or options.keep):
        shutil.rmtree(directory)
    return bool(findings)


sys.exit(main())
