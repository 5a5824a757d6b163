"""setup.py, setup.cfg, PKG-INFO, and the name that a folder builds. `setup.py` is never run."""

import ast
import configparser
import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement

from envdoctor.base.errors import DoctorError
from envdoctor.base.files import list_folder, read_text
from envdoctor.base.python_source import parse_python
from envdoctor.collect.packages.metadata import parse_headers
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.formats import SIZE_LIMIT, file_text, folder_of
from envdoctor.collect.project.manifests import toml_or_empty, value
from envdoctor.model.packages import canonical

_EXTRA = re.compile(r"\bextra\s*==")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_LISTS = ("install_requires", "extras_require", "tests_require")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_IN_PYPROJECT = (
    ("project", "name"),
    ("tool", "poetry", "name"),
    ("tool", "flit", "metadata", "dist-name"),
    ("tool", "flit", "metadata", "module"),
)
_IN_SETUP_PY = re.compile(r"""\bsetup\((?:[^()]|\([^()]*\))*?\bname *= *["']([\w.-]+)["']""")


def read_setup_py(declared: Declared, path: str) -> None:
    declared.is_packaged = True
    values = _assignments(path)
    for key in _LISTS:
        if f"{key}=" in values:
            into = None if key == "install_requires" else declared.extras.setdefault(key, [])
            _add(declared, _literals(values[f"{key}="], values), path, into)
    with contextlib.suppress(KeyError, ValueError):  # it may be absent, or computed
        [limit] = _literals(values["python_requires="], values)
        declared.limit_python(limit)


def read_setup_cfg(declared: Declared, path: str) -> None:
    def add(written: str, into: list[Requirement] | None) -> None:
        for line in _listed(written, folder_of(path)):
            with declared.reading(path, blocks=False):
                declared.add(line, path, into)

    sections = {name: dict(section) for name, section in _config(path).items()}
    options = {key.replace("-", "_"): text for key, text in sections.get("options", {}).items()}
    add(options.get("install_requires", ""), None)
    with declared.reading(path, blocks=False):
        declared.limit_python(_COMMENT.sub("", options.get("python_requires", "")))
    extras = {"tests_require": options.get("tests_require", "")}
    for name, written in (extras | sections.get("options.extras_require", {})).items():
        add(written, declared.extras.setdefault(name, []))


def _listed(written: str, folder: str) -> list[str]:
    """A list in setup.cfg: in lines, on one line with `;` between, or in the files it names."""
    if written.startswith("file:"):
        paths = (os.path.join(folder, each.strip()) for each in written[len("file:") :].split(","))
        written = "".join(f"{read_text(each, SIZE_LIMIT)}\n" for each in paths)
    # setuptools splits one line at a marker's `;` too, and then fails.
    lines = written.split("\n" if "\n" in written or re.search("[\"']", written) else ";")
    lines = [_COMMENT.sub("", line).strip() for line in lines]
    return [line for line in lines if line and "%(" not in line]  # that repeats another list


def read_pkg_info(declared: Declared, path: str) -> None:
    headers = parse_headers(file_text(path))
    declared.project_name, declared.is_packaged = headers.name, True
    declared.version = headers.version
    with contextlib.suppress(ValueError):
        declared.limit_python(headers.requires_python)
    for line in headers.requires:
        into = declared.extras.setdefault("", []) if _EXTRA.search(line) else None
        _add(declared, [line], path, into)


def is_buildable(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in _BUILD_FILES)


def project_name(folder: str) -> str:
    """The canonical name of the project in `folder`; empty where only building it would tell."""
    names = (name for name in _stated_names(folder) if name and isinstance(name, str))
    return canonical(next(names, "")) if is_buildable(folder) else ""


def _stated_names(folder: str) -> Iterator[object]:
    """As its files declare it, and then as the egg-info of its last build does."""
    pyproject, script, config = (os.path.join(folder, name) for name in _BUILD_FILES)
    data = toml_or_empty(pyproject)
    yield from (value(data, *keys) for keys in _IN_PYPROJECT)
    with contextlib.suppress(ValueError):
        yield _config(config).get("metadata", "name", fallback="")
    yield from _IN_SETUP_PY.findall(read_text(script, 1 << 18))  # it may be Python 2
    with contextlib.suppress(ValueError, KeyError):
        values = _assignments(script)
        yield from _literals(values["name="], values)
    for name in (*list_folder(folder), *list_folder(os.path.join(folder, "src"))):
        if name.endswith(".egg-info"):
            yield name.removesuffix(".egg-info")


def setup_keywords(tree: ast.Module) -> list[ast.keyword]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    named = (c for c in calls if getattr(c.func, "id", getattr(c.func, "attr", "")) == "setup")
    return [keyword for call in named for keyword in call.keywords]


def _add(
    declared: Declared, lines: Iterable[str], path: str, into: list[Requirement] | None
) -> None:
    """What is no requirement, such as half of a sum of strings, is left out."""
    for line in lines:
        with contextlib.suppress(DoctorError):
            declared.add(_COMMENT.sub("", line), path, into)


def _config(path: str) -> configparser.ConfigParser:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read_string(file_text(path))
    except configparser.Error as error:
        raise ValueError(str(error)) from None
    return config


def _assignments(path: str) -> dict[str, ast.expr]:
    """Variables by their name, and arguments by theirs with `=` after it."""
    try:
        tree = parse_python(file_text(path))
    except SyntaxError as error:
        raise ValueError(f"it cannot be parsed: {error}") from None
    values: dict[str, ast.expr] = {}
    for node in (*setup_keywords(tree), *ast.walk(tree)):  # an Extension has a `name` too
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            values.setdefault(node.targets[0].id, node.value)
        elif isinstance(node, ast.keyword) and node.arg:
            values.setdefault(f"{node.arg}=", node.value)
        elif isinstance(node, ast.Dict):  # for setup(**arguments)
            for key, item in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and key.value in _LISTS:
                    values.setdefault(f"{key.value!s}=", item)
    return values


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
