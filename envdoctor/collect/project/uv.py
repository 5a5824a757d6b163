"""uv's tables: the sources of single packages, workspaces, and its files of settings."""

import glob
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from envdoctor.base.folders import parents, xdg_folder
from envdoctor.base.urls import as_url, located
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.formats import (
    direct_url,
    folder_of,
    of_type,
    pinned_python,
    read_toml,
    table,
    tables,
    text,
    texts,
)
from envdoctor.collect.project.places import truth, uv_workspace
from envdoctor.collect.project.setuptools_files import project_name
from envdoctor.model.packages import canonical
from envdoctor.model.sources import PackageIndex, Source, Strategy

_Settings = tuple[dict[str, Any], str]  # with the file that holds them


def read_project(declared: Declared, tool: dict[str, Any], path: str) -> None:
    """`tool` is the [tool.uv] of the pyproject.toml at `path`."""
    folder = folder_of(path)
    root = uv_workspace(folder) or folder
    signs = (os.path.join(root, name) for name in ("uv.lock", "uv.toml"))
    if not (tool or root != folder or any(map(os.path.isfile, signs))):
        return
    declared.manager, declared.manager_folder = "uv", root
    declared.usual_python = pinned_python(root)
    own, shared = (tool, path), _tool_table(root)
    members = {project_name(each): each for each in _members(shared[0], root)}
    _read_sources(declared, own, shared, members)
    if root != folder:
        _read_sources(declared, shared, shared, members)
    for name, member in members.items():
        if member not in (folder, root):
            _read_sources(declared, _tool_table(member), shared, members)
        if name and member != folder:
            declared.sources.append(Source(name, shared[1], as_url(member), editable=True))
    _read_limits(declared, *shared)
    _read_indexes(declared, *(_settings_in(root) or shared))
    for line in texts(tool, "dev-dependencies"):
        declared.add(line, path, declared.groups.setdefault("dev", []))
    if tool.get("default-groups") == "all":
        declared.default_groups = list(declared.groups)
    else:
        chosen = texts(tool, "default-groups") if "default-groups" in tool else ["dev"]
        declared.default_groups = list(map(canonical, chosen))


def read_script(declared: Declared, tool: dict[str, Any], path: str) -> None:
    if tool:
        declared.manager = "uv"
        _read_sources(declared, (tool, path), (tool, path), {})
        _read_limits(declared, tool, path)
        _read_indexes(declared, tool, path)


def read_settings_file(declared: Declared, path: str) -> None:
    """A uv.toml in a project that has no pyproject.toml."""
    if declared.manager == "pip" and not declared.options.places:
        declared.manager = "uv"
        _read_indexes(declared, read_toml(path), path)
    declared.manager_folder = declared.manager_folder or folder_of(path)


def settings_files(folder: str, environ: Mapping[str, str]) -> list[_Settings]:
    """Those that uv reads when it runs in `folder`, the one that wins first."""
    if chosen := environ.get("UV_CONFIG_FILE"):
        return [(read_toml(path := located(chosen, folder)), path)]
    if truth(environ.get("UV_NO_CONFIG")):
        return []
    nearest = next((p for p in parents(folder) if os.path.isfile(f"{p}/pyproject.toml")), None)
    start = (uv_workspace(nearest) or nearest) if nearest else folder
    project = next(filter(None, map(_settings_in, parents(start))), None)
    if sys.platform == "win32":
        user = os.path.join(environ.get("APPDATA", ""), "uv")
        shared = [os.path.join(environ.get("PROGRAMDATA", ""), "uv")]
    else:
        user = os.path.join(xdg_folder("CONFIG", environ), "uv")
        folders = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
        shared = [*(os.path.join(each, "uv") for each in folders), "/etc/uv"]
    system = next(filter(None, map(_settings_in, shared)), None)
    return list(filter(None, [project, _settings_in(user), system]))


def indexes_in(settings: dict[str, Any], path: str) -> Iterator[tuple[PackageIndex, bool, bool]]:
    """Each index, whether it is the default one, and whether it serves only those who name it."""
    for entry in tables(settings, "index"):
        url = located(text(entry, "url"), folder_of(path))
        index = PackageIndex(url, text(entry, "name"), flat=entry.get("format") == "flat")
        yield index, bool(entry.get("default")), bool(entry.get("explicit"))


def _settings_in(folder: str) -> _Settings | None:
    if os.path.isfile(path := os.path.join(folder, "uv.toml")):
        return read_toml(path), path
    tool, path = _tool_table(folder)
    return (tool, path) if tool else None


def _tool_table(folder: str) -> _Settings:
    path = os.path.join(folder, "pyproject.toml")
    return table(read_toml(path), "tool", "uv") if os.path.isfile(path) else {}, path


def _members(tool: dict[str, Any], root: str) -> list[str]:
    if "workspace" not in tool:
        return []

    def matching(key: str) -> set[str]:
        patterns = texts(table(tool, "workspace"), key)
        paths = (path for each in patterns for path in glob.glob(each, root_dir=root))
        return {os.path.normpath(os.path.join(root, path)) for path in paths}

    found = sorted(matching("members") - matching("exclude"))
    return [root, *(each for each in found if os.path.isfile(f"{each}/pyproject.toml"))]


def _read_sources(
    declared: Declared, own: _Settings, shared: _Settings, members: Mapping[str, str]
) -> None:
    tool, path = own
    indexes: dict[str | None, PackageIndex] = {
        index.name: index for each in (shared, own) for index, _, _ in indexes_in(*each)
    }
    for written, value in table(tool, "sources").items():
        name = canonical(written)
        for entry in value if isinstance(value, list) else [value]:
            entry = of_type(entry, dict, f"the source of {written}")
            url = direct_url(entry, folder_of(path))
            index = indexes.get(text(entry, "index") or None)
            editable = bool(entry.get("editable", bool(entry.get("workspace"))))
            if entry.get("workspace") and name in members:
                url = as_url(members[name])
            if not (url or index):
                raise ValueError(f"[tool.uv.sources] names no known place for {written}")
            extra = canonical(text(entry, "extra") or text(entry, "group"))
            declared.sources.append(
                Source(name, path, url, editable, index, text(entry, "marker"), extra)
            )


def _read_limits(declared: Declared, tool: dict[str, Any], path: str) -> None:
    for line in texts(tool, "constraint-dependencies"):
        declared.add(line, path, declared.constraints)
    for line in of_type(tool.get("override-dependencies", []), list, "`override-dependencies`"):
        if isinstance(line, str):  # a table holds for one dependant, and is left to uv
            declared.add(line, path, declared.overrides)


def _read_indexes(declared: Declared, settings: dict[str, Any], path: str) -> None:
    options, folder = declared.options, folder_of(path)
    settings = settings | table(settings, "pip")
    for index, is_default, is_explicit in indexes_in(settings, path):
        options.names[index.url] = index.name
        if index.flat:
            options.flat.append(index.url)
        if is_default and not is_explicit:
            options.index_url = options.index_url or index.url
        elif not is_explicit:
            options.extra_index_urls.append(index.url)
    if url := text(settings, "index-url"):
        options.index_url = options.index_url or located(url, folder)
    options.extra_index_urls += [located(u, folder) for u in texts(settings, "extra-index-url")]
    options.find_links += [located(link, folder) for link in texts(settings, "find-links")]
    options.no_index |= bool(settings.get("no-index"))
    options.exclude_newer = str(settings.get("exclude-newer") or "") or None
    if settings.get("index-strategy") in get_args(Strategy):
        options.strategy = settings["index-strategy"]
