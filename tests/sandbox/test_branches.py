"""`run.map` in a real guest. The test acts as the worker, so it chooses the completion order."""

import pytest

from sandbox import SandboxViolationError


def drive_program(sandbox, choose_path=min):
    """Echo each call's request, in the order of `choose_path`. Return the outcome and the turns."""
    pending, turns = {}, []
    while isinstance(turn := sandbox.receive_turn(), list):
        turns.append([call.path for call in turn])
        pending |= {call.path: call for call in turn}
        path = choose_path(pending)
        sandbox.send_result(path, pending.pop(path).request)
    return turn, turns


@pytest.mark.parametrize("choose_path", [min, max])
def test_results_are_in_item_order_and_paths_ignore_completion_order(launch_program, choose_path):
    source = """
        def main(run):
            def echo(value):
                return run.step("k", "n", {"value": value})["value"]
            def branch(letter):
                return [echo(letter), run.map(lambda n: echo(letter + n), "12"), run.position]
            return [echo(0), run.map(branch, "ab"), run.map(echo, []), echo(1), run.position]
    """
    outcome, turns = drive_program(launch_program(source).sandbox, choose_path)
    branches = [["a", ["a1", "a2"], "1.0.2"], ["b", ["b1", "b2"], "1.1.2"]]
    assert outcome.result == [0, branches, [], 1, 4]
    assert turns[:2] == [["0"], ["1.0.0", "1.1.0"]]
    assert sorted(path for turn in turns for path in turn) == [
        *("0", "1.0.0", "1.0.1.0.0", "1.0.1.1.0", "1.1.0", "1.1.1.0.0", "1.1.1.1.0", "3")
    ]


def test_concurrency_limits_each_map_and_the_whole_run(launch_program):
    source = """
        def main(run):
            step = lambda _: run.step("k", "n", {})
            run.map(step, range(5), concurrency=2)
            run.map(lambda _: run.map(step, range(30), concurrency=10**6), range(5))
    """
    _, turns = drive_program(launch_program(source).sandbox)
    assert [len(turn) for turn in turns[:6]] == [2, 1, 1, 1, 0, 100]
    assert sum(map(len, turns)) == 5 + 150


def test_first_exception_is_raised_after_started_branches_end(launch_program):
    source = """
        def main(run):
            ended = []
            def branch(index):
                run.step("k", "n", {})
                if index in (1, 2):
                    raise KeyError(index)
                ended.append(index)
            try:
                run.map(branch, range(10), concurrency=3)
            except KeyError as error:
                return [error.args[0], ended]
    """
    outcome, _ = drive_program(launch_program(source).sandbox, max)
    assert outcome.result == [1, [0]]


def test_branches_may_hold_a_lock_or_join_threads_across_a_step(launch_program):
    source = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        def main(run):
            lock, barrier = threading.Lock(), threading.Barrier(3)
            def echo(value):
                return run.step("k", "n", {"value": value})["value"]
            def branch(index):
                barrier.wait()
                with lock:
                    doubled = echo(2 * index)
                with ThreadPoolExecutor(1) as executor:
                    return executor.submit(echo, doubled).result()
            return run.map(branch, range(3))
    """
    assert drive_program(launch_program(source).sandbox)[0].result == [0, 2, 4]


def test_turn_waits_for_a_branch_that_is_still_running(launch_program):
    source = """
        import time
        def main(run):
            run.map(lambda seconds: (time.sleep(seconds), run.step("k", "n", {})), [0.3, 0])
    """
    assert drive_program(launch_program(source).sandbox)[1][0] == ["0.0.0", "0.1.0"]


def test_invalid_arguments_raise_in_the_program(launch_program):
    source = """
        import itertools
        def main(run):
            def nest(_):
                run.map(nest, [0])
            errors = []
            for arguments in [
                ([1], str), (str, {1}), (str, [1], 0), (str, [1], "2"), (str, itertools.count()),
                (nest, [0]),
            ]:
                try:
                    run.map(*arguments)
                except (TypeError, ValueError) as error:
                    errors.append(str(error))
            return errors
    """
    assert launch_program(source).run_to_completion().result == [
        "function must be callable, not list.",
        "items is a set, whose order can change on resume. Use sorted(items).",
        "concurrency must be a positive integer, not 0.",
        "concurrency must be a positive integer, not '2'.",
        "run.map takes at most 10,000 items. Split items into batches.",
        "run.map cannot be nested more than 8 deep.",
    ]


def test_oversized_pending_requests_are_refused(launch_program):
    source = (
        "def main(run): run.map(lambda _: run.step('k', 'n', {'a': 'x' * 7 * 2**20}), range(10))"
    )
    with pytest.raises(SandboxViolationError, match="64 MB of requests"):
        launch_program(source).sandbox.receive_turn()


def test_outer_map_starts_at_most_100_branches_that_nest(launch_program):
    source = """
        def main(run):
            active, counts = set(), []
            def branch(index):
                active.add(index)
                counts.append(len(active))
                run.map(lambda _: run.step("k", "n", {}), [0])
                active.remove(index)
            run.map(branch, range(130), concurrency=130)
            return max(counts)
    """
    assert drive_program(launch_program(source).sandbox)[0].result == 100


@pytest.mark.parametrize(
    "statement",
    [
        "ThreadPoolExecutor(1).submit(time.sleep, seconds).result()",
        "pool.map(time.sleep, [seconds])",
        "thread = Thread(target=time.sleep, args=[seconds]); thread.start(); thread.join()",
    ],
)
def test_turn_waits_for_a_branch_that_awaits_a_thread_or_process(launch_program, statement):
    source = f"""
        import multiprocessing, time
        from concurrent.futures import ThreadPoolExecutor
        from threading import Thread
        def main(run):
            def branch(seconds):
                if seconds:
                    {statement}
                run.step("k", "n", {{}})
            with multiprocessing.get_context("fork").Pool(1) as pool:
                run.map(branch, [0.5, 0])
    """
    assert drive_program(launch_program(source).sandbox)[1][0] == ["0.0.0", "0.1.0"]


def test_branches_may_share_a_future_that_a_step_completes(launch_program):
    source = """
        from concurrent.futures import Future
        def main(run):
            future = Future()
            def branch(index):
                if index:
                    future.set_result(run.step("k", "n", {"value": 7})["value"])
                return future.result()
            return run.map(branch, range(2))
    """
    assert drive_program(launch_program(source).sandbox)[0].result == [7, 7]
