"""A real conda environment, made and cured by micromamba."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.patients import write

from envdoctor.model.repair import RepairRecord
from envdoctor.model.requirements import spec_name
from envdoctor.repair.apply import records, transaction
from envdoctor.repair.apply.conda_history import HISTORY
from envdoctor.repair.apply.journal import Changes, Journal, Stage
from envdoctor.repair.apply.tree import entry_at


def create(lab, *specs):
    if not (micromamba := shutil.which("micromamba")):
        pytest.skip("no micromamba on this machine")
    shutil.rmtree(lab.prefix)
    lab.variables["PATH"] = f"{lab.prefix}/bin:{os.path.dirname(micromamba)}:/usr/bin:/bin"
    run_micromamba(lab, "create", *specs)


def run_micromamba(lab, verb, *specs):
    command = ["micromamba", verb, "-qy", "-p", lab.prefix, "-c", "conda-forge", *specs]
    subprocess.run(command, env=lab.environ(), check=True)


@pytest.mark.network
def test_conda_reinstalls_its_own_package_and_undo_restores_it(scenario, lab):
    create(lab, "python=3.11", "pygments")
    (lab.site / "pygments/util.py").unlink()
    write(patched := lab.site / "pygments/token.py", patched.read_text() + "# mine\n")
    known = lab.home / ".conda/environments.txt"
    original, registered = scenario.state(), known.read_text()
    [step] = scenario.fix("--yes")["actions"]
    assert [(c["kind"], c["manager"]) for c in step["changes"]] == [("reinstall", "micromamba")]
    assert step["changes"][0]["kept"] == ["pygments/token.py"]
    assert step["changes"][0]["irreplaceable"] is None
    assert patched.read_text().endswith("# mine\n")
    assert lab.run("pygmentize", "-V").returncode == 0
    record = json.loads(next(lab.prefix.glob("conda-meta/pygments-*.json")).read_text())
    for path in ("conda-meta/history", *record["files"]):
        assert path.endswith(".pyc") or b"/repairs/" not in (lab.prefix / path).read_bytes()
    assert known.read_text() == registered
    scenario.undo()
    assert scenario.state() == original

    history = lab.prefix / "conda-meta/history"
    before = history.read_text()
    scenario.fix("--yes")
    cured = history.read_text()
    run_micromamba(lab, "install", "six")
    later = history.read_text().removeprefix(cured)
    scenario.undo()
    assert not (lab.site / "pygments/util.py").exists()
    assert history.read_text() == before + later
    assert cured != before and "six" in later and scenario.imports("six")


@pytest.mark.network
def test_verify_gets_the_activation_script_that_a_cure_restores(scenario, lab):
    create(lab, "python=3.11", "libxml2")
    [script] = lab.prefix.glob("etc/conda/activate.d/libxml2*.sh")
    script.unlink()
    next(lab.prefix.glob("lib/libxml2.so.*.*")).unlink()
    proof = '[[ $XML_CATALOG_FILES == *"$CONDA_PREFIX"* ]]'
    assert scenario.fix("--yes", "--warnings", "--verify", proof)["outcome"] == "applied"


@pytest.mark.parametrize("folder", ["site-packages", "lib/python3.11/site-packages"])
def test_a_noarch_file_is_found_as_conda_and_as_mamba_record_it(tmp_path, folder):
    place = "lib/python3.11/site-packages/certifi/cacert.pem"
    file = {"_path": f"{folder}/certifi/cacert.pem", "sha256": "ab", "sha256_in_prefix": "ab"}
    record = {"name": "certifi", "version": "1", "build": "0", "files": [place]}
    write(tmp_path / "x.json", json.dumps(record | {"paths_data": {"paths": [file]}}))
    assert records.listed_by_conda(str(tmp_path), "x.json") == {place: records.Listed("ab")}


@pytest.mark.parametrize(
    "spec", ["numpy", "NumPy>=1", "numpy 1.26.*", "a::numpy=1=*b", "numpy[x=1]"]
)
def test_spec_name(spec):
    assert spec_name(spec) == "numpy"


def test_later_entries_of_the_history_survive_an_undo_that_is_killed(tmp_path, monkeypatch):
    old, cure, later = "==> 1 <==\n+a\n", "==> 2 <==\n+b\n", "==> 3 <==\n+c\n"
    history = write(tmp_path / "env" / HISTORY, old)
    staged = write(tmp_path / "staged" / HISTORY, old + cure)
    changes = Changes({HISTORY: entry_at(str(history))}, {HISTORY: entry_at(str(staged))})
    journal = Journal(str(tmp_path / "env"), {"HOME": str(tmp_path)})
    with journal.locked():
        attempt = journal.begin()
        transaction.apply(attempt, RepairRecord("", "", ()), changes, str(tmp_path / "staged"))
        attempt.enter(Stage.APPLIED)
        write(history, "# rewritten\n" + old + cure + later)
        assert transaction.conflicts(attempt) == [HISTORY]
        write(history, old + cure + later)
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(transaction.tree, "write", lambda *_: sys.exit())
            transaction.restore(attempt)
        assert transaction.conflicts(attempt) == []
        assert transaction.restore(attempt) is None
    assert history.read_text() == old + later
