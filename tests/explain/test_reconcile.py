"""`explain --python`: real failures of real environments, and a GPU's findings as data."""

import json
from dataclasses import replace

import pytest
from support.patients import Lab, write

from envdoctor.checks.engine.registry import all_kinds
from envdoctor.explain.ranking import explain_text
from envdoctor.explain.reading import transcript_of
from envdoctor.explain.reconcile import causes_of, reconcile
from envdoctor.knowledge import table
from envdoctor.model.finding import Finding, Severity, Verdict
from envdoctor.model.gpu import Card, GpuFacts
from envdoctor.model.interpreter import Environment
from envdoctor.model.snapshot import Snapshot


@pytest.fixture(scope="module")
def twice_broken(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("broken"))
    lab.add("base", "2.0", {"base/__init__.py": ""})
    lab.add("plotter", "1.0", {"plotter.py": "from base import old_name"}, requires=["base"])
    picky = "import base\nraise RuntimeError('the flux capacitor overheated')"
    lab.add("reactor", "1.0", {"reactor.py": picky}, requires=["base<2"])
    lab.add("sound", "1.0", {"sound.py": ""})
    return lab


def explain(lab, text, *words):
    done = lab.doctor("explain", "--json", *words, input=text)
    return json.loads(done.stdout) | {"status": done.returncode}


def test_of_several_faults_the_one_that_the_text_shows_is_chosen(twice_broken):
    for module in ("plotter", "reactor"):
        symptom = twice_broken.run("python", "-c", f"import {module}").stderr
        answer = explain(twice_broken, symptom, "--python", twice_broken.prefix)
        [cause] = answer["causes"]
        assert set(cause["subjects"]) == {module, "base"}
        assert (cause["cause"], cause["confidence"]) == ("version-conflict", "confirmed")
        assert "1 other error" in answer["notes"][0]


def test_a_lazy_name_that_fails_to_load_is_not_called_absent(lab):
    lazy = "def __getattr__(name):\n    from queues.app import Queue\n    return Queue\n"
    app = "import points\nQueue = points.load().get('queue')\n"
    files = {"queues/__init__.py": lazy, "queues/app.py": app}
    lab.add("points", "5.0", {"points.py": "class Points: pass\nload = Points\n"})
    lab.add("queues", "1.0", files, requires=["points"])
    symptom = lab.run("python", "-c", "from queues import Queue").stderr
    assert "cannot import name 'Queue'" in symptom
    [cause] = explain(lab, symptom, "--python", lab.prefix)["causes"]
    assert cause["summary"] == "queues 1.0 uses Points.get, which points 5.0 does not have"


def test_without_the_option_no_environment_is_examined(twice_broken):
    symptom = twice_broken.run("python", "-c", "import reactor").stderr
    assert explain(twice_broken, symptom)["causes"] == []


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("RuntimeError: mat1 and mat2 shapes cannot be multiplied (1x2 and 3x4)", ["user-code"]),
        ("ModuleNotFoundError: No module named 'timm'", ["missing-package"]),
        ("OSError: the warp core is offline", []),
    ],
)
def test_a_fault_that_has_nothing_to_do_with_the_text_is_not_blamed(twice_broken, text, wanted):
    answer = explain(twice_broken, text, "--python", twice_broken.prefix)
    assert [cause["cause"] for cause in answer["causes"]] == wanted
    assert not any(cause["finding"] for cause in answer["causes"])
    assert answer["status"] == (0 if wanted else 1)


def test_a_package_that_is_installed_here_was_missed_by_another_python(twice_broken):
    answer = explain(twice_broken, "No module named 'sound'", "--python", twice_broken.prefix)
    assert "sound 1.0 is installed" in answer["causes"][0]["summary"]


def test_the_text_says_versions_and_the_environment_shows_a_file_in_the_way(lab):
    lab.add("tables", "1.0", {"tables/__init__.py": "def read(): pass"})
    write(lab.work / "tables.py", "")
    symptom = lab.run("python", "-c", "import tables; tables.read()").stderr
    [cause, *_] = explain(lab, symptom, "--python", lab.prefix)["causes"]
    assert (cause["cause"], cause["finding"]) == ("shadowed-module", "shadow.own-file")
    assert str(lab.work / "tables.py") in cause["subjects"]


def test_a_finding_that_fits_no_listed_cause_gives_its_own_id(lab):
    (lab.prefix / "bin/python").unlink()
    (lab.prefix / "bin/python").symlink_to(lab.root / "gone/bin/python3")
    symptom = lab.run("env", lab.python).stderr
    [cause] = explain(lab, symptom, "--python", lab.prefix)["causes"]
    assert cause["cause"] == cause["finding"] == "python.base-missing"


WITH_A_GPU = Snapshot(Environment("/env/bin/python", "/env"), gpu=GpuFacts(cards=(Card(0),)))


def reconciled(text, *findings, snapshot=WITH_A_GPU):
    transcript = transcript_of(text)
    return reconcile(explain_text(transcript), transcript, snapshot, Verdict(findings))


@pytest.mark.parametrize(
    ("finding", "severity", "wanted"),
    [
        ("gpu.architecture", Severity.ERROR, "gpu-architecture"),
        ("gpu.library-too-old", Severity.ERROR, "cuda-library-version"),
        ("gpu.memory-full", Severity.WARNING, "gpu-memory"),
        ("gpu.driver-mismatch", Severity.ERROR, "driver-mismatch"),
    ],
)
def test_the_environment_decides_an_open_error(finding, severity, wanted):
    found = Finding(finding, severity, ("gpu",), "What was found")
    first = reconciled("InternalError: Blas GEMM launch failed", found).causes[0]
    assert (first.cause, first.finding) == (wanted, finding)


def test_sound_libraries_leave_memory_as_the_likeliest_but_only_where_there_is_a_gpu():
    text = "XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed."
    assert reconciled(text).causes[0].cause == "gpu-memory"
    elsewhere = reconciled(text, snapshot=replace(WITH_A_GPU, gpu=None))
    assert elsewhere.causes[0].cause == "cuda-library-version"
    assert "no NVIDIA GPU" in " ".join(elsewhere.notes)


def test_the_table_of_findings_names_real_findings_and_real_causes():
    mapped = table("causes")["findings"]
    assert set(mapped) <= {kind.id for kind in all_kinds()}
    assert {cause for name in mapped for cause in causes_of(name)} <= set(table("causes")["causes"])


@pytest.mark.parametrize(
    ("text", "finding", "wanted"),
    [
        ("RuntimeError: warpdrive needs a GPU", "gpu.driver-too-old", "driver-too-old"),
        ("RuntimeError: your CUDA stack is outdated; upgrade to 2", "gpu.lost", "gpu-hardware"),
        ("TypeError: warpdrive takes a string", "conflict.version", "version-conflict"),
    ],
)
def test_a_finding_goes_before_a_guess_from_the_words(text, finding, wanted):
    found = Finding(finding, Severity.ERROR, ("warpdrive",), "What was found")
    first = reconciled(text, found).causes[0]
    assert (first.cause, first.finding) == (wanted, finding)


def test_an_unrelated_finding_does_not_confirm_a_guess():
    found = Finding("conflict.version", Severity.ERROR, ("plotter",), "What was found")
    first = reconciled("RuntimeError: please upgrade warpdrive", found).causes[0]
    assert (first.cause, first.confidence, first.finding) == ("version-conflict", "possible", None)
