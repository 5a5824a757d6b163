"""Faults that no import shows: variables that lead elsewhere, and leftover folders."""

import json

import pytest
from support.builders import check
from support.patients import findings, ids, the_error, write

from envdoctor.collect.trials.halving import narrow

ATLAS = """
import os
def locate():
    own = os.path.join(os.path.dirname(__file__), "maps")
    folder = os.environ.get("CHART_ROOM") or os.environ.get("OLD_CHART_ROOM") or own
    assert open(os.path.join(folder, "world.db")).read().startswith("layout 3")
"""


@pytest.fixture
def atlas(lab):
    lab.add("atlas", "1.0", {"atlas/__init__.py": ATLAS, "atlas/maps/world.db": "layout 3"})
    lab.variables["CHART_ROOM"] = write(lab.root / "gis/world.db", "layout 1, old").parent
    return lab


def the_warning(report):
    (warning,) = (f for f in findings(report, "warning") if f["id"] in ids(report, "warning"))
    assert report["status"] == 0
    return warning


def test_a_first_use_proves_the_variables_that_lead_to_other_data(atlas, use):
    use("atlas", "atlas.locate()")
    warning = the_warning(check(atlas))
    assert (warning["id"], warning["subjects"]) == ("shell.variable", ["CHART_ROOM"])
    assert "with another world.db than atlas's own" in warning["evidence"][1]["text"]

    atlas.variables["OLD_CHART_ROOM"] = atlas.variables["CHART_ROOM"]
    commands = the_warning(check(atlas))["fix"]["commands"]
    assert commands == ["unset CHART_ROOM", "unset OLD_CHART_ROOM"]


def test_reading_finds_the_variable_of_a_package_without_a_first_use(atlas):
    atlas.variables["UNREAD_ROOM"] = atlas.variables["ROOM"] = atlas.variables["CHART_ROOM"]
    warning = the_warning(check(atlas))
    assert (warning["id"], warning["subjects"]) == ("shell.foreign-data", ["CHART_ROOM", "atlas"])


def test_other_data_that_works_or_is_the_same_is_no_alarm(atlas, use):
    write(atlas.root / "gis/world.db", "layout 3")
    assert ids(check(atlas), "warning") == []
    write(atlas.root / "gis/world.db", "layout 3, with more grids")
    use("atlas", "atlas.locate()")
    report = check(atlas)
    assert ids(report, "warning") == [] and "shell.foreign-data" in ids(report, "info")


@pytest.mark.parametrize("line", ["odd.renamed()", "odd.refuse()", "odd.plot()"])
def test_an_optional_use_that_a_release_refuses_is_only_skipped(lab, use, line):
    lab.add("odd", "1.0", {"odd.py": "def refuse(): raise OSError('no')\ndef plot(): import h5py"})
    use("odd", line)
    report = check(lab)
    assert (report["status"], ids(report, "warning")) == (0, [])
    assert "a short test of odd" in json.dumps(report["skipped"])


def test_a_failing_use_is_an_error_for_a_project_that_imports_the_package(lab):
    client = "import os\nclass Client:\n def close(_): open(os.getenv('SSL_CERT_FILE', __file__))"
    lab.add("httpx", "1.0", {"httpx.py": client})
    lab.variables["SSL_CERT_FILE"] = lab.root / "removed-env/cacert.pem"
    write(lab.work / "job.py", "import json")
    assert the_warning(lab.check("--project", "."))["id"] == "shell.variable"
    write(lab.work / "job.py", "import httpx")
    assert the_error(lab.check("--project", "."))["subjects"] == ["SSL_CERT_FILE"]


def test_the_package_that_a_variable_asks_for_is_offered(lab):
    code = "import os\n__import__(os.environ.get('EASEL_BACKEND', 'json'))"
    lab.add("easel", "1.0", {"easel.py": code}, requires=["oils; extra == 'oils'"])
    lab.variables["EASEL_BACKEND"] = "oils"
    error = the_error(check(lab))
    assert error["subjects"] == ["EASEL_BACKEND", "oils"]
    assert error["fix"]["automatic"] and error["fix"]["commands"][0].endswith(" oils")
    lab.variables["EASEL_BACKEND"] = "pastels"  # a package is never guessed from a module
    assert the_error(check(lab))["fix"]["commands"] == ["unset EASEL_BACKEND"]


@pytest.mark.parametrize(
    ("module", "file"),
    [
        ("stone", "stone/__pycache__/cut.cpython-311.pyc"),
        ("stone", "stone/tests/helper.py"),
        ("mason.chisel", "mason/chisel/__pycache__/edge.cpython-311.pyc"),
        ("guild.stone", "guild/stone/.nfs0001"),
    ],
)
def test_hiding_a_leftover_folder_proves_it(lab, module, file):
    code = (
        f"try:\n import {module} as found\nexcept ImportError:\n pass\n"
        "else:\n raise ImportError('an optional dependency has no version')"
    )
    lab.add("mason", "1.0", {"mason/__init__.py": code, "guild/hall/__init__.py": ""})
    write(lab.site / file, "")
    write(lab.site / "bystander/.nfs0002", "")
    error = the_error(check(lab))
    folder = str(lab.site.joinpath(*module.split(".")))
    assert (error["id"], error["subjects"]) == ("shadow.leftover", [folder])


def test_a_leftover_weighs_by_who_asks_for_it(lab):
    lab.add("mason", "1.0", {"guild/mason/__init__.py": ""})
    write(lab.site / "stone/__pycache__/cut.cpython-311.pyc", "")
    assert ids(check(lab), "warning") == []
    lab.add("mason", "1.1", {"guild/mason/__init__.py": ""}, requires=["stone; extra == 'all'"])
    assert the_warning(check(lab))["subjects"] == [str(lab.site / "stone")]
    write(lab.work / "job.py", "import stone\nstone.cut()")
    assert the_error(lab.check("--project", "."))["id"] == "shadow.leftover"


@pytest.mark.core
@pytest.mark.parametrize("guilty", ["a", "k", "ak", "cd", "bfj"])
def test_halving_finds_all_that_it_takes_and_no_more(guilty):
    assert narrow(tuple("abcdefghijk"), set(guilty).issubset) == tuple(guilty)


@pytest.mark.parametrize(
    ("patch", "need"),
    [
        ("import stone; stone.old_name = 1", "from stone import old_name"),
        ("import collections; collections.Heap = dict", "from collections import Heap"),
        ("import sys; sys.path.append(__path__[0] + '/vendor'); import chisel", "import chisel"),
        ("import os; os.environ['QUARRY'] = '1'", "import os; os.environ['QUARRY']"),
    ],
)
def test_one_import_does_not_mend_another_in_a_shared_child(lab, monkeypatch, patch, need):
    monkeypatch.setattr("envdoctor.collect.host.machine.parallel_children", lambda: 1)
    lab.add("stone", "1.0", {"stone.py": ""})
    comes_first = f"{patch}\n" + "# the largest is imported first\n" * 2000
    lab.add("mender", "1.0", {"mender/__init__.py": comes_first, "mender/vendor/chisel.py": ""})
    lab.add("mason", "1.0", {"mason.py": need})
    lab.add("tiler", "1.0", {"tiler.py": f"import mender\n{need}"})
    assert the_error(check(lab))["breaks"] == ["mason"]
