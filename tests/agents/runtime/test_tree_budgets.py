"""The token ceilings of a run tree, under concurrent model calls that need no container."""

import random
from contextlib import suppress
from functools import partial

import pytest
from django.db import connection

from agents.controls.reconciliation import list_discrepancies
from agents.models import Run
from agents.runs.finalization import cancel_run
from agents.runtime.context import Context
from agents.runtime.exceptions import AttemptClosedError, RunTerminatedError
from agents.runtime.fence import Fence
from agents.runtime.journal import Journal
from agents.runtime.reservations import TokenReserver
from billing.interrupted_calls import UsageEstimate
from billing.reservations import CallSize, build_settlement
from common.errors import ConflictError
from inference import Abort
from tests.support.children import claim_next_run, start_child
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields

pytestmark = pytest.mark.usefixtures("transactional_db")

# This follows `parent` and sums the ledger, so it shares no state with the code under test.
SELECT_EXCEEDED_CEILINGS = """
    WITH RECURSIVE pair (ancestor_id, run_id) AS (
        SELECT id, id FROM agents_run
        UNION SELECT ancestor_id, id FROM pair JOIN agents_run ON parent_id = pair.run_id
    ), usage AS (
        SELECT run_id, input_tokens + output_tokens AS tokens FROM billing_charge
        UNION ALL SELECT run_id, input_tokens + output_tokens FROM billing_tokenreservation
    )
    SELECT sum(usage.tokens), max_tokens FROM pair JOIN usage USING (run_id)
    JOIN agents_run run ON run.id = ancestor_id
    JOIN agents_agentversion version ON version.id = run.version_id
    GROUP BY ancestor_id, max_tokens HAVING sum(usage.tokens) > max_tokens
"""


class ModelCaller:
    """Reserves and settles for a claimed run, as its worker's model steps do."""

    def __init__(self, claim, model):
        self.run = Run.objects.get(id=claim.run.id)
        self.fence = Fence(self.run, claim.fencing_token)
        self.fence.check_policy()
        self.journal = Journal(self.run, self.fence)
        context = Context(self.run, self.fence, self.journal, None, None, None, Abort(), 0, None)
        self.reserver = TokenReserver(context, model)

    def begin_reservation(self, input_tokens, output_tokens):
        size = CallSize(input_tokens, input_tokens, output_tokens)
        return self.reserver.reserve_tokens(size, "0")

    def finish_reservation(self, coroutine):
        try:
            while True:
                coroutine.send(None).function()
        except StopIteration as stop:
            return stop.value[0]

    def reserve(self, input_tokens, output_tokens):
        return self.finish_reservation(self.begin_reservation(input_tokens, output_tokens))

    def settle(self, reservation, input_tokens, output_tokens):
        usage = UsageEstimate(input_tokens, output_tokens, estimated=False)
        self.reserver.release_tokens(reservation)
        with self.fence.commit_work():
            self.reserver.update_billable_limit(reservation, usage)
            settlement = build_settlement(reservation, usage)
            self.run.tokens += settlement.charge.tokens
            self.run.credits += settlement.charge.credits
            self.fence.write_counters(*settlement.writes)


@pytest.fixture
def build_tree(make_agent, submit_job, connect_model):
    """Return a function that starts a run for each `(parent_index, max_tokens)`."""

    def build_tree(*nodes):
        model, claims = connect_model(), []
        for parent_index, max_tokens in nodes:
            agent = make_agent(max_tokens=max_tokens)
            start_child(claims[parent_index].run, agent) if claims else submit_job(agent)
            claims.append(claim_next_run())
        return [ModelCaller(claim, model) for claim in claims]

    return build_tree


def list_exceeded_ceilings():
    with connection.cursor() as cursor:
        cursor.execute(SELECT_EXCEEDED_CEILINGS)
        return cursor.fetchall()


@pytest.mark.parametrize("seed", range(5))
def test_tree_never_exceeds_any_ceiling(seed, build_tree, actor):
    rng = random.Random(seed)
    nodes = [(rng.randrange(index), rng.choice([None, 1500, 3000])) for index in range(1, 6)]
    callers = build_tree((None, 6000), *nodes)

    def call_until_stopped(caller, rng):
        with suppress(AttemptClosedError, RunTerminatedError, ConflictError):
            while True:
                input_tokens = rng.randint(20, 200)
                reservation = caller.reserve(input_tokens, rng.randint(16, 900))
                assert list_exceeded_ceilings() == []
                if caller.run.parent_id and rng.random() < 0.05:
                    cancel_run(caller.run, actor=actor)
                usage = input_tokens * rng.choice([1, 1, 1, 6]), rng.randint(0, 300)
                caller.settle(reservation, *usage)
                assert list_exceeded_ceilings() == []

    outcomes = run_concurrently(
        *(partial(call_until_stopped, each, random.Random(rng.random())) for each in callers)
    )

    assert outcomes == [None] * len(callers)
    assert 6000 - 216 < sum(run.tokens for run in Run.objects.all()) <= 6000
    assert list_discrepancies() == []


def test_sibling_waits_for_a_reservation_instead_of_lowering_its_cap(build_tree):
    _, first, second = build_tree((None, 1000), (0, None), (0, None))
    reservation = first.reserve(100, 600)

    coroutine = second.begin_reservation(100, 600)
    coroutine.send(None)  # It awaits an operation, and has not returned a reservation.
    first.settle(reservation, 100, 50)

    assert second.finish_reservation(coroutine).output_tokens == 600


def test_call_does_not_wait_for_tokens_that_its_own_ceiling_forbids(build_tree):
    _, first, second = build_tree((None, 1000), (0, None), (0, 300))
    first.reserve(100, 600)

    with pytest.raises(StopIteration) as stop:
        second.begin_reservation(100, 600).send(None)

    assert stop.value.value[0].output_tokens == 200


def test_input_overshoot_leaves_the_reservation_of_a_sibling_intact(build_tree):
    _, first, second = build_tree((None, 1000), (0, None), (0, None))
    reservation = first.reserve(100, 100)
    second.reserve(100, 500)

    first.settle(reservation, 900, 50)

    assert first.run.tokens == 400


def test_lowered_account_ceiling_applies_to_the_running_tree(build_tree, account):
    root, child, grandchild = build_tree((None, None), (0, None), (1, None))
    root.settle(root.reserve(400, 100), 400, 100)
    child.settle(child.reserve(400, 100), 400, 100)

    update_fields(account, max_tokens=900)

    with pytest.raises(RunTerminatedError) as error:
        grandchild.reserve(10, 100)
    reason = error.value.terminal_state.reason
    assert f"ceiling of 900 tokens of its ancestor, run {root.run.id}" in reason
