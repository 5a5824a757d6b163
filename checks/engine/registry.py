"""Finds every check and every finding id, of any command, under `envdoctor.checks`."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import ModuleType

from envdoctor import checks
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.suspects import Kind, Suspect
from envdoctor.model.experiments import Experiment
from envdoctor.model.finding import Finding, Skipped
from envdoctor.model.snapshot import Snapshot

Outcome = Suspect | Skipped | Experiment
Check = Callable[[Case], Iterable[Outcome]]

# These only declare the ids of other commands, and `check` starts sooner without them.
_HOLD_NO_CHECK = ("lab", "other_commands")
# These have nothing to say without their subject, so they are loaded only where it is.
_SUBJECT_OF: dict[str, Callable[[Snapshot], object]] = {
    "dlls": lambda snapshot: any(code.dll_problems for code in snapshot.native),
    "gpu": lambda snapshot: snapshot.overlaps or (snapshot.gpu and not snapshot.gpu.is_empty),
    "theano": lambda snapshot: snapshot.theano,
    "toolchain": lambda snapshot: snapshot.toolchain,
    "toolchain_faults": lambda snapshot: snapshot.toolchain,
    "tpu": lambda snapshot: snapshot.tpu,
}
_checks: list[Check] = []


def check(function: Check) -> Check:
    """Register a pure function from a case to suspects, skips and wanted experiments."""
    _checks.append(function)
    return function


def checks_for(snapshot: Snapshot) -> list[Check]:
    """All but those whose subject is not there."""
    absent = (name for name, find in _SUBJECT_OF.items() if not find(snapshot))
    modules = {module.__name__ for module in _modules(without=(*_HOLD_NO_CHECK, *absent))}
    return [each for each in _checks if each.__module__ in modules]


def all_kinds() -> list[Kind]:
    return sorted(_kinds().values(), key=lambda kind: kind.id)


def kind_of(finding: Finding) -> Kind:
    return _kinds()[finding.id]


@cache
def _kinds() -> dict[str, Kind]:
    values = (value for module in _modules() for value in vars(module).values())
    return {value.id: value for value in values if isinstance(value, Kind)}


@cache
def _modules(without: tuple[str, ...] = ()) -> list[ModuleType]:
    """`without` names modules and packages directly under `envdoctor.checks`."""
    return list(_walk(checks, without))


def _walk(package: ModuleType, without: tuple[str, ...] = ()) -> Iterator[ModuleType]:
    for found in pkgutil.iter_modules(package.__path__):
        if found.name not in without:
            yield (module := importlib.import_module(f"{package.__name__}.{found.name}"))
            yield from _walk(module) if found.ispkg else ()
