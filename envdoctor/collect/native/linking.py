"""Links every distribution's compiled files on paper, and keeps what would go wrong."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from envdoctor.base.files import read_text
from envdoctor.collect.native.binaries import (
    foreignness,
    is_extension,
    merged_problems,
    native_code,
    vendor_of,
    with_numpy_abi,
)
from envdoctor.collect.native.elf import Elf, NotElf
from envdoctor.collect.native.loader import Candidate, Closure, Loader, NeededLibrary
from envdoctor.collect.native.soname_clashes import Rivalries
from envdoctor.collect.native.torch_abi import torch_link
from envdoctor.collect.packages.integrity import SAMPLE
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.collect.packages.metadata import Installed
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.native import (
    BLAS_SYMBOL,
    NUMERICAL_LIBRARY,
    ForeignBinary,
    Library,
    LinkProblem,
    NativeCode,
    Rivalry,
)

_VENDORED = re.compile(r"\.libs/")
_LIBRARY_NAME = re.compile(r"/(lib\w+)(?![^/]*\.(cpython|abi3))[^/]*$")
_MOST_PROBLEMS = 12


def is_for_linking(metadata_path: str) -> bool:
    """False for a distribution that a `Linker` never asks about: most, which compile nothing."""
    if os.path.basename(metadata_path).lower().startswith(("numpy-", "torch-")):
        return True
    record = read_text(os.path.join(metadata_path, "RECORD"))
    return not record or bool(re.search(r"\.(so|pyd|dylib|dll)\b", record))


class Linker:
    def __init__(self, inventory: Inventory, interpreter: Interpreter, loader: Loader) -> None:
        self._inventory, self._interpreter, self._loader = inventory, interpreter, loader
        self._undefined: dict[Elf, set[bytes]] = {}  # those not yet seen resolved
        self._uses_capsules: set[Elf] = set()
        self._need_problems: dict[tuple[Elf, str, Candidate | None], LinkProblem | None] = {}
        self._symbol_problems: dict[tuple[Elf, frozenset[bytes]], LinkProblem] = {}
        self._rivalries = Rivalries(self._library)

    def rivalries(self) -> tuple[Rivalry, ...]:
        """Among the distributions that have been examined."""
        return tuple(self._rivalries.found())

    def examine(self, item: Installed) -> NativeCode | None:
        read = {path: self._loader.read(path) for path in map(item.path, item.libraries)}
        files = {path: elf for path, elf in read.items() if elf}
        if not files:
            return None
        extensions, libraries, foreign = self._sort(files)
        stopped: dict[LinkProblem, list[str]] = {}
        loaded: dict[Elf, NeededLibrary | None] = {}
        for root in extensions + libraries:
            if root in loaded and root not in extensions:
                continue
            closure = self._loader.closure(root, lambda soname: self._assume(item, soname))
            loaded.setdefault(root, None)
            # A package of libraries and no code loads none of them itself.
            if root in extensions or (not extensions and item.distribution.code_bytes):
                self._rivalries.note(item.distribution, closure)
            loaded.update({n.found.elf: n for n in closure.needs if n.found and n.found.elf})
            for problem in self._problems(closure):
                stopped.setdefault(problem, []).append(root.path)
        paths = [elf.path for elf in extensions]
        problems = merged_problems(stopped, paths, lambda each: each.soname or each.names[0][:2])
        owners = {self._inventory.owner(elf.path) for elf in loaded if elf.path not in files}
        torch = self._inventory.get("torch")
        code = replace(
            native_code(item, paths, foreign),
            problems=tuple(problems[:_MOST_PROBLEMS]),
            links_to=tuple(sorted(filter(None, owners - {item.distribution.name}))),
            bundled=tuple(sorted({m[1] for m in map(_LIBRARY_NAME.search, item.libraries) if m})),
            cpu_level=max((elf.cpu_level for elf in extensions), default=0),
            blas=tuple(
                self._library(need.soname, need.found)
                for need in loaded.values()
                if need and need.found and NUMERICAL_LIBRARY.search(need.soname)
            ),
            interposed=tuple(self._interposed(extensions)),
            torch=torch_link(item, extensions + libraries, torch) if torch else None,
        )
        capsule_users = (elf for elf in extensions + libraries if elf in self._uses_capsules)
        return with_numpy_abi(code, capsule_users, self._inventory)

    def _sort(
        self, files: dict[str, Elf | NotElf]
    ) -> tuple[list[Elf], list[Elf], list[ForeignBinary]]:
        """Extension modules, libraries that something may open by itself, and foreign modules."""
        extensions, libraries, foreign, foreign_libraries = [], [], [], []
        for path, elf in files.items():
            binary = foreignness(path, elf, self._interpreter, self._loader)
            if not is_extension(path, elf):
                if binary:
                    foreign_libraries.append(binary)
                elif isinstance(elf, Elf) and not _VENDORED.search(path):
                    libraries.append(elf)
            elif binary:
                foreign.append(binary)
            elif isinstance(elf, Elf):
                extensions.append(elf)
        # A package that uses ctypes has no extension modules to be judged by.
        if not (extensions or libraries or foreign):
            foreign = foreign_libraries
        return extensions, libraries, foreign

    def _assume(self, item: Installed, soname: str) -> str | None:
        """A package's Python code often loads a library first: torch's, for all that link to it."""
        holders = sorted(self._inventory.libraries(soname), key=lambda pair: pair[0] is not item)
        for holder, path in holders:
            if (holder is item or not _VENDORED.search(path)) and self._loader.read(path):
                return path
        return None

    def _problems(self, closure: Closure) -> Iterator[LinkProblem]:
        problems = list(filter(None, map(self._need_problem, closure.needs)))
        yield from problems
        if problems:  # the loader would stop before it came to symbols
            return
        vias = {need.found.elf: need.found.via for need in closure.needs if need.found}
        disturbed = not {"system", "path"}.issuperset(
            need.found.via
            for need in closure.needs
            if need.found and vias.get(need.requester) == "system"
        )
        for elf in closure.objects:
            # A distribution's own libraries fit each other unless a stranger has come between.
            is_suspect = disturbed or vias.get(elf) != "system"
            if is_suspect and (missing := self._unresolved(elf, closure.objects)):
                if (elf, missing) not in self._symbol_problems:
                    self._symbol_problems[elf, missing] = self._judge_symbols(elf, missing, closure)
                yield self._symbol_problems[elf, missing]

    def _need_problem(self, need: NeededLibrary) -> LinkProblem | None:
        key = (need.requester, need.soname, need.found)
        if key not in self._need_problems:
            self._need_problems[key] = self._judge_need(need)
        return self._need_problems[key]

    def _judge_need(self, need: NeededLibrary) -> LinkProblem | None:
        requester, found = need.requester, need.found
        if not found:
            dangling = tuple(self._loader.dangling(need))
            return LinkProblem("missing-library", requester.path, need.soname, dangling=dangling)
        wanted = frozenset(requester.versions_needed.get(need.soname, ()))
        if found.elf and (wanted <= found.elf.versions_defined or not found.elf.versions_defined):
            return None
        candidates = tuple(
            self._library(need.soname, c, bool(c.elf and wanted <= c.elf.versions_defined))
            for c in self._candidates(need)
        )
        if not found.elf:
            reason = (found.invalid or "",)
            return LinkProblem("invalid-library", requester.path, need.soname, reason, candidates)
        absent = tuple(sorted(wanted - found.elf.versions_defined))
        return LinkProblem("missing-version", requester.path, need.soname, absent, candidates)

    @cached_property
    def _in_every_process(self) -> set[bytes]:
        """What the interpreter and its libraries export: most of what any module wants."""
        return set[bytes]().union(*(elf.exports() for elf in self._loader.global_scope))

    def _unresolved(self, elf: Elf, objects: list[Elf]) -> frozenset[bytes]:
        if elf not in self._undefined:
            wanted = elf.undefined_symbols()
            if b"PyCapsule_GetPointer" in wanted:
                self._uses_capsules.add(elf)
            self._undefined[elf] = wanted - self._in_every_process
        if remaining := set(self._undefined[elf]):
            unlikely = [elf, *self._loader.global_scope]
            providers = [each for each in objects if each not in unlikely] + unlikely
            for provider in providers:
                remaining -= provider.already_seen_to_define(remaining)
            for provider in providers:
                if remaining:
                    remaining -= provider.defines(remaining)
            self._undefined[elf] = remaining
        return frozenset(remaining)

    def _judge_symbols(self, elf: Elf, missing: frozenset[bytes], closure: Closure) -> LinkProblem:
        """A library is at fault when a later copy of it has them, or their version names it."""
        names = tuple(name.decode("ascii", "replace") for name in sorted(missing)[:SAMPLE])
        needs = [need for need in closure.needs if need.requester is elf and need.found]
        for need in needs:
            candidates = tuple(
                self._library(need.soname, c, bool(c.elf and c.elf.defines(missing)))
                for c in self._candidates(need)
            )
            is_named = missing & elf.symbols_wanted_of(need.soname)
            if is_named or any(candidate.satisfies for candidate in candidates):
                return LinkProblem("missing-symbol", elf.path, need.soname, names, candidates)
        dependencies = tuple(self._library(n.soname, n.found) for n in needs if n.found)
        return LinkProblem("missing-symbol", elf.path, None, names, dependencies=dependencies)

    def _candidates(self, need: NeededLibrary) -> list[Candidate]:
        assert need.found
        others = self._loader.candidates(need.soname, need.requester, need.inherited)
        winner = os.path.realpath(need.found.path)
        return [need.found, *(c for c in others if os.path.realpath(c.path) != winner)]

    def _library(self, soname: str, candidate: Candidate, satisfies: bool = True) -> Library:
        real = os.path.realpath(candidate.path)
        owner = self._inventory.owner(candidate.path) or self._inventory.owner(real)
        numerical = candidate.via == "LD_PRELOAD" or NUMERICAL_LIBRARY.search(soname)
        vendor = vendor_of(candidate.elf) if candidate.elf and numerical else None
        by_variable = candidate.via == "LD_LIBRARY_PATH"
        entry = self._loader.library_path_entry(candidate.path) if by_variable else None
        return Library(soname, candidate.path, candidate.via, real, owner, satisfies, vendor, entry)

    def _interposed(self, extensions: list[Elf]) -> Iterator[Library]:
        if not self._loader.preloaded:
            return
        wanted = {name for elf in extensions for name in elf.undefined_symbols()}
        calls = {name for name in wanted if BLAS_SYMBOL.match(name.decode("ascii", "replace"))}
        for elf in self._loader.preloaded:
            if elf.defines(calls):
                name = elf.soname or os.path.basename(elf.path)
                yield self._library(name, Candidate(elf.path, "LD_PRELOAD", elf))
