"""Who defines a class or a function, and who mentions a word: by reading, with nothing imported."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from envdoctor.base.files import read_text
from envdoctor.base.immutable import immutable
from envdoctor.base.python_source import parse_python
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.model.installed import Packages
from envdoctor.model.packages import Distribution

_SOURCES = (".py", ".pyi", ".pyx", ".pxd")
_NOT_IN_USE = re.compile(r"(?:^|/)(?:tests?|examples?|_?vendor(?:ed)?)/")
_BUDGET = 400 << 20  # bytes of source that one explanation may read
_MOST_ANCESTORS = 12


@immutable
class Definition:
    owner: Distribution
    file: str
    line: int


class InstalledCode:
    def __init__(self, inventory: Inventory, packages: Packages) -> None:
        self._inventory, self._packages, self._left = inventory, packages, _BUDGET

    def search(self, owner: Distribution, word: str, pattern: str) -> Iterator[Definition]:
        """Its sources in which `pattern` matches. `word` is literal text that any match holds."""
        installed = self._inventory.get(owner.name)
        for name in installed.files if installed else ():
            if installed and name.endswith(_SOURCES) and not _NOT_IN_USE.search(name):
                if self._left < 0:
                    return
                text = read_text(installed.path(name))
                self._left -= len(text)
                if word in text and (found := re.search(pattern, text, re.M)):
                    line = text.count("\n", 0, found.end()) + 1
                    yield Definition(owner, installed.path(name), line)

    def mentions(self, owner: Distribution, word: str) -> Definition | None:
        return next(self.search(owner, word, rf"\b{re.escape(word)}\b"), None)

    def sole_user(self, provider: Distribution, word: str, pattern: str) -> Definition | None:
        """Where `pattern` matches, if it does in just one of the packages that need `provider`."""
        users = {need.user.name: need.user for need in self._packages.users_of(provider.name)}
        matches = (next(self.search(user, word, pattern), None) for user in users.values())
        found = list(filter(None, matches))
        return found[0] if len(found) == 1 else None

    def definitions(self, among: Iterable[Distribution], kind: str, name: str) -> list[Definition]:
        """Those in the first package that has any. `kind` is `class` or `def`."""
        pattern = rf"^[ \t]*(?:cdef |async )?{kind} {re.escape(name)}\b"
        found = (list(self.search(owner, f"{kind} {name}", pattern)) for owner in among)
        return next(filter(None, found), [])

    def parent(self, child: Definition, name: str) -> Distribution | None:
        """The other package from which the class `name` inherits."""
        queue = [(child.file, name)]
        for file, each in queue:
            for base in bases(file, each) if len(queue) < _MOST_ANCESTORS else ():
                root, _, rest = base.partition(".")
                origin = imports(file).get(root, "")
                owner = self._packages.owner_of_module(origin)
                if owner and owner is not child.owner:
                    return owner
                last = (rest or origin or root).rpartition(".")[2]
                if not origin:
                    queue.append((file, last))
                elif owner or origin.startswith("."):
                    queue += [
                        (d.file, last) for d in self.definitions([child.owner], "class", last)
                    ]
        return None

    def libraries(self, owner: Distribution) -> list[str]:
        installed = self._inventory.get(owner.name)
        return [installed.path(name) for name in installed.libraries] if installed else []


@lru_cache(maxsize=64)
def _nodes(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(parse_python(read_text(file))))
    except SyntaxError:
        return []


@lru_cache(maxsize=64)
def imports(file: str) -> dict[str, str]:
    """Each name that a file imports, at any depth, with the dotted name of its first import."""
    names: dict[str, str] = {}
    for node in _nodes(file):
        if isinstance(node, ast.Import):
            names = {a.asname or a.name.partition(".")[0]: a.name for a in node.names} | names
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            names = {a.asname or a.name: f"{module}.{a.name}" for a in node.names} | names
    return names


def bases(file: str, name: str) -> list[str]:
    classes = (n for n in _nodes(file) if isinstance(n, ast.ClassDef) and n.name == name)
    return [ast.unparse(base).partition("[")[0] for each in classes for base in each.bases]


def is_assigned(definition: Definition, kind: str, name: str) -> bool:
    """Whether the class `kind` gives its objects the attribute `name`."""
    classes = (n for n in _nodes(definition.file) if isinstance(n, ast.ClassDef) and n.name == kind)
    return any(
        isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Store)
        for each in classes
        for node in ast.walk(each)
    )


def class_around(file: str, line: int) -> str:
    classes = [n for n in _nodes(file) if isinstance(n, ast.ClassDef) and _holds(n, line)]
    return classes[-1].name if classes else ""


def statement_at(file: str, line: int) -> str:
    """The whole of a simple statement, of which a traceback may quote only one line."""
    found = [n for n in _nodes(file) if isinstance(n, ast.stmt) and _holds(n, line)]
    first = last = line
    if found and not hasattr(found[-1], "body"):
        first, last = found[-1].lineno, found[-1].end_lineno or line
    lines = read_text(file).split("\n")[first - 1 : last] if line else []
    return " ".join(" ".join(lines).split())


def _holds(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)
