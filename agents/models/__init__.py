from agents.models.agents import Agent, AgentVersion, Gate, MinimumGate, Overflow
from agents.models.decisions import Decision, Outcome
from agents.models.interrupts import Interrupt, InterruptKind, InterruptState
from agents.models.journal import Program, StartedCall, Step, StepKind
from agents.models.processes import Attempt, AttemptOutcome, Process, ProcessKind
from agents.models.profiles import SandboxProfile
from agents.models.queues import RunQueue
from agents.models.runs import Fault, QueueState, Run, Status, TriggerKind, WaitKind
from agents.models.state import StateEntry, StateStore
from agents.models.switches import KillSwitch
from agents.models.triggers import (
    Consumer,
    Schedule,
    ScheduleAlert,
    Subscription,
    Webhook,
    WebhookScheme,
)
from agents.models.waits import EventDelivery, Wait

__all__ = [
    "Agent",
    "AgentVersion",
    "Attempt",
    "AttemptOutcome",
    "Consumer",
    "Decision",
    "EventDelivery",
    "Fault",
    "Gate",
    "Interrupt",
    "InterruptKind",
    "InterruptState",
    "KillSwitch",
    "MinimumGate",
    "Outcome",
    "Overflow",
    "Process",
    "ProcessKind",
    "Program",
    "QueueState",
    "Run",
    "RunQueue",
    "SandboxProfile",
    "Schedule",
    "ScheduleAlert",
    "StartedCall",
    "StateEntry",
    "StateStore",
    "Status",
    "Step",
    "StepKind",
    "Subscription",
    "TriggerKind",
    "Wait",
    "WaitKind",
    "Webhook",
    "WebhookScheme",
]
