"""The `max_tokens` ceilings that apply to a run: its own, and that of each ancestor."""

from collections.abc import Iterable
from dataclasses import dataclass

from agents import queries
from agents.runtime.context import Context
from billing.reservations import TokenCeiling, lock_run_tree
from common.db.statements import execute_statement


@dataclass(frozen=True)
class TokenBudget:
    """The usage of one ceiling, by the run that has it and all of that run's descendants."""

    description: str
    remaining_tokens: int
    """The ceiling minus the settled tokens. It is negative if the ceiling was lowered past them."""
    reserved_tokens: int

    @property
    def unreserved_tokens(self) -> int:
        return max(self.remaining_tokens - self.reserved_tokens, 0)


def build_own_budget(context: Context, reserved_tokens: int) -> TokenBudget:
    """Return the run's own budget, without a query and so without its descendants' usage."""
    remaining_tokens = context.get_ceiling(TokenCeiling.RUN) - context.run.tokens
    description = context.describe_ceiling(TokenCeiling.RUN)
    return TokenBudget(description, remaining_tokens, reserved_tokens)


def lock_tree_budgets(context: Context, excluded_reservation_id: int = 0) -> list[TokenBudget]:
    """Return the budgets of the run and its ancestors, which cannot shrink until the commit."""
    run_ids = [*context.run.ancestor_ids, context.run.id]
    lock_run_tree(run_ids[0])
    rows = execute_statement(
        queries.SELECT_TOKEN_BUDGETS, run_ids=run_ids, excluded_id=excluded_reservation_id
    )
    account_ceiling, budgets = context.fence.account.get_ceiling(TokenCeiling.RUN), []
    for run_id, agent_name, agent_ceiling, settled_tokens, reserved_tokens in rows:
        ceiling = min(account_ceiling, agent_ceiling or account_ceiling)
        description = f"its ceiling of {ceiling:,} tokens"
        if run_id != context.run.id:
            description = (
                f"the ceiling of {ceiling:,} tokens of its ancestor, run {run_id} of “{agent_name}”"
            )
        elif context.run.child_count:
            description += ", which includes its child runs"
        budgets.append(TokenBudget(description, ceiling - settled_tokens, int(reserved_tokens)))
    return budgets


def get_tightest_budget(budgets: Iterable[TokenBudget]) -> TokenBudget:
    return min(budgets, key=lambda budget: budget.unreserved_tokens)
