"""Named SQL for the billing statements on the path of every model call and run.

A statement that reads from `previous` is a `Write`, which `execute_writes` combines with others.
"""

from uuid import UUID

from accounts.models import Organization
from billing.models import Account, Plan
from common.db.statements import ModelQuery

SELECT_ACCOUNT = ModelQuery(
    """
    SELECT {columns} FROM billing_account account
    JOIN billing_plan plan ON plan.id = account.plan_id
    JOIN accounts_organization organization ON organization.id = account.organization_id
    WHERE account.organization_id = %(organization_id)s
    """,
    account=Account,
    plan=Plan,
    organization=Organization,
)


def select_account(organization_id: UUID) -> Account | None:
    """Return the account of `organization_id` with its plan and organization, if it has one."""
    rows: list[tuple[Account, Plan, Organization]]
    if not (rows := SELECT_ACCOUNT.fetch_rows(organization_id=organization_id)):
        return None
    [(account, plan, organization)] = rows
    account.plan, account.organization = plan, organization
    return account


# Token reservations

LOCK_OPEN_MONTH = """
    SELECT FROM previous, billing_monthlytotal total
    WHERE organization_id = %(organization_id)s AND month = %(month)s AND NOT closed
    FOR NO KEY UPDATE OF total
"""

INSERT_RESERVATION = """
    INSERT INTO billing_tokenreservation (
        organization_id, run_id, call_path, ancestor_ids, created_at, model,
        input_tokens, output_tokens, streamed_tokens,
        estimated_input_tokens, remaining_run_tokens,
        input_rate, cached_rate, cache_write_rate, output_rate
    )
    SELECT
        %(organization_id)s, %(run_id)s, %(call_path)s, %(ancestor_ids)s, %(created_at)s, %(model)s,
        %(input_tokens)s, %(output_tokens)s, %(streamed_tokens)s,
        %(estimated_input_tokens)s, %(remaining_run_tokens)s,
        %(input_rate)s, %(cached_rate)s, %(cache_write_rate)s, %(output_rate)s
    FROM previous RETURNING id
"""

DELETE_RESERVATION = """
    DELETE FROM billing_tokenreservation USING previous WHERE id = %(id)s RETURNING id
"""

SUM_RESERVED_TOKENS = """
    SELECT coalesce(sum(input_tokens + output_tokens), 0) FROM billing_tokenreservation
    WHERE organization_id = %(organization_id)s AND created_at >= %(start)s AND created_at < %(end)s
"""

UPDATE_STREAMED_TOKENS = """
    UPDATE billing_tokenreservation SET streamed_tokens = new.token_count
    FROM unnest(%(ids)s::bigint[], %(token_counts)s::bigint[]) new (reservation_id, token_count)
    WHERE id = new.reservation_id AND id IN (
        SELECT id FROM billing_tokenreservation WHERE id = ANY(%(ids)s::bigint[])
        FOR NO KEY UPDATE SKIP LOCKED
    )
"""

# Charges and totals

INSERT_CHARGE = """
    INSERT INTO billing_charge (
        organization_id, run_id, call_path, position, spent_at, model,
        input_tokens, cached_tokens, cache_write_tokens, output_tokens,
        excess_tokens, sandbox_seconds, estimated, interrupted,
        input_rate, cached_rate, cache_write_rate, output_rate,
        sandbox_rate, credit_value, credits, cost
    )
    SELECT
        %(organization_id)s, %(run_id)s, %(call_path)s, %(position)s, %(spent_at)s, %(model)s,
        %(input_tokens)s, %(cached_tokens)s, %(cache_write_tokens)s, %(output_tokens)s,
        %(excess_tokens)s, %(sandbox_seconds)s, %(estimated)s, %(interrupted)s,
        %(input_rate)s, %(cached_rate)s, %(cache_write_rate)s, %(output_rate)s,
        %(sandbox_rate)s, %(credit_value)s, %(credits)s, %(cost)s
    FROM previous RETURNING id
"""

_ADD_AMOUNTS = """
    tokens = total.tokens + excluded.tokens,
    sandbox_seconds = total.sandbox_seconds + excluded.sandbox_seconds,
    credits = total.credits + excluded.credits,
    cost = total.cost + excluded.cost
"""

INCREMENT_MONTHLY_TOTAL = f"""
    INSERT INTO billing_monthlytotal AS total (
        organization_id, month, tokens, sandbox_seconds, credits, cost
    )
    SELECT %(organization_id)s, %(month)s, %(tokens)s, %(sandbox_seconds)s, %(credits)s, %(cost)s
    FROM previous
    ON CONFLICT (organization_id, month) DO UPDATE SET {_ADD_AMOUNTS}
    RETURNING *
"""

INCREMENT_DAILY_TOTAL = f"""
    INSERT INTO billing_dailytotal AS total (
        organization_id, day, tokens, sandbox_seconds, credits, cost
    )
    SELECT %(organization_id)s, %(day)s, %(tokens)s, %(sandbox_seconds)s, %(credits)s, %(cost)s
    FROM previous
    ON CONFLICT (organization_id, day) DO UPDATE SET {_ADD_AMOUNTS}
    RETURNING id
"""

INCREMENT_DESCENDANT_TOTAL = """
    INSERT INTO billing_descendanttotal AS total (run_id, tokens)
    SELECT %(run_id)s, %(tokens)s FROM previous
    ON CONFLICT (run_id) DO UPDATE SET tokens = total.tokens + excluded.tokens
    RETURNING id
"""

INCREMENT_AGENT_TOTAL = f"""
    INSERT INTO billing_agentmonthlytotal AS total (
        organization_id, month, project_id, agent_id, attributed_to_id,
        model, agent_name, tokens, sandbox_seconds, credits, cost
    )
    SELECT
        %(organization_id)s, %(month)s, %(project_id)s, %(agent_id)s, %(attributed_to_id)s,
        %(model)s, %(agent_name)s, %(tokens)s, %(sandbox_seconds)s, %(credits)s, %(cost)s
    ON CONFLICT (organization_id, month, project_id, agent_id, attributed_to_id, model)
    DO UPDATE SET agent_name = excluded.agent_name, {_ADD_AMOUNTS}
"""
