import pytest

from sandbox import Call, Crashed, Finished, ProgramExitedError, SandboxLostError


def test_each_run_method_sends_one_minimal_call(launch_program):
    source = """
        def main(run):
            return [
                run.input, run.triggers, run.prompt,
                run.model("hi"), run.model("hi", system="s", schema={}),
                run.tool("publish", name="n"), run.shell("ls").exit_code, run.read_file("a"),
                run.now().timestamp(), run.random(), run.world(),
                run.confirm("ok?"), run.approve("ok?"),
                run.step("x", "y", {}), run.position,
            ]
    """
    sandbox = launch_program(source, {"input": "\0\ud800", "triggers": [1], "prompt": "p"}).sandbox
    model_request = {"messages": [{"role": "user", "content": "hi"}]}
    steps = [
        ("model", "model", model_request, {"text": "t"}),
        ("model", "model", {**model_request, "system": "s", "schema": {}}, {"value": [2]}),
        ("tool", "publish", {"name": "n"}, {"id": 3}),
        ("tool", "shell", {"command": "ls"}, {"stdout": "", "stderr": "", "exit_code": 4}),
        ("tool", "read_file", {"path": "a"}, {"content": "c"}),
        ("clock", "clock", {}, {"now": "1970-01-01T01:00:05+01:00"}),
        ("random", "random", {}, {"value": 0.5}),
        ("world", "world", {}, {"facts": {}}),
        ("interrupt", "confirmation", {"question": "ok?"}, {"approved": True, "note": ""}),
        ("interrupt", "approval", {"question": "ok?"}, {"approved": False, "note": ""}),
        ("x", "y", {}, {"error": "e"}),
    ]
    for position, (kind, name, request, result) in enumerate(steps):
        assert sandbox.receive_turn() == [Call(str(position), kind, name, request)]
        sandbox.send_result(str(position), result)
    assert sandbox.receive_turn().result == [
        *("\0\ud800", [1], "p", "t", [2], {"id": 3}, 4, "c", 5, 0.5, {"facts": {}}),
        *(True, False, {"error": "e"}, 11),
    ]


def test_step_and_serialization_errors_are_catchable(launch_program):
    source = """
        def main(run):
            run.shell("seq 99999 >long")
            caught = []
            for step in (
                lambda: run.read_file("missing"),
                lambda: run.read_file("long"),
                lambda: run.tool("t", value=float("nan")),
                lambda: run.tool("t", value="x" * 2**23),
            ):
                try:
                    step()
                except (run.Error, ValueError) as error:
                    caught.append(str(error))
            return caught
    """
    expected = ["No such file", "too large for one step", "not JSON", "limit of 8 MB"]
    for expected_message, error in zip(
        expected, launch_program(source).run_to_completion().result, strict=True
    ):
        assert expected_message in error


def test_program_can_use_standard_library(launch_program):
    source = """
        import asyncio, dataclasses, multiprocessing, subprocess, sys

        @dataclasses.dataclass
        class Point:
            x: int

        def main(run):
            print("out")
            print("err", file=sys.stderr)
            subprocess.run(["echo", "child"])
            try:
                input()
            except EOFError:
                print("no input", end="")
            run.write_file("helper.py", "VALUE = 7")
            import helper
            with multiprocessing.Pool(2) as pool:
                mapped = pool.map(repr, [Point(1)])
            codes = [subprocess.run(f"true & exit {n}", shell=True).returncode for n in range(40)]
            return codes, mapped, helper.VALUE, asyncio.run(asyncio.sleep(0, "async"))
    """
    result = [list(range(40)), ["Point(x=1)"], 7, "async"]
    guest = launch_program(source)
    assert guest.run_to_completion() == Finished(result)
    assert guest.log.render() == "out\nerr\nchild\nno input"


def test_concurrent_calls_receive_their_own_results(launch_program):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        def main(run):
            with ThreadPoolExecutor(8) as pool:
                return list(pool.map(lambda n: int(run.shell(f"echo {n}").stdout), range(40)))
    """
    assert launch_program(source).run_to_completion().result == list(range(40))


def test_sets_have_the_same_order_in_every_sandbox(launch_program):
    source = "def main(run): return list({str(n) for n in range(50)})"
    assert launch_program(source).run_to_completion() == launch_program(source).run_to_completion()


def test_the_log_is_bounded(launch_program):
    guest = launch_program("def main(run): print('start', 'x' * 10**7, 'end')")
    guest.run_to_completion()
    log = guest.log.render()
    assert guest.log.length == 10**7 + 11
    assert (log[:5], log[-4:]) == ("start", "end\n")
    assert len(log) < 66_000


def test_traceback_contains_only_agent_frames(launch_program):
    guest = launch_program("def main(run):\n    print('so far')\n    run.read_file('a\\nb')")
    assert guest.run_to_completion() == Crashed(
        "run.Error: a b: No such file or directory",
        'Traceback (most recent call last):\n  File "agent.py", line 3, in main\n'
        "    run.read_file('a\\nb')\n    ~~~~~~~~~~~~~^^^^^^^^\n"
        "run.Error: a\nb: No such file or directory\n",
    )
    assert guest.log.render() == "so far\n"


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("def main(run:", "SyntaxError: '(' was never closed (line 1)"),
        ("x = 1", "no main function"),
        ("def main(run): return {1}", "not JSON: Object of type set"),
        ("def main(run): return float('inf')", "not JSON"),
        ("def main(run): return eval('[' * 101 + ']' * 101)", "nested more than 100"),
        ("def main(run): return 'x' * 2**20", "over the limit of 1 MB"),
        ("import sys\ndef main(run): sys.exit(3)", "called sys.exit(3)"),
        ("def main(run): main(run)", "RecursionError"),
        ("def main(run): raise ValueError('x' * 10**7)", "ValueError: xxx"),
    ],
)
def test_invalid_program_crashes_with_descriptive_error(launch_program, source, error):
    assert error in launch_program(source).run_to_completion().error


@pytest.mark.parametrize(
    ("statement", "message"),
    [("os._exit(0)", "exited with code 0"), ("ctypes.string_at(0)", "was killed by signal 11")],
)
def test_process_exit_raises_error_and_preserves_log_and_files(launch_program, statement, message):
    guest = launch_program(f"""
        import ctypes, os
        def main(run):
            print("last words")
            open("notes", "w").write("kept")
            {statement}
    """)
    with pytest.raises(ProgramExitedError, match=message):
        guest.run_to_completion()
    guest.sandbox.save_files()
    assert (guest.log.render(), guest.read_file("notes")) == ("last words\n", b"kept")


def test_log_is_streamed_while_program_runs(launch_program):
    guest = launch_program("import time\ndef main(run): print('early'); time.sleep(600)")
    guest.on_log = guest.sandbox.destroy
    with pytest.raises(SandboxLostError):
        guest.run_to_completion()
    assert guest.log.render() == "early\n"


def test_the_program_can_handle_signals(launch_program):
    source = """
        import signal
        def main(run):
            received = []
            signal.signal(signal.SIGALRM, lambda number, _: received.append(number))
            signal.raise_signal(signal.SIGALRM)
            return received
    """
    assert launch_program(source).run_to_completion().result == [14]


@pytest.mark.parametrize("statement", ["raise TimeoutError", "run.now()"])
def test_step_never_receives_result_of_signal_interrupted_step(launch_program, statement):
    exit_statement = launch_program(f"""
        import contextlib, os, signal
        def main(run):
            def handle_signal(*_):
                {statement}
            signal.signal(signal.SIGUSR1, handle_signal)
            with contextlib.suppress(TimeoutError):
                run.shell("kill -USR1 %d; echo first" % os.getpid())
            return run.shell("echo second").stdout
    """).run_to_completion()
    assert "A signal handler interrupted an earlier step" in exit_statement.error


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_can_call_the_programs_functions(launch_program, start_method):
    guest = launch_program(f"""
        import multiprocessing
        def compute_square(number):
            return number * number
        def main(run):
            run.write_file("agent.py", "raise ImportError")
            with multiprocessing.get_context({start_method!r}).Pool(1) as pool:
                return pool.map_async(compute_square, [2, 3]).get(30)
    """)
    assert guest.run_to_completion() == Finished([4, 9])


def test_the_interpreter_shuts_down_before_the_last_checkpoint(launch_program):
    guest = launch_program("""
        import atexit, threading, time
        unclosed = open("unclosed", "w")
        def write_later():
            time.sleep(0.1)
            open("thread", "w").write("2")
        def main(run):
            unclosed.write("1")
            threading.Thread(target=write_later).start()
            atexit.register(lambda: (open("atexit", "w").write("3"), print("bye")))
    """)
    guest.run_to_completion()
    guest.sandbox.save_files()
    assert [guest.read_file(name) for name in ("unclosed", "thread", "atexit")] == [
        b"1",
        b"2",
        b"3",
    ]
    assert guest.log.render() == "bye\n"
