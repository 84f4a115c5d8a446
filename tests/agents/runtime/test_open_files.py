"""Files that a program keeps open across steps, interrupts and resumes."""

import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agents.runs.files import open_workspace
from tests.support.runs import read_files

PRELUDE = """
import fcntl, mmap, os, shlex, sqlite3
def run_python(run, code):
    result = run.shell("python3 -S -c " + shlex.quote(code))
    assert not result.exit_code, result.stderr
    return result.stdout
def connect(journal_mode):
    database = sqlite3.connect("data.db")
    database.execute("pragma journal_mode=" + journal_mode)
    database.execute("create table items (value)")
    return database
def insert_by_command(run, value):
    run_python(run, "import sqlite3; database = sqlite3.connect('data.db'); "
        "database.execute('insert into items values (%d)'); database.commit()" % value)
def select_values(database):
    return [value for [value] in database.execute("select value from items")]
"""


@pytest.fixture
def run_to_completion(run_agent, answer_interrupt, execute_due_runs):
    def run_to_completion(*lines):
        run = run_agent(build_program(lines))
        while run.status == "waiting":
            answer_interrupt(run)
            run = execute_due_runs(run)
        assert run.status == "succeeded", (run.reason, run.traceback)
        return run

    return run_to_completion


def build_program(lines):
    return PRELUDE + "def main(run):\n" + "".join(f"    {line}\n" for line in lines)


def read_directory(directory):
    """Return the rows of the database, and the content of every other file."""
    with closing(sqlite3.connect(directory / "data.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        rows = database.execute("select value from items").fetchall()
    paths = [path for path in directory.iterdir() if not path.name.startswith("data.db")]
    return rows, {path.name: path.read_bytes() for path in paths}


def download_files(run, directory, position=None):
    directory.mkdir()
    for path, content in read_files(open_workspace(run, position)).items():
        (directory / path).write_bytes(content)
    return directory


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_sqlite_retains_committed_rows_across_interrupt(run_to_completion, journal_mode):
    run = run_to_completion(
        f"database = connect({journal_mode!r})",
        "for value in range(3):",
        "    run.shell('true')",
        "    database.execute('insert into items values (?)', [value]); database.commit()",
        "run.confirm('Go on?')",
        "return select_values(database)",
    )
    assert run.result == [0, 1, 2]


@pytest.mark.parametrize("has_interrupt", [False, True])
def test_open_connection_and_commands_can_interleave_inserts(run_to_completion, has_interrupt):
    run = run_to_completion(
        "database = connect('wal')",
        "for value in range(0, 6, 2):",
        "    database.execute('insert into items values (?)', [value]); database.commit()",
        "    insert_by_command(run, value + 1)",
        "run.confirm('Go on?')" if has_interrupt else "pass",
        "return select_values(database)",
    )
    assert run.result == [0, 1, 2, 3, 4, 5]


def test_transaction_spanning_interrupt_is_in_next_checkpoint(run_to_completion, tmp_path):
    run = run_to_completion(
        "database = connect('wal')",
        "database.execute('insert into items values (1)')",
        "run.confirm('Go on?')",
        "database.execute('insert into items values (2)'); database.commit()",
        "run.now()",
    )
    directory = download_files(run, tmp_path / "files", run.steps.last().position)
    assert read_directory(directory)[0] == [(1,), (2,)]


def test_rows_from_background_command_persist_across_resume(run_to_completion):
    insert = (
        "import sqlite3; d = sqlite3.connect('data.db'); d.execute('insert into items select 7')"
    )
    command = f'(cat /tmp/go; python3 -Sc "{insert}; d.commit()"; echo >/tmp/done) >/dev/null &'
    run = run_to_completion(
        "database = connect('wal')",
        f"run.shell('mkfifo /tmp/go /tmp/done'); run.shell({command!r})",
        "if os.path.exists('/tmp/go'): open('/tmp/go', 'w').close(); open('/tmp/done').read()",
        "run.confirm('Go on?')",
        "return select_values(database)",
    )
    assert run.result == [7]


def test_a_commit_after_a_resume_is_durable_beside_a_background_command(run_to_completion):
    run = run_to_completion(
        "run.shell('sleep 600 &')",
        "database = connect('wal')",
        "database.execute('insert into items values (1)')",
        "run.shell('true'); run.confirm('Go on?')",
        "database.commit()",
        "run.shell('cp data.db* /tmp')",
        "return select_values(sqlite3.connect('/tmp/data.db'))",
    )
    assert run.result == [1]


def test_a_rollback_after_a_resume_is_complete_beside_a_background_command(run_to_completion):
    run = run_to_completion(
        "run.shell('sleep 600 &')",
        "database = connect('delete'); database.execute('pragma cache_size=10')",
        "database.executemany('insert into items values (?)', [['x' * 1000]] * 500)",
        "database.commit(); database.execute('update items set value = 1 where rowid = 1')",
        "run.confirm('Go on?')",
        "database.execute('update items set value = value || 1'); database.rollback()",
        "return list(set(select_values(database)))",
    )
    assert run.result == ["x" * 1000]


def test_file_lock_persists_across_steps_and_resume(run_to_completion):
    lock_probe_code = (
        "import fcntl\ntry: fcntl.lockf(open('lock', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        "except OSError: print('locked')"
    )
    run = run_to_completion(
        "file = open('lock', 'w'); file.write('1'); file.flush(); fcntl.lockf(file, fcntl.LOCK_EX)",
        "run.shell('true'); run.now()",
        f"before = run_python(run, {lock_probe_code!r})",
        "run.confirm('Go on?')",
        f"return [before, run_python(run, {lock_probe_code!r})]",
    )
    assert run.result == ["locked\n", "locked\n"]


def test_open_file_with_nondeterministic_content_is_valid_after_resume(run_to_completion):
    run = run_to_completion(
        "import random, zipfile",
        "with zipfile.ZipFile('archive.zip', 'w') as archive:",
        "    archive.writestr('first', os.urandom(random.randrange(20_000, 30_000)))",
        "    run.confirm('Go on?')",
        "    archive.writestr('second', 'text')",
        "with zipfile.ZipFile('archive.zip') as archive:",
        "    return [archive.testzip(), archive.namelist()]",
    )
    assert run.result == [None, ["first", "second"]]


def test_hard_links_created_by_command_persist_across_resume(run_to_completion):
    run = run_to_completion(
        "file = open('original', 'a', 1)",
        "run.shell('ln original link')",
        "run.shell('echo command >> link')",
        "run.confirm('Go on?')",
        "file.write('program\\n')",
        "return run.read_file('link')",
    )
    assert run.result == "command\nprogram\n"


SETUP_STATEMENTS = [
    "database = connect(JOURNAL_MODE); seen = []",
    "open('mapped', 'wb').write(b'-' * 8192); open('brief', 'wb').write(b'-' * 8192)",
    "with open('mapped', 'r+b') as file: mapping = mmap.mmap(file.fileno(), 0)",
    "journal = open('journal', 'w'); appended = open('appended', 'a')",
]
MAP_AND_WRITE = (
    "import mmap; file = open({name!r}, 'r+b'); view = mmap.mmap(file.fileno(), 0); "
    "view[{number}] = view[0] + 1; view.close(); file.close()"
)
OPERATIONS = [
    "database.execute('insert into items values ({number})'); database.commit()",
    "database.execute('insert into items values ({number})')",
    "database.commit(); insert_by_command(run, {number})",
    "database.commit(); database.execute('pragma wal_checkpoint(truncate)').fetchall()",
    "seen.append(select_values(database))",
    "mapping[{number}] = mapping[0] + 2",
    "exec({map_and_write!r})",
    "run_python(run, {map_and_write!r})",
    "seen.append(mapping[:40].decode())",
    "journal.write('line {number}\\n'); journal.flush()",
    "journal.write('buffered {number}\\n')",
    "appended.write('program {number}\\n'); appended.flush()",
    "run.shell('echo command {number} >> appended')",
    "run.shell('mv journal journal.{number}; touch journal')",
    "run.shell('sed -i s/command/edited/ appended')",
    "os.link('brief', 'link.{number}')",
    "run.shell('ln appended another.{number}; ln brief linked.{number}')",
    "run.now()",
    "run.confirm('Go on?')",
    "run.confirm('Go on?')",
]
STANDALONE_RUNNER = """
import json, subprocess, types
def shell(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return types.SimpleNamespace(exit_code=done.returncode, stdout=done.stdout, stderr=done.stderr)
print(json.dumps(main(types.SimpleNamespace(shell=shell, confirm=bool, now=int))))
"""


@pytest.mark.parametrize("seed", range(8))
def test_sandboxed_and_standalone_execution_produce_same_result_and_files(
    run_to_completion, tmp_path, seed
):
    generator = random.Random(seed)
    lines = [
        line.replace("JOURNAL_MODE", repr(["wal", "delete"][seed % 2])) for line in SETUP_STATEMENTS
    ]
    for number, operation in enumerate(generator.choices(OPERATIONS, k=24), 1):
        code = MAP_AND_WRITE.format(name=generator.choice(["mapped", "brief"]), number=number)
        lines.append(operation.format(number=number, map_and_write=code))
    lines += ["run.confirm('Finish?')", "database.commit()", "return seen"]
    (standalone_directory := tmp_path / "outside").mkdir()
    command = [sys.executable, "-c", build_program(lines) + STANDALONE_RUNNER]
    expected_result = json.loads(subprocess.check_output(command, cwd=standalone_directory))

    run = run_to_completion(*lines)

    assert run.result == expected_result
    assert read_directory(download_files(run, tmp_path / "inside")) == read_directory(
        standalone_directory
    )
