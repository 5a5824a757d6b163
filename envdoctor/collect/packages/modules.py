"""Where a module can be imported from, and what else lies about in site-packages."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from envdoctor.base.files import list_folder, read_text
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.collect.packages.metadata import MODULE_ENDINGS, read_installed
from envdoctor.model.interpreter import Interpreter, PathEntry
from envdoctor.model.packages import Leftover, ModuleCopy, ModuleKind
from envdoctor.model.paths import relative

_VERSION = re.compile(
    r"""^(?:__version__|version|VERSION|short_version)(?: *: *str)?"""
    r"""(?: *= *\w+)? *= *u?['"](\d[^'"]*)""",
    re.M,
)
_MOST_OUTSIDE = 500  # modules kept of one folder that is not the environment's


class ModuleFinder:
    """Python's path-based import rules, applied to folder listings."""

    def __init__(self, inventory: Inventory, interpreter: Interpreter) -> None:
        self._inventory = inventory
        self._endings = (*interpreter.extension_suffixes, ".py", ".pyc")
        self._namespaces = interpreter.release >= (3, 3)
        self._names = {path: set(names) for path, names in inventory.listings.items()}
        self._zipped = {
            e.path: zipped_names(e.path)
            for e in inventory.path
            if e.origin != "stdlib" and os.path.isfile(e.path)
        }
        self._names |= self._zipped
        self._owners = {
            (item.distribution.location, module.partition(".")[0]): item.distribution
            for item in inventory.installed
            for module in item.distribution.modules
        }

    def copies(self, module: str) -> list[ModuleCopy]:
        """Every copy of a top-level module. The first wins: namespace portions come last."""
        found = [copy for entry in self._inventory.path for copy in self._copies_in(entry, module)]
        unique: dict[str, ModuleCopy] = {}
        for copy in found:
            unique.setdefault(os.path.realpath(copy.path), copy)
        copies = sorted(unique.values(), key=lambda copy: copy.kind == "namespace")
        if copies and copies[-1].kind == "namespace" and _joins_namespace(copies[0]):
            copies[0] = replace(copies[0], kind="namespace")
        return copies

    def contested(self) -> Iterator[ModuleCopy]:
        """The copies of every module that has several, or lies outside the environment."""
        places: dict[str, list[PathEntry]] = {}
        for entry in self._inventory.path:
            for stem in set(self._module_names(self._names[entry.path])):
                places.setdefault(stem, []).append(entry)
        outside = 0
        for module, entries in sorted(places.items()):
            origins = {entry.origin for entry in entries}
            if len(entries) == 1 and origins & {"cwd", "pythonpath", "pth"}:
                outside += 1
                yield from self.copies(module) if outside <= _MOST_OUTSIDE else ()
            elif origins != {"stdlib"} and (
                len(entries) > 1 or self._has_several_forms(entries[0], module)
            ):
                copies = self.copies(module)
                yield from copies if len(copies) > 1 else ()

    def leftovers(self) -> Iterator[Leftover]:
        for entry in self._inventory.path:
            if entry.origin not in ("site", "user-site"):
                continue
            names = self._inventory.listings[entry.path]
            yield from _stashes(entry.path, [name for name in names if name.startswith(("~", "-"))])
            for name in names:
                path = os.path.join(entry.path, name)
                if name.endswith(".egg-link"):
                    target = read_text(path, 4096).partition("\n")[0].strip()
                    if not holds_code(os.path.join(entry.path, target)):
                        yield Leftover(path, "dead-link")
                elif self._is_unowned(entry, name):
                    if not holds_code(path):
                        yield Leftover(path, "empty")
                    elif os.path.exists(f"{path}/__init__.py"):
                        yield Leftover(path, "package", _version_in(path))

    def _is_unowned(self, entry: PathEntry, name: str) -> bool:
        path = os.path.join(entry.path, name)
        listed = path in self._inventory.by_top or (entry.path, name) in self._owners
        return name.isidentifier() and name != "__pycache__" and not listed and os.path.isdir(path)

    def _module_names(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            stem, dot, _ = name.partition(".")
            is_module = not dot or name.endswith(self._endings)
            if is_module and stem.isidentifier() and stem[:2] != "__":
                yield stem

    def _has_several_forms(self, entry: PathEntry, module: str) -> bool:
        names = self._names[entry.path]
        return sum(module + ending in names for ending in ("", *self._endings[:-1])) > 1

    def _copies_in(self, entry: PathEntry, module: str) -> Iterator[ModuleCopy]:
        names, path = self._names[entry.path], os.path.join(entry.path, module)
        if module in names and entry.path in self._zipped:
            version = re.search(r"-(\d[^-]*?)(-py|\.egg$|\.zip$)", os.path.basename(entry.path))
            yield ModuleCopy(
                module, path, entry.path, "package", None, version[1] if version else None
            )
        elif module in names and os.path.isdir(path):
            if any(os.path.isfile(f"{path}/__init__{ending}") for ending in self._endings):
                yield self._copy(entry, module, path, "package")
            elif self._namespaces:
                yield self._copy(entry, module, path, "namespace")
        for ending in self._endings:
            if module + ending in names and not (ending == ".pyc" and f"{module}.py" in names):
                kind: ModuleKind = "module" if ending in (".py", ".pyc") else "extension"
                yield self._copy(entry, module, path + ending, kind)

    def _copy(self, entry: PathEntry, module: str, path: str, kind: ModuleKind) -> ModuleCopy:
        listing = [item.distribution for item in self._inventory.by_top.get(path, ())]
        owner = listing[-1] if listing else self._owners.get((entry.path, module))
        if owner and (listing or not owner.has_record):
            return ModuleCopy(module, path, entry.path, kind, owner.name, owner.version)
        version = None if entry.origin == "stdlib" or kind == "extension" else _version_in(path)
        return ModuleCopy(module, path, entry.path, kind, None, version)


def leftover_namespaces(inventory: Inventory) -> dict[str, str]:
    """The folders that no distribution lists and that import as empty packages, with their names.

    They lie in site-packages, or inside an installed package or namespace.
    """
    sites = [entry.path for entry in inventory.path if entry.origin in ("site", "user-site")]
    listed = {(site, "") for site in sites}
    for item in inventory.installed:
        for folder in item.folders:
            while folder and item.distribution.location in sites:
                listed.add((item.distribution.location, folder.replace("/", ".")))
                folder = folder.rpartition("/")[0]
    owned = {module for _, module in listed}
    owned.update(module for item in inventory.installed for module in item.distribution.modules)
    found = {}
    for site, package in sorted(listed):
        parent = os.path.join(site, *package.split("."))
        for name in list_folder(parent) if "-" not in package and package[:1] != "." else ():
            module, path = f"{package}.{name}".lstrip("."), os.path.join(parent, name)
            if not name.isidentifier() or name == "__pycache__" or module in owned:
                continue
            # Any module or regular package of that name wins over it.
            places = [parent] if package else inventory.listings
            is_beaten = any(
                has_module(place, name) or has_module(os.path.join(place, name), "__init__")
                for place in places
            )
            start = relative(path, inventory.prefix) + "/"
            of_conda = (file.startswith(start) for each in inventory.conda for file in each.files)
            if os.path.isdir(path) and not is_beaten and not any(of_conda):
                found[path] = module
    return found


def _joins_namespace(copy: ModuleCopy) -> bool:
    """Whether a package takes in the other folders of its name, in the ways before PEP 420."""
    source = read_text(f"{copy.path}/__init__.py", 1 << 14) if copy.kind == "package" else ""
    return "extend_path" in source or "declare_namespace" in source


def zipped_names(path: str, folder: str = "") -> set[str]:
    """The names at the top of a zip file, or in a folder of it."""
    import zipfile

    start = f"{folder}/" if folder else ""
    try:
        with zipfile.ZipFile(path) as archive:
            inside = (name for name in archive.namelist() if name.startswith(start))
            return {name.removeprefix(start).partition("/")[0] for name in inside}
    except (OSError, zipfile.BadZipFile, ValueError, NotImplementedError):
        return set()


def _stashes(site: str, names: list[str]) -> Iterator[Leftover]:
    """While it replaces a package, pip keeps the old one with ~ in place of the first letter."""
    former = [read_installed(site, name) for name in names if name.endswith("-info")]
    for name in names:
        if os.path.isdir(path := os.path.join(site, name)):
            owners = (
                i.distribution
                for i in former
                if any(f[1:].startswith(f"{name[1:]}/") for f in i.files)
                or i.distribution.metadata_path == path
            )
            owner = next((owner for owner in owners if not owner.unreadable), None)
            version, project = (owner.version, owner.name) if owner else (None, None)
            yield Leftover(path, "stash", version, project)


def _version_in(path: str) -> str | None:
    """What a copy with no metadata says of itself."""
    for file in ("", "/__init__.py", "/version.py", "/_version.py", "/__version__.py"):
        if found := _VERSION.search(read_text(path + file, 1 << 16)):
            return found[1]
    return None


def has_module(folder: str, stem: str) -> bool:
    return any(n.startswith(f"{stem}.") and n.endswith(MODULE_ENDINGS) for n in list_folder(folder))


def holds_code(folder: str, depth: int = 4) -> bool:
    names = list_folder(folder)
    if any(name.endswith(MODULE_ENDINGS) for name in names):
        return True
    return depth > 0 and any(holds_code(f"{folder}/{name}", depth - 1) for name in names[:50])
