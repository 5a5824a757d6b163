"""Which copy of each of NVIDIA's libraries a build will load, as it starts or at first use."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from envdoctor.base.files import list_folder
from envdoctor.base.versions import Numbers, numbers
from envdoctor.collect.children import Children
from envdoctor.collect.gpu.reading import Reading, is_as_recorded
from envdoctor.collect.native.elf import Elf
from envdoctor.collect.native.loader import Candidate, Loader
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.knowledge.gpu_libraries import (
    component,
    cudnn_parts,
    file_numbers,
    wheel_cuda_major,
)
from envdoctor.model.gpu import CudaLibrary
from envdoctor.model.native import Library, Via
from envdoctor.model.paths import is_within, relative

_SAMPLE = 3
_ASK_LIMIT = 20.0  # seconds


class LibraryCopies:
    """All the copies of NVIDIA's libraries on this machine, whether or not the loader sees them."""

    def __init__(self, children: Children, inventory: Inventory, folders: Sequence[str]) -> None:
        self._children, self._inventory, self._folders = children, inventory, folders
        self._versions: dict[str, Numbers] = {}

    def in_wheels(self, soname: str, names: str = "nvidia-") -> str | None:
        """A copy inside a distribution whose name starts with `names`."""
        found = self._inventory.libraries(soname)
        held = (path for item, path in found if item.distribution.name.startswith(names))
        return next(filter(os.path.exists, held), None)

    def in_cuda_home(self, soname: str) -> str | None:
        environ = self._children.patient.environ
        home = environ.get("CUDA_HOME") or environ.get("CUDA_PATH")
        return next((p for p in self._files.get(soname, ()) if home and is_within(p, home)), None)

    def copies(self, soname: str) -> tuple[Library, ...]:
        return tuple(
            self.describe(soname, p, "path") for p in self._files.get(soname, ())[:_SAMPLE]
        )

    def other_majors(self, soname: str) -> tuple[Library, ...]:
        stem = soname.partition(".so")[0] + ".so."
        names = [name for name in self._files if name.startswith(stem) and name != soname]
        others = {copy.real_path: copy for name in names[::-1] for copy in self.copies(name)[:1]}
        return tuple(others.values())[:_SAMPLE]

    def describe(self, soname: str, path: str, via: Via) -> Library:
        """Where two wheels list one file, its owner is the one whose size it has."""
        holders = self._inventory.libraries(os.path.basename(path))
        intact = (
            item.distribution.name
            for item, listed in holders
            if listed == path and is_as_recorded(item, relative(path, item.distribution.location))
        )
        owner = next(intact, None) or self._inventory.owner(path)
        return Library(soname, path, via, os.path.realpath(path), owner)

    def version(self, library: Library) -> Numbers:
        if library.real_path not in self._versions:
            self._versions[library.real_path] = self._find_version(library)
        return self._versions[library.real_path]

    def _find_version(self, library: Library) -> Numbers:
        in_name = file_numbers(os.path.basename(library.real_path))
        if len(in_name) >= 3:
            return in_name
        item = self._inventory.get(library.owner or "")
        if item and item.distribution.name.startswith("nvidia-"):
            name = relative(library.path, item.distribution.location)
            if name in item.files and is_as_recorded(item, name):
                return numbers(item.distribution.version)
        tells = [f"libcudnn.so.{in_name[0]}", *cudnn_parts(in_name[0])][:2][-1] if in_name else ""
        if library.soname != tells:
            return ()
        request = {"path": library.path}
        records = self._children.probe("driver_cudnn", request, timeout=_ASK_LIMIT).records
        return tuple(records[0]["version"]) if records else ()

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        installed = [
            item.path(name)
            for item in self._inventory.installed
            if item.distribution.name.startswith(("nvidia-", "torch"))
            for name in item.files
            if ".so" in name
        ]
        outside = [os.path.join(f, name) for f in self._folders for name in list_folder(f)]
        files: dict[str, list[str]] = {}
        for path in dict.fromkeys(installed + outside):
            if component(name := os.path.basename(path)) and os.path.exists(path):
                files.setdefault(name, []).append(path)
        return files


class Process:
    """Follows one build as it loads: a name that is loaded once serves everything after it."""

    def __init__(
        self,
        reading: Reading,
        loader: Loader,
        copies: LibraryCopies,
        loaded: Mapping[str, str],
        thorough: bool,
    ) -> None:
        self._reading, self._loader, self._copies = reading, loader, copies
        self._loaded = loaded  # paths by soname, from a framework that is imported first
        self._thorough = thorough  # look at symbols, and for copies of what is missing
        self._found: dict[str, CudaLibrary] = {}
        self._followed: set[Elf] = set()

    def libraries(self) -> tuple[CudaLibrary, ...]:
        for path in self._reading.linked:
            if isinstance(root := self._loader.read(path), Elf):
                self._follow(root, required=True)
        for opened in self._reading.opened:
            if isinstance(opener := self._loader.read(opened.opener), Elf):
                self._open(opened.soname, opener, opened.required)
        for library in list(self._found.values()):
            self._open_cudnn_parts(library)
        return tuple(self._found.values())

    def finds_wheels(self) -> bool:
        files = (*self._reading.linked, *(opened.opener for opened in self._reading.opened))
        elves = (elf for path in files if isinstance(elf := self._loader.read(path), Elf))
        searched = (folder for elf in elves for folder in elf.rpath + elf.runpath)
        return self._reading.wheels != "never" or any("/nvidia/" in each for each in searched)

    def _follow(self, root: Elf, required: bool) -> None:
        if root in self._followed:
            return
        self._followed.add(root)
        for need in self._loader.closure(root, self._assume).needs:
            if component(need.soname):
                self._add(need.soname, need.requester, need.inherited, True, required)

    def _open(self, soname: str, opener: Elf, required: bool) -> None:
        if winner := self._add(soname, opener, None, False, required):
            self._follow(winner, required)

    def _open_cudnn_parts(self, library: CudaLibrary) -> None:
        """libcudnn asks for each part by its own full version first, then by its major."""
        if not (library.winner and library.soname.startswith(("libcudnn.", "libcudnn-"))):
            return
        opener, version = self._loader.read(library.winner.path), library.version[:3]
        if not (isinstance(opener, Elf) and ".so." in library.soname):
            return
        for part in cudnn_parts(file_numbers(library.soname)[0]):
            if part not in self._found:
                exact = part + "".join(f".{number}" for number in version[1:])
                name = exact if self._loader.candidates(exact, opener) else part
                self._open(name, opener, library.required)

    def _add(
        self,
        soname: str,
        requester: Elf,
        inherited: tuple[str, ...] | None,
        linked: bool,
        required: bool,
    ) -> Elf | None:
        """Record who answers to `soname`, and return that file."""
        library = self._found.get(soname)
        if library is None:
            copies: dict[str, Library] = {}
            for each in self._candidates(soname, requester, inherited):
                copy = self._copies.describe(soname, each.path, each.via)
                if each.via == "LD_LIBRARY_PATH":
                    copy = replace(copy, entry=self._loader.library_path_entry(each.path))
                copies.setdefault(copy.real_path, copy)
            library = CudaLibrary(soname, requester.path, linked, required, tuple(copies.values()))
            library = self._identified(library)
        winner = self._loader.read(library.winner.path) if library.winner else None
        if isinstance(winner, Elf) and linked and self._thorough and not library.lacks:
            wanted = requester.symbols_wanted_of(soname)
            if lacking := sorted(wanted - winner.defines(wanted)):
                names = tuple(name.decode("utf-8", "replace") for name in lacking[:_SAMPLE])
                judged = tuple(self._judged(copy, wanted) for copy in library.candidates)
                library = replace(library, requester=requester.path, lacks=names, candidates=judged)
        self._found[soname] = library
        return winner if isinstance(winner, Elf) else None

    def _judged(self, copy: Library, wanted: set[bytes]) -> Library:
        elf = self._loader.read(copy.path)
        return replace(copy, satisfies=isinstance(elf, Elf) and elf.defines(wanted) == wanted)

    def _candidates(
        self, soname: str, requester: Elf, inherited: tuple[str, ...] | None
    ) -> list[Candidate]:
        def by_path(path: str | None, via: Via) -> Iterator[Candidate]:
            if path and isinstance(elf := self._loader.read(path), Elf):
                yield Candidate(path, via, elf)

        found = [each for each in self._loader.candidates(soname, requester, inherited) if each.elf]
        wheels = self._reading.wheels
        if wheels == "first" and not soname.startswith("libcudnn_"):
            found[:0] = by_path(self._copies.in_wheels(soname), "assumed")
        found[:0] = by_path(self._loaded.get(soname), "loaded")
        if not found:
            found += by_path(self._assume(soname), "assumed")
        if not found and self._reading.build.framework == "cupy" and wheels == "first":
            found += by_path(self._copies.in_cuda_home(soname), "assumed")
        return found

    def _assume(self, soname: str) -> str | None:
        """Where no search finds a library, the copy that the package will load by its path."""
        path = self._loaded.get(soname)
        path = path or self._copies.in_wheels(soname, self._reading.build.distribution)
        finds_wheels = self._reading.wheels != "never" and component(soname)
        return path or (self._copies.in_wheels(soname) if finds_wheels else None)

    def _identified(self, library: CudaLibrary) -> CudaLibrary:
        if winner := library.winner:
            major = wheel_cuda_major(winner.owner or "")
            return replace(library, version=self._copies.version(winner), cuda_major=major)
        if not self._thorough:
            return library
        return replace(
            library,
            out_of_reach=self._copies.copies(library.soname),
            other_majors=self._copies.other_majors(library.soname),
        )
