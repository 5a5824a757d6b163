"""Lock files: the version of every package, and where it came from."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs

from envdoctor.base.urls import as_url, located, same_place
from envdoctor.collect.project import pipfile
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.formats import (
    LOCK_SIZE_LIMIT,
    direct_url,
    file_text,
    folder_of,
    is_pypi,
    of_type,
    parse_yaml,
    read_toml,
    repository_url,
    table,
    tables,
    text,
    texts,
)
from envdoctor.collect.project.lock_choice import pixi_lines
from envdoctor.collect.project.places import pixi_targets
from envdoctor.model.packages import canonical
from envdoctor.model.sources import PackageIndex, Source

_Locked = tuple[str, str, Source | None]  # name, version, and source unless that is PyPI


def read_lock(declared: Declared, path: str) -> None:
    """After the project's own file, whose word on a source holds: the lock may be out of date."""
    readers = {"uv": _uv, "poetry": _poetry, "pipenv": _pipenv, "pixi": _pixi}
    stated = {source.name for source in declared.sources}
    for name, version, source in readers[declared.manager](declared, path):
        if version:
            declared.locked.setdefault(name, []).append(version)
        if source and name not in stated:
            declared.sources.append(source)
        elif source and source.url:
            declared.sources = [_at_commit(each, source) for each in declared.sources]


def read_pylock(declared: Declared, path: str) -> None:
    """PEP 751. Its packages are the requirements."""
    data, folder = read_toml(path, LOCK_SIZE_LIMIT), folder_of(path)
    declared.limit_python(text(data, "requires-python"))
    for package in tables(data, "packages"):
        name, marker = canonical(text(package, "name")), text(package, "marker")
        in_group = re.search(r"""['"]([\w.-]+)['"] in (extras|dependency_groups)""", marker)
        into = None
        if in_group:
            lists = declared.extras if in_group[2] == "extras" else declared.groups
            into, marker = lists.setdefault(canonical(in_group[1]), []), ""
        origin = next((table(package, k) for k in ("directory", "archive") if k in package), {})
        if vcs := table(package, "vcs"):
            origin = vcs | {text(vcs, "type"): vcs.get("url", vcs.get("path", ""))}
            origin["rev"] = text(vcs, "commit-id")
        url = direct_url(origin, folder)
        index = None if url else _index_of_files(package, folder)
        if url or index:
            editable = bool(origin.get("editable"))
            declared.sources.append(Source(name, path, url, editable, index, marker))
        line = f"{name}=={text(package, 'version')}" if "version" in package and not url else name
        declared.add(f"{line} ; {marker}" if marker else line, path, into)
    declared.default_groups += map(canonical, texts(data, "default-groups"))


def _index_of_files(package: dict[str, Any], folder: str) -> PackageIndex | None:
    if url := text(package, "index"):
        return None if is_pypi(url) else PackageIndex(url)
    files = []
    for entry in [*tables(package, "wheels"), *filter(None, [table(package, "sdist")])]:
        digest = text(table(entry, "hashes"), "sha256")
        files.append(f"{direct_url(entry, folder)}#sha256={digest}".removesuffix("#sha256="))
    if not files or all(map(is_pypi, files)):
        return None
    return PackageIndex(files[0].partition("#")[0], flat=True, files=tuple(files))


def _at_commit(stated: Source, locked: Source) -> Source:
    """A branch is where the lock says. A login in the project's own address stays."""

    def split(url: str | None) -> tuple[str, str]:
        found = re.fullmatch(r"(git\+\w+://[^/]*/[^@#]*)(?:@([^#]*))?(?:#.*)?", url or "")
        return (found[1], found[2] or "") if found else ("", "")

    (repository, revision), (same, commit) = split(stated.url), split(locked.url)
    is_same = same_place(repository.removesuffix(".git"), same.removesuffix(".git"))
    names_commit = re.fullmatch(r"[0-9a-f]{7,40}", revision)
    if stated.name != locked.name or not (commit and is_same) or names_commit:
        return stated
    _, hash_sign, fragment = str(stated.url).partition("#")
    return replace(stated, url=f"{repository}@{commit}{hash_sign}{fragment}")


def _declared_index(declared: Declared, url: str) -> PackageIndex:
    """A lock has neither the name nor the login that the project gives an index."""
    options = declared.options
    written = next((each for each in options.names if same_place(each, url)), url)
    is_flat = any(same_place(each, url) for each in (*options.flat, *options.find_links))
    return PackageIndex(written, options.names.get(written, ""), is_flat)


def _git_url(address: str) -> str:
    """uv and pixi write `URL?subdirectory=DIR&branch=NAME#COMMIT`."""
    rest, _, commit = address.partition("#")
    repository, _, query = rest.partition("?")
    url = repository_url("git", repository, commit, "")
    inside = parse_qs(query).get("subdirectory")
    return f"{url}#subdirectory={inside[0]}" if inside else url


def _uv(declared: Declared, path: str) -> Iterator[_Locked]:
    folder = folder_of(path)
    packages = tables(read_toml(path, LOCK_SIZE_LIMIT), "package")
    names = [text(package, "name") for package in packages]
    for name, package in zip(names, packages, strict=True):
        origin, version = table(package, "source"), text(package, "version")
        forks = texts(package, "resolution-markers") if names.count(name) > 1 else []
        source = Source(name, path, marker=" or ".join(f"({each})" for each in forks))
        if registry := text(origin, "registry"):
            index = _declared_index(declared, located(registry, folder))
            # Once the project has another default index, uv locks again.
            places = (*declared.options.places, *declared.options.names)
            if declared.options.index_url and not any(same_place(index.url, p) for p in places):
                continue
            yield name, version, None if is_pypi(registry) else replace(source, index=index)
        elif "git" in origin:
            yield name, "", replace(source, url=_git_url(text(origin, "git")))
        else:
            place = text(origin, "editable") or text(origin, "directory") or text(origin, "virtual")
            url = direct_url({"path": place} if place else origin, folder)
            yield name, "", replace(source, url=url, editable="editable" in origin)


def _poetry(declared: Declared, path: str) -> Iterator[_Locked]:
    for package in tables(read_toml(path, LOCK_SIZE_LIMIT), "package"):
        name, origin = canonical(text(package, "name")), table(package, "source")
        marker = package.get("markers") if isinstance(package.get("markers"), str) else ""
        source = Source(name, path, marker=str(marker) if "extra" not in str(marker) else "")
        version, kind = text(package, "version"), text(origin, "type")
        if not origin:
            yield name, version, None
        elif kind == "legacy":
            index = _declared_index(declared, text(origin, "url"))
            yield name, version, replace(source, index=index)
        else:
            if kind == "git":
                origin |= {"git": origin.get("url"), "rev": origin.get("resolved_reference", "")}
            editable = kind == "directory" and bool(package.get("develop"))
            url = direct_url(origin, folder_of(path))
            yield name, "", replace(source, url=url, editable=editable)


def _pipenv(declared: Declared, path: str) -> Iterator[_Locked]:
    data = of_type(json.loads(file_text(path, LOCK_SIZE_LIMIT)), dict, "a lock")
    indexes = pipfile.read_indexes(tables(table(data, "_meta"), "sources"))
    for section in (key for key in data if key != "_meta"):
        for name in table(data, section):
            entry = table(data, section, name)
            source = pipfile.source_of(name, entry, indexes, path, "")
            yield canonical(name), text(entry, "version").lstrip("="), source


def _pixi(declared: Declared, path: str) -> Iterator[_Locked]:
    """Only what is needed is picked out: a YAML parser takes seconds over the whole."""
    lock = pixi_lines(file_text(path, LOCK_SIZE_LIMIT))
    subdir = pixi_targets()[-1]
    # Before its format 6, an entry starts with `kind`, and has its address in `url` or `path`.
    files = rf"(?m)^(?:- conda|  url): \S+/(?:noarch|{subdir})/([^/\s]+)-([^/\s-]+)-[^/\s-]+$"
    for name, version in re.findall(files, lock):
        declared.locked_conda.setdefault(name, set()).add(version)
    entries = re.findall(r"(?m)^- (?:pypi: .*|kind: pypi)\n(?:  .*\n)*", lock)
    for package in parse_yaml("".join(entries)) or ():
        name = canonical(text(package, "name"))
        place = text(package, "pypi") or text(package, "url") or text(package, "path")
        if place.startswith("git+"):
            yield name, "", Source(name, path, _git_url(place))
        elif "://" in place:
            yield name, text(package, "version"), None
        else:
            yield name, "", Source(name, path, as_url(located(place, folder_of(path))))
