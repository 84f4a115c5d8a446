"""A long history, made by copying the rows of one real run.

Its newest runs are of the usual kinds, and its oldest of the rare ones. It grows in the middle,
so each list shows the same rows at any length, and a rare kind lies behind all that was added.
"""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

from benchmarks.installation import Installation
from tests.support.waiting import wait_for

PROJECTS, AGENTS = 4, 20
RARE_RUNS, OLDEST = 1000, 10_000_000
PROGRAM = "def main(run):\n    run.shell('date > notes')\n    return run.confirm('Go on?')"
RUN = "md5('run' || n)::uuid"
OWN = {
    "id": "md5('row' || n)::uuid",
    "run_id": RUN,
    "created_at": "created_at - n * interval '30 seconds'",
    "agent_id": "agent.id",
    "project_id": "agent.project",
    "version_id": "agent.version",
}
USUAL = {
    "status": "CASE WHEN n % 7 = 0 THEN 'failed' ELSE 'succeeded' END",
    "trigger": "CASE WHEN n % 7 BETWEEN 1 AND 3 THEN 'event' ELSE 'job' END",
    "subject": "'document:' || n",
}
RARE = {
    "status": "CASE WHEN n % 7 = 0 THEN 'failed' ELSE 'halted' END",
    "trigger": "CASE WHEN n % 7 = 0 THEN 'event' ELSE 'schedule' END",
    "subject": "'rare'",
    "outcome": "'coalesced'",
    "state": "'expired'",
    "approved": "NULL",
    "estimated": "true",
    "model": "'rare'",
    "action": "'run.halted'",
}
COPY = """
    SET session_replication_role = replica;  -- No foreign key checks.
    SET maintenance_work_mem = '512MB';
    INSERT INTO {table} ({columns}) SELECT {values}
    FROM {table} original, generate_series({last}, {first}, -{every}) n
    JOIN (
        SELECT id, project_id AS project, version_id AS version, row_number() OVER (ORDER BY id)
        FROM agents_agent WHERE name = 'Busy'
    ) agent ON agent.row_number = n % {agents} + 1
    WHERE original.{link} = '{run}' {only}
"""
FIRST_PROJECT = (
    "SELECT id::text, organization_id::text FROM accounts_project ORDER BY created_at LIMIT 1"
)
COLUMNS = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"
PLAIN_INDEXES = """
    SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
    WHERE indrelid = %s::regclass AND NOT indisunique
"""
TABLES: dict[str, dict[str, Any]] = {
    "agents_run": {"changes": {"id": RUN}, "link": "id"},
    "billing_usageline": {},
    "agents_decision": {},
    "audit_entry": {"changes": {"number": "-n + 1e9"}, "only": "AND action = 'run.billed'"},
    "agents_step": {"changes": {"id": "-n"}, "every": 7, "only": "AND kind = 'interrupt'"},
    "agents_interrupt": {"changes": {"step_id": "-n"}, "every": 7},
}


class History:
    """Busy agents in several projects of one organization, beside the quiet sample project."""

    def __init__(self, corral: Installation, count: int, tables: dict[str, Any] = TABLES) -> None:
        self._tables = tables
        [[self.quiet_project, self.organization]] = corral.query(FIRST_PROJECT)
        self.rare_until = datetime.now(UTC).date() - timedelta(seconds=30 * OLDEST, days=-2)
        sites = [{"organization": self.organization, "name": f"Site {n}"} for n in range(PROJECTS)]
        projects = [corral.post("projects/", site)["id"] for site in sites]
        for number in range(AGENTS):
            self.project = projects[number % PROJECTS]
            self.agent = corral.create_agent(project=self.project, name="Busy", code=PROGRAM)
        self.run = corral.start_run(self.agent)
        asked = "SELECT id FROM agents_interrupt WHERE run_id = %s"
        [[question]] = wait_for(lambda: corral.query(asked, self.run))
        corral.post(f"interrupts/{question}/approve/")
        corral.await_status(self.run)
        self._count = RARE_RUNS
        self._add(corral, range(OLDEST, OLDEST + RARE_RUNS), RARE)
        self.grow_to(corral, count)

    def grow_to(self, corral: Installation, count: int) -> None:
        """Each run has a decision, a usage line and an audit entry, and one in seven a question."""
        self._add(corral, range(self._count - RARE_RUNS + 1, count - RARE_RUNS + 1), USUAL)
        corral.query("CHECKPOINT")
        self._count = count

    def _add(self, corral: Installation, numbers: range, kinds: dict[str, str]) -> None:
        def copy(table: str) -> None:
            options = {"link": "run_id", "every": 1, "only": "", "changes": {}} | self._tables[
                table
            ]
            changes = OWN | kinds | options["changes"]
            names = [name for [name] in corral.query(COLUMNS, table)]
            statement = COPY.format(
                table=table,
                columns=", ".join(f'"{name}"' for name in names),
                values=", ".join(changes.get(name, f'original."{name}"') for name in names),
                first=numbers[0],
                last=numbers[-1],
                agents=AGENTS,
                run=self.run,
                **options,
            )
            # Making an index afresh is several times quicker than adding to it.
            indexes = dict(corral.query(PLAIN_INDEXES, table))
            drops = [f"DROP INDEX {name}" for name in indexes]
            corral.query(";".join([*drops, statement, *indexes.values()]))
            corral.query(f"VACUUM ANALYZE {table}")

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(copy, self._tables))
