"""One copy of a module that hides another."""

import re
from collections import defaultdict
from collections.abc import Iterator

from envdoctor.base.text import listing
from envdoctor.base.versions import numbers
from envdoctor.checks.checkouts import own_checkout
from envdoctor.checks.engine.case import Case, isolation
from envdoctor.checks.engine.cures import remove, without_folders, without_user_site
from envdoctor.checks.engine.failure import Failure
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer, Suspect
from envdoctor.checks.leftovers import LEFTOVER
from envdoctor.knowledge import table
from envdoctor.model.actions import RemoveLines, RunCommand
from envdoctor.model.checkouts import Likeness
from envdoctor.model.experiments import USER_SITE, CompareCopies, ImportThoroughly
from envdoctor.model.finding import Evidence, Fix, Severity, Skipped
from envdoctor.model.interpreter import PathEntry
from envdoctor.model.packages import ModuleCopy
from envdoctor.model.paths import basename, dirname, is_within

OWN_FILE = Kind(
    "shadow.own-file",
    Layer.SHADOWING,
    "A file or folder in the working directory has the name of a standard or installed module.",
)
PYTHONPATH = Kind(
    "shadow.pythonpath",
    Layer.SHADOWING,
    "`PYTHONPATH` puts another copy ahead of an installed one.",
)
USER = Kind(
    "shadow.user-site",
    Layer.SHADOWING,
    "A `pip install --user` copy comes ahead of the environment's own.",
)
PTH = Kind(
    "shadow.pth",
    Layer.SHADOWING,
    "A `.pth` file or an egg-link puts a checkout or an egg ahead of an installed package.",
)
HIDDEN_CHECKOUT = Kind(
    "shadow.hidden-checkout",
    Layer.SHADOWING,
    "A project is installed twice, and the copy in site-packages hides its checkout.",
)
OTHER_PYTHON = Kind(
    "shadow.other-python",
    Layer.SETTINGS,
    "The packages of another Python version are on this one's path.",
)

Pair = tuple[ModuleCopy, ModuleCopy]  # the winner, and the copy that it hides
_STRAY_NAMES = re.compile(
    r"(tests?|setup|examples?|docs?|scripts|conftest|benchmarks?|utils|main|tools|src)$"
)
_START_HOOKS = ("sitecustomize", "usercustomize")


@check
def own_code_not_run(case: Case) -> Iterator[Outcome]:
    for failure in case.withheld:
        reason = "it imports your own code, from the working directory or PYTHONPATH"
        yield Skipped("imports", failure.action, reason)
    for copy in case.snapshot.copies:
        on_pythonpath = case.entry(copy.entry).origin == "pythonpath"
        if copy.module in _START_HOOKS and on_pythonpath and case.is_own_code(copy):
            what = f"what {copy.path} does as Python starts"
            yield Skipped("imports", what, "it is your own code")


@check
def working_directory(case: Case) -> Iterator[Outcome]:
    snapshot = case.snapshot
    for winner, hidden in _pairs(case, with_cwd=True):
        if winner.entry != snapshot.shell.cwd:
            continue
        standard = case.entry(hidden.entry).origin == "stdlib"
        if standard:
            breaks = _is_standard_in_use(case, winner.module)
        else:
            yield _comparison(case, winner, hidden)
            likeness = _likeness(case, winner, hidden)
            if likeness.checkout:
                yield own_checkout(case, winner, hidden, likeness)
                continue
            breaks = _stands_in_badly(case, winner, hidden)
        what = f"the standard module {winner.module}" if standard else _described(hidden)
        renamed = f"{dirname(winner.path)}/my_{basename(winner.path)}"
        yield OWN_FILE.suspect(
            [winner.path],
            f"your {basename(winner.path)} hides {what} from programs started in this folder",
            [Evidence(f"it is found before {hidden.path}", winner.path)],
            Fix(
                "Rename it, or work from another folder.",
                (RunCommand(("mv", "-n", winner.path, renamed)),),
            ),
            severity=Severity.ERROR if breaks else Severity.WARNING,
        )


@check
def outside_copies(case: Case) -> Iterator[Outcome]:
    by_entry = defaultdict(list)
    for winner, hidden in (*_pairs(case, with_cwd=False), *_pairs_in_namespaces(case)):
        if winner.entry != hidden.entry:
            by_entry[case.entry(winner.entry)].append((winner, hidden))
    for entry, pairs in by_entry.items():
        if entry.origin not in ("pythonpath", "user-site", "pth"):
            continue
        others = []
        for winner, hidden in pairs:
            if case.is_own_code(winner) and case.entry(hidden.entry).origin != "stdlib":
                yield _comparison(case, winner, hidden)
            likeness = _likeness(case, winner, hidden)
            if _is_worked_on(case, winner, hidden, likeness):
                yield own_checkout(case, winner, hidden, likeness)
                continue
            others.append((winner, hidden))
            owner = case.packages.get(winner.distribution or "")
            if owner and winner.version != hidden.version:
                yield ImportThoroughly(owner.metadata_path)
        if others:
            yield _outside_copy(case, entry, others)


def _comparison(case: Case, winner: ModuleCopy, hidden: ModuleCopy) -> CompareCopies:
    owner = case.owner_of(hidden)
    return CompareCopies(winner.path, hidden.path, owner.metadata_path if owner else None)


def _likeness(case: Case, winner: ModuleCopy, hidden: ModuleCopy) -> Likeness:
    result = case.result(_comparison(case, winner, hidden))
    return result.likeness if result and result.likeness else Likeness()


def _is_worked_on(case: Case, winner: ModuleCopy, hidden: ModuleCopy, likeness: Likeness) -> bool:
    """A checkout that is meant to win, as against an old one that PYTHONPATH still names."""
    if not likeness.checkout:
        return False
    project = case.snapshot.project
    places = [case.snapshot.shell.cwd, *([project.folder] if project else [])]
    is_here = any(is_within(place, likeness.checkout) for place in places)
    return is_here or likeness.is_origin or not _is_older(winner, hidden)


def _is_older(winner: ModuleCopy, hidden: ModuleCopy) -> bool:
    return () < numbers(winner.version)[:2] < numbers(hidden.version)[:2]


def _is_standard_in_use(case: Case, module: str) -> bool:
    return module in (*case.snapshot.imported_modules, *table("python")["widely_imported"])


def _stands_in_badly(case: Case, winner: ModuleCopy, hidden: ModuleCopy) -> bool:
    """Whether the user's module, which is never run, must fail those who want the hidden one."""
    likeness = _likeness(case, winner, hidden)
    if likeness.is_alike and winner.kind == hidden.kind:
        return bool(likeness.unbuilt)
    is_compiled = case.code_of(case.owner_of(hidden)).loadable_count > 0
    is_required = bool(case.packages.users_of(hidden.distribution or ""))
    return winner.kind != hidden.kind or is_compiled or is_required


def _outside_copy(case: Case, entry: PathEntry, pairs: list[Pair]) -> Suspect:
    suspect = {"pythonpath": "PYTHONPATH", "user-site": USER_SITE}.get(entry.origin, entry.path)
    proved = case.failures_due_to(suspect)
    near = [f for f in case.failures if any(_involves(f, winner) for winner, _ in pairs)]
    other = {hidden.distribution for winner, hidden in pairs if winner.version != hidden.version}
    wanting = [f for f in case.failures if f.provider and f.provider.name in other]

    def relevance(pair: Pair) -> tuple[bool, bool, bool]:
        own, other = pair
        fails = any(_involves(f, own) or other.distribution in f.involved for f in near + proved)
        return fails, _is_surely_wrong(case, own, other), own.version != other.version

    pairs = sorted(pairs, key=relevance, reverse=True)
    winner, hidden = pairs[0]
    severity = Severity.ERROR if _is_surely_wrong(case, winner, hidden) else Severity.WARNING
    usual = entry.origin == "user-site" and case.snapshot.environment.kind == "system"
    is_same = winner.version and winner.version == hidden.version
    if usual or (is_same and not _likeness(case, winner, hidden).unbuilt):
        severity = Severity.INFO
    name = hidden.distribution or winner.module
    fix: Fix | None
    if entry.origin == "pythonpath":
        kind, by, subjects = PYTHONPATH, "PYTHONPATH", ["PYTHONPATH", name, winner.path]
        fix = without_folders(case, "PYTHONPATH", [entry.path])
    elif entry.origin == "user-site":
        kind, by, subjects, fix = USER, "the user site", [winner.path, name], without_user_site()
    else:
        kind, by, fix = PTH, basename(entry.source or "a .pth file"), _unlink(case, entry)
        subjects = [entry.source or "", name, winner.path]
    evidence = [Evidence(f"{w.path} hides {h.path}", entry.source or by) for w, h in pairs[:3]]
    if proved:
        evidence.append(Evidence(f"it passes without {entry.path}", "an experiment"))
    return kind.suspect(
        subjects,
        f"{by} puts {_described(winner)} from {entry.path} ahead of {_described(hidden)}",
        evidence,
        fix,
        severity=severity,
        explains=proved + [f for f in wanting if not case.result(isolation(f))],
        may_explain=near,
        parts_prove=True,
    )


def _is_surely_wrong(case: Case, winner: ModuleCopy, hidden: ModuleCopy) -> bool:
    """For copies that are never imported, since they are the user's own code."""
    owner, is_own = case.packages.get(winner.distribution or ""), case.is_own_code(winner)
    if owner and case.was_imported(owner) and not is_own:
        return False
    if case.entry(hidden.entry).origin == "stdlib":
        if is_own:
            at_start = winner.module in table("python")["imported_at_start"]
            return at_start or _is_standard_in_use(case, winner.module)
        return winner.module in table("python")["widely_imported"]
    if owner and not owner.editable and not is_own:
        return bool(case.packages.violations(owner.name))
    if is_own and _stands_in_badly(case, winner, hidden):
        return True
    return _is_older(winner, hidden) or (winner.kind, hidden.kind) == ("module", "package")


def _unlink(case: Case, entry: PathEntry) -> Fix | None:
    if not entry.source:
        return None
    if not is_within(entry.source, case.snapshot.environment.prefix):
        return Fix(f"Take the line for {entry.path} out of {entry.source}.")
    line = basename(entry.path) if entry.path.endswith(".egg") else entry.path
    summary = f"Take it out of {basename(entry.source)}. Its own files stay where they are."
    return Fix(summary, (RemoveLines(entry.source, line),))


@check
def hidden_checkouts(case: Case) -> Iterator[Outcome]:
    checkouts = {each.location for each in case.snapshot.distributions if each.editable}
    for winner, hidden in _pairs(case, with_cwd=False):
        entry, name = case.entry(hidden.entry), winner.distribution
        is_installed = name and case.entry(winner.entry).origin == "site"
        if is_installed and entry.origin == "pth" and hidden.entry in checkouts:
            unlink = _unlink(case, entry)
            yield HIDDEN_CHECKOUT.suspect(
                [name, hidden.path],
                f"{winner.module} is installed twice: {_described(winner)} is imported, and the"
                f" checkout of {_described(hidden)} is not",
                [Evidence(f"{winner.path} hides {hidden.path}", entry.source or "a .pth file")],
                Fix(
                    f"To work on the checkout, uninstall {name}. Otherwise unlink the checkout,"
                    " whose own files stay where they are.",
                    unlink.actions if unlink else (),
                ),
                severity=Severity.WARNING,
            )


@check
def other_pythons(case: Case) -> Iterator[Outcome]:
    interpreter = case.interpreter
    for entry in interpreter.path:
        found = re.search(r"/python(\d\.\d+t?)/(site|dist)-packages$", entry.path)
        if entry.origin == "pythonpath" and found and found[1] != interpreter.build:
            yield OTHER_PYTHON.suspect(
                ["PYTHONPATH", entry.path],
                f"PYTHONPATH gives Python {interpreter.build} the packages of Python {found[1]}",
                [Evidence(entry.path, "PYTHONPATH")],
                without_folders(case, "PYTHONPATH", [entry.path]),
                severity=Severity.WARNING,
                explains=[failure for failure in case.failures if failure.touches(entry.path)],
                follows_from=["PYTHONPATH"],
            )


@check
def strays(case: Case) -> Iterator[Outcome]:
    for winner, hidden in _pairs(case, with_cwd=False):
        in_one_site = winner.entry == hidden.entry and case.entry(winner.entry).origin == "site"
        if in_one_site and hidden.distribution and winner.distribution != hidden.distribution:
            owned = winner.distribution is not None
            yield LEFTOVER.suspect(
                [winner.path, winner.distribution, hidden.distribution],
                f"{_described(winner) if owned else 'a stray ' + basename(winner.path)} is imported"
                f" in place of {basename(hidden.path)} of {_described(hidden)}",
                [Evidence(f"it comes before {hidden.path}", winner.path)],
                Fix(f"Keep one of {listing([winner.distribution or '', hidden.distribution])}.")
                if owned
                else Fix("Delete it.", (remove(case, winner.path),)),
                severity=Severity.WARNING if owned else Severity.ERROR,
                explains=[failure for failure in case.failures if _involves(failure, winner)],
            )


def _pairs(case: Case, with_cwd: bool) -> Iterator[Pair]:
    """Children never see the working directory, so it is weighed apart from the other entries."""
    path, preloaded = case.interpreter.path, case.interpreter.preloaded_modules
    cwd = case.snapshot.shell.cwd
    installed_here = any(entry.path == cwd and entry.origin in ("site", "stdlib") for entry in path)
    by_module, portions = defaultdict(list), defaultdict(set)
    for copy in case.snapshot.copies:
        if copy.kind == "namespace":
            portions[copy.module].add(copy.entry)
        elif with_cwd or installed_here or copy.entry != cwd:
            by_module[copy.module].append(copy)
    for module, copies in by_module.items():
        unshadowable = module in preloaded and copies[0].entry == cwd
        if module in table("python")["imported_at_start"]:
            is_frozen = module != "encodings" and case.interpreter.release >= (3, 11)
            if len(copies) > 1 and not (unshadowable or is_frozen):
                yield copies[0], copies[1]
        elif len(copies) > 1 and not unshadowable and not _STRAY_NAMES.match(module):
            yield copies[0], copies[1]
        elif (
            module in portions
            and module not in preloaded
            and (hidden := _most_used_inside(case, module, portions[module]))
        ):
            yield copies[0], hidden


def _most_used_inside(case: Case, module: str, portions: set[str]) -> ModuleCopy | None:
    """A google.py, wherever it lies, wins over the folders named google and hides all they hold."""
    inside = [
        copy
        for copy in _namespaced(case)
        if copy.entry in portions and copy.module.startswith(f"{module}.")
    ]
    users = case.packages.users_of
    return max(inside, key=lambda copy: len(users(copy.distribution or "")), default=None)


def _pairs_in_namespaces(case: Case) -> Iterator[Pair]:
    """Such as two of google.protobuf: the folders named google are merged, and hide nothing."""
    winners: dict[str, ModuleCopy] = {}
    for copy in _namespaced(case):
        if (winner := winners.setdefault(copy.module, copy)) is not copy:
            yield winner, copy


def _namespaced(case: Case) -> Iterator[ModuleCopy]:
    for each in case.snapshot.distributions:
        for module in (module for module in each.modules if "." in module):
            path = "/".join((each.location, *module.split(".")))
            yield ModuleCopy(module, path, each.location, "package", each.name, each.version)


def _involves(failure: Failure, copy: ModuleCopy) -> bool:
    wanted = f"{failure.wanted_from}."
    return failure.touches(copy.path) or wanted.startswith(f"{copy.module}.")


def _described(copy: ModuleCopy) -> str:
    return " ".join(filter(None, [copy.distribution or copy.module, copy.version]))
