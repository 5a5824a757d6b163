"""Installed builds, against this interpreter, C library and processor."""

import re
from collections.abc import Iterator

from packaging.tags import parse_tag

from envdoctor.base.text import count, listing
from envdoctor.base.versions import numbers
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.cures import found_through, realign, reinstall
from envdoctor.checks.engine.links import failures_of, modules_of, read_severity, wanted_experiments
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer
from envdoctor.knowledge import table
from envdoctor.model.actions import Install, Realign, Uninstall
from envdoctor.model.experiments import ImportThoroughly
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.packages import Distribution
from envdoctor.model.paths import basename
from envdoctor.model.requirements import satisfies
from envdoctor.model.windows import WINDOWS_MACHINES, windows_on

FOREIGN = Kind(
    "wheel.foreign",
    Layer.PLATFORM,
    "A package's extension modules are for another system, processor or Python, whatever the"
    " wheel's name said.",
)
PYTHON_ABI = Kind(
    "wheel.python-abi",
    Layer.PLATFORM,
    "An extension module needs symbols that this interpreter lacks, as between `cp27m` and"
    " `cp27mu`.",
)
GLIBC = Kind("wheel.glibc", Layer.PLATFORM, "A build needs a newer C library than this system has.")
CPU = Kind("wheel.cpu", Layer.PLATFORM, "A build needs instructions that this processor lacks.")
TAG = Kind(
    "wheel.tag",
    Layer.ADVICE,
    "A wheel's tags do not include this Python or platform. Healthy wheels carry wrong tags too,"
    " so alone this is only noted.",
)


@check
def foreign_binaries(case: Case) -> Iterator[Outcome]:
    here = f"Python {case.interpreter.build} {_platform(case)}"
    for distribution, code in case.native:
        if not code.foreign or not case.packages.is_active(distribution):
            continue
        first, mistagged = code.foreign[0], not _tags_fit(case, distribution)
        modules = modules_of(distribution, [binary.path for binary in code.foreign])
        named = [f for f in case.failures if any(m.rpartition(".")[2] in f.text for m in modules)]
        near = case.failures_in(distribution.name)
        # Pure wheels carry helpers for other platforms, and say so with a tag that fits.
        convicted = mistagged and not code.loadable_count
        if convicted or first.kind == "invalid":
            yield ImportThoroughly(distribution.metadata_path, modules[:3])
        unloadable = f"{count(code.foreign_count, 'compiled file')} cannot load here, such as this"
        evidence = [Evidence(unloadable, first.path)]
        if mistagged:
            tagged = f"tagged {listing(distribution.tags, 2)}"
            evidence.append(Evidence(tagged, distribution.metadata_path))
        yield FOREIGN.suspect(
            [distribution.name, found_through(case, distribution)],
            f"{basename(first.path)} of {distribution} is no valid library: {first.built_for}"
            if first.kind == "invalid"
            else f"{distribution} was built for {first.built_for}, and this is {here}",
            evidence,
            reinstall(case, distribution, binary_only=True),
            severity=case.severity_by_reading(distribution) if convicted else None,
            explains=near if convicted else [f for f in named if f in near and f.is_prominent],
            follows_from=[distribution.name],
            # Importing the foreign module itself proves nothing where Python code stands in for it.
            parts_prove=convicted and any(failure.trial.module not in modules for failure in near),
        )


def _platform(case: Case) -> str:
    """The interpreter's own processor, which need not be the machine's."""
    interpreter, host = case.interpreter, case.snapshot.host
    if interpreter.is_windows:
        return f"for {windows_on(WINDOWS_MACHINES.get(interpreter.platform, host.machine))}"
    if interpreter.is_macos:
        return f"for macOS on {interpreter.markers.get('platform_machine')}"
    return f"on {host.system} {host.machine}"


@check
def interpreter_and_libc(case: Case) -> Iterator[Outcome]:
    interpreter = case.interpreter
    for distribution, code in case.native:
        for problem in code.problems:
            names = problem.names
            if problem.kind == "missing-symbol" and any(re.match(r"_?Py[A-Z_]", n) for n in names):
                kind, subject = PYTHON_ABI, "python"
                width = " (the other Unicode width)" if "UnicodeUCS" in " ".join(names) else ""
                summary = f"{distribution} is for another Python than {interpreter.abi}{width}"
            elif (
                problem.kind == "missing-version"
                and names[0].startswith("GLIBC_")
                and problem.candidates[0].via == "system"
            ):
                kind, subject = GLIBC, "glibc"
                needed = max((name.removeprefix("GLIBC_") for name in names), key=numbers)
                summary = (
                    f"{distribution} needs glibc {needed}, not this {interpreter.libc_version}"
                )
            else:
                continue
            needs = f"{basename(problem.requester)} needs {listing(names, 3)}"
            yield from wanted_experiments(case, code, problem)
            yield kind.suspect(
                [distribution.name, subject, found_through(case, distribution)],
                summary,
                [Evidence(needs, problem.requester)],
                reinstall(case, distribution, binary_only=True),
                severity=read_severity(case, code, problem),
                explains=failures_of(case, problem),
                parts_prove=True,
            )


@check
def processor(case: Case) -> Iterator[Outcome]:
    host, facts = case.snapshot.host, table("cpu")
    flags = set(host.cpu_flags)
    illegal = [
        f
        for f in case.failures
        if f.trial.signal == "SIGILL" or re.search(facts["complaints"], f.text)
    ]
    for distribution in case.packages.active:
        rows = [
            r
            for r in facts["builds"]
            if distribution.name in r["projects"] and satisfies(distribution.version, r["versions"])
        ]
        rows = rows if host.machine == "x86_64" and flags and not distribution.conda_package else []
        level = case.code_of(distribution).cpu_level if flags else 0
        needed = [flag for row in rows for flag in row["flags"]]
        needed += [flag for n in range(2, min(level, 4) + 1) for flag in facts["levels"][str(n)]]
        lacking = [flag for flag in dict.fromkeys(needed) if flag not in flags]
        failures = [failure for failure in illegal if failure.raiser is distribution]
        if not (lacking or failures):
            continue
        fix = Fix(
            f"Install a build of {distribution.name} for older processors: conda-forge's, or one"
            " compiled here. Another release may also do.",
            (Realign(distribution.name, "python"),) if failures else (),
        )
        if rows and lacking and (other := rows[0].get("instead")):
            actions = (Uninstall((distribution.name,)), Install((other,)))
            fix = Fix(f"Install {other} in its place.", actions)
            if other.startswith(distribution.name + "<"):
                fix = realign(case, distribution, "python", other)
        passed = case.was_imported(distribution) and not failures
        yield CPU.suspect(
            [distribution.name, "cpu"],
            f"{distribution} needs {listing(map(str.upper, lacking)) or 'instructions'}, which"
            " this processor lacks",
            [Evidence(f"the processor is {host.cpu_model or host.machine}", "/proc/cpuinfo")],
            fix,
            severity=None if not lacking else Severity.WARNING if passed else Severity.ERROR,
            explains=failures,
            parts_prove=True,
        )


@check
def tags(case: Case) -> Iterator[Outcome]:
    for distribution in case.packages.active:
        if not distribution.is_repackaged and not _tags_fit(case, distribution):
            source = f"{distribution.metadata_path}/WHEEL"
            python = case.interpreter
            read = python.libc == "glibc" or python.is_windows or python.is_macos
            yield TAG.suspect(
                [distribution.name],
                f"{distribution} is tagged {listing(distribution.tags, 2)}, which is not for this"
                " Python",
                [Evidence("the tags that its wheel was built with", source)],
                reinstall(case, distribution, binary_only=True),
                severity=None if case.code_of(distribution).foreign else Severity.INFO,
                may_explain=[] if read else case.failures_in(distribution.name),
                follows_from=[distribution.name],
            )


def _tags_fit(case: Case, distribution: Distribution) -> bool:
    if not case.supported_tags.isdisjoint(distribution.tags):  # few need to be expanded
        return True
    try:
        declared = {str(tag) for text in distribution.tags for tag in parse_tag(text)}
    except ValueError:
        return True
    return not declared or not declared.isdisjoint(case.supported_tags)
