"""Helpers that read and seed an agent's state."""

from uuid import uuid4

from agents.models import Run
from agents.runs.state import set_state


def seed_state(agent, values):
    run = Run(id=uuid4(), agent=agent)
    for key, value in values.items():
        set_state(run, key, value)


def read_state(agent):
    return dict(agent.state_entries.values_list("key", "value"))
