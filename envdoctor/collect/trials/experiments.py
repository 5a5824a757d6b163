"""Carries out what the checks ask for."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from envdoctor.collect.host.cluster_modules import find_modules
from envdoctor.collect.packages.integrity import files_with_wrong_hash
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.collect.packages.modules import ModuleFinder, leftover_namespaces
from envdoctor.collect.packages.source_imports import unguarded_imports
from envdoctor.collect.trials.halving import narrow
from envdoctor.collect.trials.imports import Trials
from envdoctor.collect.trials.orders import Step, failing_pair, in_both_orders
from envdoctor.collect.trials.targets import ImportTarget, ImportTargets
from envdoctor.model.checkouts import LostCheckout
from envdoctor.model.experiments import (
    USER_SITE,
    CompareCopies,
    Experiment,
    FindModules,
    FollowCheckout,
    ImportInOrder,
    ImportThoroughly,
    Isolate,
    ReadBuilds,
    ReadImports,
    ReadLoading,
    Result,
    UseTogether,
    VerifyFiles,
)
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.requirements import Dependency, dependencies
from envdoctor.model.snapshot import Snapshot

_NAMED_SUSPECTS = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")
_NEVER_SUSPECT = ("PATH", "HOME")


class ExperimentRunner:
    def __init__(
        self,
        inventory: Inventory,
        interpreter: Interpreter,
        trials: Trials,
        environ: Mapping[str, str],
    ) -> None:
        self._inventory, self._trials, self._environ = inventory, trials, environ
        self._interpreter = interpreter
        self._variables = sorted(set(environ) - {*_NEVER_SUSPECT})

    @cached_property
    def needs(self) -> list[Dependency]:
        listed = [item.distribution for item in self._inventory.installed]
        return dependencies(listed, self._interpreter.markers)

    @cached_property
    def targets(self) -> ImportTargets:
        finder = ModuleFinder(self._inventory, self._interpreter)
        return ImportTargets(self._inventory, self._interpreter, finder, self.needs)

    def run(self, experiment: Experiment, snapshot: Snapshot) -> Result:
        match experiment:
            case VerifyFiles(path):
                return Result(experiment, tuple(files_with_wrong_hash(self._inventory.at(path))))
            case ReadImports(path):
                return Result(experiment, tuple(unguarded_imports(self._inventory.at(path))))
            case ReadLoading(path, library):
                from envdoctor.collect.packages.loading import how_loaded

                loading = how_loaded(self._inventory.at(path), library)
                return Result(experiment, (loading,) if loading else ())
            case ImportThoroughly(path, extra):
                target = self.targets.thorough(self._inventory.at(path), extra)
                trials = self._trials.alone(target) if target else ()
                return Result(experiment, trials=tuple(trials))
            case Isolate(name, statement):
                target = ImportTarget(name, name, statement=statement)
                return Result(experiment, next(self._cures(target, snapshot), ()))
            case ReadBuilds(path):
                from envdoctor.collect.host.runtime_builds import runtime_builds

                return Result(experiment, builds=tuple(runtime_builds(self._inventory.at(path))))
            case ImportInOrder():
                first = self._step(experiment.first, experiment.first_part)
                second = self._step(experiment.second, experiment.second_part)
                orders = in_both_orders(self._trials, first, second) if first and second else ()
                return Result(experiment, orders=orders)
            case UseTogether(paths):
                steps = {path: step for path in paths if (step := self._step(path, ""))}
                pair, orders = failing_pair(self._trials, steps)
                return Result(experiment, pair, orders=orders)
            case FindModules(files, versions):
                return Result(experiment, find_modules(self._environ, files, versions))
            case FollowCheckout(path):
                return Result(experiment, lost=self._lost_checkout(path, snapshot))
            case CompareCopies(own, hidden, owner):
                from envdoctor.collect.packages.likeness import compare

                item = self._inventory.at(owner) if owner else None
                return Result(experiment, likeness=compare(own, hidden, item))

    def _lost_checkout(self, path: str, snapshot: Snapshot) -> LostCheckout | None:
        from envdoctor.collect.packages.checkouts import lost_editable, lost_egg_link

        hints = [snapshot.shell.cwd, os.path.dirname(snapshot.environment.prefix)]
        if snapshot.project:
            hints.insert(0, snapshot.project.folder)
        if path.endswith(".egg-link"):
            return lost_egg_link(path, hints)
        return lost_editable(self._inventory.at(path), hints)

    @cached_property
    def _leftovers(self) -> dict[str, str]:
        return leftover_namespaces(self._inventory)

    def _step(self, path: str, part: str) -> Step | None:
        target = self.targets.thorough(self._inventory.at(path), [part])
        return (target, part if part in target.parts else target.module) if target else None

    def _cures(self, target: ImportTarget, snapshot: Snapshot) -> Iterator[tuple[str, ...]]:
        """What the step passes without, the usual suspects first."""

        def passes(without: Sequence[str] = (), drop: Sequence[str] = (), **variables: str) -> bool:
            return self._trials.alone(target, without, variables, drop)[0].outcome == "ok"

        def passes_without_folders(folders: Sequence[str]) -> bool:
            hidden = tuple(self._leftovers[folder] for folder in folders)
            return self._trials.alone(replace(target, hidden=hidden))[0].outcome == "ok"

        # A failure that comes and goes must not be pinned on whichever suspect was last.
        if (folders := tuple(self._leftovers)) and passes_without_folders(folders) and not passes():
            yield narrow(folders, passes_without_folders)
        own = [n for n in self._variables if n.startswith(f"{target.distribution.upper()}_")]
        failed = (trial for trial in snapshot.trials if trial.statement == target.statement)
        said = " ".join(error.message for trial in failed for error in trial.errors)
        quoted = [n for n in self._variables if _is_quoted(self._environ[n], said)]
        named = [name for name in _NAMED_SUSPECTS if name in self._variables] + own[:3]
        named = list(dict.fromkeys(named + quoted[:2]))
        yield from (
            (name,) for name in named if passes([name]) and not (name in quoted and passes())
        )
        origins = {entry.path: entry.origin for entry in self._inventory.path}
        if "user-site" in origins.values() and passes(PYTHONNOUSERSITE="1"):
            yield (USER_SITE,)
        modules = [copy.module for copy in snapshot.copies]
        rivals = {copy.entry for copy in snapshot.copies if modules.count(copy.module) > 1}
        for entry in sorted(entry for entry in rivals if origins[entry] == "pth")[:4]:
            if passes(drop=[entry]):
                yield (entry,)
        for setup in snapshot.theano:
            if setup.files and passes(**{f"{setup.module.upper()}RC": os.devnull}):
                yield setup.files
        others = [name for name in self._variables if name not in _NAMED_SUSPECTS]
        for group in dict.fromkeys((tuple(others), tuple(self._variables))):
            if group and passes(group):
                if not passes() and len(guilty := narrow(group, passes)) <= 4:
                    yield guilty
                return


def _is_quoted(value: str, message: str) -> bool:
    """As a whole, or as the folder of a file."""
    return len(value) > 3 and bool(re.search(re.escape(value) + r"(/[\w.-]+)?(?![\w./-])", message))
