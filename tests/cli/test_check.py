"""Snapshots, selection, bad input, and what a person sees."""

import json
import re
from pathlib import Path

import pytest
from support.patients import the_error, write

from envdoctor.checks.engine import registry
from envdoctor.examine.loop import review
from envdoctor.examine.snapshot_file import load_snapshot
from envdoctor.model.interpreter import Environment
from envdoctor.model.snapshot import Snapshot


@pytest.fixture
def sick(lab):
    lab.add("stone", "2.0", {"stone.py": ""})
    lab.add("mason", "1.0", {"mason.py": "from stone import chisel"}, requires=["stone<2"])
    lab.add("house", "1.0", {"house.py": "import mason"})
    lab.variables["PATH"] = lab.prefix / "bin"
    return lab


@pytest.mark.sample
def test_the_report_in_an_ascii_terminal(sick):
    sick.variables |= {"LC_ALL": "C", "COLUMNS": 80}
    done = sick.doctor("check", "--ignore", "python.end-of-life")
    body = done.stdout.split("\n\n", 1)[1].replace(str(sick.prefix), "ENV")
    body = re.sub(r"(?s)(?<=stone<2\n)    [^\n]* arrived .*?(?=    also)", "    ARRIVALS\n", body)
    assert re.sub(r"[\d.]+ s\n", "TIME\n", body) == (
        "x mason 1.0 requires stone<2, and 2.0 is installed  [conflict.version]\n"
        "    import mason -> ImportError: cannot import name 'chisel' from 'stone'\n"
        "      (.../stone.py) (.../mason.py:1)\n"
        "    mason 1.0 requires stone<2\n"
        "    ARRIVALS\n"
        "    also breaks: house\n"
        "    fix: Install stone<2.\n"
        "         uv pip install --python ENV/bin/python 'stone<2'\n"
        "\n"
        "- skipped the calls between packages: mend the failing imports first\n"
        "+ Python  x packages  + wheels  + libraries  x imports  - calls  - BLAS  - GPU\n"
        "- TPU\n"
        "1 error | TIME\n"
        "To try the cure on a copy first, with a way to undo it:\n"
        "    envdoctor fix --python ENV/bin/python\n"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_snapshot_gives_the_same_findings_without_its_environment(sick, encoding):
    live, saved = sick.check(), sick.work / "saved.json"
    assert sick.doctor("snapshot", "-o", saved).returncode == 0
    write(saved, saved.read_text().replace("\n", "\r\n").encode(encoding))
    sick.prefix.rename(sick.root / "gone")
    assert sick.check("--from", saved) == live


def test_an_experiment_without_a_result_is_skipped(sick):
    data = json.loads(sick.doctor("snapshot").stdout) | {"results": []}
    report = sick.check("--from", write(sick.work / "saved.json", json.dumps(data)))
    reasons = [skip["reason"] for skip in report["skipped"] if skip["area"] != "calls"]
    assert reasons == ["no result is at hand"]


def test_secrets_reach_neither_a_snapshot_nor_a_report(lab):
    message = "https://me:PLANTED1@example.invalid --api-key PLANTED2 "
    code = f"import os\nraise RuntimeError({message!r} + os.environ.get('LAB_TOKEN', ''))"
    lab.add("leaky", "1.0", {"leaky.py": code})
    origin = {"url": "https://PLANTED3@example.invalid/a.whl?token=PLANTED4"}
    write(lab.site / "leaky-1.0.dist-info/direct_url.json", json.dumps(origin))
    lab.variables |= {"LAB_TOKEN": "PLANTED5", "TF_PASSWORD": "PLANTED6"}
    for words in (["snapshot"], ["check", "-v"], ["check", "--json"]):
        done = lab.doctor(*words)
        assert "example.invalid" in done.stdout
        assert "PLANTED" not in done.stdout + done.stderr


def test_only_and_ignore(sick):
    assert the_error(sick.check("--only", "conflict"))["id"] == "conflict.version"
    assert sick.check("--ignore", "abi.*,conflict.version")["status"] == 0
    done = sick.doctor("check", "--only", "conflict.verison")
    assert (done.returncode, "did you mean conflict.version?" in done.stderr) == (2, True)


def test_the_patient_by_folder_and_by_conda_name(lab):
    (lab.prefix / "conda-meta").mkdir()
    write(lab.home / ".conda/environments.txt", f"\r\n{lab.prefix}\r\n")
    for name in (lab.prefix, "env", "../env/bin/python"):
        assert lab.check("--quick", "--python", name)["python"] == lab.python


@pytest.mark.parametrize(
    ("python", "said"),
    [
        ("/bin/true", "is not a Python interpreter"),
        ("notes.txt", "is not a Python interpreter"),
        ("loop", "is not a Python interpreter"),
        (".", "a folder with no Python in it"),
        ("nowhere", "no such file, folder, command or conda environment"),
        ("", "--python is empty"),
    ],
)
def test_a_python_that_is_none(lab, python, said):
    write(lab.work / "notes.txt", "hello")
    (lab.work / "loop").symlink_to("loop")
    done = lab.doctor("check", "--json", "--python", python)
    assert done.returncode == 2
    assert said in done.stderr
    assert said in json.loads(done.stdout)["error"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "it is empty"),
        ("{", "it is not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "it has no `format`"),
        ('{"format": 99}', "its format is 99"),
        ('{"format": 1}', "environment must be present"),
        ('{"format": 1, "environment": {"executable": 3}}', "environment.executable must be text"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_snapshot(lab, content, said):
    done = lab.doctor("check", "--from", write(lab.work / "bad.json", content))
    assert (done.returncode, said in done.stderr) == (2, True)


def test_a_check_that_crashes_is_reported_and_the_rest_go_on(monkeypatch):
    def faulty(case):
        raise ZeroDivisionError

    faulty.__module__ = "envdoctor.checks.abi"
    monkeypatch.delenv("ENVDOCTOR_DEBUG", raising=False)
    registry.all_kinds()  # loads every check
    monkeypatch.setattr(registry, "_checks", [faulty, *registry._checks])
    healthy = review(Snapshot(Environment("/env/bin/python", "/env")))
    assert [(skip.what, skip.crashed) for skip in healthy.skipped] == [("the check faulty", True)]
    assert healthy.exit_status() == 2
    sick = review(load_snapshot(str(Path(__file__).parents[1] / "stored/snapshot.json")))
    assert sick.exit_status() == 1
