"""Times model calls of 1 s each that one run makes through `run.map`."""

from statistics import median

from benchmarks.installation import start_installation
from benchmarks.instant_model import start_model
from benchmarks.reporting import format_ms, print_row

PROGRAM = """
def main(run):
    run.map(lambda index: run.model(f"task:{index}:0:1"), range(run.input), concurrency=100)
"""
DURATION_SQL = "SELECT finished_at - created_at FROM agents_run WHERE id = %s"


def run_benchmark() -> None:
    with start_model() as model, start_installation(model.url) as corral:
        agent = corral.create_agent(code=PROGRAM)

        def time_run(call_count: int) -> float:
            run = corral.start_run(agent, call_count)
            corral.wait_for_status(run, interval=0.2)
            return float(corral.execute_sql(DURATION_SQL, run)[0][0].total_seconds())

        for call_count, sample_count in ((100, 5), (1000, 1)):
            samples = [time_run(call_count) for _ in range(sample_count)]
            label = f"{call_count:,} model calls of 1 s, 100 at a time: median, first"
            print_row(label, format_ms(median(samples)), format_ms(samples[0]))


if __name__ == "__main__":
    run_benchmark()
