from datetime import timedelta
from functools import partial

import time_machine
from django.utils import timezone

from agents.models import Decision, Run
from common.api.idempotency_retention import delete_expired_idempotency_records
from common.models import IdempotencyRecord
from tests.support.api import ApiClient, read_problem
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields


def post_job(api, agent, input=1, key="order-7"):
    return api.post(f"agents/{agent.id}/runs/", {"input": input}, headers={"Idempotency-Key": key})


def test_repeated_request_has_one_effect_and_same_response(api, agent):
    first = post_job(api, agent, {"a": 1, "b": "\0\ud800"})
    repeated = post_job(api, agent, {"b": "\0\ud800", "a": 1})

    assert (repeated.status_code, repeated.json()) == (202, first.json())
    assert repeated.headers["Location"] == first.headers["Location"]
    assert repeated.headers["Idempotent-Replayed"] == "true"
    assert Decision.objects.count() == 1


def test_key_reuse_with_different_body_path_or_token_returns_422(
    api, make_api_client, owner, make_agent
):
    agent = make_agent()
    post_job(api, agent)

    read_problem(post_job(api, agent, input=2), 422)
    read_problem(post_job(api, make_agent()), 422)
    read_problem(post_job(make_api_client(owner), agent), 422)
    assert Run.objects.count() == 1


def test_stored_secret_is_not_replayed_to_another_token(api, make_api_client, owner):
    payload, key = {"name": "Deploys", "scopes": ["agent.write"]}, {"Idempotency-Key": "1"}
    secret = api.post("tokens/", payload, headers=key).json()["secret"]

    assert secret not in make_api_client(owner).post("tokens/", payload, headers=key).text
    assert api.post("tokens/", payload, headers=key).json()["secret"] == secret


def test_keys_are_scoped_per_user(api, make_api_client, make_member, agent):
    clients = (api, api, make_api_client(make_member("editor")))

    first_id, repeated_id, other_user_id = (
        post_job(client, agent).json()["id"] for client in clients
    )

    assert first_id == repeated_id != other_user_id


def test_rejected_request_releases_key_and_records_decision(api, agent, plan, submit_job, actor):
    update_fields(plan, max_concurrent_runs=1)
    blocker = submit_job(agent)
    read_problem(post_job(api, agent, input="x" * 2**20), 400)
    read_problem(post_job(api, agent), 429)
    assert Run.objects.get(status="skipped").skipped_count == 1
    assert not IdempotencyRecord.objects.exists()

    update_fields(plan, max_concurrent_runs=2)

    assert post_job(api, agent).json()["id"] != str(blocker.id)


def test_concurrent_requests_with_same_key_create_one_run(transactional_db, api, agent):
    responses = run_concurrently(
        *[partial(post_job, ApiClient(api.token), agent) for _ in range(6)]
    )

    assert {response.json()["id"] for response in responses} == {str(Run.objects.get().id)}


def test_record_stores_neither_key_nor_response_in_plaintext(api, agent):
    post_job(api, agent, "confidential")

    stored = str(IdempotencyRecord.objects.values().get())
    assert "confidential" not in stored
    assert "order-7" not in stored


def test_key_expires_after_24_hours(api, agent):
    post_job(api, agent)
    for hours, expected_count in ((23, 1), (25, 0)):
        with time_machine.travel(timezone.now() + timedelta(hours=hours)):
            delete_expired_idempotency_records()
        assert IdempotencyRecord.objects.count() == expected_count


def test_overlong_key_returns_header_error(api, agent):
    assert "Idempotency-Key" in read_problem(post_job(api, agent, key="k" * 256), 400)["errors"]
