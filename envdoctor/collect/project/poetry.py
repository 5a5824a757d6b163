"""Poetry's tables, as standard requirements and their sources."""

import re
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envdoctor.collect.project.declared import Declared, with_extras
from envdoctor.collect.project.formats import (
    direct_url,
    folder_of,
    of_type,
    table,
    tables,
    text,
    texts,
)
from envdoctor.model.packages import canonical
from envdoctor.model.sources import PackageIndex, Source

_CLAUSE = re.compile(r"(\^|[~<>=!]=?|)\s*v?(\d[\w.*+!-]*)")
_PYTHONS = [f"2.{minor}" for minor in range(8)] + [f"3.{minor}" for minor in range(30)]
PUBLIC = PackageIndex("")  # PyPI, for which the machine's own settings may name a mirror


def read_project(declared: Declared, tool: dict[str, Any], path: str, has_standard: bool) -> None:
    """Beside the standard list of dependencies, Poetry's own table only gives their sources."""
    declared.manager, declared.manager_folder = "poetry", folder_of(path)
    reader = _Dependencies(declared, _read_sources(declared, tables(tool, "source")), path)
    main = dict(table(tool, "dependencies"))
    declared.limit_python(python_specifier(str(main.pop("python", ""))))
    optional: list[Requirement] = []
    for name, value in main.items():
        entries = value if isinstance(value, list) else [value]
        is_optional = any(isinstance(entry, dict) and entry.get("optional") for entry in entries)
        reader.add(name, value, [] if has_standard else optional if is_optional else None)
    for extra in (extras := table(tool, "extras")):
        names = set(map(canonical, texts(extras, extra)))
        declared.extras[canonical(extra)] = [r for r in optional if canonical(r.name) in names]

    groups = {name: table(tool, "group", name) for name in table(tool, "group")}
    for name, value in table(tool, "dev-dependencies").items():
        reader.add(name, value, declared.groups.setdefault("dev", []))
    for group, details in groups.items():
        for name, value in table(details, "dependencies").items():
            reader.add(name, value, declared.groups.setdefault(canonical(group), []))
    left_out = {canonical(name) for name, details in groups.items() if details.get("optional")}
    declared.default_groups = [name for name in declared.groups if name not in left_out]


def alternatives(constraint: str) -> list[str]:
    """`^1.2 || 3.0` as `>=1.2,<2` and `==3.0`."""
    return [_specifier(each) for each in re.split(r"\|+", constraint)]


def _specifier(constraint: str) -> str:
    if _CLAUSE.sub("", constraint).strip(" ,*"):
        raise ValueError(f"`{constraint.strip()}` is not a constraint on versions")
    clauses = []
    for operator, version in _CLAUSE.findall(constraint):
        numbers = [int(part) for part in re.findall(r"(?:^|\.)(\d+)", version)[:3]]
        if operator == "^":
            place = next((i for i, number in enumerate(numbers) if number), len(numbers) - 1)
        elif operator == "~":
            place = min(1, len(numbers) - 1)
        else:
            exact = operator in ("", "=", "==", "!=")
            operator = "==" if operator in ("", "=") else operator
            clauses.append(operator + (version if exact else version.rstrip(".*")))
            continue
        limit = ".".join(map(str, [*numbers[:place], numbers[place] + 1]))
        clauses += [f">={version.rstrip('.*')}", f"<{limit}"]
    return ",".join(clauses)


def python_specifier(constraint: str) -> str:
    """A specifier has no `or`, but Python has few series to rule out."""
    choices = alternatives(constraint)
    if len(choices) == 1:
        return choices[0]
    allowed = list(map(SpecifierSet, choices))

    def is_allowed(series: str) -> bool:
        return any(f"{series}.{patch}" in each for each in allowed for patch in range(30))

    fitting = [number for number, series in enumerate(_PYTHONS) if is_allowed(series)]
    if not fitting:
        raise ValueError(f"no Python is {constraint}")
    gaps = [f"!={series}.*" for series in _PYTHONS[fitting[0] :] if not is_allowed(series)]
    return ",".join([f">={_PYTHONS[fitting[0]]}", *gaps])


def _read_sources(declared: Declared, entries: list[dict[str, Any]]) -> dict[str, PackageIndex]:
    """Poetry takes the best of its primary sources, and only failing that a supplemental one."""
    indexes: dict[str, PackageIndex] = {}
    ranks: dict[str, list[str]] = {"default": [], "primary": [], "supplemental": [], "explicit": []}
    for entry in entries:
        name, url = text(entry, "name"), text(entry, "url")
        old = "default" if entry.get("default") else "secondary" if entry.get("secondary") else ""
        rank = text(entry, "priority").lower() or old or "primary"
        rank = rank.replace("secondary", "supplemental")
        if rank not in ranks or not (url or name.lower() == "pypi"):
            raise ValueError(f"the source {name} needs a `url`, and a `priority` that Poetry knows")
        indexes[name.lower()] = PackageIndex(url, name) if url else PUBLIC
        declared.options.names[url] = name
        ranks[rank].append(url)
    primary = ranks["default"] + ranks["primary"]
    if not primary and "pypi" not in indexes:
        primary = [PUBLIC.url]
    searched, options = primary + ranks["supplemental"], declared.options
    if any(searched):
        options.extra_index_urls, options.index_url = searched[:-1], searched[-1]
        options.strategy = "unsafe-first-match" if ranks["supplemental"] else "unsafe-best-match"
    return {"pypi": PUBLIC} | indexes


class _Dependencies:
    def __init__(self, declared: Declared, indexes: dict[str, PackageIndex], path: str) -> None:
        self._declared, self._indexes, self._path = declared, indexes, path

    def add(self, name: str, value: Any, into: list[Requirement] | None) -> None:
        for entry in value if isinstance(value, list) else [value]:
            with self._declared.reading(self._path):
                entry = {"version": entry} if isinstance(entry, str) else entry
                self._add(name, of_type(entry, dict, f"the entry of {name}"), into)

    def _add(self, name: str, entry: dict[str, Any], into: list[Requirement] | None) -> None:
        declared, path, marker = self._declared, self._path, marker_of(entry)
        url, index = direct_url(entry, folder_of(path)), None
        if source := text(entry, "source"):
            if source.lower() not in self._indexes:
                raise ValueError(f"{name} names the source {source}, which is not declared")
            index = self._indexes[source.lower()]
        if url or index:
            editable = bool(entry.get("develop")) and "path" in entry
            declared.sources.append(Source(canonical(name), path, url, editable, index, marker))
        choices = [""] if url else alternatives(text(entry, "version"))
        if len(choices) > 1:
            declared.alternatives[canonical(name)] = tuple(choices)
        line = with_extras(name, entry.get("extras")) + (choices[0] if len(choices) == 1 else "")
        declared.add(f"{line} ; {marker}" if marker else line, path, into)


def marker_of(entry: dict[str, Any]) -> str:
    def python_marker(specifier: str) -> str:
        clauses = re.findall(r"([<>=!~]+)([^,]+)", specifier)
        return " and ".join(
            f"{'python_full_version' if version.count('.') > 1 else 'python_version'}"
            f" {operator} '{version}'"
            for operator, version in clauses
        )

    pythons = [python_marker(each) for each in alternatives(text(entry, "python"))]
    markers = [f"({' or '.join(pythons)})"] if all(pythons) else []
    if platform := text(entry, "platform"):
        markers.append(f"sys_platform == '{platform}'")
    if written := text(entry, "markers"):
        markers.append(f"({written})")
    return " and ".join(markers)
