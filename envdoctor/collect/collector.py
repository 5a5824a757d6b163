"""One visit to a patient: gathers a snapshot, and stays ready to run experiments on it."""

import os
import sys
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from envdoctor import __version__
from envdoctor.base.errors import DoctorError
from envdoctor.collect.children import THEANO_FAMILY, Children
from envdoctor.collect.environments.description import collect_environment, site_folders
from envdoctor.collect.environments.interpreter import collect_interpreter
from envdoctor.collect.environments.patient import Patient
from envdoctor.collect.gpu import collect_gpu
from envdoctor.collect.host.cluster_modules import module_tool
from envdoctor.collect.host.machine import collect_host, collect_shell, parallel_children
from envdoctor.collect.native.elf import NotElf, read_elf
from envdoctor.collect.native.linking import Linker
from envdoctor.collect.native.loader import Loader
from envdoctor.collect.native.other_systems import left_out, other_examiner
from envdoctor.collect.packages.integrity import find_overlaps, inspect_conda_files, inspect_files
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.collect.packages.modules import ModuleFinder
from envdoctor.collect.tpu import collect_tpu
from envdoctor.model.experiments import Experiment, Trial
from envdoctor.model.finding import Skipped
from envdoctor.model.interpreter import Interpreter, PathEntry
from envdoctor.model.native import NativeCode, Rivalry
from envdoctor.model.packages import Distribution
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.theano import TheanoSetup
from envdoctor.model.toolchain import Toolchain

if TYPE_CHECKING:  # a quick check of a healthy environment tries nothing
    from envdoctor.collect.trials.experiments import ExperimentRunner
    from envdoctor.collect.trials.imports import Trials

T = TypeVar("T")
_Linked = tuple[tuple[NativeCode, ...], tuple[Rivalry, ...]]
_NOTHING_LINKED: _Linked = ((), ())


def read_installs(patient: Patient, interpreter: Interpreter | None = None) -> Snapshot:
    """What is installed and from where, with nothing started."""
    environment = collect_environment(patient, interpreter)
    listed = _listed(patient, interpreter)
    return Snapshot(environment, interpreter, shell=collect_shell(patient), distributions=listed)


def inventory_of(patient: Patient, interpreter: Interpreter | None) -> Inventory:
    """Without an interpreter to ask, of the environment's usual folders."""
    on_windows = os.path.join(patient.prefix, "Lib", "site-packages")
    folders = [on_windows] if os.name == "nt" else site_folders(patient.prefix).values()
    sites = [PathEntry(folder, "site") for folder in folders]
    return Inventory(interpreter.path if interpreter else sites, patient.prefix)


def _listed(patient: Patient, interpreter: Interpreter | None = None) -> tuple[Distribution, ...]:
    return tuple(item.distribution for item in inventory_of(patient, interpreter).installed)


class Collector:
    def __init__(
        self, children: Children, quick: bool, timeout: float, progress: Callable[[str], None]
    ) -> None:
        self._children, self._quick, self._progress = children, quick, progress
        self._inventory: Inventory | None = None
        self._timeout = timeout
        self._interpreter: Interpreter | None = None
        self._skipped = list(children.patient.skipped)

    def collect(
        self, meanwhile: Callable[[], object] = lambda: None, only: Collection[str] | None = None
    ) -> Snapshot:
        """`meanwhile` is called while the interpreter is awaited. `only` limits the imports."""
        patient = self._children.patient
        self._progress("starting the interpreter")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(meanwhile)
            interpreter, failure = collect_interpreter(self._children)
        snapshot = Snapshot(
            environment=collect_environment(patient, interpreter),
            interpreter=interpreter,
            launch_failure=failure,
            quick=self._quick,
            doctor_version=__version__,
            host=collect_host(),
            shell=collect_shell(patient),
        )
        if interpreter:
            return self._with_packages(snapshot, interpreter, only)
        return replace(snapshot, distributions=_listed(patient), skipped=patient.skipped)

    def experiment(self, snapshot: Snapshot, wanted: Sequence[Experiment]) -> Snapshot:
        if not self._inventory:
            return snapshot
        experiments = self._experiments
        with ThreadPoolExecutor(self._trials.workers) as pool:
            results = tuple(pool.map(lambda each: experiments.run(each, snapshot), wanted))
        imported = tuple(sorted(self._trials.loaded))
        return replace(snapshot, results=snapshot.results + results, imported_modules=imported)

    def references(self, snapshot: Snapshot, users: Collection[str] | None) -> Snapshot:
        """What `users`, or else all distributions, use of others and those do not have."""
        from envdoctor.collect.calls.installed import with_references

        inventory, earlier = self._inventory, len(self._skipped)
        assert inventory
        arguments = (inventory, self._children, self._timeout, self._progress, users)
        found = self._attempt("calls", lambda: with_references(snapshot, *arguments), snapshot)
        return replace(found, skipped=(*found.skipped, *self._skipped[earlier:]))

    def arrivals(self, snapshot: Snapshot) -> Snapshot:
        from envdoctor.collect.packages.arrivals import arrival_times

        times = arrival_times(self._inventory, snapshot.environment) if self._inventory else {}
        return replace(snapshot, arrivals=times)

    def _with_packages(
        self, snapshot: Snapshot, interpreter: Interpreter, only: Collection[str] | None
    ) -> Snapshot:
        self._progress("reading the installed packages")
        inventory = Inventory(interpreter.path, interpreter.prefix)
        self._interpreter, self._inventory = interpreter, inventory
        if self._quick:
            snapshot = self._read_files(snapshot, interpreter, inventory)
            return replace(snapshot, skipped=tuple(self._skipped))
        with ThreadPoolExecutor(1) as pool:  # the children import while this thread reads
            needs, targets = self._experiments.needs, self._experiments.targets.routine()
            routine = [each for each in targets if only is None or each[1].name in only]
            running = pool.submit(self._trials.run_all, routine, needs)
            snapshot = self._read_files(snapshot, interpreter, inventory)
            snapshot = self._with_foreign_data(snapshot, inventory)
            trials: tuple[Trial, ...] = self._attempt(
                "imports", lambda: tuple(running.result()), ()
            )
        return replace(
            snapshot,
            trials=trials,
            imported_modules=tuple(sorted(self._trials.loaded)),
            skipped=tuple(self._skipped),
        )

    @cached_property
    def _trials(self) -> "Trials":
        from envdoctor.collect.trials.imports import Trials

        return Trials(self._children, parallel_children(), self._timeout, self._progress)

    @cached_property
    def _experiments(self) -> "ExperimentRunner":
        from envdoctor.collect.trials.experiments import ExperimentRunner

        assert self._inventory and self._interpreter
        environ = self._children.patient.environ
        return ExperimentRunner(self._inventory, self._interpreter, self._trials, environ)

    def _read_files(
        self, snapshot: Snapshot, interpreter: Interpreter, inventory: Inventory
    ) -> Snapshot:
        attempt, children, installed = self._attempt, self._children, inventory.installed
        loader, finder = self._loader(interpreter), ModuleFinder(inventory, interpreter)

        def link() -> _Linked:
            if not loader:
                examine = other_examiner(inventory, interpreter, children.environ())
                return tuple(filter(None, map(examine, installed))), ()
            linker = Linker(inventory, interpreter, loader)
            return tuple(filter(None, map(linker.examine, installed))), linker.rivalries()

        native, rivalries = attempt("native", link, _NOTHING_LINKED)
        distributions = tuple(item.distribution for item in installed)
        inspected = (replace(i.distribution, damage=inspect_files(i, inventory)) for i in installed)
        of_conda = (replace(c.package, damage=inspect_conda_files(c)) for c in inventory.conda)
        return replace(
            snapshot,
            native=native,
            rivalries=rivalries,
            distributions=attempt("mixed", lambda: tuple(inspected), distributions),
            conda_packages=attempt("mixed", lambda: tuple(of_conda), ()),
            overlaps=attempt("mixed", lambda: tuple(find_overlaps(inventory)), ()),
            leftovers=attempt("mixed", lambda: tuple(finder.leftovers()), ()),
            copies=attempt("shadow", lambda: tuple(finder.contested()), ()),
            toolchain=attempt("toolchain", lambda: self._toolchain(inventory, interpreter), None),
            has_site_modules=bool(module_tool(children.patient.environ)),
            theano=attempt("theano", lambda: self._theano(inventory, interpreter), ()),
            gpu=attempt("gpu", lambda: collect_gpu(children, inventory, loader), None),
            tpu=attempt("tpu", lambda: collect_tpu(children), None),
        )

    def _toolchain(self, inventory: Inventory, interpreter: Interpreter) -> Toolchain | None:
        """None where nothing is installed that compiles at run time."""
        if sys.platform != "linux" or not (inventory.get("torch") or inventory.get("triton")):
            return None
        from envdoctor.collect.host.runtime_builds import collect_toolchain

        return collect_toolchain(self._children, inventory, interpreter, self._quick)

    def _theano(self, inventory: Inventory, interpreter: Interpreter) -> tuple[TheanoSetup, ...]:
        installed = {module for item in inventory.installed for module in item.distribution.modules}
        if not (modules := [module for module in THEANO_FAMILY if module in installed]):
            return ()
        from envdoctor.collect.host.theano import collect_theano

        return tuple(collect_theano(module, self._children, interpreter) for module in modules)

    def _with_foreign_data(self, snapshot: Snapshot, inventory: Inventory) -> Snapshot:
        from envdoctor.collect.packages.foreign_data import foreign_data

        found = foreign_data(inventory, self._children.patient.environ)
        return replace(snapshot, foreign_data=self._attempt("shell", lambda: tuple(found), ()))

    def _loader(self, interpreter: Interpreter) -> Loader | None:
        if interpreter.libc != "glibc":
            self._skipped += left_out(interpreter)
            return None
        try:
            return Loader(read_elf(interpreter.real_executable), self._children.environ())
        except NotElf as error:
            reason = f"{interpreter.real_executable}: {error}"
        self._skipped.append(Skipped("native", "compiled files and their libraries", reason))
        return None

    def _attempt(self, area: str, collector: Callable[[], T], fallback: T) -> T:
        """One collector's crash must not cost the user what the others found."""
        try:
            return collector()
        except Exception as error:
            if isinstance(error, DoctorError) or os.environ.get("ENVDOCTOR_DEBUG"):
                raise
            self._skipped.append(Skipped(area, f"reading for {area}", repr(error), crashed=True))
            return fallback
