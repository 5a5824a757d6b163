"""`check` on real CPU builds of PyTorch, TensorFlow and JAX, sound and broken."""

import json
import sys

import pytest
from support.frameworks import framework_lab, offline
from support.gpu_machines import A10, Machine, gist
from support.patients import DOCTOR, findings, ids, the_error, write

pytestmark = pytest.mark.network
# `check --project .`, less the calls between packages, which take a minute in a framework.
WITHOUT_CALLS = """
from envdoctor.collect.code.reading import read_project
from envdoctor.collect.environments.patient import locate
from envdoctor.examine.loop import examine
from envdoctor.report.screen import print_json
verdict = examine(locate(), project=read_project(".")).verdict
print_json(vars(verdict))
raise SystemExit(verdict.exit_status())
"""


@pytest.fixture
def lab(tmp_path_factory, framework):
    lab = framework_lab(tmp_path_factory, framework)
    lab.variables["KERAS_BACKEND"] = framework
    write(lab.work / "train.py", "")
    return lab


def check(lab, calls=True):
    whole = [DOCTOR, "check", "--json", "--project", "."]
    done = offline(lab, *(whole if calls else [sys.executable, "-I", "-c", WITHOUT_CALLS]))
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert not [skip for skip in report["skipped"] if skip["crashed"]], report
    return report | {"status": done.returncode}


@pytest.mark.parametrize("calls", [False, pytest.param(True, marks=pytest.mark.heavy)])
@pytest.mark.parametrize(
    ("framework", "sound", "outdated", "gone"),
    [
        ("torch", "torch.linalg.eigh(x)", "torch.gels(x, x)", "torch.gels"),
        ("tensorflow", "tensorflow.function(x)", "tensorflow.Session()", "tensorflow.Session"),
        ("jax", "jax.tree.map(abs, x)", "jax.tree_map(abs, x)", "jax.tree_map"),
    ],
)
def test_all_is_sound_but_an_outdated_line(lab, framework, sound, outdated, gone, calls):
    write(lab.work / "train.py", f"import {framework}\nx = []\n{sound}\n{outdated}\n")

    report = check(lab, calls)

    error = the_error(report)
    assert (error["id"], gone in error["summary"]) == ("project.dropped-name", True)
    lines = {each["source"] for each in error["evidence"] if "train.py" in each["source"]}
    assert lines == {"train.py:4"}
    assert ids(report, "warning") == [], findings(report, "warning")
    assert report["skipped"] == []


@pytest.mark.parametrize("framework", ["torch"])
def test_a_library_that_was_cut_short(lab):
    library = lab.site / "torch/lib/libc10.so"
    write(library, library.read_bytes()[:4096])
    error = the_error(check(lab))
    assert (error["id"], error["subjects"][0]) == ("mixed.damaged-files", "torch")
    assert "libc10.so" in str(error["evidence"])


@pytest.mark.parametrize(
    ("framework", "name", "version"),
    [("tensorflow", "protobuf", "3.20.3"), ("jax", "ml-dtypes", "0.4.1")],
)
def test_a_requirement_that_was_downgraded(lab, framework, name, version):
    lab.install("--no-deps", f"{name}=={version}")
    error = the_error(check(lab))
    assert (error["id"], error["subjects"][0]) == ("conflict.version", name)
    assert any(broken.startswith(framework) for broken in error["breaks"])


@pytest.mark.parametrize("framework", ["torch", "tensorflow", "jax"])
def test_a_cpu_build_beside_a_gpu(lab, framework, monkeypatch):
    """Only files are read, so no framework runs."""
    del lab.variables["CUDA_VISIBLE_DEVICES"]
    problem = Machine(lab, monkeypatch).driver(A10).problem()
    assert gist(problem) == "warning gpu.cpu-only-build"
    assert problem.subjects[0].startswith(framework)
