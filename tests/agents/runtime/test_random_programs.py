"""For random programs, the replay matches and a fork has the files of its fork position."""

import random
from hashlib import sha256

import pytest

from agents.runs.files import open_workspace
from agents.runs.forks import fork_run
from tests.support.model_server import build_text_turn
from tests.support.runs import read_files

OPERATIONS = [
    "note = run.now().isoformat()",
    "note = str(run.random())",
    "note = run.model(note)",
    "note += str(run.confirm(note))",
    "run.write_file({a!r}, note)",
    "run.shell('head -c 30000 /dev/urandom >> {a}; chmod {mode} {a}')",
    "run.shell('mv {a} {b}; ln -sf {b} link')",
    "run.shell('rm -f {a}; mkdir -p deep/er; echo $RANDOM > deep/er/{b}')",
    "open({a!r}, 'a').write(note); run.random()",
    "os.path.exists({a!r}) and os.remove({a!r}); run.now()",
]

# Each operation is followed by a step whose request records the files as the program reads them.
PROGRAM_TEMPLATE = """
import hashlib, os
def snapshot_files(run):
    paths = [os.path.join(root, name)[2:] for root, _, names in os.walk(".") for name in names]
    files = [path for path in paths if not os.path.islink(path)]
    seen = {{path: hashlib.sha256(open(path, "rb").read()).hexdigest() for path in files}}
    run.step("clock", "look", {{"seen": seen, "modes": [os.lstat(path).st_mode for path in paths]}})
def main(run):
    note = "start"
{body}
    return note
"""


def generate_program(rng):
    operations = [
        operation.format(a=rng.choice("xyz"), b=rng.choice("xyz"), mode=rng.choice([600, 755]))
        for operation in rng.choices(OPERATIONS, k=9)
    ]
    return PROGRAM_TEMPLATE.format(
        body="\n".join(f"    {operation}\n    snapshot_files(run)" for operation in operations)
    )


@pytest.mark.parametrize("seed", range(6))
def test_replay_matches_and_fork_restores_files_at_its_position(
    seed,
    connect_model,
    model_server,
    run_agent,
    answer_interrupt,
    execute_due_runs,
    execute_replay,
    actor,
):
    rng = random.Random(seed)
    connect_model()
    model_server.respond = lambda _: build_text_turn(f"reply-{len(model_server.requests)}")

    def run_to_completion(run):
        while (run := execute_due_runs(run)).status == "waiting":
            is_renewed_approval = run.steps.last().call is None
            answer_interrupt(run, is_renewed_approval or rng.random() < 0.5)
        assert run.status == "succeeded", run.reason
        for step in run.steps.filter(name="look"):
            files = read_files(open_workspace(run, step.position))
            assert step.request["seen"] == {
                path: sha256(content).hexdigest() for path, content in files.items()
            }
        return run

    run = run_to_completion(run_agent(generate_program(rng)))
    assert execute_replay(run).matched

    for position in rng.sample(range(run.steps.count()), 3):
        fork = run_to_completion(fork_run(run, position, actor=actor).run)
        if (fork_position := fork.fork_position) is not None:
            assert (
                open_workspace(fork, fork_position).list_entries()
                == open_workspace(run, fork_position).list_entries()
            )
            # The fork's first new snapshot must equal the original run's snapshot.
            first_new_step = (
                fork.steps.filter(position__gt=fork_position).exclude(call=None).first()
            )
            if first_new_step and first_new_step.name == "look":
                assert first_new_step.request == run.steps.get(call=first_new_step.call).request
        assert (
            fork_position == position
            or run.steps.get(position=(-1 if fork_position is None else fork_position) + 1).kind
            == "interrupt"
        )
