import shutil

import pytest
from support.frameworks import framework_lab
from support.smoking import hide_real_gpus, rows, smoke, statuses


@pytest.mark.skipif(not shutil.which("gcc"), reason="no gcc on this machine")
def test_a_wrong_cuda_home_and_a_wrong_compiler_are_each_named(lab):
    hide_real_gpus(lab)
    lab.variables["CUDA_HOME"] = lab.root / "gone"
    report = smoke(lab, "--compile")
    assert (report["status"], statuses(report, op="c-extension")) == (1, {"pass"})
    assert [(f["id"], f["subjects"][0]) for f in report["findings"]] == [
        ("toolchain.cuda-home", "CUDA_HOME")
    ]
    lab.variables["CC"] = "false"
    report = smoke(lab, "--compile")
    assert rows(report, op="c-extension")[0]["detail"] == "false exited with 1"


@pytest.mark.network
def test_real_pytorch_compiles(tmp_path_factory):
    lab = framework_lab(tmp_path_factory, "torch")
    report = smoke(lab, "-f", "torch", "--dtype", "fp32", "--compile")
    assert report["status"] == 0, report
    for op in ("c-extension", "torch-compile", "cpp-extension"):
        assert statuses(report, op=op) == {"pass"}
