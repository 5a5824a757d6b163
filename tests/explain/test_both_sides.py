"""Real failures in calls between small real packages: who asked, and who differed."""

import json

import pytest
from support.patients import DOCTOR, Lab, compile_c, write

from envdoctor.collect.environments.patient import Patient
from envdoctor.explain.chain import last_errors
from envdoctor.explain.examining import with_environment
from envdoctor.explain.next_step import acquitted
from envdoctor.explain.ranking import explain_text
from envdoctor.explain.reading import transcript_of

ENGINE = """
import abc, os
class Base:
    def __init__(self, size=1): pass
    def describe(self): return self.label("wide")
class Tagged:
    def tags(self): return super().tags()
class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): pass
class Link:
    def connect(self): pass
    def hang_up(self, reason): pass
class Tree:
    def __getstate__(self): return {"_engine_version": "1.4.0"}
    def __setstate__(self, state): self.depth = state["depth"]
class LocalDisk: pass
def disk(): return LocalDisk()
def made(): return type("Link" + "Subplot", (), {})()
def link(): return Link()
def solve(method="exact", tolerance=0):
    if method not in ("exact", "rough"):
        raise ValueError(f"method must be one of ['exact', 'rough'], not {method!r}")
    return 1, 2, 3
def tags_of(thing): return thing.tags()
def check(thing): raise ValueError(f"{type(thing).__name__} is no estimator")
def atlas(): raise RuntimeError(os.environ["ATLAS_DATA"] + "/db is from another installation")
def read(path): return open(path)
def cuda(): raise RuntimeError("This build was not compiled with CUDA support")
def store(): raise RuntimeError("Unspecified error in store_scale")
"""
PLUGIN = """
import engine
from engine import Base as Parent
class Model(Parent):
    def fit(self): self._prepare()
    def label(self): pass
class OldStyle(engine.Tagged): pass
class Square(engine.Shape): pass
def constant(): return engine.SMOOTH
def query(): return engine.link().execute()
def keyword(): return engine.solve(
    verbose=True)
def option(): return engine.solve("fast")
def unpack():
    a, b = engine.solve()
def shape(thing): thing.geometry()
def load():
    raise NotImplementedError(f"a {type(engine.disk()).__name__} is not supported")
def close_quietly():
    try: engine.link().hang_up()
    except TypeError as error: return error.with_traceback(None)
def train(): engine.cuda()
def export(): raise ValueError("Export requires the painter package: pip install -U painter")
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("sides"))
    library = compile_c(lab.root / "libstore.so", "void store_scale(void) {}")
    files = {"engine/__init__.py": ENGINE, "engine.libs/libstore-aa.so.1": library}
    lab.add("the-engine", "2.0.0", files, requires=["painter; extra == 'all'"])
    lab.add("plugin", "1.0", {"plugin.py": PLUGIN}, requires=["the-engine"])
    lab.add("painter", "3.0", {"painter.py": "", "painter.libs/libstore-bb.so.2": library})
    lab.variables["ATLAS_DATA"] = "/opt/elsewhere/atlas"
    return lab


def first_cause(lab, code, imported="engine, plugin", name="job.py"):
    script = write(lab.work / name, f"import {imported}\n{code}\n")
    transcript = transcript_of(lab.run("python", script).stderr)
    said, errors = explain_text(transcript), last_errors(transcript)
    patient = Patient(lab.python, lab.environ(), str(lab.work))
    answer = acquitted(said, errors)
    return (answer or with_environment(said, transcript, errors, patient, quick=True)[0]).causes[0]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("plugin.constant()", "uses engine.SMOOTH"),
        ("plugin.query()", "uses Link.execute"),
        ("plugin.shape(engine.made())", "uses LinkSubplot.geometry"),
        ("plugin.Model().fit()", "to inherit _prepare"),
        ("engine.tags_of(plugin.OldStyle())", "builds on Tagged"),
        ("plugin.Square()", "lacks area"),
        ("plugin.keyword()", "the argument verbose"),
        ("plugin.Model().describe()", "calls Model.label"),
        ("raise plugin.close_quietly()", "calls Link.hang_up() without an argument"),
        ("plugin.option()", "'fast'"),
        ("plugin.unpack()", "another result of solve()"),
        ("engine.check(plugin.OldStyle())", "refuses OldStyle"),
    ],
)
def test_both_packages_are_named(lab, code, told):
    cause = first_cause(lab, code)
    assert (cause.cause, cause.subjects) == ("version-conflict", ("the-engine", "plugin"))
    assert told in cause.summary


def test_an_argument_that_the_program_forgot_is_no_fault_of_a_package(lab):
    assert first_cause(lab, "engine.link().hang_up()").cause == "user-code"


def test_the_frames_of_a_boxed_traceback_are_read_across_its_folds():
    rows = ["/env/site-packages/typer/rich_u", "tils.py:37", "3 in", "_print_panel"]
    text = "╭── Traceback (most recent call last) ──╮\n"
    text += "".join(f"│ {row:31} │\n" for row in rows) + "╰───╯\nTypeError: bad call"
    (error,) = last_errors(transcript_of(text))
    (step,) = error.steps
    assert (step.file, step.line) == ("/env/site-packages/typer/rich_utils.py", 373)
    assert step.function == "_print_panel"


def test_a_package_that_does_not_know_the_object_of_its_dependency(lab):
    cause = first_cause(lab, "plugin.load()", imported="plugin", name="load.py")
    assert (cause.subjects, cause.confidence) == (("the-engine", "plugin"), "possible")
    assert "LocalDisk" in cause.summary


@pytest.mark.parametrize(
    ("code", "subjects", "told"),
    [
        ("engine.link().execute()", {"the-engine"}, "Your code uses Link.execute"),
        ("engine.solve(verbose=1)", {"the-engine"}, "Your code calls solve"),
        ("engine.solve('fast')", {"the-engine"}, "the option 'fast'"),
        ("a, b = engine.solve()", {"the-engine"}, "another result"),
        ("plugin.export()", {"plugin", "painter"}, "does not accept the painter"),
        ("engine.atlas()", {"ATLAS_DATA", "the-engine"}, "reads the variable"),
        ("engine.store()", {"the-engine", "painter"}, "their own libstore"),
        (
            "import pickle\npickle.dump(engine.Tree(), open('m.pkl', 'wb'))\n"
            "pickle.load(open('m.pkl', 'rb'))",
            {"the-engine"},
            "m.pkl was saved with the-engine 1.4.0",
        ),
    ],
)
def test_the_other_side_may_be_the_users_code_a_variable_or_a_file(lab, code, subjects, told):
    cause = first_cause(lab, code)
    assert cause.cause != "user-code"
    assert set(cause.subjects) == subjects
    assert told in cause.summary


@pytest.mark.parametrize(
    ("code", "acquits"),
    [
        ("engine.solve(metod)", True),
        ("engine.read('absent.csv')", True),
        ("def own(a): pass\nown(b=1)", True),
        ("from engine import *\nsmooth()", False),
        ("try: shape = engine.SMOOTH\nexcept Exception: pass\nprint(shape)", False),
        ("engine.slove()", False),
        ("engine.solve(tolerence=1)", False),
        ("engine.solve('exatc')", False),
        ("class Link: pass\nLink().execute()", False),
        ("engine.solve()[7]", False),
    ],
)
def test_a_mistake_is_the_users_and_only_proof_acquits(lab, code, acquits):
    cause = first_cause(lab, code)
    assert (cause.cause, cause.acquits) == ("user-code", acquits)


def test_a_mere_call_between_packages_does_not_overrule_what_the_words_tell(lab):
    assert first_cause(lab, "plugin.train()").cause == "cpu-only-build"


def test_a_module_that_its_package_has_dropped_is_not_blamed_on_another_python(lab):
    lab.add("setuptools", "82.0.0", {"setuptools/__init__.py": ""})
    cause = first_cause(lab, "import pkg_resources")
    assert (cause.cause, cause.subjects) == ("version-conflict", ("setuptools",))
    assert cause.actions[0].known_fit.startswith("setuptools<")


@pytest.mark.parametrize("options", [(), ("--no-trace",)])
def test_run_examines_the_python_that_a_wrapper_started(lab, tmp_path, options):
    wrapper = write(tmp_path / "go.sh", f"{lab.python} -c 'import plugin; plugin.query()'; exit 3")
    report, outside = tmp_path / "report.json", ("env", "-u", "VIRTUAL_ENV", "PATH=/usr/bin:/bin")
    done = lab.run(*outside, DOCTOR, "run", "--report", report, *options, "--", "sh", wrapper)
    [cause] = json.loads(report.read_text())["causes"]
    assert (done.returncode, cause["subjects"]) == (3, ["the-engine", "plugin"])
    assert cause["commands"] == [f"envdoctor fix --verify 'sh {wrapper}' --python {lab.python}"]


def test_run_knows_the_variables_that_a_wrapper_set(lab, tmp_path):
    script = "ATLAS_DATA=/srv/old python -c 'import engine; engine.atlas()'"
    done = lab.run("env", "-u", "ATLAS_DATA", DOCTOR, "run", "--", "sh", "-c", script)
    assert "unset ATLAS_DATA" in done.stderr


def test_run_leaves_open_what_it_cannot_decide(lab):
    done = lab.run(DOCTOR, "run", "--", "python", "-c", "import engine; engine.solve()[7]")
    said = " ".join(done.stderr.split())
    assert "undecided" in said
    assert "envdoctor fix --verify" in said
    assert "not at fault" not in said
