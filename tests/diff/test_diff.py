import json
from dataclasses import replace

import pytest
from support.patients import DOCTOR, Lab, find_python

from envdoctor.diff.compare import compare
from envdoctor.model.experiments import Trial
from envdoctor.model.finding import Verdict
from envdoctor.model.gpu import Card, CudaLibrary, GpuBuild, GpuFacts
from envdoctor.model.interpreter import Environment, Interpreter
from envdoctor.model.machine import Host, Shell
from envdoctor.model.packages import Distribution
from envdoctor.model.snapshot import Snapshot

BASE = Snapshot(
    Environment("/env/bin/python", "/env"), Interpreter("/env/bin/python", "3.11.7", "/env", "/usr")
)


def diff(lab, *words):
    done = lab.doctor("diff", "--json", *words)
    found = json.loads(done.stdout)["differences"]
    return done.returncode, {d["name"]: (d["a"], d["b"], d["effect"]) for d in found}


def effects(a, b):
    sides = [(replace(BASE, **fields), Verdict(())) for fields in (a, b)]
    return {d.name: d.effect.value for d in compare(*sides).differences}


def packages(**versions):
    return {
        "distributions": tuple(Distribution(n, v, "/s", f"/s/{n}") for n, v in versions.items())
    }


def measured(module, **facts):
    return {"trials": (Trial(module, module, "use", "ok", facts=facts),)}


def gpu(name, capability, cudnn):
    library = CudaLibrary("libcudnn.so.9", "torch", version=cudnn)
    build = GpuBuild("torch", "2.6.0", "cuda", "torch", cuda=(12, 4), libraries=(library,))
    return {"gpu": GpuFacts(cards=(Card(0, name, capability, cuda_index=0),), builds=(build,))}


@pytest.mark.sample
def test_an_environment_does_not_differ_from_its_own_snapshot(lab):
    lab.add("sound", "1.0", {"sound.py": ""})
    lab.variables["TF_TOKEN_URL"] = lab.variables["XLA_FLAGS"] = "--token=hunter2hunter2"
    lab.doctor("snapshot", "-o", "saved")
    assert diff(lab, "saved", lab.prefix) == (0, {})
    piped = lab.run("bash", "-c", '"$0" diff <(cat saved) saved', DOCTOR)
    assert "No differences" in piped.stdout


def test_live_environments_are_ranked_and_the_rest_is_folded_away(tmp_path):
    a, b = Lab(tmp_path / "a"), Lab(tmp_path / "b")
    for lab, keras, notes in ((a, "2.15.0", "1.0.1"), (b, "3.0.0", "1.0.2")):
        lab.add("keras", keras, {"keras.py": ""})
        lab.add("notes", notes, {"notes.py": ""})
    b.add("plotter", "1.0", {"plotter.py": "import gone"}, requires=["gone"])
    status, found = diff(a, a.prefix, b.python)
    assert status == 1
    assert list(found.values()) == [
        (None, "fails", "breaks"),
        ("2.15.0", "3.0.0", "breaks"),
        (None, "1.0", "breaks"),
        ("1.0.1", "1.0.2", "minor"),
    ]
    shown = a.doctor("diff", a.prefix, b.prefix).stdout
    assert "keras: 2.15.0 → 3.0.0" in shown
    assert "1.0.2" not in shown
    assert "1.0.1 → 1.0.2" in a.doctor("diff", "-v", a.prefix, b.prefix).stdout


def test_another_python_and_a_hash_seed_matter(tmp_path):
    a, b = Lab(tmp_path / "a", find_python("3.10")), Lab(tmp_path / "b", find_python("3.12"))
    b.variables["PYTHONHASHSEED"] = "0"
    b.doctor("snapshot", "--quick", "-o", tmp_path / "b.json")
    status, found = diff(a, a.prefix, tmp_path / "b.json")
    assert (status, list(found)[:2]) == (1, ["Python", "PYTHONHASHSEED"])


@pytest.mark.network
def test_the_blas_kernel_and_threads_are_measured(lab):
    lab.install("numpy==2.2.6")
    lab.variables = {"OPENBLAS_CORETYPE": "Nehalem", "OPENBLAS_NUM_THREADS": "1"}
    lab.doctor("snapshot", "-o", "old.json")
    lab.variables = {}
    _, found = diff(lab, "old.json", lab.prefix)
    if "numpy's BLAS kernel" not in found and "x86_64" not in lab.run("uname", "-m").stdout:
        pytest.skip("that kernel is for x86-64")
    assert found["numpy's BLAS kernel"][::2] == ("Nehalem", "results")


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        (packages(numpy="1.26.3"), packages(numpy="1.26.4"), {"numpy": "minor"}),
        (packages(numpy="1.26.4"), packages(numpy="2.0.0"), {"numpy": "breaks"}),
        (packages(torch="2.6.0"), packages(torch="2.6.1"), {"torch": "results"}),
        (packages(torch="2.6.0"), packages(), {"torch": "breaks"}),
        (
            packages(attrs="1.9", pip="23.0"),
            packages(attrs="2.0"),
            {"attrs": "breaks", "pip": "minor"},
        ),
        (packages(pytz="2024.1"), packages(pytz="2025.2"), {"pytz": "minor"}),
        (
            measured("PIL", jpeg="3.0"),
            measured("PIL", jpeg="none"),
            {"pillow's JPEG support": "breaks"},
        ),
        (
            measured("PIL", jpeg="3.0"),
            measured("PIL", jpeg="9.0"),
            {"pillow's JPEG support": "results"},
        ),
        (
            measured("PIL", zlib="1.2"),
            measured("PIL", zlib="1.3"),
            {"pillow's PNG support": "minor"},
        ),
        (
            measured("numpy", threads="2"),
            measured("numpy", threads="64"),
            {"numpy's threads": "results"},
        ),
        (measured("numpy", threads="2"), {"quick": True}, {}),
        (
            {"host": Host(cpu_flags=("avx2", "smep"))},
            {"host": Host(cpu_flags=("avx2", "avx512f"))},
            {"CPU features": "results"},
        ),
        ({"host": Host(cpu_flags=("avx2", "smep"))}, {"host": Host(cpu_flags=("avx2",))}, {}),
        (
            {"shell": Shell(variables={"PYTHONHASHSEED": "random", "LANG": "C"})},
            {},
            {"LANG": "minor"},
        ),
        (
            gpu("Tesla T4", (7, 5), (9, 1)),
            gpu("A100", (8, 0), (9, 8)),
            {"GPU": "results", "TF32": "results", "torch's cuDNN": "results"},
        ),
    ],
)
def test_what_each_difference_can_do(a, b, wanted):
    assert effects(a, b) == effects(b, a) == wanted


def test_a_side_that_is_neither_is_refused(lab):
    (lab.work / "notes.txt").write_text("buy more GPUs\n")
    for name, words in [
        ("nowhere", "not a snapshot, an"),
        ("notes.txt", "line 1"),
        ("a.json", "No such"),
    ]:
        done = lab.doctor("diff", lab.prefix, name)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
