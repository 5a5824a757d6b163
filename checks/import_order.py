"""Packages that each import alone, and fail together over a library that both bring."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from envdoctor.base.text import count, listing
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.cures import realign
from envdoctor.checks.engine.failure import Failure, read_failure
from envdoctor.checks.engine.links import modules_of
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer, Suspect
from envdoctor.knowledge import table
from envdoctor.model.actions import SetVariable
from envdoctor.model.experiments import ImportInOrder, ImportThoroughly, Result, Trial, UseTogether
from envdoctor.model.finding import Evidence, Fix, Severity, Skipped
from envdoctor.model.native import NUMERICAL_LIBRARY, Rivalry
from envdoctor.model.packages import Distribution

ORDER = Kind(
    "native.import-order",
    Layer.LIBRARIES,
    "Two compiled packages work alone, and one fails when the other comes first."
    " Usually each brings its own copy of one library.",
)

_MOST_TRIED = 8  # orders; each costs a process that imports both
# Healthy environments hold several of these, and the BLAS checks judge them.
_COEXISTS = re.compile(rf"{NUMERICAL_LIBRARY.pattern}|gfortran|quadmath")
_SLOW = ("scipy", "pandas", "matplotlib", "numba")  # to import


@check
def import_order(case: Case) -> Iterator[Outcome]:
    doubtful = (each for each in case.snapshot.rivalries if _can_meet(case, each))
    rivalries = sorted(doubtful, key=lambda each: not (each.lacks or each.splits))
    told: set[frozenset[str]] = set()  # files that are at fault, and pairs
    for number, rivalry in enumerate(rivalries):
        experiment = _experiment(case, rivalry)
        if number < _MOST_TRIED:
            yield experiment
        result = case.result(experiment)
        trials = result.orders if result else ()
        if trials:
            # In a shared child, such a package passes if the good order happened to come first.
            yield from map(ImportThoroughly, _users_of_both(case, rivalry)[:_MOST_TRIED])
        failures = _failures(case, rivalry)
        causes = {frozenset([rivalry.taken.real_path]), frozenset([rivalry.first, rivalry.second])}
        is_likely = (rivalry.lacks and not result) or _is_unproved_split(case, rivalry, result)
        if failures or (told.isdisjoint(causes) and (trials or is_likely)):
            told.update(causes)
            yield _suspect(case, rivalry, trials, failures)
    if (untried := len(rivalries) - _MOST_TRIED) > 0 and not case.snapshot.quick:
        yield Skipped("order", count(untried, "more import order"), f"{_MOST_TRIED} are tried")
    yield from _under_other_names(case, told)


def _is_unproved_split(case: Case, rivalry: Rivalry, result: Result | None) -> bool:
    """Only a use can clear it: both packages import all the same."""
    name = case.packages.at(rivalry.second).name
    was_used = any(t.step == "use" and t.distribution == name for t in case.trials)
    return bool(rivalry.splits) and not (result and was_used)


def _under_other_names(case: Case, told: set[frozenset[str]]) -> Iterator[Outcome]:
    """Renamed and statically linked copies meet too: in their symbols, or in their variables."""
    paths = tuple(each.metadata_path for each in _company(case))
    for order in (paths, paths[::-1]) if len(paths) > 1 else ():
        yield (experiment := UseTogether(order))
        result = case.result(experiment)
        if result and result.orders and frozenset(result.found) not in told:
            told.add(frozenset(result.found))
            first, second = map(case.packages.at, result.found)
            yield _seen_only(case, first, second, result.orders)


def _seen_only(
    case: Case, first: Distribution, second: Distribution, trials: tuple[Trial, ...]
) -> Suspect:
    """The pair is proved, and which of their libraries is to blame is not."""
    shared = sorted({*case.code_of(first).bundled} & {*case.code_of(second).bundled})
    evidence = [Evidence(f"both bring {listing(shared, 4)}", "their files")] if shared else []
    fix = _other_releases(case, first, second, trials)
    return _clash(case, (first, second), None, "each works alone", evidence, fix, trials)


def _company(case: Case) -> Iterator[Distribution]:
    """The compiled packages that work, and are worth trying in one process.

    Every member is imported twice more, so a slow one needs a better reason than a quick one.
    """
    packages = case.packages
    counts = Counter(name for _, code in case.native for name in code.bundled)
    twice = {name for name in counts if counts[name] > 1 and not _COEXISTS.search(name)}
    sound = {trial.distribution for trial in case.trials}
    sound -= {t.distribution for t in case.trials if t.outcome != "ok" and t.step != "part"}
    used = {trial.distribution for trial in case.trials if trial.optional}
    bare = [each.name for each, code in case.native if not code.loadable_count]

    def needs(name: str, others: Iterable[str]) -> bool:
        return any(name == other or packages.depends_on(name, other) for other in others)

    for name in sorted(sound):
        code = case.code_of(package := packages.get(name))
        # A wheel of bare libraries is loaded by the packages that depend on it.
        if not package or not (code.loadable_count or (name in used and needs(name, bare))):
            continue
        if needs(name, table("modules")["frameworks"]):
            is_worth = False
        elif twice.intersection(code.bundled):
            is_worth = True
        else:
            is_chosen = name in used or not packages.users_of(name)
            is_worth = is_chosen and not needs(name, _SLOW)
        if is_worth or (case.is_used_by_project(name) and name not in ("numpy", *_SLOW)):
            yield package


def _can_meet(case: Case, rivalry: Rivalry) -> bool:
    """Where one requires the other, their order is settled, and the plain import has tried it."""
    first, second = case.packages.at(rivalry.first), case.packages.at(rivalry.second)
    if first is second or not all(map(case.packages.is_active, (first, second))):
        return False
    if (rivalry.lacks or rivalry.splits) and not case.snapshot.quick:
        return True
    comes_later = case.packages.depends_on(first.name, second.name)
    comes_earlier = case.packages.depends_on(second.name, first.name)
    return not comes_later and (bool(rivalry.lacks or rivalry.splits) or not comes_earlier)


def _experiment(case: Case, rivalry: Rivalry) -> ImportInOrder:
    first, second = case.packages.at(rivalry.first), case.packages.at(rivalry.second)
    return ImportInOrder(
        rivalry.first,
        rivalry.second,
        modules_of(first, [rivalry.first_binary])[0],
        modules_of(second, [rivalry.second_binary])[0],
    )


def _users_of_both(case: Case, rivalry: Rivalry) -> list[str]:
    names = [case.packages.at(path).name for path in (rivalry.first, rivalry.second)]
    users = [{need.user.metadata_path for need in case.packages.users_of(name)} for name in names]
    return sorted(users[0] & users[1])


def _failures(case: Case, rivalry: Rivalry) -> list[Failure]:
    """Of a package that itself imports the two in the bad order."""
    names, second = "|".join(map(re.escape, rivalry.lacks)), case.packages.at(rivalry.second)
    said = case.failures_saying(rf"version .({names})' not found|undefined symbol: ({names})\b")
    if rivalry.splits and case.packages.depends_on(
        second.name, case.packages.at(rivalry.first).name
    ):
        return [f for f in case.failures if f.target is second and f.trial.step == "use"]
    return [failure for failure in said if names and second.location in failure.text]


def _suspect(
    case: Case, rivalry: Rivalry, trials: tuple[Trial, ...], failures: list[Failure]
) -> Suspect:
    first, second = case.packages.at(rivalry.first), case.packages.at(rivalry.second)
    taken, own = rivalry.taken, rivalry.displaced
    is_pointed_at = rivalry.lacks or rivalry.splits or taken.vendor
    if trials and trials[0].step == "use" and not is_pointed_at:
        return _seen_only(case, first, second, trials)
    lacks = f", which lacks {listing(rivalry.lacks, 2)}" if rivalry.lacks else ""
    evidence = [
        Evidence(f"{first.name} loads {taken.real_path}{lacks}", taken.real_path),
        Evidence(f"alone, {second.name} loads {own.real_path}", own.real_path),
    ]
    preload = [own.real_path, case.snapshot.shell.variables.get("LD_PRELOAD", "")]
    fix = Fix(
        f"Import {second.name} before {first.name}, or have its {own.soname} loaded first.",
        (SetVariable("LD_PRELOAD", ":".join(filter(None, preload))),),
    )
    if rivalry.splits:
        split = f"that one calls another copy of {rivalry.splits} than {second.name} does"
        evidence.insert(1, Evidence(split, rivalry.second_binary))
    if rivalry.splits or (trials and trials[1].outcome != "ok"):
        fix = _other_releases(case, first, second, trials)
    cause = f"each brings its own {taken.soname}, and a process holds only one"
    return _clash(case, (first, second), taken.soname, cause, evidence, fix, trials, failures)


def _other_releases(
    case: Case, first: Distribution, second: Distribution, trials: tuple[Trial, ...]
) -> Fix:
    fix = realign(case, second, first.name)
    if trials and trials[1].outcome == "ok":
        return replace(fix, summary=f"{fix.summary} Or import {second.name} before {first.name}.")
    return replace(fix, summary=f"{fix.summary} Or take both from one source, such as conda-forge.")


def _clash(
    case: Case,
    pair: tuple[Distribution, Distribution],
    library: str | None,
    cause: str,
    evidence: list[Evidence],
    fix: Fix,
    trials: tuple[Trial, ...],
    failures: Sequence[Failure] = (),
) -> Suspect:
    first, second = pair
    summary = f"{second} {'fails' if trials or failures else 'may fail'} after {first}"
    is_reached = all(_is_reached(case, each) for each in pair)
    is_error = False
    if trials:
        failed, reverse = trials
        # A part that neither package loads by itself may be one that nobody uses.
        is_error = failed.step == "import" or (failed.step == "use" and is_reached)
        said = f"{failed.statement}, and a short test" if failed.step == "use" else failed.statement
        shown = replace(failed, step="import", statement=said)
        outcome = "works" if reverse.outcome == "ok" else "fails too"
        evidence = [
            read_failure(shown, second, case.packages).evidence(),
            *evidence,
            Evidence(f"{reverse.statement} {outcome}", "an experiment"),
        ]
        if reverse.outcome != "ok":
            summary = f"{first} and {second} fail together, in either order"
    return ORDER.suspect(
        [library, first.name, second.name],
        f"{summary}: {cause}",
        evidence,
        fix,
        severity=Severity.ERROR if is_error else Severity.WARNING,
        explains=failures,
        parts_prove=is_reached and any(failure.trial.optional for failure in failures),
    )


def _is_reached(case: Case, package: Distribution) -> bool:
    """The project uses it, or one that is built on it, as h5netcdf is on h5py."""
    users = (need.user.name for need in case.packages.users_of(package.name))
    return any(map(case.is_used_by_project, (package.name, *users)))
