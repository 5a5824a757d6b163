import pytest
from support.builders import check, library
from support.patients import compile_c, findings, ids, the_error, write

from envdoctor.collect.code.reading import read_project

pytestmark = pytest.mark.slow

OLD = "int grind(void) { return 1; }"
NEW = OLD + "int polish(void) { return 2; }"


def add_user(lab, name, source, call, version=None, imports="from . import _fast", **details):
    """A package whose extension calls its own copy of libmill."""
    own = library(lab.root / name / "libmill.so.1", source, version)
    body = f"int grind(void), polish(void); static void start(void) {{ {call}; }}"
    module = lab.extension("_fast", body, own, "-Wl,-rpath,$ORIGIN")
    files = {"__init__.py": imports, "_fast.so": module, own.name: own.read_bytes()}
    lab.add(name, "1.0", {f"{name}/{file}": data for file, data in files.items()}, **details)


@pytest.mark.parametrize("versions", [(None, None), ("MILL_1", "MILL_2")])
def test_a_pair_that_fails_in_one_order_only(lab, versions):
    add_user(lab, "wheat", OLD, "grind()", versions[0])
    add_user(lab, "rye", NEW, "polish()", versions[1])
    assert lab.run("python", "-c", "import wheat, rye").returncode == 1
    error = the_error(check(lab))
    assert error["id"] == "native.import-order"
    assert error["subjects"][0] == "libmill.so.1"
    assert sorted(error["subjects"][1:]) == ["rye", "wheat"]
    assert ids(check(lab, quick=True), "warning") == ["native.import-order"]
    if versions[0]:  # neither copy has the other's version
        assert "in either order" in error["summary"]
        return
    assert error["summary"].startswith("rye 1.0 fails after wheat 1.0")
    assert error["evidence"][-2]["text"] == "import rye; import wheat works"
    cured = f"{error['fix']['commands'][0]}; python -c 'import wheat, rye'"
    assert lab.run("sh", "-c", cured).returncode == 0

    lab.add("bread", "1.0", {"bread.py": "import wheat, rye"}, requires=["wheat", "rye"])
    error = the_error(check(lab))
    assert (error["id"], error["breaks"]) == ("native.import-order", ["bread"])


def test_only_running_shows_a_copy_that_has_every_symbol_and_behaves_otherwise(lab):
    add_user(lab, "wheat", OLD, "grind()")
    larger = "char filling[9000] = {1}; int grind(void) { return 2; }"
    add_user(lab, "rye", larger, "grind()")
    report = check(lab)
    assert (report["status"], ids(report, "warning")) == (0, [])
    add_user(lab, "rye", larger, "if (grind() != 2) abort()")
    assert ids(check(lab, quick=True), "warning") == []
    error = the_error(check(lab))
    assert error["subjects"] == ["libmill.so.1", "wheat", "rye"]
    assert "SIGABRT" in error["evidence"][0]["text"]


def test_a_part_that_no_import_loads_is_a_warning(lab):
    add_user(lab, "wheat", OLD, "grind()", imports="")
    add_user(lab, "rye", NEW, "polish()")
    report = check(lab)
    (warning,) = [f for f in findings(report, "warning") if f["id"] == "native.import-order"]
    assert report["status"] == 0
    assert warning["evidence"][0]["text"].startswith("import wheat._fast; import rye._fast")


def test_two_builds_of_one_size_are_told_apart(lab):
    add_user(lab, "wheat", OLD, "grind()")
    add_user(lab, "rye", OLD.replace("1", "2"), "if (grind() != 2) abort()")
    assert (
        len({(lab.site / name / "libmill.so.1").stat().st_size for name in ("wheat", "rye")}) == 1
    )
    assert the_error(check(lab))["subjects"] == ["libmill.so.1", "wheat", "rye"]


def add_store(lab, name):
    """As auditwheel leaves it: a libshelf of one name in every wheel, over the wheel's own core."""
    folder, here = lab.root / name, "-Wl,-rpath,$ORIGIN"
    core = "static int n; void put(void) { n++; } int stock(void) { return n; }"
    core = library(folder / f"libcore-{name}.so.1", core)
    shelf = "int stock(void); int tally(void) { return stock(); }"
    shelf = compile_c(folder / "libshelf.so.1", shelf, "-Wl,-soname,libshelf.so.1", core, here)
    body = "void put(void); int tally(void); int works(void) { put(); return tally(); }"
    body += "static void start(void) { tally(); }"
    files = {
        "__init__.py": "import ctypes\nfrom . import _fast\n"
        "def keep(): assert ctypes.CDLL(_fast.__file__).works(), 'nothing was stored'",
        "_fast.so": lab.extension("_fast", body, folder / "libshelf.so.1", core, here),
        "libshelf.so.1": shelf,
        core.name: core.read_bytes(),
    }
    lab.add(name, "1.0", {f"{name}/{file}": data for file, data in files.items()})


def clashes(report):
    return [each for each in report["findings"] if each["id"] == "native.import-order"]


def test_one_name_over_two_copies_of_another_library(lab, use):
    add_store(lab, "wheat")
    add_store(lab, "rye")
    assert lab.run("python", "-c", "import wheat, rye; rye.keep()").returncode == 1
    for report in (check(lab, quick=True), check(lab)):
        (unproved,) = clashes(report)
        assert unproved["severity"] == "warning" and "may fail" in unproved["summary"]

    for name in ("wheat", "rye"):
        use(name, f"{name}.keep(); {name}.keep()" if name == "rye" else "pass")
    (proved,) = clashes(check(lab))
    assert proved["summary"].startswith("rye 1.0 fails after wheat 1.0")
    assert "nothing was stored" in proved["evidence"][0]["text"]
    assert proved["severity"] == "warning" and proved["fix"]["automatic"]

    lab.add("flour", "1.0", {"flour.py": ""}, requires=["wheat"])
    lab.add("bakery", "1.0", {"bakery.py": ""}, requires=["flour; extra=='a'", "rye; extra=='a'"])
    for engine, severity in (("flour", "error"), ("oats", "warning")):
        write(lab.work / "job.py", f"import bakery, rye\nprint(dict(engine='{engine}'))")
        (clash,) = clashes(check(lab, project=read_project(str(lab.work))))
        assert clash["severity"] == severity


def test_copies_under_different_names_clash_when_one_is_made_global(lab):
    for name, number in (("wheat", 1), ("oats", 2), ("rye", 3)):
        own = library(lab.root / f"libmill-{number}.so.1", OLD.replace("1", str(number)))
        body = f"int grind(void); static void start(void) {{ if (grind() != {number}) abort(); }}"
        module = lab.extension("_fast", body, own, "-Wl,-rpath,$ORIGIN")
        files = {"__init__.py": "from . import _fast", "_fast.so": module}
        if name == "wheat":
            files["__init__.py"] += (
                f"\nimport ctypes\nctypes.CDLL('{own.name}', ctypes.RTLD_GLOBAL)"
            )
        files[own.name] = own.read_bytes()
        lab.add(name, "1.0", {f"{name}/{file}": data for file, data in files.items()})
    error = the_error(check(lab))
    assert error["subjects"][0] == "wheat" and error["subjects"][1] in ("oats", "rye")
    assert error["summary"].endswith("fails after wheat 1.0: each works alone")
    assert error["evidence"][1]["text"] == "both bring libmill"
    lab.uv("pip", "uninstall", "--python", lab.python, "wheat")
    assert clashes(check(lab)) == []
