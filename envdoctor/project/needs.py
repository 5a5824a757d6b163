"""What a project declares that it needs, in any of the usual files. `setup.py` is only read."""

import ast
import configparser
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from envdoctor.base import toml
from envdoctor.collect.files import list_folder, read_text
from envdoctor.collect.metadata import parse_headers
from envdoctor.collect.project.declared import (
    SIZE_LIMIT,
    parse_requirement,
    read_declared,
    split_conda,
)
from envdoctor.errors import DoctorError
from envdoctor.model.finding import Evidence
from envdoctor.model.packages import canonical
from envdoctor.model.project import Need
from envdoctor.project.source import parse
from envdoctor.text import shorten

_MAIN_FILE = re.compile(
    r"requirements\.txt|pyproject\.toml|environment\.ya?ml|requirements/(base|main|default)\.txt"
)
_OTHER_FILE = re.compile(r"[\w.-]*requirements[\w./-]*\.(txt|in)")
_EXTRA = re.compile(r"\bextra\s*==")


@dataclass
class Declarations:
    name: str = ""
    version: str = ""
    is_packaged: bool = False
    needs: list[Need] = field(default_factory=list)
    unread: list[Evidence] = field(default_factory=list)

    def add(self, texts: Iterable[object], path: str, optional: bool, cell: int = 0) -> None:
        """What is no requirement, such as a path or a variable, is passed over."""
        source = "" if cell else read_text(path, SIZE_LIMIT)
        lines = _first_lines(source)
        for text in texts:
            try:
                wanted = parse_requirement(text.partition(" #")[0] if isinstance(text, str) else "")
            except DoctorError:
                continue
            name = canonical(wanted.name)
            where = f":cell {cell}" if cell else f":{lines[name]}" if name in lines else ""
            extra = bool(_EXTRA.search(str(wanted.marker)))
            self.needs.append(Need(name, str(wanted), path + where, optional or extra))


def read_declarations(folder: str) -> Declarations:
    found = Declarations()
    names = list_folder(folder)
    names += [f"requirements/{name}" for name in list_folder(os.path.join(folder, "requirements"))]
    readers = {"setup.py": _setup_py, "setup.cfg": _setup_cfg, "pkg-info": _published}
    for name in sorted(names, key=lambda name: not _MAIN_FILE.fullmatch(name.lower())):
        path, lower = os.path.join(folder, name), name.lower()
        try:
            if lower in readers:
                readers[lower](found, path)
            elif _MAIN_FILE.fullmatch(lower) or _OTHER_FILE.fullmatch(lower):
                _listed(found, path, optional=not _MAIN_FILE.fullmatch(lower))
            if lower == "pyproject.toml":
                _pyproject(found, path)
        except (DoctorError, ValueError, SyntaxError, configparser.Error) as error:
            found.unread.append(Evidence(shorten(str(error)), path))
    return found


def _first_lines(source: str) -> dict[str, int]:
    """The line on which each name first stands as a requirement would."""
    lines: dict[str, int] = {}
    for number, line in enumerate(source.split("\n"), 1):
        for word in re.findall(r"""(?:^[\s-]*|["']|Dist: )([A-Za-z0-9][\w.-]*)""", line[:2000]):
            lines.setdefault(canonical(word), number)
    return lines


def _listed(found: Declarations, path: str, optional: bool) -> None:
    declared = read_declared([path])
    by_file: dict[str, list[str]] = {}
    for each in declared.requirements:
        by_file.setdefault(declared.origins[canonical(each.name)], []).append(str(each))
    for file, texts in by_file.items():
        found.add(texts, file, optional)
    # conda's names are not always the index's, so they only show what is not the project's own.
    found.add(
        (f"{name} ; extra == 'conda'" for name, _ in map(split_conda, declared.conda)), path, True
    )
    if path.endswith(".toml"):
        found.name = found.name or canonical(declared.name)


def _pyproject(found: Declarations, path: str) -> None:
    data = toml.loads(read_text(path, SIZE_LIMIT))
    poetry = _table(data, "tool", "poetry")
    found.is_packaged |= "build-system" in data or bool(poetry)
    groups = [_table(data, "project", "optional-dependencies"), _table(data, "dependency-groups")]
    found.add(_strings([list(each.values()) for each in groups]), path, optional=True)
    tables = [_table(poetry, "dependencies"), _table(poetry, "dev-dependencies")]
    tables += [_table(poetry, "group", name, "dependencies") for name in _table(poetry, "group")]
    found.add((name for each in tables for name in each if name != "python"), path, optional=True)


def _table(data: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from (text for each in value for text in _strings(each))


def _published(found: Declarations, path: str) -> None:
    headers = parse_headers(read_text(path, SIZE_LIMIT))
    found.name, found.is_packaged = canonical(headers.get("name", [""])[0]), True
    found.version = headers.get("version", [""])[0]
    found.add(headers.get("requires-dist", ()), path, optional=False)


def _setup_cfg(found: Declarations, path: str) -> None:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    config.read_string(read_text(path, SIZE_LIMIT))
    found.add(config.get("options", "install_requires", fallback="").splitlines(), path, False)
    others = [config.get("options", "tests_require", fallback="")]
    if config.has_section(extras := "options.extras_require"):
        others += config[extras].values()
    found.add("\n".join(others).splitlines(), path, optional=True)


def _setup_py(found: Declarations, path: str) -> None:
    found.is_packaged = True
    tree = parse(read_text(path, SIZE_LIMIT))
    values: dict[str, ast.expr] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            values.setdefault(node.targets[0].id, node.value)
        elif (
            isinstance(node, ast.keyword)
            and node.arg
            and node.arg.endswith(("require", "requires"))
        ):
            values[f"{node.arg}="] = node.value
    for key in ("install_requires=", "extras_require=", "tests_require="):
        if key in values:
            found.add(_literals(values[key], values), path, optional=key != "install_requires=")


def _literals(start: ast.expr, values: dict[str, ast.expr]) -> Iterator[str]:
    """The strings of a literal, also through variables and `+`. A call's result is not known."""
    nodes, seen = [start], set[str]()
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from node.value.splitlines()
        elif isinstance(node, ast.List | ast.Tuple | ast.Set):
            nodes += node.elts
        elif isinstance(node, ast.Dict):
            nodes += node.values
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            nodes += [node.left, node.right]
        elif isinstance(node, ast.Name) and node.id in values.keys() - seen:
            seen.add(node.id)
            nodes.append(values[node.id])
