"""Works out which files glibc's dynamic loader will take, without loading any.

Its order: a library already loaded under that name; the RPATH of the requester and of whatever
loaded it, unless the requester has a RUNPATH; LD_LIBRARY_PATH; the requester's own RUNPATH; the
cache; the default folders. In each folder, the subfolders for this processor come first.
"""

import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from envdoctor.base.files import read_bytes, read_text
from envdoctor.collect.native.elf import Elf, NotElf, read_elf
from envdoctor.collect.native.loader_rules import ask_loader
from envdoctor.model.native import Via

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_IN_GLIBC_HWCAPS = 1 << 62  # in a cache entry; other bits are each a legacy subfolder
_MOST_OBJECTS = 2000  # in one closure


class Candidate(NamedTuple):
    path: str
    via: Via
    elf: Elf | None
    invalid: str | None = None  # why the loader would stop at this file


class NeededLibrary(NamedTuple):
    """One NEEDED entry, and the file that answers it."""

    requester: Elf
    soname: str
    found: Candidate | None
    inherited: tuple[str, ...]  # the RPATH folders of what loaded the requester


@dataclass
class Closure:
    objects: list[Elf] = field(default_factory=list)  # in the order symbols are looked up
    needs: list[NeededLibrary] = field(default_factory=list)


class Loader:
    """The loader as it stands once the interpreter `executable` has started under `environ`."""

    def __init__(self, executable: Elf, environ: Mapping[str, str]) -> None:
        self.executable = executable
        self._rules = ask_loader(executable, environ)
        origin = os.path.dirname(executable.path)
        entries = filter(None, re.split("[:;]", environ.get("LD_LIBRARY_PATH", "")))
        self._library_path = {self._rules.expand(entry, origin): entry for entry in entries}
        self._cache = read_loader_cache(subfolders=self._rules.subfolders)
        self._searched: dict[str, list[str]] = {}
        self._files: dict[str, Elf | NotElf | None] = {}
        self._by_identity: dict[tuple[int, int, str], Elf] = {}
        self._searches: dict[tuple[str, tuple[str, ...], tuple[str, ...]], Candidate | None] = {}
        self._expanded: dict[tuple[str, tuple[str, ...]], tuple[str, ...]] = {}
        self._loaded: dict[str, Candidate] = {}
        self._root_rpath = () if executable.runpath else self._folders(executable, executable.rpath)
        self.preloaded: list[Elf] = []
        self.global_scope = [executable]
        self._start(f"{environ.get('LD_PRELOAD', '')} {read_text('/etc/ld.so.preload')}")

    def read(self, path: str) -> Elf | NotElf | None:
        """The parsed file, why it does not parse, or None where there is no such file."""
        if path not in self._files:
            try:
                status = os.stat(path)
                # Hard links in two folders have different $ORIGINs.
                identity = (status.st_dev, status.st_ino, os.path.dirname(path))
                if identity not in self._by_identity:
                    self._by_identity[identity] = read_elf(path)
                self._files[path] = self._by_identity[identity]
            except NotElf as error:
                self._files[path] = error.with_traceback(None)
            except (OSError, ValueError):
                self._files[path] = None
        return self._files[path]

    def fits(self, elf: Elf) -> bool:
        return (elf.machine, elf.bits) == (self.executable.machine, self.executable.bits)

    def candidates(
        self, soname: str, requester: Elf | None = None, inherited: tuple[str, ...] | None = None
    ) -> list[Candidate]:
        """Every file that answers to `soname`, the winner first.

        Without a requester, as ctypes would look for it.
        """
        found = [self._loaded[soname]] if soname in self._loaded else []
        found += self._search(soname, *self._paths(requester, inherited))
        unique: dict[str, Candidate] = {}
        for candidate in found:
            unique.setdefault(os.path.realpath(candidate.path), candidate)
        return list(unique.values())

    def library_path_entry(self, path: str) -> str | None:
        """The entry of LD_LIBRARY_PATH that leads to this file, as it is written there."""
        for folder, entry in self._library_path.items():
            if os.path.dirname(path) in (f.rstrip("/") for f in self._with_subfolders(folder)):
                return entry
        return None

    def dangling(self, need: NeededLibrary) -> list[tuple[str, str]]:
        """The dead links that have the wanted name, each with where it points."""
        places = self._places(need.soname, *self._paths(need.requester, need.inherited))
        return [
            (path, os.path.realpath(path))
            for path in dict.fromkeys(path for path, _ in places)
            if os.path.islink(path) and not os.path.exists(path)
        ]

    def closure(self, root: Elf, assume: Callable[[str], str | None] | None = None) -> Closure:
        """All that opening `root` loads. `assume` may supply a library that no search finds."""
        closure, loaded = Closure([root]), dict(self._loaded)
        inherited_by = {root: self._root_rpath}
        for requester in closure.objects:  # grows as it goes: breadth first, as the loader does
            inherited = inherited_by[requester]
            for soname in requester.needed:
                found = loaded.get(soname) or self._winner(soname, requester, inherited)
                if not found and assume and (path := assume(soname)):
                    found = self._candidate(path, "assumed")
                closure.needs.append(NeededLibrary(requester, soname, found, inherited))
                if not (found and found.elf) or soname in loaded:
                    continue
                loaded[soname] = found
                if found.elf.soname:
                    loaded.setdefault(found.elf.soname, found)
                if found.elf not in inherited_by and len(closure.objects) < _MOST_OBJECTS:
                    own = () if requester.runpath else self._folders(requester, requester.rpath)
                    inherited_by[found.elf] = tuple(dict.fromkeys(own + inherited))
                    closure.objects.append(found.elf)
        return closure

    def _start(self, preload: str) -> None:
        for name in filter(None, re.split(r"[:\s]", preload)):
            found = self._winner(name, self.executable, ())
            if found and found.elf:
                self.preloaded.append(found.elf)
                for alias in filter(None, (name, found.elf.soname)):
                    self._loaded.setdefault(alias, Candidate(found.path, "LD_PRELOAD", found.elf))
        self.global_scope += self.preloaded
        for root in (self.executable, *self.preloaded):
            closure = self.closure(root)
            self.global_scope += [elf for elf in closure.objects if elf not in self.global_scope]
            for need in closure.needs:
                if need.found and need.found.elf:
                    self._loaded.setdefault(need.soname, need.found)

    def _paths(
        self, requester: Elf | None, inherited: tuple[str, ...] | None
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The folders before LD_LIBRARY_PATH, and those after it."""
        inherited = self._root_rpath if inherited is None else inherited
        if requester is None:
            return inherited, ()
        if requester.runpath:
            return (), self._folders(requester, requester.runpath)
        return self._folders(requester, requester.rpath) + inherited, ()

    def _folders(self, elf: Elf, entries: tuple[str, ...]) -> tuple[str, ...]:
        origin = os.path.dirname(elf.path)
        if (origin, entries) not in self._expanded:
            folders = (self._rules.expand(entry, origin) for entry in entries)
            self._expanded[origin, entries] = tuple(
                dict.fromkeys(_tidy(folder) for folder in folders if os.path.isabs(folder))
            )
        return self._expanded[origin, entries]

    def _winner(self, soname: str, requester: Elf, inherited: tuple[str, ...]) -> Candidate | None:
        if "$" in soname:
            soname = self._rules.expand(soname, os.path.dirname(requester.path))
        if "/" in soname:
            soname = (*self._folders(requester, (soname,)), soname)[0]
        key = (soname, *self._paths(requester, inherited))
        if key not in self._searches:
            self._searches[key] = next(self._search(*key), None)
        return self._searches[key]

    def _search(
        self, soname: str, rpath: tuple[str, ...], runpath: tuple[str, ...]
    ) -> Iterator[Candidate]:
        for path, via in self._places(soname, rpath, runpath):
            if found := self._candidate(path, via):
                yield found

    def _places(
        self, soname: str, rpath: tuple[str, ...], runpath: tuple[str, ...]
    ) -> Iterator[tuple[str, Via]]:
        if "/" in soname:
            yield soname, "path"
            return
        yield from ((path, "RPATH") for path in self._inside(rpath, soname))
        yield from ((path, "LD_LIBRARY_PATH") for path in self._inside(self._library_path, soname))
        yield from ((path, "RUNPATH") for path in self._inside(runpath, soname))
        yield from ((path, "system") for path in self._cache.get(soname, ()))
        yield from ((path, "system") for path in self._inside(self._rules.default_folders, soname))

    def _inside(self, folders: Iterable[str], soname: str) -> Iterator[str]:
        for folder in folders:
            yield from (os.path.join(each, soname) for each in self._with_subfolders(folder))

    def _with_subfolders(self, folder: str) -> list[str]:
        if folder not in self._searched:
            below = (os.path.join(folder, name) for name in self._rules.subfolders)
            self._searched[folder] = [*filter(os.path.isdir, below), folder]
        return self._searched[folder]

    def _candidate(self, path: str, via: Via) -> Candidate | None:
        """The loader passes over a file for another CPU, and stops at one that is not ELF."""
        elf = self.read(path)
        if isinstance(elf, NotElf):
            return Candidate(path, via, None, str(elf)) if os.access(path, os.R_OK) else None
        return Candidate(path, via, elf) if elf and self.fits(elf) else None


def loader_of(program: str, environ: Mapping[str, str]) -> Loader | None:
    try:
        return Loader(read_elf(program), environ)
    except NotElf:
        return None


def read_loader_cache(
    path: str = "/etc/ld.so.cache", subfolders: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Each soname's files, the best first, for a loader that searches these `subfolders`."""
    ranked: list[tuple[int, str, str]] = []
    try:
        data = read_bytes(path)
        data = data[data.index(_CACHE_MAGIC) :]
        (count,) = struct.unpack_from("=I", data, len(_CACHE_MAGIC))
        for key, value, capabilities in struct.iter_unpack("=4xII4xQ", data[48 : 48 + 24 * count]):
            name = os.fsdecode(data[key : data.index(0, key)])
            file = os.fsdecode(data[value : data.index(0, value)])
            if (rank := _rank(file, capabilities, subfolders)) is not None:
                ranked.append((rank, name, file))
    except (OSError, ValueError, struct.error):
        pass
    libraries: dict[str, list[str]] = {}
    for _, name, file in sorted(ranked, key=lambda entry: entry[0]):
        libraries.setdefault(name, []).append(file)
    return libraries


def _rank(file: str, capabilities: int, subfolders: Sequence[str]) -> int | None:
    """Lower wins, and the cache's own order settles a tie. None if it is for another processor."""
    if not capabilities:
        return len(subfolders)
    folders = file.split("/")[:-1]
    if capabilities & _IN_GLIBC_HWCAPS:
        subfolder = "/".join(folders[-2:])
        return subfolders.index(subfolder) if subfolder in subfolders else None
    is_supported = set(folders[-capabilities.bit_count() :]).issubset(subfolders)
    return len(subfolders) if is_supported else None


def _tidy(folder: str) -> str:
    """Without `..`, unless a link on the way makes that another folder."""
    plain = os.path.normpath(folder)
    try:
        return plain if ".." not in folder or os.path.samefile(folder, plain) else folder
    except OSError:
        return plain if not os.path.exists(plain) and not os.path.exists(folder) else folder
