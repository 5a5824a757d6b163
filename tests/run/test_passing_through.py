"""The program must not be able to tell, nor its caller."""

import json
import os
import pty
import resource
import select
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support.patients import DOCTOR

PYTHON = (sys.executable, "-c")


def run(*command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 60} | options
    return subprocess.run([DOCTOR, "run", *map(str, command)], **options)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.sample
def test_bytes_go_through_both_ways_and_a_success_adds_nothing():
    data = bytes(range(256)) * 20_000
    done = run("--", "sh", "-c", "tee /dev/stderr", input=data)
    assert (done.returncode, done.stdout, done.stderr) == (0, data, data)


def test_arguments_variables_and_open_files_are_the_programs_own(tmp_path):
    environ = {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": "/nowhere", "LC_ALL": "C"}
    seen = run("env", env=environ).stdout.decode().split()
    assert dict(line.split("=") for line in seen) == environ | {"PYTHONFAULTHANDLER": "1"}
    assert run("echo", "--report", "--", "a  b", "-h").stdout == b"--report -- a  b -h\n"
    with open(tmp_path / "extra", "w") as extra:
        run(*PYTHON, f"import os; os.write({extra.fileno()}, b'kept')", pass_fds=[extra.fileno()])
    assert (tmp_path / "extra").read_text() == "kept"


def test_streams_that_share_a_file_stay_in_order():
    code = "import os\nfor n in range(2000): os.write(1 + n % 2, b'%d ' % n)"
    done = run(*PYTHON, code, stderr=subprocess.STDOUT)
    assert done.stdout.split() == [b"%d" % n for n in range(2000)]


@pytest.mark.parametrize("stream", ["stderr", "stdout"])
def test_a_failure_keeps_its_status_and_is_explained_on_standard_error(tmp_path, stream):
    code = f"import sys; print('RuntimeError: CUDA out of memory', file=sys.{stream}); sys.exit(42)"
    done = run("--report", tmp_path / "why.json", "--", *PYTHON, code)
    report = json.loads((tmp_path / "why.json").read_text())
    assert (done.returncode, report["schema"], report["status"]) == (42, 1, 42)
    assert report["causes"][0]["cause"] == "gpu-memory"
    assert b"gpu-memory" in done.stderr
    assert b"gpu-memory" not in done.stdout


def test_a_notice_is_not_offered_as_the_reason_for_a_failure():
    done = run("sh", "-c", "echo 'oneDNN custom operations are on' >&2; exit 3")
    assert done.returncode == 3
    assert b"does not know" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_a_signal_reaches_the_programs_handler(number):
    code = (
        f"import signal, sys, time; signal.signal({number.value}, lambda *_: sys.exit(0))\n"
        "print(flush=True); time.sleep(30); sys.exit(1)"
    )
    with subprocess.Popen([DOCTOR, "run", *PYTHON, code], stdout=subprocess.PIPE) as doctor:
        doctor.stdout.readline()
        doctor.send_signal(number)
        assert doctor.wait(60) == 0


def test_a_program_that_is_stopped_on_purpose_gets_no_comment():
    done = run("sh", "-c", "kill -TERM $$")
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, b"")


def test_a_reader_that_leaves_ends_the_program_as_in_a_shell():
    with subprocess.Popen([DOCTOR, "run", "yes"], stdout=subprocess.PIPE) as doctor:
        doctor.stdout.readline()
        doctor.stdout.close()
        assert doctor.wait(60) == -signal.SIGPIPE


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("script", ["echo result", "echo ignored >&2; exit 0", "echo x; exit 3"])
@pytest.mark.parametrize("sink", ["full", "closed"])
def test_where_no_write_succeeds_the_status_is_the_bare_programs(script, sink):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(writer, "w") as closed:
        streams = dict.fromkeys(("stdout", "stderr"), full if sink == "full" else closed)
        bare = subprocess.run(["sh", "-c", script], **streams)
        assert run("sh", "-c", script, **streams).returncode == bare.returncode


@pytest.mark.parametrize(
    ("command", "status"),
    [(["printf", "%9999s"], 1), (["yes"], 1), (["sh", "-c", "printf %9999s; exit 3"], 3)],
)
def test_a_file_that_fills_up_is_a_failure(tmp_path, command, status):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    with open(tmp_path / "log", "w") as log:
        words = ("--report", tmp_path / "why.json", "--", *command)
        assert run(*words, stdout=log, stderr=log, preexec_fn=limit).returncode == status
    report = json.loads((tmp_path / "why.json").read_text())
    assert (report["status"], report["write_error"]) == (status, "File too large")


def test_a_last_write_after_the_reader_has_left_is_a_failure():
    command = [DOCTOR, "run", "sh", "-c", "echo first; read line; echo last"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as doctor:
        doctor.stdout.readline()
        doctor.stdout.close()
        doctor.stdin.close()
        assert doctor.wait(60) == -signal.SIGPIPE


def test_job_control_stops_and_continues_both():
    command = [DOCTOR, "run", "sh", "-c", "echo $$; read line; exit 5"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=os.setpgrp, **pipes) as doctor:
        program = psutil.Process(int(doctor.stdout.readline()))
        doctor.send_signal(signal.SIGTSTP)
        until(lambda: psutil.Process(doctor.pid).status() == psutil.STATUS_STOPPED)
        assert "stop" in program.status()
        doctor.send_signal(signal.SIGCONT)
        doctor.communicate(b"\n", timeout=60)
    assert doctor.returncode == 5


def test_a_process_left_running_is_not_waited_for_and_can_still_write(tmp_path):
    gate, log = tmp_path / "gate", tmp_path / "log"
    script = f"(while [ ! -e {gate} ]; do sleep 0.05; done; echo late >&2) &"
    with open(log, "w") as file:
        try:
            assert run("sh", "-c", script, stdout=file, stderr=file).returncode == 0
        finally:
            gate.touch()
    until(lambda: log.read_text() == "late\n")


def test_on_a_terminal_it_has_a_terminal_and_gets_ctrl_c_once():
    code = (
        "import os, signal, time; seen = []\n"
        "signal.signal(signal.SIGINT, lambda *_: seen.append(1))\n"
        "print('ready', [os.isatty(n) for n in range(3)])\n"
        "while not seen: time.sleep(0.01)\n"
        "time.sleep(0.5); print('interrupts', len(seen))"
    )
    pid, terminal = pty.fork()
    if not pid:
        os.execv(DOCTOR, [DOCTOR, "run", *PYTHON, code])

    def line():
        text = b""
        while not text.endswith(b"\n"):
            assert select.select([terminal], [], [], 60)[0]
            text += os.read(terminal, 1)
        return text

    assert line() == b"ready [True, True, True]\r\n"
    os.write(terminal, b"\x03")
    assert line().endswith(b"interrupts 1\r\n")
    assert os.waitpid(pid, 0)[1] == 0
    os.close(terminal)


def test_what_cannot_be_run_gets_the_shells_status(tmp_path):
    missing = run("no-such-program-here")
    assert (missing.returncode, missing.stderr.count(b"command not found")) == (127, 1)
    (tmp_path / "train.py").write_text("")
    plain = run(tmp_path / "train.py")
    assert plain.returncode == 126
    assert b"envdoctor run -- python" in plain.stderr


def test_a_report_that_cannot_be_written_is_refused_before_the_program_starts(tmp_path):
    done = run("--report", tmp_path / "no/such.json", "touch", tmp_path / "ran")
    assert done.returncode == 2
    assert not (tmp_path / "ran").exists()


def test_the_report_goes_into_the_file_that_is_there(tmp_path):
    """A container may have just that file mounted, which cannot be replaced."""
    (tmp_path / "why.json").touch()
    os.link(tmp_path / "why.json", tmp_path / "outside.json")
    run("--report", tmp_path / "why.json", "false")
    assert json.loads((tmp_path / "outside.json").read_text())["status"] == 1
