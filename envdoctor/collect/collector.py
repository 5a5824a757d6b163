"""One visit to a patient: gathers a snapshot, and stays ready to run experiments on it."""

import importlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from envdoctor.collect.attempts import Attempts
from envdoctor.collect.children import Children
from envdoctor.collect.environments.interpreter import collect_interpreter
from envdoctor.model.experiments import Experiment, Trial
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.snapshot import Snapshot

if TYPE_CHECKING:  # the interpreter is started before these load, and --quick seldom tries anything
    from envdoctor.collect.packages.inventory import Inventory
    from envdoctor.collect.reader import Reader
    from envdoctor.collect.trials.experiments import ExperimentRunner
    from envdoctor.collect.trials.imports import Trials


class Collector:
    def __init__(
        self, children: Children, quick: bool, timeout: float, progress: Callable[[str], None]
    ) -> None:
        self._children, self._quick, self._progress = children, quick, progress
        self._timeout = timeout
        self._reader: Reader | None = None  # once the interpreter has started
        self._attempts = Attempts(children.patient.skipped)

    def collect(
        self, meanwhile: Callable[[Snapshot], object], only: Collection[str] | None = None
    ) -> Snapshot:
        """`meanwhile` is that of `Reader.read`. `only` limits the imports."""
        patient = self._children.patient
        self._progress("starting the interpreter")
        with ThreadPoolExecutor(1) as pool:
            for name in ("installs", "reader"):  # they load while the interpreter starts
                pool.submit(importlib.import_module, f"envdoctor.collect.{name}")
            interpreter, failure = collect_interpreter(self._children)
        from envdoctor.collect.installs import list_distributions, read_surroundings

        snapshot = read_surroundings(patient, interpreter)
        snapshot = replace(snapshot, launch_failure=failure, quick=self._quick)
        if interpreter:
            return self._with_packages(snapshot, interpreter, meanwhile, only)
        listed = list_distributions(patient, None)
        return replace(snapshot, distributions=listed, skipped=patient.skipped)

    def experiment(self, snapshot: Snapshot, wanted: Sequence[Experiment]) -> Snapshot:
        if not self._reader:
            return snapshot
        experiments = self._experiments
        with ThreadPoolExecutor(self._trials.workers) as pool:
            results = tuple(pool.map(lambda each: experiments.run(each, snapshot), wanted))
        imported = tuple(sorted(self._trials.loaded))
        return replace(snapshot, results=snapshot.results + results, imported_modules=imported)

    def references(self, snapshot: Snapshot, users: Collection[str] | None) -> Snapshot:
        """What `users`, or else all distributions, use of others and those do not have."""
        from envdoctor.collect.calls.installed import with_references

        assert self._reader
        inventory, earlier = self._reader.inventory, len(self._attempts.skipped)
        arguments = (inventory, self._children, self._timeout, self._progress, users)
        found = self._attempts.run("calls", lambda: with_references(snapshot, *arguments), snapshot)
        return replace(found, skipped=(*found.skipped, *self._attempts.skipped[earlier:]))

    def arrivals(self, snapshot: Snapshot) -> Snapshot:
        from envdoctor.collect.packages.arrivals import arrival_times

        times = arrival_times(self._reader.inventory, snapshot.environment) if self._reader else {}
        return replace(snapshot, arrivals=times)

    def _with_packages(
        self,
        snapshot: Snapshot,
        interpreter: Interpreter,
        meanwhile: Callable[[Snapshot], object],
        only: Collection[str] | None,
    ) -> Snapshot:
        from envdoctor.collect.reader import Reader

        self._progress("reading the installed packages")
        self._reader = reader = Reader(self._children, interpreter, self._attempts)
        if self._quick:
            snapshot = reader.read(snapshot, meanwhile)
            return replace(snapshot, skipped=tuple(self._attempts.skipped))
        with ThreadPoolExecutor(1) as pool:  # the children import while this thread reads
            needs, targets = self._experiments.needs, self._experiments.targets.routine()
            routine = [each for each in targets if only is None or each[1].name in only]
            running = pool.submit(self._trials.run_all, routine, needs)
            snapshot = reader.read(snapshot, meanwhile)
            snapshot = self._with_foreign_data(snapshot, reader.inventory)
            trials: tuple[Trial, ...] = self._attempts.run(
                "imports", lambda: tuple(running.result()), ()
            )
        return replace(
            snapshot,
            trials=trials,
            imported_modules=tuple(sorted(self._trials.loaded)),
            skipped=tuple(self._attempts.skipped),
        )

    @cached_property
    def _trials(self) -> "Trials":
        from envdoctor.collect.host.machine import parallel_children
        from envdoctor.collect.trials.imports import Trials

        return Trials(self._children, parallel_children(), self._timeout, self._progress)

    @cached_property
    def _experiments(self) -> "ExperimentRunner":
        from envdoctor.collect.trials.experiments import ExperimentRunner

        assert self._reader
        reader, environ = self._reader, self._children.patient.environ
        return ExperimentRunner(reader.inventory, reader.interpreter, self._trials, environ)

    def _with_foreign_data(self, snapshot: Snapshot, inventory: "Inventory") -> Snapshot:
        from envdoctor.collect.packages.foreign_data import foreign_data

        found = foreign_data(inventory, self._children.patient.environ)
        return replace(snapshot, foreign_data=self._attempts.run("shell", lambda: tuple(found), ()))
