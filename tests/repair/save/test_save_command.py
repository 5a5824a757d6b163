"""`fix --save` on a real environment, in a project that has no manager."""

import os
import pty
import shlex
from pathlib import Path

import pytest
from support.patients import write
from support.trees import fingerprint


@pytest.fixture
def project(scenario, lab):
    scenario.hidden_conflict()
    return lab.work


def test_undo_does_not_overwrite_an_edit_made_since(scenario, lab, project):
    path = write(project / "requirements.txt", "app  # ours\r\n")
    path.chmod(0o640)
    before = fingerprint(project), scenario.state()
    plan = scenario.fix("--save", "--dry-run", status=1)
    assert plan["files"][0]["diff"].endswith(" app  # ours\n+base==1.1.5\n")
    assert (fingerprint(project), scenario.state()) == before

    scenario.fix("--save", "--yes")
    assert path.read_bytes() == b"app  # ours\r\nbase==1.1.5\r\n"
    assert path.stat().st_mode & 0o777 == 0o640

    path.write_text("app\nmine\n")
    refused = lab.doctor("undo", "--yes")
    assert refused.returncode == 2 and str(path) in refused.stderr and scenario.imports("app")
    assert "is kept in" in scenario.undo("--force")
    assert (fingerprint(project), scenario.state()) == before
    (kept,) = lab.home.rglob("set-aside-*/**/requirements.txt")
    assert kept.read_text() == "app\nmine\n"


def test_a_cure_is_recorded_later_beside_a_finding_that_has_none(scenario, project):
    path = write(project / "requirements.txt", "app\n")
    assert "fix --save" in scenario.fix("--yes")["notes"][-1] and path.read_text() == "app\n"
    write(project / "main.py", "import app, unheard_of\n")
    report = scenario.fix("--save", "--yes", "--project", project, status=1)
    assert report["findings"] and path.read_text() == "app\nbase==1.1.5\n"


def test_a_pin_moves_only_with_save_and_a_range_never(scenario, project):
    path = write(project / "requirements.txt", "app==1.0\nbase==2.0\n")
    assert "With --save" in scenario.fix("--yes", status=1)["notes"][0]
    write(path, "app==1.0\nbase>=2\n")
    assert scenario.fix("--save", "--yes", status=1)["outcome"] == "no-cure"
    write(path, "app==1.0\nbase==2.0\n")
    assert scenario.changes("--save") == ["replace base 1.1.5"]
    assert path.read_text() == "app==1.0\nbase==1.1.5\n"


def test_where_pins_stand_in_the_way_the_printed_command_cures(scenario, lab, project):
    write(project / "requirements.txt", "app==1.0\nbase==2.0\n")
    done = lab.doctor("fix", "--yes", "--verify", "python -c 'import app'")
    assert "Attempt" not in done.stderr and done.stdout.count("asks for base==2.0") == 1
    (command,) = (line for line in done.stdout.splitlines() if line.strip().startswith("envdoctor"))
    assert lab.doctor(*shlex.split(command)[1:], "--yes").returncode == 0
    assert scenario.imports("app")


def test_a_list_of_nothing_but_comments_takes_the_cure(scenario, project):
    path = write(project / "requirements.txt", "torch\nscipy\n")
    assert "add `--project .`" in scenario.fix("--save", "--yes", status=2)["error"]
    write(path, "# none yet\n")
    scenario.fix("--save", "--yes")
    assert path.read_text() == "# none yet\nbase==1.1.5\n"


def test_what_cannot_be_saved_changes_nothing(scenario, project):
    before = scenario.state()
    assert "has no project" in scenario.fix("--save", "--yes", status=2)["error"]
    write(project / "Pipfile", '[packages]\napp = "*"\n')
    assert "pipenv, which is not on PATH" in scenario.fix("--save", "--yes", status=2)["error"]
    (project / "Pipfile").unlink()
    write(project / "requirements.txt", "app\n")
    write(project / "setup.cfg", "[options]\ninstall_requires =\n  base==2.0\n")
    assert "only you can change" in scenario.fix("--save", "--yes", status=1)["notes"][-1]
    assert scenario.state() == before and (project / "requirements.txt").read_text() == "app\n"


def test_the_last_proof_is_the_command_as_typed(scenario, lab, project):
    """Only then does uv sync. An edit made while it runs outlives its failure."""
    path = write(project / "requirements.txt", "app\n")
    last = "echo mine >> requirements.txt; false"
    command = f'python -c "import app" && if [ -z "$UV_NO_SYNC" ]; then {last}; fi'
    report = scenario.fix("--save", "--yes", "--verify", command, status=1)
    assert report["outcome"] == "taken-back" and path.read_text() == "app\n"
    (kept,) = Path(report["notes"][1].partition("is kept in ")[2]).rglob(path.name)
    assert kept.read_text() == "app\nbase==1.1.5\nmine\n"


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 1)])
def test_a_terminal_offers_to_save_what_a_lock_would_revert(scenario, lab, project, answer, status):
    from uv import find_uv_bin

    lab.variables["UV_PROJECT_ENVIRONMENT"] = lab.prefix
    lab.variables["UV_DEFAULT_INDEX"] = scenario.url.replace("://", "://ann:quietharbour@")
    table = '[project]\nname = "mine"\nversion = "0"\ndependencies = ["app"]\n'
    write(project / "pyproject.toml", table)
    assert lab.run(find_uv_bin(), "lock").returncode == 0
    before = fingerprint(project)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"y\n{answer}\n".encode())
    done = lab.doctor("fix", stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert done.returncode == status and '+constraint-dependencies = ["base==1.1.5"]' in done.stdout
    assert (fingerprint(project) == before) == (answer == "n")
    assert ("Cured" in done.stdout) == (answer == "y")
    assert not any("quietharbour" in each.read_text() for each in project.iterdir())
