"""Scenarios for stored records: export, verification, invoicing, backup and pruning."""

from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from benchmarks.features.timer import ScenarioTimer
from benchmarks.history import RUN_ID_SQL, History

ZERO_COST_COLUMNS = {"credits": "0", "cost": "0", "sandbox_seconds": "0", "parts": "'[]'"}
"""Copied runs have zero cost, so that the totals still reconcile."""
FINISHED_AT_COLUMN = {"finished_at": "finished_at - n * interval '1 hour'"}
TABLES = {
    "agents_run": {
        "changes": {"id": RUN_ID_SQL, **ZERO_COST_COLUMNS, **FINISHED_AT_COLUMN},
        "key_column": "id",
    },
    "billing_usagerecord": {"changes": ZERO_COST_COLUMNS},
    "billing_charge": {
        "changes": {"id": "-n", **ZERO_COST_COLUMNS},
        "condition": "ON CONFLICT DO NOTHING",
    },
    "agents_decision": {},
    "agents_step": {"changes": {"id": "-n"}, "condition": "AND name = 'shell'"},
}


class HistoryScenario:
    """Creates the history for the first input size, and extends it for the second."""

    history: History | None = None

    def time_history(self, timer: ScenarioTimer, run_count: int) -> None:
        if self.history:
            self.history.extend_runs(timer.corral, run_count)
        else:
            self.history = History(timer.corral, run_count, TABLES)
        _add_entries(timer, run_count)
        staff_token_output = timer.corral.stack.run_command(
            "staff_token", timer.owner.get("me/").json()["email"]
        )
        headers = {"Authorization": f"Bearer {staff_token_output.split()[-1]}"}
        organization, temporary_directory = (
            timer.organization,
            timer.corral.stack.temporary_directory,
        )
        timer.time_call(
            "`/metrics`",
            "API",
            lambda: timer.owner.send_request("GET", "/metrics", headers=headers),
        )
        timer.time_reads("Spend", f"/spend/{organization}/", f"organizations/{organization}/spend/")
        timer.time_reads("Export usage", f"/usage/{organization}/export/", "usage/export/")
        audit = f"/audit/{organization}/csv/", f"audit/export/?organization={organization}"
        timer.time_reads("Export the audit trail", *audit)
        timer.time_command("reconcile")
        timer.time_command("verify_audit")
        timer.time_command("backup", archive := temporary_directory / f"backup-{run_count}")
        timer.time_command(
            "restore", archive, "--data-dir", temporary_directory / f"restored-{run_count}"
        )
        timer.time_command("prune", CORRAL_KEEP_JOURNALS_DAYS="1", CORRAL_KEEP_DECISIONS_DAYS="1")


def time_invoices(timer: ScenarioTimer, organization_count: int) -> None:
    from benchmarks.population import add_projects
    from billing.models import PlanPriceSnapshot

    projects = add_projects(organization_count, concurrency_limit=1, hourly_limit=1)
    last_month = timezone.now().replace(day=1) - timedelta(days=10)
    for snapshot in PlanPriceSnapshot.objects.filter(organization__projects__in=projects):
        snapshot.pk, snapshot.starts_at = None, last_month
        snapshot.save(force_insert=True)
    timer.time_command("close_invoices")
    timer.time_reads("Export invoices", "invoices/export/")


@transaction.atomic
def _add_entries(timer: ScenarioTimer, total: int) -> None:
    """Bulk-insert signed audit entries up to `total`.

    Recording each separately would take a minute.
    """
    from audit.models import Entry, Head
    from audit.trail import compute_signature
    from common.db.bulk import insert_rows

    head = Head.objects.select_for_update().get(pk=UUID(timer.organization))
    billed = Entry.objects.filter(action="run.billed").values(
        "action", "actor_kind", "actor_name", "run_id", "data"
    )[0]
    entries = []
    for number in range(head.number + 1, total + 1):
        entries.append(entry := Entry(organization_id=head.pk, number=number, **billed))
        entry.signature = compute_signature(entry, head.signature)
        head.number, head.signature = number, entry.signature
    if entries:
        insert_rows(entries)
    head.save()
    timer.corral.execute_sql("ANALYZE audit_entry")
