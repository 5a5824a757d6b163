"""Each runs in a new process: pytest's own has threads, and so would never fork."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

START = """
import os, signal, threading, time
from envdoctor.base.forked import forked, may_fork
own = os.getpid()
"""


def run(script):
    command = [sys.executable, "-W", "default", "-c", START + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert not done.stderr
    return done.stdout.split()


def test_the_work_is_done_in_another_process_and_nothing_is_printed_twice():
    script = """
        print("before")
        timer = threading.Timer(600, print)
        timer.start()
        with forked(lambda: (os.getpid(), "x" * 1_000_000)) as result:
            pid, text = result()
        print(may_fork(), pid != own, len(text))
        timer.cancel()
    """
    assert run(script) == ["before", "True", "True", "1000000"]


@pytest.mark.parametrize(
    "circumstance",
    [
        "threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    ],
)
def test_when_a_fork_is_not_safe(circumstance):
    assert run(f"{circumstance}\nprint(may_fork())") == ["False"]


@pytest.mark.parametrize(
    "mishap", ["os.fork = lambda: os.close(-1)", "os.register_at_fork(after_in_child=die)"]
)
def test_without_a_fork_or_its_answer_the_work_is_done_here(mishap):
    script = f"""
        die = lambda: os.kill(os.getpid(), signal.SIGKILL)
        {mishap}
        with forked(os.getpid) as result:
            print(result() == own)
    """
    assert run(script) == ["True"]


def test_an_error_is_raised_here():
    script = """
        with forked(lambda: 1 / 0) as result:
            try:
                result()
            except ZeroDivisionError:
                print("raised")
    """
    assert run(script) == ["raised"]


def test_leaving_early_ends_the_fork():
    script = """
        with forked(lambda: time.sleep(600)):
            pass
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print("childless")
    """
    assert run(script) == ["childless"]
