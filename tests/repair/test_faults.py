"""Kills, failed downloads, and environments that are not to be touched."""

import os
import pty
import signal
import subprocess
import threading
import time

import psutil
import pytest
from support.patients import DOCTOR, write

from envdoctor.base.errors import DoctorError
from envdoctor.collect.environments.patient import Patient
from envdoctor.model.interpreter import Environment, Interpreter
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.apply import guards
from envdoctor.repair.request import Permissions


def start(lab, *words, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.Popen(
        [DOCTOR, *words], env=lab.environ(), cwd=lab.work, stdout=subprocess.DEVNULL, **options
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_failed_download_changes_nothing(scenario):
    scenario.hidden_conflict()
    scenario.before_download = lambda name: False
    original = scenario.state()
    assert "did not serve" in scenario.fix("--yes", status=1)["rejected"][0]["why"]
    assert scenario.state() == original


def test_undo_after_an_early_kill_ends_the_installer_and_spares_the_repair_before(scenario, lab):
    scenario.hidden_conflict()
    scenario.changes()
    scenario.publish("top", "1.0", {"top.py": "import helper\n"}, requires=["helper"])
    scenario.publish("helper", "1.0", {"helper.py": ""})
    scenario.install("top")
    before, downloading, released = scenario.state(), threading.Event(), threading.Event()
    scenario.before_download = lambda name: downloading.set() or released.wait(120)
    repair = start(lab, "fix", "--yes")
    try:
        assert downloading.wait(120)
        installers = psutil.Process(repair.pid).children(recursive=True)
        for rival in ("fix", "undo"):
            assert "another envdoctor is repairing" in lab.doctor(rival, "--yes").stderr
        repair.kill()
        repair.wait()
        assert any(map(is_alive, installers))
        assert "left no change" in scenario.undo()
        assert not any(map(is_alive, installers))
    finally:
        released.set()
        repair.kill()
    assert scenario.state() == before
    assert not list(lab.home.glob(".local/state/envdoctor/repairs/*/work"))
    scenario.undo()
    assert not scenario.imports("app")


def stall_after_applying(scenario, lab):
    """The cure's release stops the check that follows it, in the environment and not the clone."""
    scenario.hidden_conflict()
    flag = lab.root / "applied"
    stall = f"if sys.prefix == {str(lab.prefix)!r}: open({str(flag)!r}, 'w'); time.sleep(100)"
    source = {"base/__init__.py": f"import sys, time\nold = 1\n{stall}\n"}
    scenario.publish("base", "1.1.6", source, "2020-10-01")
    original, repair = scenario.state(), start(lab, "fix", "--yes")
    wait_for(flag.exists)
    assert scenario.state() != original
    return original, repair


def test_after_a_late_kill_every_command_says_so_and_undo_restores(scenario, lab):
    original, repair = stall_after_applying(scenario, lab)
    repair.kill()
    repair.wait()
    assert "was interrupted" in lab.doctor("check", "--quick").stderr
    assert "was interrupted" in scenario.fix("--yes", status=2)["error"]
    scenario.undo()
    assert scenario.state() == original


def test_ctrl_c_puts_everything_back_at_once(scenario, lab, capfd):
    original, repair = stall_after_applying(scenario, lab)
    repair.send_signal(signal.SIGINT)
    assert repair.wait() == 130
    assert "Nothing was changed." in capfd.readouterr().err
    assert scenario.state() == original


def test_a_cure_that_works_only_on_the_clone_is_taken_back(scenario, lab):
    scenario.hidden_conflict()
    source = {"base/__init__.py": f"import sys\nif sys.prefix != {str(lab.prefix)!r}: old = 1\n"}
    scenario.publish("base", "1.1.6", source, "2020-10-01")
    original = scenario.state()
    assert scenario.fix("--yes", status=1)["outcome"] == "taken-back"
    assert scenario.state() == original


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1)])
def test_a_terminal_is_asked(scenario, lab, answer, status):
    scenario.hidden_conflict()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    repair = start(lab, "fix", stdin=terminal, stderr=subprocess.PIPE)
    assert b"[y/N]" in repair.communicate()[1]
    os.close(keyboard)
    os.close(terminal)
    assert (repair.returncode, scenario.imports("app")) == (status, status == 0)


def test_an_environment_in_use_needs_its_own_flag(scenario, lab):
    scenario.hidden_conflict()
    with subprocess.Popen(
        ["python", "-c", "input()"], env=lab.environ(), stdin=subprocess.PIPE
    ) as user:
        assert f"(pid {user.pid})" in scenario.fix("--yes", status=2)["error"]
        assert scenario.changes("--allow-in-use") == ["replace base 1.1.5"]
        user.communicate(b"\n")
    assert user.returncode == 0


def test_condas_base_and_another_users_environment_need_theirs(tmp_path, monkeypatch):
    write(tmp_path / "conda-meta/conda-24.1.0-py311_0.json", "{}")
    (tmp_path / "condabin").mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    patient = Patient(f"{tmp_path}/bin/python", {}, "/")
    flags = [text.split()[-1] for text in guards.objections(patient, Permissions())]
    assert flags == ["--allow-base", "--allow-other-owner"]
    assert not list(guards.objections(patient, Permissions(other_owner=True, conda_base=True)))


@pytest.mark.parametrize("said", ["-m venv", "is frozen", "lies outside"])
def test_what_may_not_be_changed_at_all(tmp_path, said):
    prefix = str(tmp_path / "env")
    python = Interpreter(
        f"{prefix}/bin/python",
        "3.11.7",
        prefix,
        prefix,
        site_packages=(f"{prefix}/site",),
        externally_managed=said == "-m venv",
    )
    write(tmp_path / "env/conda-meta" / ("frozen" if said == "is frozen" else "history"), "")
    (tmp_path / "env/site").symlink_to(tmp_path if said == "lies outside" else "conda-meta")
    snapshot = Snapshot(Environment(python.executable, prefix), python)
    with pytest.raises(DoctorError, match=said):
        guards.refuse_unchangeable(Patient(python.executable, {}, "/"), snapshot)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["fix", "--only", "abi.nmpy"], "did you mean abi.numpy"),
        (["fix", "--nightly"], "goes with --gpu"),
        (["undo", "--keep", "2"], "goes with --prune"),
    ],
)
def test_bad_options(lab, words, said):
    done = lab.doctor(*words)
    assert (done.returncode, said in done.stderr) == (2, True)
