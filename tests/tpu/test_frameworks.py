"""Real TensorFlow, JAX and libtpu. They are installed with the network up, and run without it."""

import json
import shutil
from pathlib import Path

import pytest
from support.frameworks import framework_lab, offline
from support.patients import DOCTOR, Lab, find_python, write
from tpu import servers
from tpu.hosts import WITH_SERVERS, report_of, verdicts

from envdoctor.knowledge import table
from envdoctor.knowledge.tpu import GIB, alternative_for

pytestmark = pytest.mark.network
heavy = pytest.mark.heavy
REPLACED = "ResizeNearestNeighbor ResizeBicubic CropAndResize MatrixDeterminant SegmentSum"


def patient(folders, python, *requirements):
    lab = Lab(folders.mktemp("tpu"), find_python(python))
    lab.install("--compile-bytecode", *requirements)
    return with_models(lab)


def with_models(lab):
    for name in ("models.py", "claims.py"):
        shutil.copy(Path(__file__).with_name(name), lab.work)
    claims = {
        "code": {op: alternative_for(op).code for op in REPLACED.split()},
        "layers": [*table("tpu")["supported_layers"], "RandomRotation"],
    }
    write(lab.work / "claims.json", json.dumps(claims))
    return lab


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    return with_models(framework_lab(tmp_path_factory, "tensorflow"))


@pytest.fixture(scope="module")
def keras_2(tmp_path_factory):
    return patient(tmp_path_factory, "3.10", "tensorflow-cpu==2.11.1", "numpy<2")


@pytest.fixture(scope="module")
def jax(tmp_path_factory):
    return with_models(framework_lab(tmp_path_factory, "jax"))


@pytest.fixture(scope="module")
def libtpu(tmp_path_factory):
    return patient(tmp_path_factory, "3.11", "jax[tpu]==0.10.2", "keras==3.16.0")


@pytest.fixture
def either(request):
    return request.getfixturevalue(request.param)


def on(*patients, also=("libtpu",)):
    """CI has time for `patients`; `also` run with --heavy."""
    cases = [*patients, *(pytest.param(name, marks=heavy) for name in also)]
    return pytest.mark.parametrize("either", cases, indirect=True)


def examine(lab, *words):
    return report_of(offline(lab, DOCTOR, "tpu", "model", "--json", *words))


def rejected(report):
    assert "error" not in report, report["error"]
    return {(each["layer"], each["op"]) for each in report["unsupported"]}


def python(lab, script):
    done = offline(lab, lab.python, "-c", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_real_worker_among_other_ports(tensorflow):
    worker = """
import subprocess, sys, tensorflow as tf
server = tf.distribute.Server({"worker": ["localhost:8470"]}, protocol="grpc")
sys.exit(subprocess.run(sys.argv[1:]).returncode)
"""
    ports = (8470, servers.CLOSED, servers.SILENT, servers.WEB)
    check = [DOCTOR, "tpu", "check", "--json", *(f"--address=localhost:{n}" for n in ports)]
    report = report_of(offline(tensorflow, tensorflow.python, "-c", worker, *WITH_SERVERS, *check))
    assert [w["answer"] for w in report["workers"]] == ["worker", "refused", "silent", "not-grpc"]
    assert report["workers"][0]["devices"] == ["CPU:0"]
    assert len(verdicts(report)) == 4


@on("tensorflow", also=["jax", "libtpu"])
def test_the_autoencoder_runs(either):
    has_jax = list(either.prefix.glob("lib/*/site-packages/jax"))
    backend = "import os; os.environ['KERAS_BACKEND'] = 'jax'; " * bool(has_jax)
    python(either, f"{backend}import models; models.autoencoder().save('auto.keras')")
    report = examine(either, "auto.keras")
    assert (rejected(report), report["findings"], report["status"]) == (set(), [], 0)
    if list(either.site.glob("libtpu")):
        assert (report["method"], report["memory"]["fits"]) == ("compiler", True)
    elif has_jax:
        assert "libtpu is not installed" in str(report["skipped"])
    else:
        assert (report["method"], report["memory"]["fits"]) == ("kernel-table", True)


@on("tensorflow")
def test_an_oversized_autoencoder_does_not_fit(either):
    report = examine(either, "models:oversized", "--batch", "256")
    assert (verdicts(report), report["status"]) == ({"tpu.does-not-fit": "error"}, 1)
    assert report["memory"]["needed_bytes"] > 32 * GIB  # the first convolution's result alone


@on("tensorflow", "jax")
@pytest.mark.parametrize("model", ["python_step", pytest.param("numpy_step", marks=heavy)])
def test_a_python_step_is_rejected_with_its_layer(either, model):
    (found,) = examine(either, f"models.py:{model}")["unsupported"]
    assert (found["layer"], found["layer_type"]) == ("block/sine", "Lambda")
    assert "dataset.map" in found["alternative"]


@on("jax", also=["tensorflow", "libtpu"])
def test_a_string_step_is_rejected_with_its_layer(either):
    report = examine(either, "models:strings")
    assert ({layer for layer, _ in rejected(report)}, report["status"]) == ({"words"}, 1)


@heavy
def test_the_layer_is_named_once_and_also_when_the_next_one_fails(tensorflow):
    assert rejected(examine(tensorflow, "models:shapeless_step")) == {("block/sine", "EagerPyFunc")}
    found = examine(tensorflow, "models:words")["unsupported"]
    assert len(found) > 3 and len({(each["layer"], each["advice"]) for each in found}) == 1


@on("tensorflow", "jax")
def test_every_layer_at_fault_is_named(either):
    found = rejected(examine(either, "models:two_spectra"))
    assert {(layer, op.lower()) for layer, op in found} == {("first", "eig"), ("second", "eig")}


@on("jax", also=["tensorflow", "libtpu"])
def test_a_subclassed_model_needs_a_shape(either):
    assert "--input-shape" in examine(either, "models:subclassed")["error"]
    report = examine(either, "models:subclassed", "--input-shape", "3,5")
    assert (report["inputs"], report["status"]) == (["float32[8, 3, 5]"], 0)


@heavy
def test_the_compiler_refuses_a_type(libtpu):
    report = examine(libtpu, "models:wide_inverse", "--accelerator", "v6e-8")
    assert (rejected(report), verdicts(report)) == ({("solver", "lu")}, {"tpu.float64": "warning"})
    assert "float32" in report["unsupported"][0]["alternative"]


def test_float64_and_open_shapes_are_warnings(tensorflow):
    report = examine(tensorflow, "models:loose")
    assert verdicts(report) == {"tpu.float64": "warning", "tpu.dynamic-shape": "warning"}
    assert (report["findings"][0]["subjects"][0], report["status"]) == ("wide", 0)


@on("tensorflow", also=["keras_2"])
def test_bicubic_in_each_format(either):
    save = "m.export('saved') if hasattr(m, 'export') else m.save('saved')"
    python(either, f"import models; m = models.bicubic(); m.save('m.h5'); {save}")
    shutil.copy(either.work / "m.h5", either.work / "M.KERAS")
    both = {("up_1", "ResizeBicubic"), ("up_1", "ResizeBicubicGrad")}
    assert rejected(examine(either, "M.KERAS")) == both
    ((layer, op),) = rejected(examine(either, "saved"))
    assert ("/up_1" in layer, op) == (True, "ResizeBicubic")
    loaded = rejected(examine(either, "saved", "--allow-code"))
    assert {op for layer, op in loaded if "/up_1" in layer} == {op for _, op in both}


@pytest.mark.parametrize(
    ("either", "name"),
    [
        ("tensorflow", "l.keras"),
        pytest.param("tensorflow", "l.h5", marks=heavy),
        pytest.param("keras_2", "l.h5", marks=heavy),
    ],
    indirect=["either"],
)
def test_stored_code_runs_only_when_allowed(either, name):
    witness = either.root / "ran"
    step = f"lambda x: (__import__('os').makedirs({str(witness)!r}, exist_ok=True), x)[1]"
    python(either, f"from models import *; around(layers.Lambda({step})).save({name!r})")
    witness.rmdir()
    assert "--allow-code" in examine(either, name)["error"]
    assert not witness.exists()
    assert examine(either, name, "--allow-code")["status"] == 0
    assert witness.exists()


@heavy
def test_the_listed_layers_have_kernels(tensorflow):
    found = rejected(examine(tensorflow, "claims:every_layer"))
    assert found == {("RandomRotation", "ImageProjectiveTransformV3")}


def test_replacements_give_the_same_numbers_and_have_kernels(tensorflow):
    done = offline(tensorflow, tensorflow.python, "claims.py")
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    for name, (values, gradients) in json.loads(done.stdout).items():
        assert values <= (0 if name.startswith("nearest") else 1e-5), name
        assert gradients <= 1e-5, name
    assert rejected(examine(tensorflow, "claims:every_replacement")) == set()
