"""Times how soon a parent resumes after its child ends, and a fan-out of children."""

from statistics import median

from benchmarks.installation import start_installation
from benchmarks.reporting import format_ms, print_row

PROGRAM = """
def main(run):
    if run.input:
        run.map(lambda _: run.call_agent("Parent"), range(run.input), concurrency=100)
"""
DURATIONS_SQL = """
    SELECT parent.finished_at - max(child.finished_at), parent.finished_at - parent.created_at
    FROM agents_run parent JOIN agents_run child ON child.parent_id = parent.id
    WHERE parent.id = %s GROUP BY parent.id
"""


def run_benchmark(child_counts: tuple[int, ...] = (10, 100), sample_count: int = 15) -> None:
    with start_installation() as corral:
        agent = corral.create_agent(name="Parent", code=PROGRAM, tools={"agents_call": "allow"})

        def time_run(child_count: int) -> list[float]:
            run = corral.start_run(agent, child_count)
            corral.wait_for_status(run, interval=0.5)
            return [span.total_seconds() for span in corral.execute_sql(DURATIONS_SQL, run)[0]]

        latency = median(time_run(1)[0] for _ in range(sample_count))
        print_row("From a child's end to its parent's end: median", format_ms(latency))
        for child_count in child_counts:
            print_row(f"A run with {child_count} children", format_ms(time_run(child_count)[1]))


if __name__ == "__main__":
    run_benchmark()
