"""Whether a place in a file runs here, or is kept for another version, platform or package."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

from envdoctor.base.python_source import parse_python
from envdoctor.collect.calls.outline import Function, imports_of
from envdoctor.collect.calls.questions import Question, Source, Span, chain_of, span_of

_CATCHES = re.compile(r"(Import|Attribute|Type|Name)Error|ModuleNotFound|\b(Base)?Exception\b")
# In a test: the code asks what it runs on or with. A constant in capitals is often such an answer.
_ASKS_VERSION = re.compile(
    r"(?i:version|hasattr|getattr|signature|argspec|platform|os\.name|\bdir\b|type_checking|mypy"
    r"|(\b|_)(vers?|v\d+|py\d*|python_?\d|[gl][et]_?\d\w*|old(er)?|new(er)?|legacy|compat\w*"
    r"|supports?|win(dows|32)?|darwin|mac(os)?|osx|nt|pypy|jython|major|minor)(\b|_)"
    r"|at_?least|less_than|greater|_under|[<>=]\d+\.\d|^(false|0)$)|\b_*[A-Z][A-Z0-9_]{2,}\b"
)
_KEEPS_ANSWER = re.compile(r"(?i)version|hasattr|signature|argspec|platform")
_ASKS_PRESENCE = re.compile(r"(?i)available|installed|find_spec|sys\.modules|(\b|_)ha(s|ve)_")
_ASKS_CLASS = re.compile(r"is_?sp(arse|matrix)")  # which the analyser does not understand
_OTHER_SYSTEM = re.compile(
    r"(?i)(\b|_)(win(dows|32|api)?|nt|darwin|mac(os|osx)?|osx|cygwin|java|jython|pypy|py2|python2"
    r"|legacy|compat\w*|backports?)(\b|_)"
)
_LEAVES = (ast.Return, ast.Continue, ast.Break)
_Scope = Function | ast.Lambda


class ParsedFile:
    """Raises SyntaxError. `is_present` tells whether a module that the file imports is there."""

    def __init__(self, source: Source, is_present: Callable[[str], bool]) -> None:
        self.source, self._is_present = source, is_present
        self.tree = parse_python(source.text)

    def named(self, name: str) -> list[ast.expr | ast.alias]:
        """The nodes that load or import this name, or import from a module of this name."""
        return self._by_name.get(name, [])

    @cached_property
    def _by_name(self) -> dict[str, list[ast.expr | ast.alias]]:
        nodes: dict[str, list[ast.expr | ast.alias]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Name | ast.Attribute) and type(node.ctx) is ast.Load:
                nodes[node.id if isinstance(node, ast.Name) else node.attr].append(node)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias, imported, _, _ in imports_of(node, self.source):
                    for part in set(imported.dotted.split(".")):
                        nodes[part].append(alias)
        return nodes

    def way_to(self, span: Span) -> list[ast.AST]:
        """The nodes from the module down to the one at `span`."""
        way: list[ast.AST] = [self.tree]
        while inner := next((n for n in _children(way[-1]) if _holds(n, span)), None):
            way.append(inner)
            if isinstance(inner, ast.expr | ast.alias | Function) and span_of(inner) == span:
                break
        return way

    def is_guarded(self, way: list[ast.AST], ignoring: ast.AST | None = None) -> bool:
        is_inside_function = False  # of the node at hand, whose `try` then does not cover it
        for node, child in reversed(list(pairwise(way))):
            block = _block_of(node, child)
            if any(self._leaves_early(each) for each in block[: block.index(child)]):
                return True
            if node is not ignoring and self._shields(node, child, is_inside_function):
                return True
            is_inside_function |= isinstance(node, _Scope)
        return False

    def means(self, way: list[ast.AST], question: Question) -> bool:
        """Whether the name that starts this expression can only be the one that was imported."""
        last = way[-1]
        if not (isinstance(last, ast.expr) and chain_of(last)):
            return False
        head = chain_of(last)[0]
        for scope in reversed([node for node in way if isinstance(node, _Scope | ast.Module)]):
            if bound := set(self._bindings(scope, head)):
                return len(bound) == 1 and f"{question.dotted}.".startswith(f"{bound.pop()}.")
        return True

    def _bindings(self, scope: ast.AST, name: str) -> Iterator[str]:
        """What it is imported as, and "" for any other value but a placeholder."""
        stack = list(ast.iter_child_nodes(scope))
        while stack:
            node = stack.pop()
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (b.dotted for _, _, n, b in imports_of(node, self.source) if n == name)
            elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
                continue
            elif name in (getattr(node, "name", ""), isinstance(node, ast.arg) and node.arg) or (
                isinstance(node, ast.Name) and node.id == name and type(node.ctx) is ast.Store
            ):
                yield ""
            elif not isinstance(node, _Scope | ast.ClassDef):
                stack += ast.iter_child_nodes(node)

    def _shields(self, node: ast.AST, child: ast.AST, is_later: bool) -> bool:
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            return child is not node.test and self._is_guard(node.test)
        if isinstance(node, ast.BoolOp):
            return any(self._is_guard(v) for v in node.values[: node.values.index(child)])  # type: ignore[arg-type]
        if isinstance(node, ast.Try):
            wants_absent = not all(map(self._is_present, self.imported_in(node.body)))
            if isinstance(child, ast.ExceptHandler):
                return not wants_absent
            is_covered = child in node.body and not is_later
            handlers = (each for each in node.handlers if not _lets_through(each, child))
            return wants_absent or (is_covered and any(map(_catches, handlers)))
        if isinstance(node, ast.With) and not is_later:
            contexts = " ".join(words(item.context_expr) for item in node.items)
            return bool(_CATCHES.search(contexts) or re.search("(?i)optional|import", contexts))
        if isinstance(node, Function | ast.ClassDef):
            decorators = " ".join(map(words, node.decorator_list))
            is_gated = re.search("(?i)skip|require|xfail|version|available|overload", decorators)
            is_test = self.source.module and node.name.startswith("test")  # a project's are run
            return bool(is_gated or is_test or is_for_other_system(node.name))
        return False

    def _leaves_early(self, node: ast.AST) -> bool:
        """What follows it may be for the other case. A refusal of an absent package is not."""
        if isinstance(node, ast.Try):
            blocks = [node.body, node.orelse, *(each.body for each in node.handlers)]
            leaves = any(block and isinstance(block[-1], _LEAVES) for block in blocks)
            return leaves and any(map(_catches, node.handlers))
        if isinstance(node, ast.Assert):
            return bool(_ASKS_VERSION.search(words(node.test)))
        while isinstance(node, ast.If):
            ends = [block[-1] for block in (node.body, node.orelse) if block]
            if any(isinstance(end, _LEAVES) for end in ends) and self._is_guard(node.test):
                return True
            is_refusal = any(isinstance(end, ast.Raise) for end in ends)
            if is_refusal and re.search("(?i)version|hasattr|platform|os.name", words(node.test)):
                return True
            node = node.orelse[0] if node.orelse else node.test
        return False

    def _is_guard(self, test: ast.expr) -> bool:
        text = " ".join(word for word in words(test).split(" ") if word not in self._plain_data)
        if any(each.search(text) for each in (_ASKS_VERSION, _ASKS_PRESENCE, _ASKS_CLASS)):
            return True
        applied = {each.func for each in ast.walk(test) if isinstance(each, ast.Call) and each.args}
        for each in ast.walk(test):  # a flag of another module
            is_flag = isinstance(each, ast.Name) and each.id.lstrip("_").startswith("is_")
            if is_flag and each not in applied and ast.alias in map(type, self.named(words(each))):
                return True
        names = (getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(test))
        return any(map(self._is_flag, names))

    @cached_property
    def _plain_data(self) -> set[str]:
        """Constants in capitals that are a list, a table or a text, and so no answer to a test."""
        return {
            name
            for node in self.tree.body
            if isinstance(node, ast.Assign) and _is_data(node.value)
            for name in _assigned(node)
            if name.isupper() and "VERSION" not in name
        }

    def _is_flag(self, name: str) -> bool:
        """A variable that keeps the answer to such a test, or to a trial of an import."""
        values = map(words, self._values.get(name, ()))
        return name in self._import_flags or any(map(_KEEPS_ANSWER.search, values))

    @cached_property
    def _statements(self) -> list[ast.AST]:
        """Far fewer than all nodes."""
        found: list[ast.AST] = [self.tree]
        for node in found:
            for block in ("body", "orelse", "finalbody", "handlers", "cases"):
                found += getattr(node, block, ())
        return found

    @cached_property
    def _values(self) -> dict[str, list[ast.expr]]:
        values: dict[str, list[ast.expr]] = defaultdict(list)
        for node in self._statements:
            if isinstance(node, ast.Assign):
                for name in _assigned(node):
                    values[name].append(node.value)
        return values

    @cached_property
    def _import_flags(self) -> set[str]:
        flags: set[str] = set()
        for node in self._statements:
            if isinstance(node, ast.Try) and any(map(_catches, node.handlers)):
                present = set(filter(self._is_present, self.imported_in(node.body)))
                for each in (line for handler in node.handlers for line in handler.body):
                    if isinstance(each, ast.Assign) and isinstance(each.value, ast.Constant):
                        flags.update(set(_assigned(each)) - present)
        return flags

    def imported_in(self, block: list[ast.stmt]) -> list[str]:
        statements = (each for each in block if isinstance(each, ast.Import | ast.ImportFrom))
        return [q.dotted for each in statements for _, q, _, _ in imports_of(each, self.source)]


def is_for_other_system(name: str) -> bool:
    return bool(_OTHER_SYSTEM.search(name))


def depends_on_settings(way: list[ast.AST]) -> bool:
    """It is under a test of the object's own state, which most programs leave as it is."""
    tests = (words(node.test) for node in way if isinstance(node, ast.If | ast.IfExp))
    return any("self." in test for test in tests)


def is_conditional(way: list[ast.AST]) -> bool:
    return any(isinstance(node, ast.If | ast.IfExp | ast.For | ast.While | ast.Try) for node in way)


def qualified_name(way: list[ast.AST]) -> tuple[str, ...]:
    """The function that has to be called, after its class. Empty for what runs at import."""
    names: list[str] = []
    for node, child in pairwise([*way, way[-1]]):
        if isinstance(node, ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, Function) and (child is node or child in node.body):
            return (*names, node.name)
    return ()


def words(node: ast.AST) -> str:
    """The dotted names and the constants of an expression."""
    found = []
    for each in ast.walk(node):
        if isinstance(each, ast.Attribute | ast.Name):
            found.append(".".join(chain_of(each) or [getattr(each, "attr", "")]))
        elif isinstance(each, ast.Constant) and isinstance(each.value, str | bool):
            found.append(str(each.value)[:100].lower())
    return "0" if isinstance(node, ast.Constant) and not node.value else " ".join(found)


def _assigned(node: ast.Assign) -> Iterator[str]:
    for target in node.targets:
        for each in target.elts if isinstance(target, ast.Tuple) else [target]:
            yield from chain_of(each)[-1:]


def _is_data(value: ast.expr) -> bool:
    is_text = isinstance(value, ast.Constant) and isinstance(value.value, str)
    return is_text or isinstance(value, ast.List | ast.Dict | ast.Set)


def _catches(handler: ast.ExceptHandler) -> bool:
    return not handler.type or bool(_CATCHES.search(words(handler.type)))


def _lets_through(handler: ast.ExceptHandler, statement: ast.AST) -> bool:
    """A name that a top-level module lacks raises a plain ImportError."""
    if not (handler.type and words(handler.type) == "ModuleNotFoundError"):
        return False
    is_absolute = isinstance(statement, ast.ImportFrom) and not statement.level
    return is_absolute and "." not in getattr(statement, "module", "")


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """Before Python 3.12, each part of an f-string has the place of the whole."""
    if isinstance(node, ast.JoinedStr):
        return (each.value for each in node.values if isinstance(each, ast.FormattedValue))
    return ast.iter_child_nodes(node)


def _holds(node: ast.AST, span: Span) -> bool:
    if not isinstance(node, ast.expr | ast.stmt | ast.alias | ast.ExceptHandler):
        return any(_holds(each, span) for each in ast.iter_child_nodes(node))
    first = (getattr(node, "decorator_list", None) or [node])[0]
    start, end = (first.lineno, first.col_offset), (node.end_lineno, node.end_col_offset)
    return start <= span[:2] and span[2:] <= end


def _block_of(node: ast.AST, child: ast.AST) -> list[ast.AST]:
    blocks = (getattr(node, name, None) for name in ("body", "orelse", "finalbody"))
    return next((b for b in blocks if isinstance(b, list) and child in b), [child])
