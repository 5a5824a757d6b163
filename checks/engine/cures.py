"""Cures that several checks offer."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from envdoctor.base.text import listing
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.suspects import Suspect
from envdoctor.model.actions import (
    Install,
    InstallSystemPackage,
    Realign,
    RemovePaths,
    RunCommand,
    SetVariable,
)
from envdoctor.model.experiments import Experiment, FindModules
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.packages import Distribution
from envdoctor.model.paths import relative
from envdoctor.rules.commands.installs import installer_words


def install(requirement: str, conda: bool = False) -> Fix:
    return Fix(f"Install {requirement}.", (Install((requirement,), conda=conda),))


def install_headers(case: Case) -> Fix:
    package = InstallSystemPackage(f"python{case.interpreter.short_version}-dev", "python3-devel")
    return Fix("Install them.", (package,))


def reinstall(case: Case, distribution: Distribution, binary_only: bool = False) -> Fix:
    if outside := leave_out(case, distribution):
        return outside
    action = Install((distribution.pin,), reinstall=True, binary_only=binary_only)
    built = " from a wheel built for this Python and machine" if binary_only else ""
    return Fix(f"Install {distribution} again{built}.", (action,))


def realign(
    case: Case,
    user: Distribution,
    provider: str,
    known_fit: str | None = None,
    keep_provider: bool = False,
) -> Fix:
    """Where the provider breaks a declared requirement, meeting that comes first."""
    for party in filter(None, (case.packages.get(provider), user)):
        if outside := leave_out(case, party):
            return outside
    if not (known_fit or keep_provider) and case.packages.violations(provider):
        known_fit = case.packages.requirement_for(provider)
    summary = f"Find releases of {user.name} and {provider} that fit each other."
    if known_fit:
        summary = f"Install {known_fit}."
    elif provider == "python":
        summary = f"Move to a release of {user.name} that fits this Python."
    return Fix(summary, (Realign(user.name, provider, known_fit),))


def install_editable(case: Case, checkout: str) -> RunCommand:
    return installer_command(case, "install", "--force-reinstall", "--no-deps", "-e", checkout)


def installer_command(case: Case, verb: str, *words: str) -> RunCommand:
    """A step with pip or uv that is the user's to take, not `fix`'s."""
    return RunCommand((*installer_words(case.context, verb), *words))


def leave_out(case: Case, distribution: Distribution) -> Fix | None:
    """An installer cannot replace what lies outside the environment."""
    entry = case.entry(distribution.location)
    if entry.origin == "pythonpath":
        return without_folders(case, "PYTHONPATH", [entry.path])
    if entry.origin == "user-site" and case.snapshot.environment.kind != "system":
        return without_user_site()
    return None


def found_through(case: Case, distribution: Distribution | None) -> str | None:
    """What brings a distribution from outside onto the path, as a finding's subject."""
    entry = case.entry(distribution.location if distribution else "")
    return {"pythonpath": "PYTHONPATH", "user-site": entry.path}.get(entry.origin)


def without_folders(case: Case, variable: str, unwanted: list[str]) -> Fix:
    given = case.snapshot.shell.variables.get(variable, "")
    between = ";" if case.snapshot.host.system == "Windows" else ":"
    entries = given.replace(" /", f"{between}/").split(between)
    plain = {path.rstrip("/\\") for path in unwanted}
    kept = [entry for entry in entries if entry and entry.rstrip("/\\") not in plain]
    value = between.join(kept) if kept and len(kept) < len(entries) else None
    return Fix(
        f"Take {listing(unwanted)} out of {variable}, here and wherever it is set.",
        (SetVariable(variable, value),),
    )


def without_variables(names: tuple[str, ...]) -> Fix:
    summary = f"Unset or correct {listing(names)}, here and wherever it is set."
    return Fix(summary, tuple(map(SetVariable, names)))


def without_user_site() -> Fix:
    return Fix(
        "Keep `pip install --user` packages out of this environment.",
        (SetVariable("PYTHONNOUSERSITE", "1"),),
    )


def remove(case: Case, *paths: str) -> RemovePaths:
    prefix = case.snapshot.environment.prefix
    return RemovePaths(paths, inside=all(relative(p, prefix) not in ("", p) for p in paths))


def or_module(
    case: Case, suspect: Suspect, files: Iterable[str], versions: Iterable[str] = ()
) -> Iterator[Suspect | Experiment]:
    """`suspect`, with `module load` for its cure if the cluster's modules offer all of `files`."""
    finding, search = suspect.finding, FindModules(tuple(files), tuple(versions))
    matters = suspect.explains or (suspect.stands_alone and finding.severity is not Severity.INFO)
    if case.snapshot.has_site_modules and matters and search.files:
        yield search
        if (result := case.result(search)) and result.found:
            offer = f"loading {listing(result.found)} brings {listing(search.files, 3)}"
            fix = Fix(
                f"Load the cluster's {listing(result.found)}, here and in your job scripts.",
                (RunCommand(("module", "load", *result.found)),),
            )
            evidence = (*finding.evidence, Evidence(offer, "MODULEPATH"))
            suspect = replace(suspect, finding=replace(finding, evidence=evidence, fix=fix))
    yield suspect
