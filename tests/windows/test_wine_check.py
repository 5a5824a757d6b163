"""`check`, `which`, `wheel`, `explain` and `smoke`, run by the Windows CPython under Wine."""

import shutil
import subprocess
import time

import pytest
from support.patients import build_wheel, findings, the_error, write
from windows.portable_executables import dll, extension
from windows.wine import UNDER_WINE, conda_create, dos, install

pytestmark = UNDER_WINE
WINDOWS = "cp311-cp311-win_amd64"


def add_module(lab, name, imports=None, more=None, tag=WINDOWS, **details):
    files = {
        f"{name}/__init__.py": f"from . import _{name}",
        f"{name}/_{name}.pyd": extension(f"_{name}", imports, **details),
    }
    lab.add(name, "1.0", files | (more or {}), tag=tag)


def by_package(report):
    return {name: finding for finding in findings(report) for name in finding["breaks"]}


def test_each_failed_dll_load_is_traced_to_its_dll(make_lab):
    lab = make_lab("embedded", name="José's python")
    elsewhere = lab.root / "tools"
    write(elsewhere / "hdf5.dll", dll(exports=["open"]))
    write(elsewhere / "cudart64_12.dll", dll(exports=["malloc"]))
    write(lab.prefix / "stray.dll", dll(exports=["f"], machine="x86"))
    lab.variables["WINEPATH"] = dos(elsewhere)
    add_module(lab, "sound", {"own.dll": ["f"]}, {"sound/own.dll": dll(exports=["f"])})
    inner = dll({"MSVCP140.dll": ["f"]}, ["f"])
    add_module(lab, "cpp", {"inner.dll": ["f"]}, {"cpp/inner.dll": inner})
    add_module(lab, "threads", {"VCOMP140.DLL": ["f"]})
    add_module(lab, "gpu", {"cudart64_110.dll": ["malloc"], "cudnn64_8.dll": ["f"]})
    add_module(lab, "tables", {"hdf5.dll": ["open"]})
    add_module(lab, "narrow", machine="x86", tag="cp311-cp311-win32")
    add_module(lab, "mixed", {"stray.dll": ["f"]})
    add_module(lab, "older", python="python39.dll", tag="cp39-cp39-win_amd64")
    before = sorted(lab.prefix.rglob("*"))

    report = lab.report("check")

    found = by_package(report)
    assert {name: (each["id"], each["subjects"][0]) for name, each in found.items()} == {
        "cpp": ("native.visual-cpp", "msvcp140.dll"),
        "threads": ("native.visual-cpp", "msvcp140.dll"),
        "gpu": ("native.missing-library", "cudart64_110.dll"),
        "tables": ("native.unsearched-dll", "hdf5.dll"),
        "narrow": ("wheel.foreign", "narrow"),
        "mixed": ("native.unfit-library", "stray.dll"),
        "older": ("wheel.foreign", "older"),
    }
    assert (len(findings(report)), findings(report, "warning"), report["status"]) == (6, [], 1)
    assert "CUDA Toolkit 11.x and cuDNN 8" in found["gpu"]["fix"]["summary"]
    assert "cudart64_12.dll" in str(found["gpu"]["evidence"])
    assert "32-bit Windows" in found["narrow"]["summary"] and "32-bit" in found["mixed"]["summary"]
    assert f"'{dos(lab.python)}'".replace("'s", "''s") in found["older"]["fix"]["commands"][0]
    assert sorted(lab.prefix.rglob("*")) == before


def test_which_and_the_report_survive_a_code_page(make_lab):
    lab = make_lab(name="Müller 環境")
    lab.add("tool", "2.0", {"tool/__init__.py": ""})
    write(lab.work / "tool.py", "")

    done = lab.doctor("which", "tool")

    assert done.returncode == 0, done.stderr
    assert done.stdout.index("work\\tool.py") < done.stdout.index("Müller \\u74b0\\u5883\\Lib")
    assert "tool 2.0" in done.stdout


@pytest.mark.heavy
@pytest.mark.parametrize("layout", ["venv", "conda", "embedded"])
def test_real_wheels_raise_no_alarm(make_lab, layout):
    lab = make_lab(layout)
    if layout == "embedded":
        for runtime in lab.wine.conda.glob("msvcp140*.dll"):
            shutil.copy(runtime, lab.prefix)
    install(lab.site, "numpy==1.26.4", "pillow", "lxml", "cryptography", "pyzmq", "kiwisolver")

    report, smoke = lab.report("check"), lab.report("smoke")

    assert findings(report) + findings(report, "warning") == []
    assert {result["status"] for result in smoke["results"]} == {"pass"}


@pytest.mark.heavy
def test_real_wheels_that_lack_their_dlls(make_lab):
    lab = make_lab("embedded")
    install(lab.site, "--no-deps", "numpy==1.26.4", "cupy-cuda11x==12.3.0", "fastrlock")
    install(lab.site, "--no-deps", "kiwisolver==1.4.5")
    install(lab.site, "--no-deps", "pillow==10.4.0", platform="i686-pc-windows-msvc")

    found = by_package(lab.report("check"))

    assert (found["kiwisolver"]["id"], found["pillow"]["id"]) == (
        "native.visual-cpp",
        "wheel.foreign",
    )
    assert "msvcp140.dll" in found["kiwisolver"]["subjects"]
    assert "32-bit Windows" in found["pillow"]["summary"]


@pytest.mark.heavy
def test_an_old_python_searches_path(make_lab):
    lab = make_lab()
    lab.prefix = conda_create(lab.root / "old", "python=3.7")
    lab.site = lab.prefix / "Lib/site-packages"
    write(lab.root / "tools/hdf5.dll", dll(exports=["open"]))
    lab.variables["WINEPATH"] = f"{dos(lab.root / 'tools')};{dos(lab.prefix / 'Library/bin')}"
    add_module(lab, "tables", {"hdf5.dll": ["open"]}, tag="cp37-cp37m-win_amd64")
    add_module(lab, "maps", {"gdal.dll": ["open"]}, tag="cp37-cp37m-win_amd64")

    assert the_error(lab.report("check"))["subjects"] == ["gdal.dll", "maps"]


@pytest.mark.heavy
def test_a_crash_and_a_hang_leave_no_process_behind(make_lab):
    lab = make_lab()
    add_module(lab, "boom", crashes=True)
    mark = f"sleeper-{lab.root.name}"
    sleeper = (
        f"import subprocess, sys; subprocess.call([sys.executable, '-c', 'while 1: {mark!r}'])"
    )
    lab.add("stuck", "1.0", {"stuck.py": sleeper.replace(repr(mark), f'"{mark}"')})

    found = by_package(lab.report("check", "--timeout", "15"))

    assert (found["boom"]["id"], found["stuck"]["id"]) == ("symptom.crash", "symptom.hang")
    time.sleep(1)
    assert mark not in subprocess.run(["ps", "-eo", "args"], capture_output=True, text=True).stdout


@pytest.mark.heavy
def test_a_python_without_its_own_dll(make_lab):
    lab = make_lab("embedded")
    (lab.prefix / "vcruntime140.dll").unlink()

    error = the_error(lab.report("check"))

    assert (error["id"], error["subjects"]) == (
        "python.does-not-start",
        ["python", "VCRUNTIME140.dll"],
    )


@pytest.mark.heavy
def test_wheel_and_explain(make_lab):
    lab = make_lab()
    add_module(lab, "maps", {"gdal.dll": ["open"]})
    narrow = build_wheel(lab.wheels, "old", "1", {"old.py": ""}, tag="cp311-cp311-win32")
    narrow = narrow.rename(lab.wheels / "old-1-cp311-cp311-win32.whl")
    log = "ImportError: DLL load failed while importing _maps: 找不到指定的模块。\r\n"

    wheel = lab.report("wheel", dos(narrow))
    cause = lab.report("explain", input=log.encode("utf-16"))["causes"][0]

    assert not wheel["installable"] and "32-bit" in str(wheel["reasons"])
    assert (cause["cause"], cause["confidence"]) == ("native-library-missing", "confirmed")
    assert "gdal.dll" in cause["subjects"]


@pytest.mark.heavy
def test_setup_writes_a_script_for_powershell(make_lab):
    lab = make_lab()
    lab.publish("tool", "2.0", {"tool.py": ""})

    report = lab.report("setup", "tool", "--python-version", "3.11", python=False)

    assert report["status"] == 0, report
    assert "tool==2.0" in report["script"] and "$ErrorActionPreference" in report["script"]
