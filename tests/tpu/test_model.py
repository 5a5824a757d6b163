"""`tpu model` and `tpu ops`, as far as they go without a framework."""

import ast
import io
import json
import zipfile

import pytest
from support.outlines import outline
from support.patients import write

from envdoctor.base.errors import DoctorError
from envdoctor.knowledge import tpu as known
from envdoctor.probe.tpu.stored import stored_code
from envdoctor.report.screen import Screen
from envdoctor.report.tpu import print_model
from envdoctor.tpu.model import identify, parse_shape
from envdoctor.tpu.ops import look_up
from envdoctor.tpu.verdict import judge_model

GIB = known.GIB


def judged(*records, framework="tensorflow", chip="v5e"):
    subject = {
        "framework": framework,
        "versions": {framework: "2.20.0"},
        "inputs": [],
        "open_shape": False,
        "float64": [],
    }
    return judge_model([{"subject": subject}, *records], known.accelerator(chip))


def op(name, layer="a", **types):
    return {"layer": layer, "layer_type": "L", "op": name, "types": types}


def printed(report):
    stream = io.StringIO()
    print_model(report, Screen(stream))
    return " ".join(stream.getvalue().split())


def test_ops_are_judged_by_name_and_type_and_new_ones_are_not_known():
    ops = [
        op("ResizeNearestNeighborGrad", T=["float32"]),
        op("ResizeBicubic", "up\x1b[2J", T=["float32"]),
        op("MatMul", "wide", T=["complex128"]),
        op("Equal", "text", T=["string"]),
        op("Where", "mask", T=["bool"]),
        op("FromTheFuture"),
    ]
    report = judged({"ops": ops})
    assert [(u.op, u.reason) for u in report.unsupported] == [
        ("ResizeBicubic", "no TPU kernel"),
        ("MatMul", "no TPU kernel for complex128"),
        ("Equal", "no TPU kernel for string"),
    ]
    assert [(f.id, f.subjects) for f in report.findings] == [("tpu.dynamic-shape", ("mask",))]
    assert "FromTheFuture" in [skip.what for skip in report.skipped]
    assert "3 layers to change" in printed(report)
    assert "\x1b" not in printed(report)


@pytest.mark.parametrize(
    ("message", "chip", "fits", "gib"),
    [
        ("Ran out of memory on HBM, (73.25G) exceeds available HBM (15.75G)", "v5e", False, 73.25),
        ("Ran out of memory in memory space hbm. Used 18.00G of 15.75G hbm.", "v5e", False, 18),
        ("Ran out of memory in memory space hbm. Used 18.00G of 15.25G hbm.", "v4-8", None, 18),
        (f"Allocation (size={64 * GIB}) would exceed memory (size={16 * GIB})", "v4", False, 64),
    ],
)
def test_the_compilers_word_on_memory(message, chip, fits, gib):
    report = judged({"out_of_memory": message}, framework="jax", chip=chip)
    assert (report.memory.fits, report.memory.needed_bytes) == (fits, gib * GIB)
    assert report.exit_status() == (fits is False)


@pytest.mark.core
@pytest.mark.parametrize(
    ("weights", "fits", "expected"),
    [
        (3, True, []),
        (5, None, [("tpu.may-not-fit", "warning", "v5e")]),
        (16, False, [("tpu.does-not-fit", "error", "v5e")]),
    ],
)
def test_an_estimate_is_an_error_only_beyond_doubt(weights, fits, expected):
    sizes = dict.fromkeys(["inputs", "largest", "activations"], 0)
    sizes |= dict.fromkeys(["weights", "trainable"], weights * GIB)
    report = judged({"sizes": sizes})
    assert (report.memory.fits, outline(report.findings)) == (fits, expected)


@pytest.mark.core
@pytest.mark.parametrize(
    ("name", "dtype", "expected"),
    [
        ("dot_general", "float32", []),
        ("dot_general", "float64", [("tpu.float64", "warning", "head")]),
        ("pure_callback", "float32", [("tpu.host-callback", "warning", "head")]),
    ],
)
def test_what_runs_slowly_is_a_warning(name, dtype, expected):
    report = judged({"ops": [op(name, "head", T=[dtype])]}, framework="jax")
    assert outline(report.findings) == expected


def test_without_libtpu_nothing_is_claimed_of_the_compiler():
    text = printed(judged({"no_compiler": "libtpu is not installed"}, framework="jax"))
    assert "libtpu is not installed" in text
    assert "accepts" not in text


def keras_file(description):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("config.json", description)
    return stream.getvalue()


LAMBDA = {"module": "keras.layers", "class_name": "Lambda", "config": {"name": "scale"}}


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (keras_file("{}"), "keras is not installed"),
        (keras_file("{}")[:40], "damaged"),
        (keras_file("[" * 200_000), "damaged"),
        (keras_file(json.dumps({"layers": [LAMBDA]})), "Lambda 'scale'. If you trust"),
        (b"\x89HDF\r\n\x1a\n", "h5py"),
        (b"version https://git-lfs", "LFS"),
        (b"", "empty"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_examined(lab, content, says):
    write(lab.work / "m.keras", content)
    done = lab.doctor("tpu", "model", "m.keras")
    assert (done.returncode, says in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("import tensorflow", "No module named 'tensorflow'"),
        ("other = 1", "nothing named build"),
        ("def build(): return 3", "must return a Keras model"),
        ("import os; os.abort()", "SIGABRT"),
        ("import time; time.sleep(60)", "loading the model took more than 2 s"),
    ],
)
def test_a_function_that_gives_no_model(lab, source, says):
    write(lab.work / "mine.py", source.encode("utf-8-sig"))
    done = lab.doctor("tpu", "model", "mine:build", "--timeout", "2" if "sleep" in source else "60")
    assert (done.returncode, says in done.stderr) == (2, True), done.stderr
    assert [path.name for path in lab.work.iterdir()] == ["mine.py"]


@pytest.mark.parametrize("model", ["", ".", "absent.keras", "absent.py:f", "a b:c", "a:"])
def test_what_names_no_model(tmp_path, model):
    with pytest.raises(DoctorError):
        identify(model, str(tmp_path))


def test_shapes_as_people_write_them():
    assert {tuple(parse_shape(s)) for s in ("28,28,1", "(28, 28, 1)", "28x28x1")} == {(28, 28, 1)}
    for text in ("", "None,28", "0", "-1,3", "1," * 20):
        with pytest.raises(DoctorError):
            parse_shape(text)


@pytest.mark.parametrize(
    ("item", "is_code"),
    [
        ({"module": "keras.layers", "class_name": "Dense"}, False),
        ({"module": "keras.src.ops.numpy", "class_name": "Add"}, False),
        ({"module": "builtins", "class_name": "function", "config": "gelu"}, False),
        ({"class_name": "TFOpLambda", "config": {"function": "math.add"}}, False),
        ({"module": "mine", "class_name": "Block"}, True),
        ({"module": "keras.utils", "class_name": "function", "config": "get_file"}, True),
        ({"module": "builtins", "class_name": "function", "config": "eval"}, True),
        ({"class_name": "TFOpLambda", "config": {"function": "io.write_file"}}, True),
        ({"class_name": "__lambda__", "config": {}}, True),
    ],
)
def test_stored_code_is_found_at_any_depth_except_in_the_unloaded_loss(item, is_code):
    assert bool(stored_code({"config": {"layers": [{"compile_config": [item]}]}})) == is_code
    assert stored_code({"compile_config": item}) is None


@pytest.mark.parametrize(
    ("name", "support"),
    [
        ("tf.keras.layers.UpSampling2D()", "partly"),
        ("up_sampling2d_1", "partly"),
        ("resizebicubicgrad", "no"),
        ("ResizeNearestNeighborGrad", "yes"),
        ("tf.linalg.det", "no"),
        ("LSTM", "yes"),
    ],
)
def test_looking_up(name, support):
    assert {entry.support for entry in look_up(name)} == {support}


@pytest.mark.sample
def test_the_ops_command(lab):
    assert "1.13" in lab.doctor("tpu", "ops", "UpSampling2D").stdout
    assert "StringLookup" in lab.doctor("tpu", "ops").stdout
    (entry,) = json.loads(lab.doctor("tpu", "ops", "MatMul", "--json").stdout)["entries"]
    assert "bfloat16" in entry["types"]
    typo = lab.doctor("tpu", "ops", "Upsample2D")
    assert (typo.returncode, "UpSampling2D" in typo.stderr) == (2, True)


def test_every_alternative_is_python():
    rows = [row for rows in known.layer_alternatives().values() for row in rows]
    for row in [*rows, *map(known.general_alternative, ("type", "tensorflow", "jax"))]:
        assert ast.parse(row.code).body
