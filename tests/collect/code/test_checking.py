"""`check --project`, on real environments."""

import json

import pytest
from support.patients import find_python, findings, ids, the_error, write
from support.trees import fingerprint

LAZY = """
import importlib
def __getattr__(name):
    if name not in ("Trainer", "Model"):
        raise AttributeError(f"module {__name__} has no attribute {name}")
    try:
        return getattr(importlib.import_module(f"zoo._{name.lower()}"), name)
    except Exception as error:
        raise RuntimeError(f"Failed to import {name}") from error
"""


def texts(finding):
    return [each["text"] for each in finding["evidence"]]


@pytest.mark.sample
def test_each_fault_has_its_file_and_line_and_none_of_the_project_runs(lab):
    lab.add("base", "2.0", {"base/__init__.py": "new = 1", "base/sub.py": ""})
    files = {"zoo/__init__.py": LAZY, "zoo/_model.py": "Model = 1"}
    lab.add("zoo", "1.0", files | {"zoo/_trainer.py": "from base import old"}, requires=["base"])
    marker = "open(__file__ + '.ran', 'w')\n"
    write(lab.work / "helper.py", marker)
    write(lab.work / "setup.py", marker)
    write(lab.work / "requirements.txt", "python-widget>=2\nunused\n")
    write(
        lab.work / "train.py",
        "import helper, base as b\nimport widget\nimport mystery\nfrom zoo import Model, Trainer\n"
        "from zoo import Gone\ndef f():\n    import later\n    return b.new, b.sub, b.dropped\n"
        "from collections import Mapping\n",
    )
    lab.variables["PYTHONPATH"] = lab.work
    before = fingerprint(lab.work)
    report = lab.check("--project", ".")
    errors = {(each["id"], *each["subjects"]): each for each in findings(report)}
    assert {key: texts(each)[0].partition(" → ")[0] for key, each in errors.items()} == {
        ("conflict.dropped-name", "base", "zoo"): "from zoo import Trainer  # train.py:4",
        ("project.missing", "python-widget", "widget"): "train.py:2: import widget",
        ("project.missing", "mystery"): "train.py:3: import mystery",
        ("project.standard-library", "python", "collections"): (
            "train.py:9: from collections import Mapping"
        ),
        ("project.dropped-name", "zoo"): "train.py:5: from zoo import Gone",
        ("project.dropped-name", "base"): "train.py:8: base.dropped",
    }
    assert "mystery" not in " ".join(errors["project.missing", "mystery"]["fix"]["commands"])
    assert sorted(ids(report, "warning")) == ["project.missing", "project.requirement"]
    assert fingerprint(lab.work) == before


def test_a_working_project_raises_nothing(lab):
    lab.add("base", "2.0", {"base/__init__.py": "class flags: pass"})
    lab.add("google-thing", "1.0", {"google/thing/__init__.py": "name = 1"})
    write(lab.site / "dropped_in.py", "raise SystemExit('this is never imported')")
    write(
        lab.work / "run.py",
        "import os, base, dropped_in\nfrom google.thing import name\nfrom google import thing\n"
        "base.flags.rate, os.startfile\ntry:\n from base import old\nexcept ImportError: 0\n",
    )
    write(lab.work / "docs/conf.py", "import sphinx")
    report = lab.check("--project", lab.work)
    assert (report["status"], ids(report, "warning")) == (0, [])

    write(lab.work / "more.py", "from google.cloud import storage")
    assert the_error(lab.check("--project", ".", "--quick"))["subjects"] == ["google.cloud"]


def test_a_crash_costs_only_its_own_package(lab):
    lab.add("bomb", "1.0", {"bomb/__init__.py": "", "bomb/_x.py": "import os; os.abort()"})
    lab.add("calm", "1.0", {"calm.py": ""})
    write(lab.work / "run.py", "import bomb._x\nfrom calm import gone")
    found = {each["id"]: each for each in findings(lab.check("--project", "."))}
    assert found.keys() == {"symptom.project-import", "project.dropped-name"}
    assert "run.py:1 → killed by SIGABRT" in texts(found["symptom.project-import"])[0]


def test_python_2(lab):
    write(
        lab.work / "old.py", "import urllib2, far\nfrom collections import Mapping, Nope\nprint 'x'"
    )
    done = lab.doctor(
        "check", "--json", "--project", ".", "-p", find_python("2.7"), "--only", "project"
    )
    report = json.loads(done.stdout)
    assert sorted(each["subjects"][-1] for each in findings(report)) == ["collections", "far"]
    assert "collections.Nope, which Python 2.7" in done.stdout


def test_with_no_error_the_last_line_says_what_was_not_tried(lab):
    write(lab.work / "run.py", "import os")
    for words, untried in (
        (["--quick"], "imports, calls, and running your program"),
        ([], "your own code"),
        (["--project", "."], "running your program"),
    ):
        last = lab.doctor("check", "--python", lab.python, *words).stdout.splitlines()[-1]
        assert last.startswith(f"Not tried: {untried}. Next: envdoctor run -- ")
    write(lab.work / "run.py", "import mystery")
    assert "Not tried" not in lab.doctor("check", "--project", ".", "--quick").stdout
