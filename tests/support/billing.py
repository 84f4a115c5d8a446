"""Billing test helpers that record usage through the ledger functions, with no model or sandbox."""

import csv
import io
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import time_machine
from django.db import connection, transaction

from accounts.access import list_owners
from billing.accounts import get_account
from billing.charges import charge_sandbox_time
from billing.interrupted_calls import UsageEstimate
from billing.models import LanguageModel, Plan
from billing.price_snapshots import reprice_accounts
from billing.reservations import (
    CallSize,
    ReservationRequest,
    acquire_reservation,
    settle_reservation,
)
from billing.usage import create_usage_record
from tests.support.domain import make_project, update_fields

MODEL = LanguageModel(
    provider="compatible", name="small", input_rate=Decimal(3), output_rate=Decimal(15)
)
NO_CEILING = 2**62
AGENT_ID = uuid4()


def freeze_time(timestamp):
    """Return a context manager that freezes time at `timestamp`, an ISO 8601 string in UTC."""
    return time_machine.travel(datetime.fromisoformat(timestamp).replace(tzinfo=UTC), tick=False)


def make_plan(name="Starter", **fields):
    """Create a plan. String values in `fields` are converted to `Decimal`."""
    prices = {key: Decimal(value) for key, value in fields.items() if isinstance(value, str)}
    return Plan.objects.create(name=name, **fields | prices)


def make_subscribed_project(timestamp, plan, owner=None):
    """Create a project in an organization that has been subscribed to `plan` since `timestamp`."""
    with freeze_time(timestamp):
        return make_project(owner, plan)


def update_plan(plan, **fields):
    reprice_accounts(update_fields(plan, **fields))


@transaction.atomic
def make_reservation(
    project,
    input_tokens,
    output_tokens=0,
    *,
    run_id=None,
    model=MODEL,
    remaining_run_tokens=NO_CEILING,
):
    size = CallSize(input_tokens, input_tokens, output_tokens)
    account = get_account(project.organization_id)
    return acquire_reservation(
        account, ReservationRequest(run_id or uuid4(), model, size, remaining_run_tokens)
    )[0]


@transaction.atomic
def settle_call(reservation, input_tokens=None, output_tokens=None, estimated=False):
    """Settle `reservation`. The token counts default to the reserved amounts."""
    usage = UsageEstimate(
        reservation.input_tokens if input_tokens is None else input_tokens,
        reservation.output_tokens if output_tokens is None else output_tokens,
        estimated=estimated,
    )
    return settle_reservation(reservation, usage)


@transaction.atomic
def finalize_usage(project, run_id, agent="Writer", agent_id=AGENT_ID, person=None):
    return create_usage_record(
        organization_id=project.organization_id,
        project_id=project.id,
        run_id=run_id,
        agent_id=agent_id,
        agent_name=agent,
        attributed_to_id=(person or list_owners(project.organization)[0]).id,
    )


@transaction.atomic
def record_run_usage(
    project,
    input_tokens,
    output_tokens=0,
    *,
    seconds=0,
    model=MODEL,
    estimated=False,
    **attribution,
):
    """Record the usage of a complete run with one model call, and return its usage record."""
    reservation = make_reservation(project, input_tokens, output_tokens, model=model)
    settle_call(reservation, estimated=estimated)
    if seconds:
        charge_sandbox_time(
            project.organization_id, reservation.run_id, timedelta(seconds=seconds), Decimal("0.1")
        )
    return finalize_usage(project, reservation.run_id, **attribution)


@contextmanager
def disable_triggers():
    """Yield a cursor with database triggers disabled, as a database superuser could obtain."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        yield cursor
        cursor.execute("SET LOCAL session_replication_role = DEFAULT")


def read_csv(response):
    assert response.status_code == 200
    text = b"".join(response.streaming_content).decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))
