"""A checkout's own package, where a copy of that project is installed too."""

from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.cures import install_editable, without_folders
from envdoctor.checks.engine.suspects import Kind, Layer, Suspect
from envdoctor.model.checkouts import Likeness
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.packages import ModuleCopy
from envdoctor.model.paths import basename

CHECKOUT = Kind(
    "shadow.checkout",
    Layer.SHADOWING,
    "A project's checkout is imported in place of its installed copy. It is an error if the"
    " checkout is not built, and a warning if the two differ and the folder decides which runs.",
)


def own_checkout(case: Case, own: ModuleCopy, hidden: ModuleCopy, likeness: Likeness) -> Suspect:
    root, name = likeness.checkout or own.entry, hidden.distribution
    installed = f"{name} {hidden.version}"
    is_here = own.entry == case.snapshot.shell.cwd
    who = "programs started in this folder" if is_here else "through PYTHONPATH, programs"
    subjects = [name, own.path, None if is_here else "PYTHONPATH"]
    evidence = [Evidence(f"it is found before {hidden.path}", own.path)]
    as_editable = (install_editable(case, root),)
    if likeness.unbuilt:
        fix = Fix("Build it in place, or work from another folder.", as_editable)
        if not is_here:
            leaving = without_folders(case, "PYTHONPATH", [own.entry])
            fix = Fix(f"{leaving.summary} Or build the checkout in place.", leaving.actions)
        lacking = [Evidence(f"it lacks {basename(path)}", path) for path in likeness.unbuilt]
        return CHECKOUT.suspect(
            subjects,
            f"{who} import {own.module} from its checkout, which lacks the compiled modules of"
            f" the installed {installed}",
            evidence + lacking,
            fix,
            severity=Severity.ERROR,
        )
    if likeness.differing and is_here:
        return CHECKOUT.suspect(
            subjects,
            f"{who} import {own.module} from its checkout, and all others the installed"
            f" {installed}, which differs",
            evidence + [Evidence("this differs", path) for path in likeness.differing],
            Fix("To have the checkout everywhere, install it as editable.", as_editable),
            severity=Severity.WARNING,
        )
    return CHECKOUT.suspect(
        subjects,
        f"{who} import {own.module} from its checkout, not from the installed {installed}",
        evidence,
        severity=Severity.INFO,
    )
