"""What failed, where no check found the cause; and what was not tried."""

import builtins
from collections.abc import Iterator

from envdoctor.base.text import listing
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.cures import found_through, leave_out, reinstall
from envdoctor.checks.engine.failure import Failure
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer
from envdoctor.model.finding import Fix, Severity, Skipped

ERROR = Kind("symptom.error", Layer.SYMPTOM, "An import or a short test fails, for no cause found.")
CRASH = Kind(
    "symptom.crash",
    Layer.SYMPTOM,
    "An import or a short test kills the process, for no cause found.",
)
HANG = Kind(
    "symptom.hang",
    Layer.SYMPTOM,
    "An import or a short test does not end within `--timeout`, or stalls without using the CPU.",
)

_BY_OUTCOME = {
    "error": (ERROR, "fails"),
    "crash": (CRASH, "crashes Python"),
    "exit": (CRASH, "ends the process"),
    "hang": (HANG, "hangs"),
}


@check
def unexplained(case: Case) -> Iterator[Outcome]:
    for failure in (failure for failure in case.failures if failure.vital):
        (kind, verb), owner = _BY_OUTCOME[failure.trial.outcome], failure.raiser
        again = reinstall(case, owner)
        advice = again.summary
        if not leave_out(case, owner):
            advice = f"Try {owner} installed afresh, and then its later releases."
        yield kind.suspect(
            [owner.name, failure.target.name, found_through(case, owner)],
            f"{failure.action} {verb} in {owner}, and no cause was found",
            fix=Fix(advice, again.actions),
            explains=[failure],
            severity_if_proved=_gravity(case, failure),
        )


@check
def refused_uses(case: Case) -> Iterator[Outcome]:
    for failure in case.failed_optional_uses:
        if not case.cured_without(failure):
            yield Skipped("imports", failure.action, failure.evidence().text.partition(" → ")[2])


def _gravity(case: Case, failure: Failure) -> Severity:
    trial = failure.trial
    if trial.step == "part":
        if failure.root.type in ("ImportError", "ModuleNotFoundError", "OSError", "Crash"):
            return Severity.ERROR
        # With an exception of its own it says that it wants settings first, as Django's parts do.
        is_deliberate = trial.outcome == "error" and not hasattr(builtins, failure.root.type)
        return Severity.INFO if is_deliberate else Severity.WARNING
    users = [need.user for need in case.packages.users_of(failure.target.name)]
    if users and (trial.step, trial.outcome) == ("import", "error") and not failure.consequences:
        # It came as a dependency, and all that depend on it work. A plugin fails in its host.
        return Severity.INFO if any(user in failure.owners for user in users) else Severity.WARNING
    return Severity.ERROR


@check
def not_imported(case: Case) -> Iterator[Outcome]:
    if case.interpreter and case.snapshot.quick:
        yield Skipped("imports", "imports and short tests", "--quick only reads")
    elif checkouts := [str(d) for d in case.packages.active if d.editable]:
        yield Skipped("checkouts", f"importing {listing(checkouts)}", "a checkout is your own code")
