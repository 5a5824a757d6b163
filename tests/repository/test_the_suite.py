"""The tests' own machinery: tiers, skips, finding ids and the warm start."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import warm_start
from support.patients import DOCTOR, write

from envdoctor.checks.engine.registry import all_kinds

TESTS = Path(__file__).parents[1]

TIERS = """
import pytest
def test_quick(): pass
@pytest.mark.slow
def test_slow(): pass
@pytest.mark.slow
@pytest.mark.heavy
def test_heavy(): pass
"""

SKIPS = """
import pytest
@pytest.fixture
def tool(): pytest.skip("no tool")
def test_listed(): pytest.skip("no NVIDIA GPU on this machine")
def test_in_a_fixture(tool): pass
@pytest.mark.skipif(True, reason="no time")
def test_marked(): pass
"""

FINDINGS = """
import json, subprocess, sys
from support.snapshots import failed, ids, snapshot
from envdoctor.model.finding import Finding, Severity, Verdict

def test_judged():
    assert ids(snapshot(a="1", trials=[failed("a", "ValueError: no")])) == ["symptom.error"]

def test_printed():
    text = json.dumps({"findings": [{"id": "gpu.xid", "severity": "info"}]}, indent=2)
    subprocess.run([sys.executable, "-c", f"print({text!r})"], capture_output=True)

def test_written_by_hand():
    Verdict((Finding("abi.numpy", Severity.ERROR, (), ""),))
"""


@pytest.fixture
def small_suite(tmp_path):
    """Runs pytest on some files, with this suite's conftest.py."""

    def run(files, *words):
        write(tmp_path / "pytest.ini", "[pytest]\ntestpaths = tests\nmarkers = slow\n  heavy\n")
        for name, text in files.items():
            write(tmp_path / "tests" / name, text)
        shutil.copy(TESTS / "conftest.py", tmp_path / "tests")
        return subprocess.run(
            [sys.executable, "-m", "pytest", "-qrA", "--tb=line", *words],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(TESTS), "COLUMNS": "200"},
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "ran"),
    [
        (["-n1"], ["quick"]),
        (["-n1", "tests"], ["quick", "slow"]),
        (["--slow", "-m", "slow"], ["slow"]),
        (["--heavy"], ["quick", "slow", "heavy"]),
    ],
)
def test_the_tiers(small_suite, words, ran):
    done = small_suite({"test_tiers.py": TIERS}, *words)
    assert re.findall(r"PASSED .*::test_(\w+)", done.stdout) == ran


@pytest.mark.slow
def test_a_skip_for_an_unlisted_reason_fails_the_run(small_suite):
    files = {"test_a.py": SKIPS, "test_b.py": "import pytest\npytest.importorskip('absent')"}
    assert small_suite(files).returncode == 0
    done = small_suite(files, "--strict-skips", "-n1")
    failed = re.findall(r"^(?:FAILED|ERROR) \S*?(test_\w+)(?:\.py)? ", done.stdout, re.M)
    assert sorted(failed) == ["test_b", "test_in_a_fixture", "test_marked"]
    assert (done.returncode, "1 skipped," in done.stdout) == (1, True)


@pytest.mark.slow
def test_the_ids_that_no_run_produced_are_named(small_suite, tmp_path):
    for words in (["-k", "judged"], ["-k", "not judged", "-n1"]):
        done = small_suite({"test_findings.py": FINDINGS}, "--reported-ids=ids", *words)
        assert done.returncode == 0, done.stdout
    command = [sys.executable, TESTS / "support/reported_ids.py", tmp_path / "ids"]
    done = subprocess.run(command, capture_output=True, text=True)
    missing = {kind.id for kind in all_kinds()} - {"symptom.error", "gpu.xid"}
    assert (done.returncode, set(done.stderr.splitlines()[1:])) == (1, missing)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.parametrize("words", [["which", "relic"], ["check", "--python", "absent"]])
def test_a_warm_start_answers_as_a_real_one(lab, words):
    write(lab.site / "relic.py", "")
    write(lab.work / "relic.py", "")
    warm = warm_start.run([DOCTOR, *words], lab.environ(), lab.work, timeout=60)
    assert vars(warm) == vars(lab.run(DOCTOR, *words))
    assert warm.stdout or warm.stderr
