"""A project's calls. Each verdict is held against running the program."""

import json

import pytest
from support.patients import Lab, find_python, findings, the_error, write

KIT = """
import functools
UNSET = object()
ready = False

def cut(block, *, depth=1): pass
def relay(block, **options):
    options.pop("quiet", None)
    return cut(block, **options)
def tidy(**options):
    _clean(options)
    return cut(1, **options)
def _clean(options): options.clear()
def either(block, fast=None, **options):
    if block.isupper():
        return
    cut(block, **options)
def read(names=UNSET, prefix=UNSET):
    _validate(names, prefix)
def _validate(names, prefix):
    if names is not UNSET and prefix is not UNSET:
        raise ValueError("give names or prefix")
def start():
    global ready
    ready = True
def go(speed=1):
    if not ready:
        raise ValueError("start first")
def wipe(path): open(path, "w").close()

class Frame:
    def __array__(self): pass
    def __getattr__(self, name): return object.__getattribute__(self, name)
    def save(self, mode=None): return mode == "append"
    def drop(self, label, *, axis=0) -> "Frame": return self
def load() -> Frame: return Frame()

class Base:
    def __init__(self, **options):
        if options:
            raise ValueError("not recognised: %s" % options)
class Model(Base):
    def __init__(self, rate=1, **options): super().__init__(**options)
    def fit(self): return self
    def score(self): return "good"

class Unit:
    def __new__(cls, name): return super().__new__(cls)

class Log:
    def configure(self, level=0): pass
log = Log()
"""
PLUGIN = """
import kit
def tidy(self): pass
for each in [tidy]:
    setattr(kit.Frame, each.__name__, each)
def enable(): kit.Frame.progress = tidy
"""

FAILING = {
    "renamed": "kit.cut(1, angle=2)",
    "position": "kit.load().drop('a', 1)",
    "in_text": "print(f'it is {kit.load().drop(1, 2)!r:>9}')",
    "required": "kit.cut()",
    "method": "frame = kit.load()\nframe.append(1)",
    "loop": "rows = kit.Frame()\nfor n in range(2):\n rows = rows.append(n)",
    "untyped": "model = kit.Model().fit()\nmodel.get_names()",
    "of_class": "kit.Frame.from_csv('a')",
    "ready_made": "from kit import log\nlog.configure(patch=None)",
    "made_by_new": "kit.Unit('m', scale=1)",
    "handed_on": "kit.relay(1, angle=2)",
    "to_its_base": "kit.Model(lr=1)",
    "value": "kit.read(None, None)",
    "subclass": "class A(kit.Log):\n def go(self): self.warn()\nA().go()",
    "standard": "import textwrap\ntextwrap.dedent('a', loop=None)",
}
WORKING = {
    "taken_out": "kit.relay(1, quiet=True, depth=2)",
    "cleaned": "kit.tidy(angle=2)",
    "returns_early": "kit.either('A', angle=2)",
    "one_value": "kit.read(None)",
    "state": "kit.start()\nkit.go(2)",
    "other_result": "text = kit.Model().score()\ntext.upper()",
    "rebound": "model = kit.Model().fit()\nmodel = eval('[]')\nmodel.append(1)",
    "caught": "try: kit.cut(1, angle=2)\nexcept TypeError: pass",
    "value_caught": "try: kit.read(None, None)\nexcept ValueError: pass",
    "gated": "import sys\nif sys.version_info < (3,): kit.cut()",
    "patched": "kit.Frame.extend = print\nkit.load().extend()",
    "plugged_in": "import plugin\nkit.load().tidy()",
    "enabled": "import plugin\nplugin.enable()\nkit.load().progress()",
    "own_module": "import helper\ndef unused(): helper.work(wrong=1)",
    "mixed_in": "class M:\n def say(self): 0\nclass A(kit.Log, M):\n "
    "def go(self): self.say()\nA().go()",
}


def add_kit(lab):
    lab.add("kit", "2.0", {"kit.py": KIT})
    lab.add("plugin", "1.0", {"plugin.py": PLUGIN})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("shop"))
    add_kit(lab)
    # Neither line gives any class an `append`.
    mentions = "p.add_argument('-a', action='append')\n dict(key=p.append, mode=1)"
    write(lab.work / "helper.py", f"def work(p):\n {mentions}")
    for name, code in (FAILING | WORKING).items():
        write(lab.work / f"{name}.py", f"import kit\n{code}\n")
    write(lab.work / "harm.py", f"import kit\nkit.wipe({str(lab.work / 'helper.py')!r})")
    return lab, lab.check("--project", ".")


@pytest.mark.parametrize("name", [*FAILING, *WORKING])
@pytest.mark.sample
def test_a_line_is_reported_if_it_really_fails(shop, name):
    lab, report = shop
    places = [each["source"] for found in report["findings"] for each in found["evidence"]]
    run = lab.run(lab.python, f"{name}.py")
    reported = [place for place in places if place.startswith(f"{name}.py:")]
    assert (run.returncode, len(reported)) == ((1, 1) if name in FAILING else (0, 0))
    for place in reported:
        assert f'{name}.py", line {place.partition(":")[2]}' in run.stderr


@pytest.mark.sample
def test_each_package_is_one_error_and_no_function_was_run(shop):
    lab, report = shop
    errors = {each["id"]: each["subjects"] for each in findings(report)}
    assert errors == {
        "project.dropped-name": ["kit"],
        "project.standard-library": ["python", "textwrap"],
    }
    assert (lab.work / "helper.py").read_text()
    assert not findings(lab.check("--project", ".", "--quick"))


@pytest.mark.parametrize("version", [None, "3.6"])
def test_every_place_is_listed_and_a_notebook_s_by_its_cell(tmp_path, version):
    lab = Lab(tmp_path, version and find_python(version))
    add_kit(lab)
    sources = ["import kit\n!ls\nframe = kit.load()", "print 1", "%time 1\nframe.drop('é', 1)"]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    write(lab.work / "a.ipynb", json.dumps({"cells": cells}))
    write(lab.work / "b.py", "import kit\n" + "kit.cut()\n" * 40)
    error = the_error(lab.check("--project", "."))
    assert error["id"] == "project.changed-call"
    assert error["summary"].endswith("with arguments that kit 2.0 refuses")
    assert {each["source"] for each in error["evidence"]} == {
        "a.ipynb, cell 3, line 2",
        *(f"b.py:{line}" for line in range(2, 42)),
        "envdoctor history",
    }
