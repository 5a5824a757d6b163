"""Patients on the newest Pythons, and on a free-threaded one."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support.patients import (
    Lab,
    build_wheel,
    compile_c,
    find_python,
    findings,
    ids,
    the_error,
    write,
)
from support.smoking import smoke, statuses

from envdoctor.knowledge import table

NEWEST, FREE_THREADED = "3.15", "3.14t"
on_each = pytest.mark.parametrize("version", ["3.14", FREE_THREADED, NEWEST])
pytestmark = pytest.mark.slow


@pytest.fixture
def lab(tmp_path, version):
    return Lab(tmp_path, find_python(version))


def rebase(lab, python):
    """Put another interpreter behind the venv, as an upgrade of the system does."""
    os.unlink(lab.python)
    os.symlink(python, lab.python)
    config = lab.prefix / "pyvenv.cfg"
    write(config, re.sub("home = .*", f"home = {Path(python).parent}", config.read_text()))


@on_each
@pytest.mark.network
def test_real_numpy_is_sound_and_computes(lab):
    lab.install("numpy")
    report = lab.check()
    assert (ids(report, "error"), ids(report, "warning"), report["skipped"]) == ([], [], [])
    assert statuses(smoke(lab, "-f", "numpy"), op="gemm") == {"pass"}


@on_each
def test_a_failed_import_and_then_a_failing_call(lab):
    lab.add("stone", "2.0", {"stone.py": "def cut(block): pass"})
    lab.add("mason", "1.0", {"mason.py": "from stone import chisel"}, requires=["stone"])
    error = the_error(lab.check())
    assert (error["id"], error["subjects"]) == ("conflict.dropped-name", ["stone", "mason"])

    code = "import stone\ndef work(): stone.cut(1, depth=2)"
    lab.add("mason", "1.1", {"mason.py": code}, requires=["stone"])
    write(lab.work / "job.py", "import stone\nstone.cut(1, angle=2)\n")
    report = lab.check("--project", ".")
    assert ids(report, "error") == ["project.changed-call"]
    assert ids(report, "warning") == ["conflict.broken-reference"]


@on_each
def test_a_crash_in_an_extension_is_traced_to_its_package(lab):
    crashing = "static void start(void) { *(volatile int *)0 = 1; }"
    lab.add("brittle", "1.0", {"brittle.so": lab.extension("brittle", crashing)})
    write(lab.work / "job.py", "\nimport brittle\n")
    lab.doctor("run", "--report", "report.json", "--", "python", "job.py")
    report = json.loads((lab.work / "report.json").read_text())
    assert report["crash"]["package"] == "brittle"
    assert [f["line"] for f in report["crash"]["frames"] if f["file"].endswith("job.py")] == [2]


@on_each
def test_a_pth_file_that_fails(lab):
    hook = write(lab.site / "old.pth", "import gone_long_ago\n")
    (warning,) = findings(lab.check("--only", "python.start-hook"), "warning")
    assert warning["subjects"] == [str(hook)]
    assert "No module named 'gone_long_ago'" in warning["evidence"][0]["text"]


@pytest.mark.parametrize("version", [NEWEST])
@pytest.mark.parametrize("entry", ["gone_long_ago:start", "os:listdir()", "os:remove"])
def test_a_start_file_that_fails(lab, entry):
    hook = write(lab.site / "old.start", f"{entry}\n")
    (warning,) = findings(lab.check("--only", "python.start-hook"), "warning")
    assert warning["subjects"] == [str(hook)]


@pytest.mark.parametrize("version", [NEWEST])
def test_a_module_that_it_removed(lab):
    lab.add("relic", "1.0", {"relic.py": "import sre_parse"})
    error = the_error(lab.check())
    assert error["summary"] == "relic 1.0 imports sre_parse, which Python 3.15 removed"


def test_the_table_has_each_public_module_that_came_or_went():
    def modules(version):
        ask = [find_python(version), "-c", "import sys; print(*sys.stdlib_module_names)"]
        return {n for n in subprocess.check_output(ask, text=True).split() if n[0] != "_"}

    known = table("python")
    for old, new in (("3.13", "3.14"), ("3.14", NEWEST)):
        before, after = modules(old), modules(new)
        assert before - after == {n for n, r in known["removed_modules"].items() if r["in"] == new}
        assert after - before == {n for n, since in known["added_modules"].items() if since == new}
        assert new in known["end_of_life"]


@pytest.mark.parametrize("version", [NEWEST])
def test_syntax_that_is_newer_than_the_doctors_is_no_fault(lab):
    code = "lazy import json\nname = t'{json}'\ntype Pair[T] = tuple[T, T]\n"
    lab.add("modern", "1.0", {"modern.py": code})
    write(lab.work / "job.py", f"import modern\nimport absent_kit\n{code}")
    error = the_error(lab.check("--project", "."))
    assert (error["id"], error["subjects"]) == ("project.missing", ["absent_kit"])


@pytest.mark.parametrize("version", [FREE_THREADED])
class TestFreeThreaded:
    def test_a_package_that_was_built_for_the_gil(self, lab):
        module = compile_c(lab.root / "fast.so", "void PyInit_fast(void) {}")
        files = {"fast.cpython-314-x86_64-linux-gnu.so": module}
        wheel = build_wheel(lab.root, "fast", "1.0", files, tag="cp314-cp314-linux_x86_64")
        lab.run("python", "-m", "zipfile", "-e", wheel, lab.site)
        error = the_error(lab.check())
        assert (error["id"], error["subjects"][0]) == ("wheel.foreign", "fast")
        assert "3.14t" in error["summary"]

    @pytest.mark.parametrize(("abi", "fits"), [("cp314t", True), ("cp314", False), ("abi3", False)])
    def test_which_wheels_it_takes(self, lab, abi, fits):
        wheel = build_wheel(lab.root, "fast", "1.0", {"fast.py": ""}, tag=f"cp314-{abi}-any")
        tag = f"cp314-{abi}-linux_{os.uname().machine}"
        wheel = wheel.rename(lab.root / f"fast-1.0-{tag}.whl")
        report = json.loads(lab.doctor("wheel", "--json", wheel).stdout)
        assert (report["installable"], "free-threaded" in str(report["reasons"])) == (
            fits,
            not fits,
        )

    def test_the_packages_of_another_python_on_pythonpath(self, lab):
        lab.add("stone", "1.0", {"stone.py": ""})
        other = Lab(lab.root / "other", find_python("3.14"))
        other.variables["PYTHONPATH"] = lab.site
        assert ids(other.check("--quick"), "warning") == ["shadow.other-python"]


@pytest.mark.parametrize(("version", "other"), [(FREE_THREADED, "3.14"), ("3.14", FREE_THREADED)])
@pytest.mark.parametrize("fault", ["python.base-changed", "python.base-missing"])
def test_a_venv_gets_back_its_own_kind_of_python(lab, version, other, fault):
    lab.add("stone", "1.0", {"stone.py": ""})
    wrong = os.path.realpath(find_python(other))
    rebase(lab, wrong if fault == "python.base-changed" else lab.root / "removed/python")
    # A free-threaded installation has a python3.14 too, so the wrong kind may be found first.
    folders = [Path(wrong).parent, Path(find_python(version)).resolve().parent]
    lab.variables["PATH"] = ":".join(map(str, [lab.prefix / "bin", *folders]))
    assert the_error(lab.check())["id"] == fault

    done = lab.doctor("fix", "--yes")

    assert done.returncode == 0, done.stdout + done.stderr
    assert lab.run("python", "-c", "import stone").returncode == 0
