import os
import threading
import time

import pytest

from tilecast.toolchain import ahead


def test_work_is_done_once_in_another_thread():
    threads = []

    def work():
        time.sleep(0.01)
        threads.append(threading.current_thread())

    for _ in range(2):
        ahead.start(work)
        ahead.wait(work)
    assert len(threads) == 1 and threads[0] is not threading.current_thread()


def test_a_failure_is_left_for_whoever_needs_the_result(monkeypatch):
    def work():
        raise ValueError

    reported = []
    monkeypatch.setattr(threading, "excepthook", reported.append)
    ahead.start(work)
    ahead.wait(work)
    assert not reported


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_it():
    done = []
    ahead.start(lambda: done.append(time.sleep(0.05)))
    if not (child := os.fork()):
        os._exit(len(done))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
