"""The kernels: NVIDIA's assembler takes them, and on the emulated driver they compute rightly."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.emulated_gpu import build_driver
from support.patients import Lab, find_python, write
from support.smoking import rows, smoke, statuses

from envdoctor.collect.environments.patient import locate
from envdoctor.smoke import tester
from envdoctor.smoke.command import run_smoke
from envdoctor.smoke.frameworks import kernels

pytestmark = pytest.mark.slow

OPS = ["gemm", "conv", "conv-backward", "conv-grouped"]
needs_toolkit = pytest.mark.skipif(not shutil.which("ptxas"), reason="no CUDA toolkit")


@pytest.fixture
def cards(lab, emulated_driver):
    def plug(letters):
        lab.variables |= {"LD_LIBRARY_PATH": emulated_driver, "EMULATED_GPUS": letters}
        return lab

    return plug


@needs_toolkit
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_it_assembles(tmp_path, architecture):
    (tmp_path / "kernels.ptx").write_text(kernels())
    command = ["ptxas", "--warning-as-error", "-v", f"-arch={architecture}", "kernels.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Compiling entry function") == 3


@needs_toolkit
def test_the_emulated_driver_has_the_signatures_and_constants_of_the_real_one(tmp_path):
    homes = [Path(shutil.which("ptxas")).resolve().parent.parent, Path("/usr/local/cuda")]
    include = next((h / "include" for h in homes if (h / "include/cuda.h").exists()), None)
    if not include:
        pytest.skip("no cuda.h beside ptxas")
    assert (build_driver(tmp_path, None, "-DREAL_HEADER", f"-I{include}") / "libcuda.so.1").exists()


@pytest.mark.parametrize("version", ["2.7", "3.6"])
def test_a_gpu_is_proved_with_no_framework(tmp_path, emulated_driver, version):
    lab = Lab(tmp_path)
    lab.variables["LD_LIBRARY_PATH"] = emulated_driver
    report = smoke(lab, "--python", find_python(version), "-f", "cuda-driver")
    assert report["status"] == 0
    assert [row["op"] for row in rows(report, device="cuda:0", status="pass")] == OPS
    assert all(row["max_error"] < 1e-5 for row in report["results"])


@pytest.mark.parametrize(
    ("right", "wrong", "op"),
    [
        ("%i, 16;", "%i, 15;", "gemm"),
        ("    bar.sync 0;\n\n    add.s32 %start", "    add.s32 %start", "gemm"),
        ("%p, %p, %in_columns;", "%p, %p, %p;", "gemm"),  # reads past the edge
        ("%sx, %sx, -1;", "%sx, %sx, 0;", "conv"),
        ("%tap, %tap, %tap_step;", "%tap, %tap, 1;", "conv-backward"),
        ("%t, %t, %depth;", "%t, %t, 0;", "conv-grouped"),
    ],
)
def test_a_fault_in_the_ptx_would_be_caught(lab, right, wrong, op):
    assert kernels().count(right) == 1
    driver = build_driver(lab.root / "driver", kernels().replace(right, wrong))
    report = smoke_untraced(lab, driver)
    assert next(result.op for result in report if result.status.value == "fail") == op


def smoke_untraced(lab, driver):
    patient = locate(lab.python, lab.environ() | {"LD_LIBRARY_PATH": str(driver)})
    return run_smoke(patient, trace=False).results


def test_each_card_is_judged_on_its_own(cards):
    report = smoke(cards("w.c"))
    assert report["status"] == 1
    [wrong] = rows(report, device="cuda:0", status="fail")
    assert "product[3, 9] is" in wrong["detail"]
    assert wrong["max_error"] > wrong["tolerance"] and wrong["gflops"] is None
    assert statuses(report, device="cuda:1") == {"pass"}
    crashed = rows(report, device="cuda:2")
    assert [row["status"] for row in crashed] == ["pass", "fail", "skip", "skip"]
    assert "SIGABRT" in crashed[1]["detail"]
    first = report["findings"][0]
    assert (first["id"], first["subjects"]) == ("smoke.device-computes-wrongly", ["gpu"])
    assert "cuda:0" in first["summary"] and "cuda:1" not in first["summary"]


def test_cards_are_numbered_as_the_shell_numbers_them(cards):
    lab = cards("w.c")
    lab.variables["CUDA_VISIBLE_DEVICES"] = "1,0"
    report = smoke(lab)
    assert statuses(report, device="cuda:0") == {"pass"}
    assert statuses(report, device="cuda:1", op="gemm") == {"fail"}
    only = smoke(lab, "--device", "cuda:0")
    assert (only["status"], {row["device"] for row in only["results"]}) == (0, {"cuda:0"})


def test_a_hang_is_a_failure(cards):
    report = smoke(cards("h"), "--timeout", "4")
    [hung] = rows(report, status="fail")
    assert (hung["op"], hung["detail"]) == ("conv", "no answer within the time limit")
    assert report["findings"][0]["subjects"] == ["driver", "gpu"]


def test_a_burn_in_fills_the_memory_and_finds_what_a_short_run_misses(cards):
    report = smoke(cards(".f"), "--duration", "4s")
    assert {row["status"] for row in report["results"] if row["op"] != "burn-in"} == {"pass"}
    working, faulty = rows(report, op="burn-in")
    assert working["status"] == "pass" and working["seconds"] >= 4
    assert "products checked, over" in working["detail"]
    assert faulty["status"] == "fail" and "differs from the first by 0.5" in faulty["detail"]


def test_every_mig_instance_is_tested_and_so_is_a_whole_card_beside_them(cards):
    lab = cards(".bw.")
    lab.variables["EMULATED_MIG"] = "3"
    report = smoke(lab, "--duration", "0.1")
    products = {row["device"]: row["status"] for row in rows(report, op="gemm")}
    assert products == {"cuda:0": "pass", "gpu:0.1": "pass", "gpu:0.2": "fail", "gpu:1": "pass"}
    burned = {row["device"]: row["status"] for row in rows(report, op="burn-in")}
    assert burned == {"cuda:0": "pass", "gpu:0.1": "skip", "gpu:1": "pass"}
    assert statuses(report, op="peer-copy") == {"skip"}
    assert report["findings"][0]["summary"].startswith("gpu:0.2 computes wrongly")
    assert {row["device"] for row in smoke(lab, "-d", "gpu:0.1")["results"]} == {"gpu:0.1"}


def test_a_card_whose_use_cannot_be_read_is_burned_in_only_if_named(cards):
    [skipped] = rows(smoke(cards("?"), "--duration", "0.1"), op="burn-in", status="skip")
    assert "does not say whether it is in use" in skipped["detail"]
    named = smoke(cards("?"), "--duration", "0.1", *skipped["detail"].split()[-2:])
    assert statuses(named, op="burn-in") == {"pass"}


def test_a_burn_in_on_unified_memory_leaves_the_machine_its_ram(cards, monkeypatch):
    monkeypatch.setattr(tester, "available_memory", lambda: 1 << 20)
    lab = cards("u.")
    report = run_smoke(locate(lab.python, lab.environ()), duration=0.1, trace=False)
    unified, own = (each.detail for each in report.results if each.op == "burn-in")
    assert ", over" in own and unified.endswith("products checked")  # it queued none


@pytest.mark.parametrize("folder", [".nv/ComputeCache", "elsewhere"])
def test_kernels_that_the_driver_has_cached_are_not_compiled_again(cards, folder):
    lab = cards("j")
    cache = Path(lab.environ()["HOME"], folder)
    if folder == "elsewhere":
        lab.variables["CUDA_CACHE_PATH"] = cache
    kept = [write(cache / name, "compiled") for name in ("index", "a/3/5f00d")]
    assert statuses(smoke(lab, "--timeout", "60")) == {"pass"}
    assert [path.read_text() for path in kept] == ["compiled"] * 2


def test_a_slow_twin_is_a_warning(cards):
    report = smoke(cards("s."), "--strict")
    assert statuses(report) == {"pass"} and report["status"] == 1
    [finding] = report["findings"]
    assert (finding["id"], finding["severity"]) == ("smoke.slow-device", "warning")
    assert finding["summary"].startswith("cuda:0 runs at")


def test_a_gpu_build_that_runs_nothing_fails_and_a_cpu_build_is_skipped(cards):
    lab = cards(".")
    blind = "__version__ = '1'\nclass cuda:\n class runtime:\n  CUDARuntimeError = KeyError\n"
    lab.add("cupy", "1", {"cupy/__init__.py": blind + "  getDeviceCount = lambda: 0\n"})
    report = smoke(lab)
    assert statuses(report, framework="cuda-driver") == {"pass"}
    [row] = rows(report, framework="cupy")
    assert (row["device"], row["status"]) == ("cuda:0", "fail") and "lists no GPU" in row["detail"]
    assert any("cupy" in finding["subjects"] for finding in report["findings"])

    lab.add("cupy", "2", {"cupy/__init__.py": blind + "  is_hip = True\n"})
    report = smoke(lab)
    assert (report["status"], statuses(report, framework="cupy")) == (0, {"skip"})


def test_copies_between_each_pair(cards):
    report = smoke(cards("pn."), "-f", "cuda-driver")
    copies = {row["device"]: row for row in rows(report, op="peer-copy")}
    assert [row["status"] for row in copies.values()] == ["fail", "pass", "pass"]
    assert copies["cuda:0"]["detail"].endswith("cuda:2, and none when they go through the host")
    assert "for want of peer access" in copies["cuda:1"]["detail"]
    found = [finding["id"] for finding in report["findings"]]
    # The emulated cards share this machine's cores, so under load one can be slower.
    assert [each for each in found if each != "smoke.slow-device"] == ["smoke.peer-to-peer"]
