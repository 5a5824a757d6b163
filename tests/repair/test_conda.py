"""A real conda environment, made and cured by micromamba."""

import json
import os
import shutil
import subprocess

import pytest
from patients import write

from envdoctor.repair import records
from envdoctor.repair.conda import spec_name


@pytest.mark.network
def test_conda_reinstalls_its_own_package_and_undo_restores_it(clinic, lab):
    if not (micromamba := shutil.which("micromamba")):
        pytest.skip("no micromamba on this machine")
    shutil.rmtree(lab.prefix)
    lab.variables["PATH"] = f"{lab.prefix}/bin:{os.path.dirname(micromamba)}:/usr/bin:/bin"
    create = [micromamba, "create", "-qy", "-p", lab.prefix, "-c", "conda-forge"]
    subprocess.run([*create, "python=3.11", "pygments"], env=lab.environ(), check=True)
    (lab.site / "pygments/util.py").unlink()
    write(patched := lab.site / "pygments/token.py", patched.read_text() + "# mine\n")
    known = lab.home / ".conda/environments.txt"
    original, registered = clinic.state(), known.read_text()
    [step] = clinic.fix("--yes")["actions"]
    assert [(c["kind"], c["manager"]) for c in step["changes"]] == [("reinstall", "micromamba")]
    assert step["changes"][0]["kept"] == ["pygments/token.py"]
    assert step["changes"][0]["irreplaceable"] is None
    assert patched.read_text().endswith("# mine\n")
    assert lab.run("pygmentize", "-V").returncode == 0
    record = json.loads(next(lab.prefix.glob("conda-meta/pygments-*.json")).read_text())
    for path in ("conda-meta/history", *record["files"]):
        assert path.endswith(".pyc") or b"/repairs/" not in (lab.prefix / path).read_bytes()
    assert known.read_text() == registered
    clinic.undo()
    assert clinic.state() == original


@pytest.mark.parametrize("folder", ["site-packages", "lib/python3.11/site-packages"])
def test_a_noarch_file_is_found_as_conda_and_as_mamba_record_it(tmp_path, folder):
    place = "lib/python3.11/site-packages/certifi/cacert.pem"
    file = {"_path": f"{folder}/certifi/cacert.pem", "sha256": "ab", "sha256_in_prefix": "ab"}
    write(tmp_path / "x.json", json.dumps({"files": [place], "paths_data": {"paths": [file]}}))
    assert records.listed_by_conda(str(tmp_path), "x.json") == {place: records.Listed("ab")}


@pytest.mark.parametrize(
    "spec", ["numpy", "NumPy>=1", "numpy 1.26.*", "a::numpy=1=*b", "numpy[x=1]"]
)
def test_spec_name(spec):
    assert spec_name(spec) == "numpy"
