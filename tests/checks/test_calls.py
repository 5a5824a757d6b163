"""Real packages that import cleanly and fail in use. Each verdict is held against the real call."""

import json
from textwrap import dedent

import pytest
from support.patients import Lab, find_python, findings, ids, the_error, write

BROKEN = "conflict.broken-reference"

STONE = """
import functools

def cut(block, *, depth=1): pass

def renamed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        if "old" in kwargs:
            kwargs["new"] = kwargs.pop("old")
        return function(*args, **kwargs)
    return wrapper

@renamed
def polish(new=None): pass

class Block:
    def __init__(self, size=1):
        self.weight = size
    def describe(self): return self.label(1)
    def label(self, width): return ""
    def shape(self, size=1): pass
    def fit(self): self._step()
    def _step(self): pass
    def _spare(self): self.shape(2)

class Slab(Block):
    def flip(self): pass

class Marker: pass
class Mixed(Marker, Slab): pass

class Table:
    def __array__(self): pass
    def __getattr__(self, name): return object.__getattribute__(self, name)

class Proxy:
    def __getattr__(self, name): return getattr([], name)

class Factory:
    def __new__(cls, *args, **kwargs): return 0
    def __init__(self): pass

class Kind(type): pass

@functools.singledispatch
def stack(first, second): pass
stack.register(int, lambda first: 0)

class Tool:
    def strike(self, force, angle):
        "For subclasses."
        raise NotImplementedError
class Hammer(Tool):
    def strike(self, force): pass

try:
    from marble import Polished
except ImportError:
    Polished = object
class Tile(Polished): pass

is_flint = marble_available = False
if marble_available:
    from marble import Vein

def enter(): spaces[0]["site"] = 1
spaces = []

def quarry() -> Block: return Block()
def slab() -> Block: return Slab()

def __getattr__(name):
    if name == "lazy":
        return 1
    raise AttributeError("module 'stone' has no attribute %r" % name)
"""

# Each is a package of its own, whose `work()` fails for what is named.
FAILING = {
    "attribute": ("def work(): stone.GRIT", "stone.GRIT"),
    "inner_import": ("def work():\n from stone import chisel", "stone.chisel"),
    "inner_module": ("def work():\n import stone.pit.deep", "stone.pit"),
    "unloaded": ("def work(): stone.shed.tool", "stone.shed"),
    "keyword": ("def work(): stone.cut(1, angle=2)", "stone.cut"),
    "position": ("def work(): stone.cut(1, 2)", "stone.cut"),
    "required": ("def work(): stone.cut()", "stone.cut"),
    "decorated": ("def work(): stone.polish(older=1)", "stone.polish"),
    "constructor": ("def work(): stone.Block(colour=1)", "stone.Block"),
    "inferred": ("def work():\n b = stone.quarry()\n b.roll()", "stone.Block.roll"),
    "chained": ("def work(): stone.quarry().shape(edge=1)", "stone.Block.shape"),
    "table": ("def work(): stone.Table().append(1)", "stone.Table.append"),
    "inherited": (
        "class A(stone.Block): pass\nclass B(A):\n def go(self): self._check()\n"
        "def work(): B().go()",
        "stone.Block._check",
    ),
    "inherited_call": (
        "class A(stone.Block):\n def __init__(self): super().__init__(colour=1)\ndef work(): A()",
        "stone.Block.__init__",
    ),
    "handed_on": (
        "class A(stone.Block):\n def __init__(self, **k):\n  k.setdefault('size', 2)\n"
        "  super().__init__(**k)\ndef work(): A(colour=1)",
        "stone.Block.__init__",
    ),
    "override": (
        "class A(stone.Block):\n def label(self): pass\ndef work(): A().describe()",
        "stone.Block.describe",
    ),
    "fallback": (
        "try:\n import absent\nexcept ImportError:\n def work(): stone.GRIT",
        "stone.GRIT",
    ),
    "hook": (
        "class A(stone.Block):\n def _step(self): stone.GRIT\ndef work(): A().fit()",
        "stone.GRIT",
    ),
    "private": ("def _inner(): stone.GRIT\ndef work(): _inner()", "stone.GRIT"),
    "standard": ("import collections\ndef work(): collections.Mapping", "collections.Mapping"),
}

WORKING = {
    "lazy": "def work(): stone.lazy",
    "old_keyword": "def work(): stone.polish(old=1)",
    "star": "def work(*a): stone.cut(*a or [1], depth=2)",
    "caught": "def work():\n try: stone.GRIT\n except AttributeError: pass",
    "tested": "def work():\n if hasattr(stone, 'GRIT'): stone.GRIT",
    "versioned": "OLD = False\ndef work():\n if OLD: stone.GRIT",
    "returned": "import sys\ndef work():\n if sys.version_info[0] > 2: return\n stone.GRIT",
    "guarded_caller": "def _old(): stone.GRIT\ndef work():\n if hasattr(stone, 'x'): _old()",
    "dead": "def _unused(): stone.GRIT\ndef work(): pass",
    "shadowed": "def work(stone=str): stone.upper",
    "patched": "def work():\n stone.GRIT = 1\n stone.GRIT",
    "unneeded": "try:\n import json\nexcept ImportError:\n def old(): stone.GRIT\ndef work(): pass",
    "derived": "def work(): stone.slab().flip()",
    "instance": "class A(stone.Block):\n def go(self): self.weight\ndef work(): A().go()",
    "mixed_in": "class A(stone.Block):\n def go(self): self.flip()\nclass B(A, stone.Slab): pass\n"
    "def work(): B().go()",
    "mixin": "class A(stone.Block):\n def go(self): self.more()\nclass B(A):\n def more(self): 0\n"
    "def work(): B().go()",
    "own_keyword": "class A(stone.Block):\n def __init__(self, **k):\n  k.pop('colour')\n"
    "  super().__init__(**k)\ndef work(): A(colour=1)",
    "unused_override": "class A(stone.Block):\n def shape(self): pass\ndef work(): A().shape()",
    "mixed_class": "def work(m=stone.Mixed()):\n if isinstance(m, stone.Marker): m.flip()",
    "f_string": "def work(stone=str): return (f'a\\t' f'{stone.upper}')",
    "annotated": "import argparse\ndef add(p: argparse.ArgumentParser): p.add_parser('a')\n"
    "def work(): add(argparse.ArgumentParser().add_subparsers())",
    "metaclass": "def work():\n made = stone.Kind('A', (), {'inner': 1})\n made.inner",
    "ran_at_import": "b = stone.Block()\nvars(b).update(tag=1)\nb.tag\ndef work(): pass",
    "filled_later": "import stone.now\ndef work():\n stone.enter()\n stone.now.site",
    "stand_in": "def shine(tile: stone.Tile): tile.gloss\ndef work(): pass",
    "optional_part": "def veined(): stone.Vein\ndef work(): pass",
    "plugin": "def load():\n import stone_jade\ndef work(kind=''):\n if kind == 'jade': stone.jade",
    "imported_flag": "from stone import is_flint\ndef work():\n if is_flint: stone.GRIT",
    "requirement": "def met(text): pass\ndef work():\n if met('stone<1.5'): stone.GRIT",
    "dictionary": "def work(blocks: stone.Block = {}): blocks.items()",
    "no_hook": "class A(stone.Block):\n def _unused(self): stone.GRIT\ndef work(): A().fit()",
    "python_2_node": "import ast\ndef visit_TryFinally(node): ast.TryExcept\ndef work(): pass",
    "sparse": "def issparse(b): pass\ndef work():\n b = stone.quarry()\n if issparse(b): b.dense()",
    "converted": "def work(b: stone.Block = ()):\n b = list(b)\n b.append(1)",
    "dispatched": "def work(): stone.stack(1)",
    "placeholder": "class A(stone.Tool):\n def go(self): self.strike(1)\n"
    "class B(stone.Hammer, A): pass\ndef work(): B().go()",
    "attribute_hook": "class A(stone.Block):\n def __getattr__(self, name):\n"
    "  return stone.Block.__getattr__(self, name)\ndef work(): hasattr(A(), 'x')",
    "proxy": "def work(): stone.Proxy().append(1)",
    "factory": "def work(): stone.Factory(anything=1)",
}


def add_stone(lab):
    files = {"stone/__init__.py": STONE, "stone/shed.py": "tool = 1"}
    files["stone/now.py"] = "import stone\nstone.spaces.append(globals())"
    lab.add("stone", "2.0", files)


def broken(report):
    return [finding for finding in report["findings"] if finding["id"] == BROKEN]


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("yard"))
    add_stone(lab)
    for name, code in ({n: code for n, (code, _) in FAILING.items()} | WORKING).items():
        lab.add(f"mason_{name}", "1.0", {f"mason_{name}.py": f"import stone\n{code}\n"})
    return lab, lab.check()


@pytest.mark.parametrize("name", [*FAILING, *WORKING])
@pytest.mark.sample
def test_a_package_is_reported_if_its_call_really_fails(yard, name):
    lab, report = yard
    user = f"mason_{name}".replace("_", "-")
    found = [finding for finding in broken(report) if user in finding["subjects"]]
    call = lab.run(lab.python, "-c", f"import mason_{name}; mason_{name}.work()")
    assert (call.returncode, len(found)) == ((1, 1) if name in FAILING else (0, 0))
    for finding in found:
        assert finding["severity"] == "warning"
        assert finding["subjects"] == ["python" if name == "standard" else "stone", user]
        assert FAILING[name][1] in finding["summary"] or name == "override"
        assert f"mason_{name}.py:" in finding["evidence"][0]["source"]


def test_the_evidence_names_the_public_function_and_the_real_error(yard):
    (finding,) = (each for each in broken(yard[1]) if "mason-private" in each["subjects"])
    assert finding["evidence"][0]["text"] == (
        "mason_private.work → AttributeError: module 'stone' has no attribute 'GRIT'"
    )
    assert finding["evidence"][0]["source"].endswith("mason_private.py:2")


def test_the_screen_shows_three_and_quick_looks_for_none(yard):
    lab, report = yard
    assert report["status"] == 0
    assert " ".join(lab.doctor("check").stdout.split()).count(f"[{BROKEN}]") == 3
    assert not broken(lab.check("--quick"))


def test_editions_of_one_package_and_parts_of_a_shared_one_are_no_conflict(lab):
    files = {"mason/__init__.py": "def work():\n from mason import gone\n import yard.absent"}
    lab.add("mason", "1.0", files)
    lab.add("mason-slim", "1.0", files)
    shared = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
    lab.add("yard-tools", "1.0", {"yard/__init__.py": shared, "yard/tools.py": ""})
    assert not broken(lab.check())


def test_a_declared_conflict_stays_one_finding_and_gains_the_evidence(lab):
    add_stone(lab)
    lab.add("mason", "1.0", {"mason.py": "import stone\ndef work(): stone.X"}, requires=["stone<2"])
    report = lab.check()
    assert ids(report, "warning") == ["conflict.version"]
    assert "mason.work → AttributeError" in json.dumps(report, ensure_ascii=False)


def test_a_private_module_that_a_test_chooses_is_not_in_use(lab):
    add_stone(lab)
    start = "import stone\nif 'mini' in stone.__name__:\n from ._mini import work"
    spare = "import stone\ndef work(): stone.GRIT"
    lab.add("mason", "1.0", {"mason/__init__.py": start, "mason/_mini.py": spare})
    assert not broken(lab.check())


def test_what_the_user_installed_comes_before_its_dependencies(lab):
    add_stone(lab)
    code = "import stone\ndef work(): stone.GRIT"
    lab.add("apron", "1.0", {"apron.py": code})
    lab.add("mason", "1.0", {"mason.py": code}, requires=["apron"])
    assert [each["subjects"][1] for each in broken(lab.check())] == ["mason", "apron"]


def test_a_package_that_takes_another_for_absent_is_reported(lab):
    add_stone(lab)
    code = """
        try:
            from stone.scopes import Scope
        except ImportError:
            Scope = None
        def export():
            if Scope is None:
                raise ValueError("install stone")
    """
    lab.add("mason", "1.0", {"mason.py": dedent(code)})
    lab.add("tiler", "1.0", {"tiler.py": "from stone import cut\n" + dedent(code)})
    lab.add("roofer", "1.0", {"roofer.py": dedent(code).replace("raise ValueError", "print")})
    (finding,) = broken(lab.check())
    assert finding["summary"] == "mason 1.0 cannot use stone 2.0, which does not have stone.scopes"


@pytest.mark.parametrize(
    ("script", "is_reached"),
    [
        ("import mason\nmason.build()", True),
        ("from mason import Wall\nwall = Wall()\nwall.raise_it()", True),
        ("import mason\nmason.sweep()", False),
        ("import mason\nmason.Wall().paint()", False),
        ("import mason\nmason.Floor().raise_it()", False),
        ("import mason\ntry: mason.build()\nexcept AttributeError: pass", False),
    ],
)
def test_it_is_an_error_where_the_project_reaches_it(lab, script, is_reached):
    add_stone(lab)
    code = """
        import stone
        def _mix(): stone.GRIT
        def build(): _mix()
        def sweep(): pass
        class Wall:
            is_rough = False
            def raise_it(self): _mix()
            def paint(self):
                if self.is_rough: _mix()
        class Floor:
            def raise_it(self): pass
    """
    lab.add("mason", "1.0", {"mason.py": dedent(code)})
    write(lab.work / "job.py", script)
    assert lab.run(lab.python, "job.py").returncode == is_reached
    (finding,) = broken(lab.check("--project", "."))
    assert finding["severity"] == ("error" if is_reached else "warning")
    assert ("from job.py:" in json.dumps(finding)) == is_reached


@pytest.mark.parametrize(
    ("target", "code", "severity"),
    [
        ("mason.cli:main", "import stone\ndef main(): stone.GRIT", "error"),
        ("mason.cli:main", "from stone import chisel\ndef main(): pass", "error"),
        ("stone:main", "", "error"),
        ("mason.cli:main", "import stone, sys\ndef main():\n if sys.argv[1:]: stone.X", "warning"),
    ],
)
def test_it_is_an_error_where_a_command_cannot_start(lab, target, code, severity):
    add_stone(lab)
    files = {"mason/__init__.py": "", "mason/cli.py": code}
    files["mason-1.0.dist-info/entry_points.txt"] = f"[console_scripts]\nmason = {target}\n"
    lab.add("mason", "1.0", files, requires=["stone"])
    assert lab.run(lab.prefix / "bin/mason").returncode == (severity == "error")
    (finding,) = findings({"findings": broken(lab.check())}, severity)
    assert finding["subjects"] == ["stone", "mason"]


def test_a_function_is_not_run_to_see_whether_it_takes_its_arguments(lab):
    mark = lab.root / "ran"
    body = f"@renamed\ndef erase(new=None): open({str(mark)!r}, 'w')\n"
    lab.add("stone", "2.0", {"stone.py": STONE + body})
    lab.add("mason", "1.0", {"mason.py": "import stone\ndef work(): stone.erase(old=1)"})
    assert not broken(lab.check())
    assert not mark.exists()


def test_a_module_that_kills_the_child_is_skipped_and_the_rest_are_asked(lab):
    files = {f"stone/{name}.py": "" for name in ("__init__", "zone")}
    lab.add("stone", "2.0", files | {"stone/pit.py": "import os; os._exit(3)"})
    code = "def dig():\n import stone.pit\ndef work():\n from stone.zone import edge"
    lab.add("mason", "1.0", {"mason.py": code}, requires=["stone"])
    report = lab.check()
    assert "stone.zone.edge" in broken(report)[0]["summary"]
    assert "the uses of stone.pit" in [each["what"] for each in report["skipped"]]


def test_a_failing_import_is_answered_first(lab):
    add_stone(lab)
    lab.add("mason", "1.0", {"mason.py": "import stone\ndef work(): stone.GRIT"})
    lab.add("tiler", "1.0", {"tiler.py": "from stone import chisel"})
    report = lab.check()
    assert (the_error(report)["subjects"], ids(report, "warning")) == (["stone", "tiler"], [])
    assert "calls" in [each["area"] for each in report["skipped"]]


def test_python_2_lists_it_as_skipped(tmp_path):
    lab = Lab(tmp_path)
    done = lab.doctor("check", "--json", "--python", find_python("2.7"))
    reasons = {each["area"]: each["reason"] for each in json.loads(done.stdout)["skipped"]}
    assert "Python 2.7" in reasons["calls"]
