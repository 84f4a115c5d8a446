from decimal import Decimal

import pytest

from agents.models import Decision, Run
from tests.support.api import read_problem
from tests.support.domain import update_fields

TWO_FILES_CODE = """
    def main(run):
        run.shell("echo one > log; mkdir out; ln -s log link")
        run.shell("echo two >> log; printf '<script>' > \\"$(printf 'out/caf\\\\351.html')\\"")
        return run.read_file("log")
"""


@pytest.mark.parametrize("input", [None, 0, "", [], {"text": "\0\ud800é", "n": 10**30}], ids=ascii)
def test_job_accepts_any_json_input_and_returns_202_with_run(input, api, agent):
    response = api.post(f"agents/{agent.id}/runs/", {"input": input})

    run = response.json()
    assert (response.status_code, run["status"], run["trigger"]) == (202, "queued", "job")
    assert run["input"] == input
    assert api.get(response.headers["Location"]).json() == run


def test_job_over_limit_returns_429_and_records_skipped_run(api, agent, plan):
    update_fields(plan, max_runs_per_hour=1)

    _, _, response = (api.post(f"agents/{agent.id}/runs/") for _ in range(3))

    [row] = api.list(f"runs/?agent={agent.id}&status=skipped")
    problem = read_problem(response, 429)
    assert (problem["run"], problem["detail"]) == (row["id"], row["reason"])
    assert 0 < int(response.headers["Retry-After"]) <= 3601
    assert (row["skipped_count"], Decimal(row["credits"])) == (2, 0)


def test_job_for_disabled_agent_returns_409_and_records_decision(api, make_agent):
    problem = read_problem(api.post(f"agents/{make_agent(enabled=False).id}/runs/"), 409)

    assert (problem["cause"], problem["decision"]) == ("agent_off", str(Decision.objects.get().id))
    assert not Run.objects.exists()


def test_jobs_with_same_subject_coalesce_into_one_run(api, make_agent):
    path = f"agents/{make_agent(coalesce_seconds=60).id}/runs/"

    first, second, other = (api.post(path, {"subject": key}).json()["id"] for key in "aab")

    assert first == second != other


def test_run_pagination_is_newest_first_without_gaps_or_duplicates(api, agent, submit_job):
    runs = [submit_job(agent) for _ in range(7)]
    Run.objects.filter(id__in=[run.id for run in runs[1:5]]).update(created_at=runs[2].created_at)
    first = api.get("runs/?limit=3").json()
    submit_job(agent)

    listed_ids = [row["id"] for row in first["results"] + api.list(first["next"])]

    assert sorted(listed_ids) == sorted(str(run.id) for run in runs)
    assert (listed_ids[0], listed_ids[-1]) == (str(runs[-1].id), str(runs[0].id))


def test_runs_are_filtered_by_agent_status_trigger_and_time(api, make_agent, submit_job):
    early, late = submit_job(make_agent()), submit_job(make_agent(), kind="manual")
    api.post(f"runs/{late.id}/cancel/")
    timestamp = late.created_at.isoformat().replace("+00:00", "Z")

    for query in (
        f"agent={late.agent_id}",
        "status=canceled",
        "trigger=manual",
        f"since={timestamp}",
    ):
        assert [row["id"] for row in api.list(f"runs/?{query}")] == [str(late.id)]
    assert [row["id"] for row in api.list(f"runs/?before={timestamp}")] == [str(early.id)]


def test_cancel_requires_editor_and_active_run(
    api, make_api_client, make_member, agent, submit_job
):
    path = f"runs/{submit_job(agent).id}/cancel/"
    read_problem(make_api_client(make_member("viewer")).post(path), 403)

    run = api.post(path, {"reason": "Wrong input."}).json()

    assert run["status"] == "canceled"
    assert run["reason"].endswith("Wrong input.")
    read_problem(api.post(path), 409)


def test_finished_run_supports_step_listing_replay_and_fork(api, run_agent, execute_due_runs):
    path = f"runs/{run_agent(TWO_FILES_CODE).id}/"

    [run] = api.list("runs/")
    assert (run["status"], run["result"], run["tool_calls"]) == ("succeeded", "one\ntwo\n", 3)
    assert run["created_at"] <= run["started_at"] <= run["finished_at"]
    assert isinstance(run["credits"], str)
    steps = api.list(f"{path}steps/?limit=2")
    assert [(step["position"], step["kind"], step["name"]) for step in steps] == [
        (0, "tool", "shell"),
        (1, "tool", "shell"),
        (2, "tool", "read_file"),
    ]
    assert (steps[2]["request"]["path"], steps[0]["result"]["exit_code"]) == ("log", 0)

    replay = api.post(f"{path}replay/")
    assert (replay.status_code, replay.json()["matched"]) == (202, None)
    execute_due_runs()
    assert api.get(replay.json()["url"]).json()["matched"] is True
    assert len(api.list("runs/")) == 1

    read_problem(api.post(f"{path}continue/"), 409)
    assert "0 to 2" in read_problem(api.post(f"{path}fork/", {"position": 3}), 400)["detail"]
    fork = api.post(f"{path}fork/", {"position": 0})
    assert (fork.status_code, fork.json()["forked_from"]) == (202, run["id"])
    execute_due_runs()
    fork_steps = api.list(f"runs/{fork.json()['id']}/steps/")
    assert [step["reused"] for step in fork_steps if step["kind"] == "tool"] == [True, False, False]


def test_unsuccessful_run_can_be_continued(api, agent, submit_job):
    path = f"runs/{submit_job(agent, 'again').id}/"
    read_problem(api.post(f"{path}replay/"), 409)
    api.post(f"{path}cancel/")

    fork = api.post(f"{path}continue/").json()

    assert (fork["status"], fork["trigger"], fork["input"]) == ("queued", "fork", "again")


def test_files_can_be_listed_and_downloaded_at_any_position(api, run_agent):
    path = f"runs/{run_agent(TWO_FILES_CODE).id}/files/"

    def download_files(query):
        return {
            row["path"]: b"".join(api.get(row["url"])) if row["url"] else row["kind"]
            for row in api.list(f"{path}?limit=1&{query}")
        }

    first = {"link": "symlink", "log": b"one\n", "out": "directory"}
    assert download_files("position=0") == first
    assert download_files("") == first | {"log": b"one\ntwo\n", "out/caf\udce9.html": b"<script>"}
    download = api.get(f"{path}content/?path=out/caf%E9.html")
    assert download.headers["Content-Type"] == "application/octet-stream"
    assert download.headers["Content-Disposition"].startswith("attachment")
    for missing in ("link", "out", "../log", "nothing"):
        read_problem(api.get(f"{path}content/?path={missing}"), 404)
    assert list(read_problem(api.get(f"{path}?position=3"), 400)["errors"]) == ["position"]
