"""What is read from a project and a command, before any index is asked."""

import pytest
from support.patients import write

from envdoctor.base.errors import DoctorError
from envdoctor.revive.python_hints import hints_of
from envdoctor.revive.survey import survey
from envdoctor.setup.request import SetupRequest


@pytest.fixture
def surveyed(tmp_path):
    def read(files, command="python demo.py"):
        for name, text in files.items():
            write(tmp_path / name, text)
        return survey(str(tmp_path), SetupRequest(), command, {}, str(tmp_path))[0]

    return read


def wanted(found):
    return sorted(map(str, found.declared.requirements))


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("python demo.py", ["pyyaml"]),
        ("unshare -n bash -c 'cd ch2 && python -u train.py'", ["gym==0.9", "pandas"]),
        ("python -m pytest tests", ["pytest", "scipy"]),
        ("python -c 'import demo, seaborn'", ["pyyaml", "seaborn"]),
        ("bash go.sh", ["pyyaml"]),
    ],
)
def test_only_what_the_command_loads_is_added(surveyed, command, names):
    files = {
        "demo.py": "import helper\n",
        "helper.py": "import yaml\n",
        "go.sh": "python demo.py\n",
        "ch2/train.py": "import gym, pandas\n",
        "ch2/requirements.txt": "gym==0.9\n",
        "tests/test_it.py": "import scipy\n",
    }
    assert wanted(surveyed(files, command)) == names


@pytest.mark.parametrize(
    "command",
    [
        ".venv/bin/python demo.py",
        "cd . && A=1 /usr/bin/python3 demo.py",
        "conda run -n old python demo.py",
        "source env/bin/activate; python demo.py",
    ],
)
def test_a_command_that_would_prove_another_environment_is_refused(surveyed, command):
    with pytest.raises(DoctorError, match="would not use the new environment"):
        surveyed({"demo.py": ""}, command)


def test_the_command_may_name_its_python(surveyed):
    commands = "python demo.py src/python", "A=1 python2 demo.py", "python3.7 demo.py"
    assert [surveyed({"demo.py": ""}, each).python for each in commands] == ["", "2", "3.7"]


def test_an_import_is_never_taken_for_the_name_of_a_package(surveyed):
    found = surveyed({"demo.py": "import lab_tools, told\n", "README.md": "pip install told\n"})
    assert (wanted(found), [use.top for use in found.unknown]) == (["told"], ["lab_tools"])


@pytest.mark.parametrize(
    ("code", "needs_2", "oldest"),
    [
        ("print 'hello'\n", True, (2, 7)),
        ("import cPickle\n", True, (2, 7)),
        ("for i in xrange(3): pass\n", True, (2, 7)),
        ("from six.moves import xrange\nxrange(3)\n", False, (2, 7)),
        ("def unused(): xrange(3)\nif n := 1: pass\n", False, (3, 8)),
        ("from __future__ import annotations\n", False, (3, 7)),
        ("import zoneinfo\n", False, (3, 9)),
    ],
)
def test_the_code_tells_its_python(surveyed, code, needs_2, oldest):
    hints = hints_of(surveyed({"demo.py": code}))
    assert (bool(hints.needs_2), hints.oldest) == (needs_2, oldest)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Dockerfile", "from\t--platform=linux/amd64 mirror.invalid/python:3.7-slim AS build\r\n"),
        (".python-version", "# was 3.6\ncpython-3.7.9\n"),
    ],
)
def test_a_python_that_is_stated_in_a_less_usual_form(surveyed, name, text):
    hints = hints_of(surveyed({"demo.py": "", name: text}))
    assert (hints.stated, hints.stated_in) == ((3, 7), name)
