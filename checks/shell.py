"""The user's shell: variables that break an import, and commands that lead somewhere else."""

import re
from collections.abc import Iterator

from envdoctor.base.text import listing
from envdoctor.base.versions import numbers
from envdoctor.checks.engine.case import Case, isolation
from envdoctor.checks.engine.cures import without_user_site, without_variables
from envdoctor.checks.engine.failure import Failure
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer, Suspect
from envdoctor.knowledge import table
from envdoctor.knowledge.modules import known_distribution, provides
from envdoctor.model.actions import Install, RunCommand
from envdoctor.model.experiments import USER_SITE, ImportThoroughly
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.interpreter import Kernel
from envdoctor.model.packages import ForeignData
from envdoctor.model.paths import basename, dirname, is_absolute, is_within

VARIABLE = Kind(
    "shell.variable",
    Layer.SHELL,
    "An import or a short test fails, and passes when it is run again without one variable.",
)
FOREIGN_DATA = Kind(
    "shell.foreign-data",
    Layer.ADVICE,
    "A variable that a package reads leads to another installation's copy of its data or plugins."
    " It is a note where the package's short test passes.",
)
OTHER_ENVIRONMENT = Kind(
    "shell.other-environment",
    Layer.ADVICE,
    "The working directory has an environment of its own, and another one was examined.",
)
FOREIGN_PIP = Kind(
    "python.foreign-pip", Layer.ADVICE, "`pip` and `python` belong to different installations."
)
KERNEL = Kind(
    "python.jupyter-kernel",
    Layer.ADVICE,
    "Jupyter's default kernel runs another Python than this one, or a kernel's Python is gone.",
)

_MOST_ISOLATED = 8


@check
def guilty_variables(case: Case) -> Iterator[Outcome]:
    variables = case.snapshot.shell.variables
    yield from map(isolation, case.failed_optional_uses[:_MOST_ISOLATED])
    for failure in [failure for failure in case.failures if failure.is_prominent][:_MOST_ISOLATED]:
        yield isolation(failure)
        names = case.cured_without(failure)
        if not names or is_absolute(names[0]):  # files are for the checks that know them
            continue
        fix, subjects = without_variables(names), list(names)
        if names == (USER_SITE,):
            places = [entry.path for entry in case.interpreter.path if entry.origin == "user-site"]
            fix, subjects = without_user_site(), [*places, "PYTHONNOUSERSITE"]
        elif wanted := _package_asked_for(case, failure, names):
            advice = f"Install {wanted}, which {listing(names)} asks for, or unset that."
            fix, subjects = Fix(advice, (Install((wanted,)),)), [*names, wanted]
        stopped = (each.target.name for each in (failure, *failure.consequences))
        foreign = (each for each in case.snapshot.foreign_data if each.variable in names)
        yield VARIABLE.suspect(
            subjects,
            f"{failure.action} fails because of {listing(names)}",
            [
                *(Evidence(f"{n}={variables[n]}", "the shell") for n in names if n in variables),
                *(_both_copies(d) for d in foreign if d.distribution == failure.target.name),
                Evidence(f"it passes without {listing(names)}", "an experiment"),
            ],
            fix,
            explains=[failure],
            parts_prove=failure.trial.optional and any(map(case.is_used_by_project, stopped)),
        )


def _package_asked_for(case: Case, failure: Failure, names: tuple[str, ...]) -> str | None:
    """The absent package that the variables choose, as a backend's name does. No framework."""
    values = " ".join(case.snapshot.shell.variables.get(name, "") for name in names)
    for module in (failure.missing_module, *re.findall(r"module://(\w+)", values)):
        named = (n for n in case.packages.may_use(failure.raiser) if module and provides(n, module))
        project = min(named, default=known_distribution(module or ""))
        is_path = any("PATH" in name or name.startswith(("LD_", "PYTHON")) for name in names)
        if project and not (is_path or case.packages.get(project)):
            return None if project in table("modules")["frameworks"] else project
    return None


@check
def foreign_data(case: Case) -> Iterator[Outcome]:
    for data in case.snapshot.foreign_data:
        name, variable = data.distribution, data.variable
        if case.failures_due_to(variable) or not (package := case.packages.get(name)):
            continue
        near = {name, *(need.user.name for need in case.packages.users_of(name))}
        uses = [t for t in case.trials if t.step == "use" and t.distribution in near]
        is_proved_sound = any(t.optional for t in uses) and all(t.outcome == "ok" for t in uses)
        if not is_proved_sound:
            yield ImportThoroughly(package.metadata_path)
        yield FOREIGN_DATA.suspect(
            [variable, name],
            f"{variable} points {package} at the files of another installation",
            [_both_copies(data)],
            without_variables((variable,)),
            severity=Severity.INFO if is_proved_sound else Severity.WARNING,
        )


def _both_copies(data: ForeignData) -> Evidence:
    return Evidence(
        f"{data.variable} leads to {data.folder}, with another {data.differing} than"
        f" {data.distribution}'s own in {data.own_folder}",
        data.reader,
    )


@check
def other_environment(case: Case) -> Iterator[Outcome]:
    local = case.snapshot.shell.local_environments
    if local and case.snapshot.environment.prefix not in local:
        yield OTHER_ENVIRONMENT.suspect(
            local,
            f"this folder has its own environment, {basename(local[0])}, which was not examined",
            fix=Fix(
                "Examine that one.", (RunCommand(("envdoctor", "check", "--python", local[0])),)
            ),
            severity=Severity.INFO,
        )


@check
def foreign_pip(case: Case) -> Iterator[Outcome]:
    commands, executable = case.snapshot.shell.commands, case.interpreter.executable
    python, pip, scripts = commands.get("python"), commands.get("pip"), dirname(executable)
    if not (python and pip) or dirname(python.path) != scripts:
        return  # the patient is not what `python` means here, so nobody expects `pip` to mean it
    folders = (dirname(pip.path), dirname(pip.interpreter or ""), case.interpreter.scripts)
    if scripts in folders[:2] or folders[0] == folders[2]:  # on Windows, Scripts is apart
        return
    fix = Fix("Give this environment a pip of its own.", (Install(("pip",)),))
    if own := case.packages.get("pip"):
        fix = Fix(
            "Use `python -m pip`, or restore the command.", (Install((own.pin,), reinstall=True),)
        )
    # uv's users have no pip of their own, on purpose. In an empty environment nobody has chosen.
    installers = {each.installer for each in case.snapshot.distributions}
    is_usual = not installers or (installers == {"uv"} and not own and not pip.in_environment)
    yield FOREIGN_PIP.suspect(
        ["pip", "PATH"],
        "`pip` belongs to another Python, so what it installs does not arrive here",
        [Evidence(f"python is {python.path}", "PATH"), Evidence(f"pip is {pip.path}", "PATH")],
        fix,
        severity=Severity.INFO if is_usual else Severity.WARNING,
    )


@check
def jupyter_kernels(case: Case) -> Iterator[Outcome]:
    kernels, executable = case.snapshot.environment.kernels, case.interpreter.executable
    prefix, core = case.snapshot.environment.prefix, case.packages.get("jupyter-core")
    has_jupyter = bool(core or case.packages.get("ipykernel"))
    if core and numbers(core.version) < (5,):  # until then, the user's kernels came first
        kernels = tuple(sorted(kernels, key=lambda kernel: is_within(kernel.path, prefix)))
    for kernel in {kernel.name: kernel for kernel in reversed(kernels)}.values():
        own = is_within(kernel.path, prefix) or kernel.name == basename(prefix).lower()
        default = kernel.name in ("python2", "python3")
        if kernel.is_patient or not (own or (has_jupyter and (default or not kernel.exists))):
            continue
        register = (executable, "-m", "ipykernel", "install", "--sys-prefix", "--name", kernel.name)
        fix = Fix("Point that kernel at this environment.", (RunCommand(register),))
        yield foreign_kernel(kernel, fix)


def foreign_kernel(kernel: Kernel, fix: Fix) -> Suspect:
    effect = "so notebooks do not see these packages" if kernel.exists else "which is gone"
    return KERNEL.suspect(
        [kernel.path, kernel.executable],
        f"the Jupyter kernel {kernel.name} runs {kernel.executable}, {effect}",
        [Evidence(f"argv starts with {kernel.executable}", kernel.path)],
        fix,
        severity=Severity.WARNING,
    )
