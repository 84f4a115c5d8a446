import threading

import pytest

from common.backlog import Backlog


def test_reentrant_call_returns_immediately_and_schedules_another_iteration():
    iterations = []

    def process_batch():
        iterations.append(threading.get_ident())
        if len(iterations) == 1:
            other_thread = threading.Thread(target=backlog.drain_jobs)
            other_thread.start()
            other_thread.join()
        return False

    backlog = Backlog(process_batch)
    backlog.drain_jobs()

    assert iterations == [threading.get_ident()] * 2


def test_job_repeats_while_work_remains_and_backlog_is_reusable_after_error():
    job_results = [True, True]
    backlog = Backlog(job_results.pop)
    with pytest.raises(IndexError):
        backlog.drain_jobs()

    job_results += [True, False, True]
    backlog.drain_jobs()

    assert job_results == [True]


def test_close_stops_infinite_job():
    iterations = []
    backlog = Backlog(lambda: iterations.append(backlog.close()) or True)

    backlog.drain_jobs()

    assert len(iterations) == 1
