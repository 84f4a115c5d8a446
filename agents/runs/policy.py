"""Conditions that block an agent: a kill switch, a spend pause or a disabled runtime."""

from dataclasses import dataclass
from uuid import UUID

from agents import queries
from agents.models import KillSwitch
from billing.accounts import get_account
from billing.models.plans import SpendPause


@dataclass(frozen=True)
class BlockReason:
    cause: str
    reason: str


class RunPolicy:
    """A snapshot of an organization's account and kill switches."""

    def __init__(self, organization_id: UUID) -> None:
        self.account = get_account(organization_id)
        rows = queries.SELECT_KILL_SWITCHES.fetch_rows(organization_id=organization_id)
        self._switches: list[KillSwitch] = [switch for [switch] in rows]

    def get_block_reason(self, agent_id: UUID) -> BlockReason | None:
        """Return the reason to halt the agent's runs, or None. A restore hold halts no runs."""
        for switch in self._switches:
            if switch.agent_id in (None, agent_id) and not switch.is_restore_hold:
                return _build_switch_reason(switch)
        if self.account is None:
            return BlockReason("no_plan", "The organization has no plan. Ask staff to assign one.")
        if not self.account.organization.runtime_enabled:
            return BlockReason("runtime_off", "Staff have disabled agents for the organization.")
        if pauses := self.account.pauses:
            return BlockReason("paused", "; ".join(map(_describe_pause, pauses)))
        return None

    def get_admission_block_reason(self, agent_id: UUID) -> BlockReason | None:
        """Return the reason that blocks new runs of the agent, including a restore hold."""
        restore_reasons = (
            _build_switch_reason(switch) for switch in self._switches if switch.is_restore_hold
        )
        return self.get_block_reason(agent_id) or next(restore_reasons, None)


def _build_switch_reason(switch: KillSwitch) -> BlockReason:
    return BlockReason("kill_switch", f"{switch} is on: {switch.reason}")


def _describe_pause(pause: SpendPause) -> str:
    return f"Spend is paused{' by staff' if pause.by_staff else ''}: {pause.reason}"
