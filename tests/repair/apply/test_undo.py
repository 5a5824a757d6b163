"""`undo` and the packages that were installed since the repair."""

import json
import os
import pty
import re

import pytest
from support.patients import write

from envdoctor.repair.apply.breakage import _admits, _conda_need


@pytest.fixture
def cured(scenario):
    """base went from 2.0 to 1.1.5."""
    scenario.hidden_conflict()
    scenario.changes()
    return scenario


def add(scenario, name, source="", requires=()):
    scenario.publish(name, "1.0", {f"{name}.py": source}, requires=requires)
    scenario.install(name)


def refusal(scenario, *words):
    before = scenario.state()
    done = scenario.lab.doctor("undo", "--yes", "--json", *words)
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcome"], scenario.state()) == (1, "declined", before)
    return {each["name"]: each["why"] for each in report["breaks"]}


def test_it_names_what_would_break_by_metadata_and_by_import(cured):
    add(cured, "pinned", requires=["base<2"])
    add(cured, "above", requires=["pinned"])
    add(cured, "silent", "from base import old\n")
    add(cured, "via", "import app\n", requires=["app"])
    add(cured, "content", "import base\n", requires=["base", "base<2; python_version < '3'"])
    breaks = refusal(cured)
    assert breaks.keys() == {"pinned", "above", "silent", "via"}
    assert breaks["above"] == "it needs base<2 through pinned, which would go back to 2.0"
    assert "cannot import name 'old'" in breaks["silent"]
    assert "/repairs/" not in breaks["silent"]


def test_yes_is_no_consent_and_the_printed_command_is(cured, lab):
    add(cured, "pinned", requires=["base<2"])
    done = lab.doctor("undo", "--yes")
    assert (done.returncode, cured.imports("app")) == (1, True)
    command = re.search(r"all the same: envdoctor (.*)", done.stdout)[1].split()
    assert command[-2:] == ["--python", lab.python]
    done = lab.doctor(*command)
    assert (done.returncode, cured.imports("app")) == (0, False)
    assert done.stdout.index("pinned 1.0: it needs base<2") < done.stdout.index("Took back")


def test_a_terminal_is_asked_about_them_by_name(cured, lab):
    add(cured, "pinned", requires=["base<2"])
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    done = lab.doctor("undo", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert f"in {lab.prefix}, and break pinned?" in done.stderr
    assert (done.returncode, cured.imports("app")) == (0, False)


def test_packages_that_do_not_mind_need_no_consent(cured):
    add(cured, "content", "import base\n", requires=["base"])
    add(cured, "hopeless", "import absent\n", requires=["absent"])
    assert "would break" not in cured.undo()
    assert cured.imports("content")


def test_a_package_from_between_two_repairs_counts_for_both(cured):
    add(cured, "pinned", "import helper\n", requires=["base<2", "helper"])
    cured.publish("helper", "1.0", {"helper.py": ""})
    assert cured.changes() == ["install helper 1.0"]
    assert refusal(cured, "--steps", "2").keys() == {"pinned"}
    assert "would break" not in cured.undo()  # it goes back to how it was


def test_a_package_that_an_undo_brought_back_was_not_installed_since(cured, lab):
    (lab.site / "app/__init__.py").rename(lab.site / "app/gone")
    assert cured.changes() == ["reinstall app 1.0"]
    cured.undo()
    (lab.site / "app/gone").rename(lab.site / "app/__init__.py")
    assert "would break" not in cured.undo()


def test_a_refusal_for_changed_files_also_says_what_force_would_break(cured, lab):
    add(cured, "pinned", requires=["base<2"])
    write(lab.site / "base/__init__.py", "old = 2\n")
    done = lab.doctor("undo", "--yes")
    assert (done.returncode, "pinned 1.0: it needs base<2" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("spec", "fits", "does_not"),
    [
        ("numpy >=1.21,<2.0a0", "1.26.4", "2.2.6"),
        ("numpy 1.26.* py311_0", "1.26.4", "1.25.0"),
        ("numpy 1.26*", "1.26.4", "2.0"),
        ("numpy 1.24.0|>=2", "2.1", "1.26.4"),
    ],
)
def test_condas_ways_to_ask_for_a_version(spec, fits, does_not):
    name, specifier = _conda_need(spec)
    assert (name, _admits(specifier, fits), _admits(specifier, does_not)) == ("numpy", True, False)
