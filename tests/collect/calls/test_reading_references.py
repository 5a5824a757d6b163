import ast
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.collect.calls.analyser import mark
from envdoctor.collect.calls.callers import Callers, Lead, Symbol
from envdoctor.collect.calls.guards import ParsedFile
from envdoctor.collect.calls.questions import Call, Member, Source, span_of
from envdoctor.collect.calls.references import read_references

pytestmark = pytest.mark.core


def is_stone(dotted):
    return dotted.split(".")[0] == "stone"


def read(text, **options):
    return read_references([Source("/m.py", "m", text)], is_stone, **options)


def parsed(source):
    return ParsedFile(source, lambda module: not module.startswith("absent"))


def test_names_are_followed_through_aliases_with_the_shape_of_their_calls():
    found = read(
        "import stone.pit as p, os\nfrom stone import cut as c\np.a.b(1, *x, k=2)\nc()\nos.x"
    )
    assert {(each.asked[0].kind, each.asked[0].dotted, each.asked[0].call) for each in found} == {
        ("import", "stone.pit", None),
        ("import", "stone.cut", None),
        ("name", "stone.pit.a.b", Call(1, ("k",), is_partial=True)),
        ("name", "stone.cut", Call(0, ())),
    }


def test_only_objects_that_came_from_foreign_code_are_put_to_the_analyser():
    text = "import stone\ndef f(own, typed: stone.Block):\n made = stone.make()\n"
    text += " own.a\n typed.b\n made.c(1)"
    assert {each.member for each in read(text) if each.member} == {
        Member("stone.Block", "b", None, is_direct=True),
        Member("stone.make", "c", Call(1, ()), is_direct=True),
    }
    assert Member("", "a", None) in {each.member for each in read(text, every_member=True)}


def test_a_relative_import_is_not_foreign_and_a_file_with_bad_syntax_is_passed_over():
    assert read_references([Source("/m/a.py", "m.a", "from .stone import x\nx.y")], is_stone) == []
    assert read("import stone\nprint 'old'") == []


@pytest.mark.parametrize(
    ("text", "is_guarded"),
    [
        ("if mode == 'fast': HERE", False),
        ("if sys.platform == 'win32': HERE", True),
        ("if PANDAS_2: pass\nelse: HERE", True),
        ("CACHE = []\ndef f():\n if CACHE: return\n HERE", False),
        ("n = parse(x.__version__)\nif n < 2: HERE", True),
        ("hasattr(a, 'b') and HERE", True),
        ("try: HERE\nexcept OSError: pass", False),
        ("try: HERE\nexcept (OSError, TypeError): pass", True),
        ("try:\n def f(): HERE\nexcept ImportError: pass", False),
        ("try:\n import absent\n def f(): HERE\nexcept ImportError: pass", True),
        ("try: import absent\nexcept ImportError: HERE", False),
        ("try: import present\nexcept ImportError: HERE", True),
        ("def f():\n try: return new()\n except AttributeError: pass\n HERE", True),
        ("def f():\n if not has_x: raise ImportError\n HERE", False),
        ("def f():\n if version > 2: raise ImportError\n HERE", True),
        ("try: from present import HERE\nexcept ImportError: pass", True),
        ("try: from present import HERE\nexcept ModuleNotFoundError: pass", False),
        ("try: from present.part import HERE\nexcept ModuleNotFoundError: pass", True),
        ("try: from absent import HERE\nexcept ModuleNotFoundError: pass", True),
        ("with suppress(AttributeError): HERE", True),
        ("def open_on_windows(): HERE", True),
        ("try: import x\nexcept ImportError: x = None\nif x: HERE", False),
        ("try: import x\nexcept ImportError: ok = False\nif ok: HERE", True),
    ],
)
def test_guards(text, is_guarded):
    file = parsed(Source("/m.py", "m", text.replace("HERE", "here")))
    assert file.is_guarded(file.way_to(span_of(file.named("here")[0]))) == is_guarded


def test_a_private_function_leads_to_the_name_under_which_it_is_exported():
    sources = [
        Source("/p/__init__.py", "p", "from .io import _read as read"),
        Source("/p/io.py", "p.io", "def _zip(): 0\ndef _read(x):\n if x: _zip()\ndef other(): 0"),
    ]
    leads = Callers(sources, parsed, lambda name: {name}).leads([Lead(Symbol("p.io", ("_zip",)))])
    assert [(str(each.symbol), each.is_certain) for each in leads] == [
        ("p.io._zip", True),
        ("p.io._read", False),
        ("p.read", False),
    ]


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "é", "'ü'"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}.x", "{}({})", "{}[{}]", "({}\n.y)", "[{}, {}]"]),
        inner,
        inner,
    ),
    max_leaves=8,
)


@given(EXPRESSIONS)
def test_marking_names_each_object_and_changes_nothing_else(text):
    tree = ast.parse(text)
    objects = {span_of(n.value): n.value for n in ast.walk(tree) if isinstance(n, ast.Attribute)}
    marked, positions = mark(text, list(objects))
    named = [node for node in ast.walk(ast.parse(marked)) if isinstance(node, ast.NamedExpr)]
    by_place = {(n.target.lineno - 1, n.target.col_offset): n.value for n in named}

    def plain(node):
        return re.sub(r"_envdoctor_\d+_ := |[()]", "", ast.unparse(node))

    assert plain(ast.parse(marked)) == plain(tree)
    for span, node in objects.items():
        assert plain(by_place[positions[span]]) == plain(node)
