"""`python -m benchmarks.features [WORD...]` runs the scenarios whose names contain a WORD."""

from collections.abc import Callable

from benchmarks.client import OwnerClient
from benchmarks.features import authoring, execution, records
from benchmarks.features.timer import ScenarioTimer
from benchmarks.installation import start_installation
from benchmarks.reporting import format_ms, print_row, select_benchmarks

SCENARIOS: dict[Callable[..., None], tuple[str, int, int]] = {
    authoring.time_one_agent: ("An agent of {} characters", 1000, 200_000),
    authoring.time_many_agents: ("{} agents", 2, 100),
    authoring.time_one_document: ("A document of {} characters", 1000, 500_000),
    authoring.time_many_documents: ("{} documents", 10, 5000),
    authoring.time_media: ("Media of {} bytes", 1000, 50_000_000),
    execution.time_jobs: ("A job of {} bytes", 100, 1_000_000),
    execution.time_journal: ("A run of {} steps", 10, 5000),
    execution.time_files: ("A run with {} files", 10, 10_000),
    execution.time_interrupts: ("{} open interrupts", 3, 30),
    execution.time_cancel_and_halt: ("{} queued runs", 10, 300),
    records.HistoryScenario().time_history: ("A history of {} runs", 2000, 20_000),
    records.time_invoices: ("{} organizations", 2, 200),
}


def main() -> None:
    with start_installation() as corral:
        corral.set_up_django()
        owner = OwnerClient(corral)
        owner.call_tool("list_agents")  # The first call imports the MCP library.
        print_row("Feature", "Interface", "Small", "Large")
        for scenario in select_benchmarks(*SCENARIOS):
            title, *sizes = SCENARIOS[scenario]
            print_row(f"**{title.format(' or '.join(f'{size:,}' for size in sizes))}**", "", "", "")
            timers = [ScenarioTimer(corral, owner) for _ in sizes]
            for timer, size in zip(timers, sizes, strict=True):
                scenario(timer, size)
            for row in timers[0].seconds:
                print_row(*row, *(format_ms(timer.seconds[row]) for timer in timers))


if __name__ == "__main__":
    main()
