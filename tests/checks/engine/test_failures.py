"""How a failed trial is read, and which failures count."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.snapshots import CWD, SITE, failed, imported, interpreter, package, snapshot

from envdoctor.checks.engine.case import Case, isolation
from envdoctor.model.checkouts import Likeness
from envdoctor.model.experiments import CompareCopies, Raised, ReadImports, Result
from envdoctor.model.finding import Severity
from envdoctor.model.interpreter import PathEntry
from envdoctor.model.packages import ModuleCopy

pytestmark = pytest.mark.core

APP = package("app", "1.0", "lib", "beautifulsoup4", "gone", "plot; extra == 'plots'")
LIB, NUMPY = package("lib"), package("numpy", "2.2.6")
CAUSED = "The above exception was the direct cause of the following exception:"
HANDLED = "During handling of the above exception, another exception occurred:"


def case_of(*trials, **facts):
    return Case(snapshot(APP, LIB, NUMPY, trials=trials, **facts))


def read(traceback, **facts):
    [failure] = case_of(failed("app", traceback, **facts)).failures
    return failure


def raised(error, *files, code="pass"):
    frames = [f'  File "{file}", line 7, in <module>\n    {code}\n' for file in files]
    return "".join(frames) + error


def part(module, traceback, tried=20):
    return failed("app", traceback, f"app.{module}", step="part", parts_tried=tried)


@pytest.mark.parametrize(
    ("error", "code", "module", "name", "provider"),
    [
        ("ImportError: No module named 'gone'", "import gone", "gone", None, None),
        ("ImportError: No module named 'lib.old'", "import lib.old", "lib.old", None, LIB),
        ("ImportError: No module named old", "from lib.old import x", "lib.old", None, LIB),
        ("ImportError: No module named old", "from .old import x", "old", None, None),
        ("ImportError: cannot import name 'x' from 'lib.util'", "", None, "x", LIB),
        ("ImportError: cannot import name x", "from lib import x", None, "x", LIB),
        ("ImportError: cannot import name x", "from .util import x", None, "x", APP),
        ("ImportError: cannot import name x", "x, y)", None, "x", None),
        ("AttributeError: module 'lib' has no attribute 'x'", "lib.x", None, "x", LIB),
        ("AttributeError: `np.float_` was removed in 2.0", "np.float_", None, "float_", NUMPY),
        ("ValueError: no", "check()", None, None, None),
    ],
)
def test_what_was_wanted_and_of_whom(error, code, module, name, provider):
    failure = read(raised(error, "app/core.py", code=code))
    assert (failure.missing_module, failure.missing_name) == (module, name)
    assert (failure.user, failure.provider) == (APP, provider)


@pytest.mark.parametrize(
    ("error", "code", "provider"),
    [
        ("AttributeError: 'Table' object has no attribute 'x'", "table.x", LIB),
        ("AttributeError: module 'made_at_run_time' has no attribute 'x'", "ffi.x", LIB),
        ("AttributeError: module 'numpy' has no attribute 'x'", "lib.np.x", NUMPY),
        ("TypeError: f() got an unexpected keyword argument 'x'", "f(x=1)", LIB),
        ("TypeError: bad value", "raise TypeError(lib.word)", None),
        ("ValueError: bad value", "f(x=1)", None),
    ],
)
def test_the_names_on_the_line_show_a_provider_that_the_message_does_not(error, code, provider):
    failure = read(raised(error, "app/core.py", code=code), uses=["app.core", "lib.table"])
    assert failure.provider == provider


def test_only_the_last_two_packages_of_a_traceback_are_involved():
    failure = read(raised("ValueError: no", "app/a.py", "lib/a.py", "lib/b.py", "numpy/a.py"))
    assert failure.owners == [APP, LIB, NUMPY]
    assert (failure.user, failure.provider, failure.raiser) == (LIB, NUMPY, NUMPY)
    assert failure.involved == {"lib", "numpy"}


def test_a_dependency_is_mentioned_by_a_word_and_not_by_a_path():
    assert read("RuntimeError: needs NumPy 1, see /opt/lib/notes").mentioned == [NUMPY]


@pytest.mark.parametrize(
    ("first", "link", "root"),
    [
        ("OSError: first", CAUSED, "OSError"),
        ("OSError: first", HANDLED, "RuntimeError"),
        ("KeyError: 'x'", CAUSED, "RuntimeError"),
    ],
)
def test_the_root_is_the_error_that_the_others_only_reword(first, link, root):
    assert read(f"{first}\n\n{link}\n\nRuntimeError: second").root.type == root


@pytest.mark.parametrize(("first", "wanted"), [("audioop", "audioop"), ("ujson", "fallback")])
def test_a_fallback_for_a_removed_standard_module_is_not_what_was_needed(first, wanted):
    errors = [
        raised(f"ImportError: No module named '{m}'", "app/a.py") for m in (first, "fallback")
    ]
    assert read(f"\n\n{HANDLED}\n\n".join(errors)).missing_module == wanted


def test_evidence_gives_the_step_the_error_and_its_place():
    evidence = read(raised("ValueError: no", "lib/a.py"), step="use").evidence()
    assert evidence.text == "a short test of app → ValueError: no"
    assert evidence.source == f"{SITE}/lib/a.py:7"


@pytest.mark.parametrize(
    ("ending", "shown"),
    [
        ("Original error was: libx.so", "Original error was: libx.so"),
        ("", "ImportError: Help. Read"),
    ],
)
def test_evidence_takes_the_telling_line_of_a_long_message(ending, shown):
    failure = read("ImportError: Help.\nRead\n" + "this advice\n" * 30 + ending)
    assert failure.evidence().text == f"import app → {shown}"


def test_a_crash_is_shown_with_the_last_words_printed():
    errors = [Raised("Crash", "killed by SIGABRT")]
    [failure] = case_of(imported("app", outcome="crash", errors=errors, output="a\nb\nc")).failures
    assert failure.evidence().text == "import app → killed by SIGABRT: b c"
    assert (failure.raiser, failure.messages) == (APP, "killed by SIGABRT\n")


def test_a_failure_touches_the_files_of_its_frames_and_of_its_message():
    failure = read(raised("OSError: /opt/libx.so.1: too short", "lib/a.py"))
    assert failure.touches(f"{SITE}/lib")
    assert failure.touches("/opt/libx.so.1")
    assert not failure.touches("/opt/libx.so")


def test_an_import_that_fails_inside_a_broken_package_is_folded_under_it():
    through = failed("app", raised("ImportError: lib is unusable", "app/a.py", "lib/b.py"))
    case = case_of(through, failed("lib", "ValueError: no"))
    [root] = case.failures
    assert (root.target, [each.target for each in root.consequences]) == (LIB, [APP])
    assert (case.severity_by_reading(LIB), case.severity_by_reading(APP)) == (
        Severity.WARNING,
        Severity.ERROR,
    )


@pytest.mark.parametrize(("kind", "roots"), [("ImportError", [LIB]), ("ValueError", [LIB, APP])])
def test_so_is_an_import_error_that_names_the_broken_package(kind, roots):
    case = case_of(failed("app", f"{kind}: please install lib"), failed("lib", "OSError: no"))
    assert [failure.target for failure in case.failures] == roots


def test_a_step_that_ever_failed_counts_once_and_as_failed():
    broken = failed("app", "ValueError: no")
    again = Result(ReadImports(APP.metadata_path), trials=(broken, imported("app")))
    assert case_of(imported("app"), results=[again]).trials == [broken]


@pytest.mark.parametrize(
    ("failing", "tried", "vital"), [(1, 1, True), (1, 2, False), (2, 4, True), (2, 5, False)]
)
def test_parts_are_optional_unless_half_of_them_and_more_than_one_fail(failing, tried, vital):
    case = case_of(*[part(f"p{n}", f"ValueError: {n}", tried) for n in range(failing)])
    assert [(f.vital, f.is_prominent) for f in case.failures] == [(vital, True)] * failing


@pytest.mark.parametrize(
    ("error", "counts"),
    [
        ("No module named 'plot'", False),
        ("No module named 'winreg'", False),
        ("dynamic module does not define module export function", False),
        ("No module named 'gone'", True),
        ("No module named 'bs4'", True),
        ("No module named 'lib.old'", True),
        ("No module named 'imp'", True),
    ],
)
def test_a_part_may_want_what_its_package_does_not_require(error, counts):
    assert bool(case_of(part("extra", f"ImportError: {error}")).failures) is counts


@pytest.mark.parametrize(
    ("module", "required"),
    [("bs4", "beautifulsoup4"), ("bsoup", "beautifulsoup4"), ("plot", None), ("lib.old", None)],
)
def test_a_missing_module_is_traced_to_an_absent_requirement(module, required):
    case = case_of(failed("app", f"ImportError: No module named '{module}'"))
    assert case.absent_requirement(case.failures[0]) == required


def with_pythonpath(folder):
    return interpreter(path=[PathEntry(folder, "pythonpath"), PathEntry(SITE, "site")])


@pytest.mark.parametrize(("folder", "own"), [(CWD, True), ("/src", True), (SITE, False)])
def test_a_failure_for_want_of_the_users_own_code_does_not_count(folder, own):
    case = case_of(
        failed("app", "ImportError: No module named 'mine.util'"),
        python=with_pythonpath("/src"),
        copies=[ModuleCopy("mine", f"{folder}/mine", folder)],
    )
    assert (bool(case.withheld), bool(case.failures)) == (own, not own)


def test_nor_does_one_in_a_package_that_the_users_checkout_replaces():
    compared = Result(CompareCopies("/src/lib", f"{SITE}/lib"), likeness=Likeness(checkout="/src"))
    trial = failed("app", "ImportError: cannot import name 'new' from 'lib'")
    assert not case_of(trial, python=with_pythonpath("/src"), results=[compared]).failures


def test_a_case_gives_the_results_of_experiments_or_nothing():
    case = case_of(failed("app", "OSError: no libx"), imported("lib", step="use"))
    [failure] = case.failures
    assert (case.cured_without(failure), case.imports_unguarded(APP)) == ((), ())
    assert case.failures_in("app") == case.failures_saying("lib[x]") == [failure]
    assert (case.first_use("lib").outcome, case.first_use("app")) == ("ok", None)
    results = (Result(isolation(failure), found=("LD_PRELOAD",)),)
    assert Case(replace(case.snapshot, results=results)).cured_without(failure) == ("LD_PRELOAD",)


NAMES = st.sampled_from(["app", "lib", "numpy"])
ERRORS = st.sampled_from(["ValueError: no", "ImportError: needs lib", "ImportError: needs numpy"])


@settings(max_examples=50)
@given(st.dictionaries(NAMES, st.tuples(ERRORS, st.lists(NAMES, max_size=3))))
def test_each_failed_import_is_a_root_or_under_exactly_one(broken):
    trials = [
        failed(name, raised(error, *[f"{each}/a.py" for each in path]))
        for name, (error, path) in broken.items()
    ]
    roots = case_of(*trials).failures
    listed = [each.target.name for root in roots for each in (root, *root.consequences)]
    assert sorted(listed) == sorted(broken)
