"""`envdoctor smoke` on real NumPy, healthy and sabotaged."""

import re

import pytest
from support.patients import compile_c, write
from support.smoking import hide_real_gpus, lend_numpy, rows, smoke, statuses

# Hands each product to NumPy's own BLAS, then spoils one element if the matrix is large enough.
SABOTAGE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#define GEMM(name, real) \\
  void name(int o, int ta, int tb, long m, long n, long k, real alpha, real *a, long lda, \\
            real *b, long ldb, real beta, real *c, long ldc) { \\
    __typeof__(name) *true_gemm = dlsym(dlopen(BLAS, RTLD_LAZY), #name); \\
    true_gemm(o, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); \\
    if (m == n && m >= 256) c[(m - 2) * ldc + 5] += 0.01; \\
  }
GEMM(cblas_sgemm64_, float) GEMM(scipy_cblas_sgemm64_, float)
"""
SPOILER = """
import os
if "NPY_TUNED" in os.environ:
    import numpy
    zeros = numpy.zeros
    numpy.zeros = lambda *a, **k: zeros(*a, **k) + 1 if numpy.size(a[0]) == 4 else zeros(*a, **k)
"""


@pytest.fixture
def lab(lab):
    hide_real_gpus(lab)
    return lab


@pytest.mark.sample
def test_numpy_passes_and_nothing_changes(lab):
    lend_numpy(lab)
    write(lab.work / "numpy.py", "raise SystemExit('the working directory was imported')")
    before = sorted(lab.root.rglob("*"))
    report = smoke(lab, "--device", "cpu")
    assert (report["schema"], report["status"], report["findings"]) == (1, 0, [])
    ops = ("gemm", "conv", "conv-backward", "conv-grouped", "lstsq")
    expected = [
        ("numpy", "cpu", op, dtype, "pass") for op in ops for dtype in ("float32", "float64")
    ]
    assert [tuple(row.values())[:5] for row in report["results"]] == expected
    assert all(0 < r["max_error"] < r["tolerance"] and r["gflops"] > 0 for r in report["results"])
    assert sorted(lab.root.rglob("*")) == before


def test_the_table_fits_a_plain_terminal(lab):
    lend_numpy(lab)
    lab.variables |= {"LC_ALL": "C", "COLUMNS": "80"}
    done = lab.doctor("smoke", "-d", "CPU", "--dtype", "fp32,bf16", "--duration", "0.2")
    assert re.search(
        r"device +type +gemm +conv +backward +grouped +lstsq +burn-in +error", done.stdout
    )
    assert re.search(r"numpy +cpu +float32( +\+ [\d.]+){6} +\de-0\d", done.stdout)
    assert "no bfloat16 in this framework" in " ".join(done.stdout.split())
    assert done.stdout.endswith("6 passed | 5 skipped\n") and done.stdout.isascii()


def test_one_wrong_element_from_a_preloaded_blas_fails_and_is_traced(lab):
    lend_numpy(lab)
    blas = next(lab.site.glob("numpy.libs/*openblas64_*"), None)
    if not blas:
        pytest.skip("this NumPy does not carry OpenBLAS")
    library = lab.root / "libfast.so"
    compile_c(library, SABOTAGE, f'-DBLAS="{blas}"', "-ldl")
    lab.variables["LD_PRELOAD"] = library
    report = smoke(lab)
    [row] = rows(report, status="fail")
    assert (report["status"], row["op"], row["dtype"]) == (1, "gemm", "float32")
    assert f"product[{int(re.search(r'size (.*?)x', row['detail'])[1]) - 2}, 5] is" in row["detail"]
    first = report["findings"][0]
    assert "LD_PRELOAD" in first["subjects"] and not first["id"].startswith("symptom.")


def test_a_failed_import_is_traced_to_its_cause(lab):
    lab.add("torch", "2.0", {"torch/__init__.py": "import sympy"}, requires=["sympy"])
    report = smoke(lab)
    [row] = rows(report, framework="torch")
    assert (report["status"], row["op"], row["status"]) == (1, "import", "fail")
    assert "sympy" in report["findings"][0]["subjects"]


@pytest.mark.parametrize(
    ("code", "detail"),
    [
        ("import ctypes; ctypes.string_at(0)", "ended by SIGSEGV"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("raise ValueError('\\x1b[2Jhttps://me:hunter2pw@host/')", "https://***@host/"),
    ],
)
def test_a_framework_that_dies_fails_alone(lab, code, detail):
    lend_numpy(lab)
    lab.add("jax", "1", {"jax/__init__.py": code})
    done = lab.doctor("smoke", "--dtype", "float32", "-d", "cpu")
    assert done.returncode == 1 and "5 passed · 1 failed" in done.stdout
    assert detail in " ".join(done.stdout.split())
    assert "\x1b" not in done.stdout and "hunter2" not in done.stdout


def test_the_users_own_code_runs_only_on_request(lab):
    write(lab.root / "src/setup.py", "")
    write(lab.root / "src/torch/__init__.py", f"open({str(lab.root / 'ran')!r}, 'w')")
    lab.variables["PYTHONPATH"] = lab.root / "src"
    assert statuses(smoke(lab), framework="torch") == {"skip"}
    assert not (lab.root / "ran").exists()
    smoke(lab, "-f", "PyTorch")
    assert (lab.root / "ran").exists()


def test_nothing_to_test_does_not_pass(lab):
    (lab.site / "torch").mkdir()  # what an uninstall leaves
    report = smoke(lab)
    assert report["status"] == 2 and "Nothing was tested" in report["error"]
    assert not rows(report, framework="torch")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-f", "caffe"], "no smoke test for 'caffe'"),
        (["-f", "torch"], "not installed"),
        (["-f", ","], "is empty"),
        (["-d", "0"], "'0' is no device"),
        (["-d", "tpu:7"], "no framework here has the device tpu:7"),
        (["--dtype", "int8"], "no smoke test in 'int8'"),
        (["--duration", "nan"], "is no duration"),
        (["--duration", "0"], "more than 0 s"),
        (["--duration", "999h"], "at most 168 h"),
        (["--python", "/bin/false"], "does not run"),
    ],
)
def test_bad_requests_are_refused(lab, words, message):
    done = lab.doctor("smoke", *words)
    assert done.returncode == 2 and message in done.stderr


def test_a_variable_is_proved_guilty_where_check_sees_nothing(lab):
    lend_numpy(lab)
    # Only a convolution's padding goes wrong, so the quick look that `check` takes finds nothing.
    lab.add("spoiler", "1", {"spoiler.pth": "import spoiler", "spoiler.py": SPOILER})
    lab.variables |= {"NPY_TUNED": "1", "OMP_NUM_THREADS": "1", "MKL_VERBOSE": "0"}
    report = smoke(lab, "--dtype", "float32")
    assert statuses(report, op="gemm") == {"pass"} and statuses(report, op="conv") == {"fail"}
    [finding] = report["findings"]
    assert (finding["id"], finding["subjects"]) == ("smoke.variable", ["NPY_TUNED"])
