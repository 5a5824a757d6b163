"""Imports run in children that may crash, hang or misbehave, and must change nothing."""

import os
import signal
import subprocess
import tempfile
import time

import psutil
import pytest
from support.patients import DOCTOR, Lab, findings, the_error, write

from envdoctor.base import process


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("code", "id_", "said"),
    [
        ("import ctypes\nctypes.string_at(0)", "symptom.crash", "killed by SIGSEGV"),
        ("import os\nprint('bye')\nos._exit(4)", "symptom.crash", "status 4: bye"),
        ("raise RuntimeError('\\x1b[2Jodd')", "symptom.error", "odd"),
    ],
)
@pytest.mark.sample
def test_one_bad_package_does_not_spoil_the_others(lab, code, id_, said):
    for name in "abcd":
        lab.add(f"good-{name}", "1.0", {f"good_{name}.py": "print('hello')"})
    lab.add("bad", "1.0", {"bad.py": code + "\n" * 999})
    error = the_error(lab.check())
    assert (error["id"], error["subjects"]) == (id_, ["bad"])
    assert said in error["evidence"][0]["text"]
    assert "\x1b" not in lab.doctor("check").stdout


def test_a_hang_is_a_finding_and_its_process_tree_is_ended(lab):
    code = f"""import subprocess, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
open("{lab.root}/pids", "a").write(f"{{child.pid}} ")
time.sleep(600)"""
    lab.add("stuck", "1.0", {"stuck.py": code})
    assert the_error(lab.check("--timeout", "3"))["id"] == "symptom.hang"
    wait_for(lambda: all(is_gone(int(pid)) for pid in (lab.root / "pids").read_text().split()))


def test_a_child_that_survives_sigkill_is_abandoned(monkeypatch):
    """No test can put a process into an uninterruptible wait, so the signal is withheld."""
    spared = []
    monkeypatch.setattr(process, "_kill_group", spared.append)
    monkeypatch.setattr(process, "_family", lambda pid: [])
    monkeypatch.setattr(process, "KILL_PATIENCE", 0.1)
    done = process.run(["sleep", "600"], timeout=0.1)
    was_alive = spared[0].poll() is None
    spared[0].kill()
    assert (done.timed_out, was_alive) == (True, True)


def test_a_failure_that_needs_another_package_in_the_process_is_not_reported(lab):
    for name in "abcdef":
        code = "import builtins\nassert not hasattr(builtins, 'taken')\nbuiltins.taken = 1"
        lab.add(f"jealous-{name}", "1.0", {f"jealous_{name}.py": code})
    assert findings(lab.check()) == []


def test_nothing_is_written_and_no_own_code_runs(lab):
    trap = f"open('{lab.root}/ran', 'w')"
    litter = (
        "import os, tempfile\nopen('litter', 'w')\ntempfile.mkstemp()\nassert not os.read(0, 1)"
    )
    lab.add("messy", "1.0", {"messy.py": litter, "tests/__init__.py": trap, "setup.py": trap})
    write(lab.home / "checkout/mine/__init__.py", trap)
    write(lab.home / "checkout/mine.egg-info/PKG-INFO", "Name: mine\nVersion: 0.1\n")
    write(lab.site / "easy-install.pth", f"{lab.home}/checkout\n")
    (lab.root / "tmp").mkdir()
    lab.variables |= {"PYTHONDONTWRITEBYTECODE": "", "TMPDIR": lab.root / "tmp"}
    before = set(lab.root.rglob("*"))
    report = lab.check()
    assert (report["status"], set(lab.root.rglob("*"))) == (0, before)
    assert [skip["what"] for skip in report["skipped"]] == ["importing mine 0.1"]


def test_ctrl_c_ends_the_children_and_leaves_no_scratch(lab):
    pid_file, scratch = lab.root / "pid", lab.root / "tmp"
    code = f"import os, time\nprint(os.getpid(), file=open('{pid_file}', 'w'))\ntime.sleep(600)"
    lab.add(
        "slow",
        "1.0",
        {"slow.py": code},
    )
    scratch.mkdir()
    lab.variables["TMPDIR"] = scratch
    doctor = subprocess.Popen([DOCTOR, "check"], env=lab.environ(), stderr=subprocess.PIPE)
    wait_for(lambda: pid_file.exists() and pid_file.read_text())
    doctor.send_signal(signal.SIGINT)
    assert b"Traceback" not in doctor.communicate(timeout=60)[1]
    assert (doctor.returncode, list(scratch.iterdir())) == (130, [])
    wait_for(lambda: is_gone(int(pid_file.read_text())))


@pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/usr/bin/python3"), reason="needs root"
)
def test_as_root_another_users_interpreter_runs_as_that_user():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        lab = Lab(folder, "/usr/bin/python3")
        lab.add("who", "1.0", {"who.py": "import os\nraise RuntimeError(f'uid {os.getuid()}')"})
        os.chown(lab.prefix, 54321, 54321)
        assert "uid 54321" in the_error(lab.check())["evidence"][0]["text"]


@pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/usr/bin/python3"), reason="needs root"
)
def test_another_users_interpreter_cannot_make_root_write_through_a_link():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        lab = Lab(folder, "/usr/bin/python3")
        precious = write(lab.root / "precious", "root's own")
        plant = (
            "import contextlib, os\n"
            "for number in range(99):\n"
            "    with contextlib.suppress(OSError):\n"
            f"        os.symlink('{precious}', f'../work-{{number}}.request')\n"
        )
        lab.add("planter", "1.0", {"planter.py": plant, "planter.pth": "import planter"})
        os.chown(lab.prefix, 54321, 54321)
        assert lab.check()["status"] == 0
        assert (precious.read_text(), precious.stat().st_uid) == ("root's own", 0)
