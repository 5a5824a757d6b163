"""Reads one installed distribution: .dist-info, .egg-info or an egg."""

import csv
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from envdoctor.base.files import list_folder, read_bytes, read_text
from envdoctor.base.immutable import immutable
from envdoctor.base.text import decode
from envdoctor.base.urls import local_path
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.paths import module_name

Recorded = tuple[str, int]  # hash as `algorithm=digest`, and size; "" and -1 where not given
MODULE_ENDINGS = (".py", ".so", ".pyd")
LIBRARY = re.compile(r"\.(so(\.\d[\w.]*)?|pyd|dylib|dll)$", re.M)
# With the lines that continue it. `packaging.metadata` would add a tenth to a quick check.
_FIELD = re.compile(r"\n((?i:name|version|requires-dist|requires-python)):(.*(?:\n[ \t].*)*)")
_PLAIN_LIBRARY = re.compile(r"(^|/)lib[^/.]*\.so$")
_MOST_MODULES = 30


@immutable
class Headers:
    """What is used of METADATA or PKG-INFO."""

    name: str = ""
    version: str = ""
    requires: tuple[str, ...] = ()
    requires_python: str = ""


@dataclass(eq=False)
class Installed:
    """A distribution with its list of files, which is too long to keep in a snapshot."""

    distribution: Distribution
    files: dict[str, Recorded]  # relative to its location, with forward slashes

    @cached_property
    def libraries(self) -> list[str]:
        """Its compiled files, for any platform."""
        listed = "\n".join(self.files)  # one search is quicker than one for each name
        ends = (found.end() for found in LIBRARY.finditer(listed))
        return [listed[listed.rfind("\n", 0, end) + 1 : end] for end in ends]

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """The names of its files in each folder. "" is its location."""
        folders = defaultdict(set)
        for name in self.files:
            folder, _, file = name.rpartition("/")
            folders[folder].add(file)
        return dict(folders)

    @cached_property
    def modules(self) -> dict[str, str]:
        """Each importable module's file."""
        code = (name for name in self.files if name.endswith(MODULE_ENDINGS))
        return {module_name(name): name for name in code if not _PLAIN_LIBRARY.search(name)}

    def path(self, relative: str) -> str:
        return os.path.normpath(os.path.join(self.distribution.location, relative))


def read_installed(location: str, entry: str) -> Installed:
    path = os.path.join(location, entry)
    names = set(list_folder(path))
    stem = os.path.basename(location) if entry == "EGG-INFO" else entry
    guessed = re.match(r"(.+?)(?:-(\d[^-]*)(?:-.*)?)?$", stem.rpartition(".")[0] or stem)
    assert guessed

    def optional(name: str) -> str:
        return read_text(os.path.join(path, name)) if name in names else ""

    main = os.path.join(path, "METADATA" if entry.endswith(".dist-info") else "PKG-INFO")
    headers, unreadable = _read_headers(path if os.path.isfile(path) else main)
    files = parse_record(optional("RECORD")) or _listed_files(
        entry, optional("installed-files.txt")
    )
    origin = _origin(optional("direct_url.json"))
    editable = origin.get("editable", False)
    requires = headers.requires or tuple(_egg_requirements(optional("requires.txt")))
    distribution = Distribution(
        name=canonical(headers.name or guessed[1]),
        version=headers.version or guessed[2] or "",
        location=location,
        metadata_path=path,
        installer=optional("INSTALLER").strip()[:40],
        requested="REQUESTED" in names,
        requires=requires,
        requires_python=headers.requires_python,
        tags=wheel_tags(optional("WHEEL")),
        has_record=bool(files),
        unreadable=unreadable,
        **origin,
    )
    installed = with_files(distribution, files)
    if not installed.distribution.modules and (editable or not files):
        listed = optional("top_level.txt").split() or [distribution.name.replace("-", "_")]
        modules = [name for name in listed if editable or _exists_as_module(location, name)]
        installed.distribution = replace(installed.distribution, modules=tuple(modules))
    return installed


def with_files(distribution: Distribution, files: dict[str, Recorded]) -> Installed:
    code = [name for name in files if name.endswith(MODULE_ENDINGS) and name[0] != "."]
    described = replace(
        distribution,
        modules=() if distribution.editable else _importable_roots(code),
        file_count=len(files),
        code_bytes=max(0, sum([files[name][1] for name in code if name[-3:] == ".py"])),
    )
    return Installed(described, files)


def parse_headers(text: str) -> Headers:
    """Unvalidated, since installers take metadata that the standard forbids."""
    header_block = text.lstrip("\n").partition("\n\n")[0]
    fields: dict[str, list[str]] = {}
    for key, value in _FIELD.findall(f"\n{header_block}"):
        fields.setdefault(key.lower(), []).append(value.replace("\n", "").strip())
    return Headers(
        name=fields.get("name", [""])[0],
        version=fields.get("version", [""])[0],
        requires=tuple(filter(None, fields.get("requires-dist", ()))),
        requires_python=fields.get("requires-python", [""])[0],
    )


def wheel_tags(text: str) -> tuple[str, ...]:
    """Those in a WHEEL file."""
    return tuple(re.findall(r"(?im)^Tag:[ \t]*(\S+)", text))


def parse_record(text: str) -> dict[str, Recorded]:
    """A wheel's RECORD, without bytecode, which comes and goes."""
    files = {}
    text = text.replace("\0", "").replace(os.sep, "/")
    for line in text.replace("\n./", "\n").removeprefix("./").split("\n"):
        try:
            path, digest, size = next(csv.reader([line])) if line[0] == '"' else line.split(",")
            recorded = (digest, int(size or -1))
        except (ValueError, IndexError, csv.Error):
            continue
        if path[-4:] not in ("", ".pyc", ".pyo"):
            files[path] = recorded
    return files


def _read_headers(path: str) -> tuple[Headers, str | None]:
    name = os.path.basename(path)
    try:
        headers = parse_headers(decode(read_bytes(path, 2 << 20)))
    except OSError as error:
        return Headers(), f"{name} cannot be read: {error.strerror}"
    absent = [key for key in ("Name", "Version") if not getattr(headers, key.lower())]
    return headers, f"{name} has no {' or '.join(absent)}" if absent else None


def _listed_files(entry: str, text: str) -> dict[str, Recorded]:
    paths = (os.path.normpath(os.path.join(entry, line)) for line in text.splitlines() if line)
    return {
        path.replace(os.sep, "/"): ("", -1) for path in paths if not path.endswith((".pyc", ".pyo"))
    }


def _origin(text: str) -> dict[str, Any]:
    """The fields of a distribution that its direct_url.json gives (PEP 610)."""
    if not text:
        return {}
    try:
        data = json.loads(text)
        vcs, archive = data.get("vcs_info", {}), data.get("archive_info", {})
        url = str(data["url"])
        return {
            "direct_url": url,
            "origin_exists": not url.startswith("file:") or os.path.exists(local_path(url)),
            "editable": bool(data.get("dir_info", {}).get("editable")),
            "vcs": str(vcs.get("vcs", "")),
            "commit": str(vcs.get("commit_id") or vcs.get("requested_revision") or ""),
            "subdirectory": str(data.get("subdirectory") or ""),
            "sha256": str(archive.get("hashes", {}).get("sha256", "")),
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def _egg_requirements(text: str) -> Iterator[str]:
    """requires.txt, whose sections are `[extra:marker]`, in the form of Requires-Dist."""
    condition = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            parts = [f"({marker})" if marker else "", f'extra == "{extra}"' if extra else ""]
            condition = " and ".join(filter(None, parts))
        else:
            yield f"{line}; {condition}" if condition else line


def _importable_roots(code: list[str]) -> tuple[str, ...]:
    """Top-level modules, the largest first; inside a namespace package, its own part of it."""
    packages = {name.rpartition("/")[0] for name in code if "/__init__." in name}
    tops = Counter([name.partition("/")[0] for name in code])
    sizes = Counter({top: number for top, number in tops.items() if top in packages})
    loose = (name for name in code if name.partition("/")[0] not in packages)
    for name in loose if tops.keys() - packages else ():
        if _PLAIN_LIBRARY.search(name):
            continue
        parts = name.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(2, len(parts)))
        package = next((folder for folder in folders if folder in packages), None)
        sizes[package.replace("/", ".") if package else module_name(name)] += 1
    roots = (root for root, _ in sizes.most_common() if all(map(str.isidentifier, root.split("."))))
    return tuple(roots)[:_MOST_MODULES]


def _exists_as_module(location: str, name: str) -> bool:
    return any(os.path.exists(os.path.join(location, name + end)) for end in ("", ".py", ".so"))
