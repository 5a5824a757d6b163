"""The part of a visit that only reads: the packages' files, and the machine's devices."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from envdoctor.base.files import list_folder
from envdoctor.base.forked import forked, may_fork
from envdoctor.collect.attempts import Attempts
from envdoctor.collect.children import THEANO_FAMILY, Children
from envdoctor.collect.host.cluster_modules import module_tool
from envdoctor.collect.host.machine import allowed_cpus
from envdoctor.collect.native.elf import NotElf, read_elf
from envdoctor.collect.native.linking import Linker, is_for_linking
from envdoctor.collect.native.loader import Loader
from envdoctor.collect.native.other_systems import left_out, other_examiner
from envdoctor.collect.packages.integrity import find_overlaps, inspect_conda_files, inspect_files
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.collect.packages.modules import ModuleFinder
from envdoctor.collect.tpu import collect_tpu
from envdoctor.model.finding import Skipped
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.native import NativeCode, Rivalry
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.theano import TheanoSetup
from envdoctor.model.toolchain import Toolchain

_Linked = tuple[tuple[NativeCode, ...], tuple[Rivalry, ...]]
_NOTHING_LINKED: _Linked = ((), ())
_WORTH_A_FORK = 30  # distributions


class Reader:
    def __init__(self, children: Children, interpreter: Interpreter, attempts: Attempts) -> None:
        self._children, self.interpreter, self._attempts = children, interpreter, attempts
        self._loader = self._find_loader()

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.interpreter.path, self.interpreter.prefix)

    def read(self, snapshot: Snapshot, meanwhile: Callable[[Snapshot], object]) -> Snapshot:
        """`meanwhile` gets all but what linking finds, while other processes are still at work.

        Linking is half of the reading. Under --quick, which leaves the other cores idle, it
        gets one of them.
        """
        attempt = self._attempts.run
        if snapshot.quick and self._is_large() and allowed_cpus() > 1 and may_fork():
            with forked(self._link_alone) as linked:
                snapshot = self._read_the_rest(snapshot)
                meanwhile(snapshot)
                native, rivalries = attempt("native", linked, _NOTHING_LINKED)
        else:
            inventory = self.inventory
            native, rivalries = attempt("native", lambda: self._link(inventory), _NOTHING_LINKED)
            snapshot = self._read_the_rest(snapshot)
            meanwhile(snapshot)
        return replace(snapshot, native=native, rivalries=rivalries)

    def _is_large(self) -> bool:
        folders = (entry.path for entry in self.interpreter.path if "site" in entry.origin)
        names = (name for folder in folders for name in list_folder(folder))
        return sum(name.endswith("-info") for name in names) >= _WORTH_A_FORK

    def _link_alone(self) -> _Linked:
        """Without waiting for the whole inventory."""
        return self._link(Inventory(self.interpreter.path, self.interpreter.prefix, is_for_linking))

    def _link(self, inventory: Inventory) -> _Linked:
        if not self._loader:
            examine = other_examiner(inventory, self.interpreter, self._children.environ())
            return tuple(filter(None, map(examine, inventory.installed))), ()
        linker = Linker(inventory, self.interpreter, self._loader)
        return tuple(filter(None, map(linker.examine, inventory.installed))), linker.rivalries()

    def _read_the_rest(self, snapshot: Snapshot) -> Snapshot:
        from envdoctor.collect.gpu import collect_gpu  # the fork is not to wait for it

        attempt, children, inventory = self._attempts.run, self._children, self.inventory
        installed, finder = inventory.installed, ModuleFinder(inventory, self.interpreter)
        distributions = tuple(item.distribution for item in installed)
        inspected = (replace(i.distribution, damage=inspect_files(i, inventory)) for i in installed)
        of_conda = (replace(c.package, damage=inspect_conda_files(c)) for c in inventory.conda)
        return replace(
            snapshot,
            distributions=attempt("mixed", lambda: tuple(inspected), distributions),
            conda_packages=attempt("mixed", lambda: tuple(of_conda), ()),
            overlaps=attempt("mixed", lambda: tuple(find_overlaps(inventory)), ()),
            leftovers=attempt("mixed", lambda: tuple(finder.leftovers()), ()),
            copies=attempt("shadow", lambda: tuple(finder.contested()), ()),
            toolchain=attempt("toolchain", lambda: self._toolchain(snapshot.quick), None),
            has_site_modules=bool(module_tool(children.patient.environ)),
            theano=attempt("theano", self._theano, ()),
            gpu=attempt("gpu", lambda: collect_gpu(children, inventory, self._loader), None),
            tpu=attempt("tpu", lambda: collect_tpu(children), None),
        )

    def _toolchain(self, quick: bool) -> Toolchain | None:
        """None where nothing is installed that compiles at run time."""
        if sys.platform != "linux" or not any(map(self.inventory.get, ("torch", "triton"))):
            return None
        from envdoctor.collect.host.runtime_builds import collect_toolchain

        return collect_toolchain(self._children, self.inventory, self.interpreter, quick)

    def _theano(self) -> tuple[TheanoSetup, ...]:
        installed = {m for item in self.inventory.installed for m in item.distribution.modules}
        if not (modules := [module for module in THEANO_FAMILY if module in installed]):
            return ()
        from envdoctor.collect.host.theano import collect_theano

        return tuple(collect_theano(each, self._children, self.interpreter) for each in modules)

    def _find_loader(self) -> Loader | None:
        interpreter, skipped = self.interpreter, self._attempts.skipped
        if interpreter.libc != "glibc":
            skipped += left_out(interpreter)
            return None
        try:
            return Loader(read_elf(interpreter.real_executable), self._children.environ())
        except NotElf as error:
            reason = f"{interpreter.real_executable}: {error}"
        skipped.append(Skipped("native", "compiled files and their libraries", reason))
        return None
