"""An interpreter that does not start, or a venv that has come apart from its own."""

import re
from collections.abc import Iterator

from envdoctor.base.text import count, listing, shorten
from envdoctor.base.versions import dotted, numbers
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer
from envdoctor.model.actions import Install, RebuildVenv, RunCommand, SetVariable
from envdoctor.model.finding import Evidence, Fix, Severity, Skipped
from envdoctor.model.interpreter import Environment, LaunchFailure
from envdoctor.model.paths import basename, dirname, is_windows, is_within

START_VARIABLE = Kind(
    "python.start-variable",
    Layer.INTERPRETER,
    "A variable, most often `PYTHONHOME`, stops Python from starting or gives it another"
    " installation's library. The rest of the check runs without it.",
)
BASE_MISSING = Kind(
    "python.base-missing", Layer.INTERPRETER, "The Python that a venv was made from is gone."
)
BASE_CHANGED = Kind(
    "python.base-changed",
    Layer.INTERPRETER,
    "The Python behind an environment is now another version, which does not see its packages.",
)
DOES_NOT_START = Kind(
    "python.does-not-start",
    Layer.INTERPRETER,
    "The interpreter does not start: it lacks a library or its standard library, or is damaged.",
)
START_HOOK = Kind(
    "python.start-hook",
    Layer.INTERPRETER,
    "A `.pth` file or `sitecustomize` fails, hangs or ends the process as Python starts.",
)
MOVED = Kind(
    "python.venv-moved",
    Layer.INTERPRETER,
    "The environment was moved or copied, and its scripts still name the old place.",
)

# The first wording is that of Python up to 3.14.
_HOOK_ERROR = re.compile(
    r"(?:Error processing line \d+ of|Error (?:in import line|\w+ entry point \S+) from"
    r"|Invalid entry point syntax in) (.+?\.(?:pth|start))(?::|\r?$)",
    re.M,
)


@check
def launch(case: Case) -> Iterator[Outcome]:
    snapshot = case.snapshot
    failure, environment = snapshot.launch_failure, snapshot.environment
    if not failure:
        return
    if not snapshot.interpreter:
        yield Skipped("packages", "the installed packages", "the interpreter does not start")
    lines = [
        line for line in failure.output.splitlines() if re.search("rror|No |not |killed", line)
    ]
    said = "it hangs" if failure.hung else shorten(" ".join(lines[-2:]) or failure.output)
    evidence = [Evidence(said or "it ends without a word", environment.executable)]
    names = failure.starts_without
    if names == ("site",):
        customizers = re.findall(r'File "(.+customize\.py)"', failure.output)
        hooks = _HOOK_ERROR.findall(failure.output) or customizers
        yield START_HOOK.suspect(
            [*hooks, "python"],
            f"Python does not get past {hooks[0] if hooks else 'a .pth file or sitecustomize.py'}",
            [*evidence, Evidence("it starts with -S, which skips those", "an experiment")],
            Fix(
                "Find the start-up file in the last lines that this prints, and remove it.",
                (RunCommand((environment.executable, "-v", "-c", "pass")),),
            ),
            severity=Severity.ERROR,
        )
    elif names:
        values = [
            Evidence(f"{n}={snapshot.shell.variables.get(n, '')}", "the shell") for n in names
        ]
        yield START_VARIABLE.suspect(
            names,
            f"Python does not start because {listing(names)} is set",
            [*evidence, *values, Evidence("it starts without it", "an experiment")],
            _unset(names),
            severity=Severity.ERROR,
        )
    else:
        yield _dead_interpreter(environment, failure, evidence)


def _dead_interpreter(
    environment: Environment, failure: LaunchFailure, evidence: list[Evidence]
) -> Outcome:
    is_venv = environment.kind == "venv"
    fix = _rebuild(environment) if is_venv else Fix("Install this Python again.")
    if environment.kind == "conda":
        fix = Fix("Install its Python again.", (Install(("python",), reinstall=True, conda=True),))
    if is_venv and failure.link_target:
        return BASE_MISSING.suspect(
            ["python", failure.link_target],
            f"the Python that this venv was made from is gone: {failure.link_target}",
            [Evidence("it leads to a file that does not exist", environment.executable)],
            fix,
            severity=Severity.ERROR,
        )
    found = re.search(r"shared libraries: ([^:\s]+)", failure.output)
    library = found[1] if found else failure.missing_dll
    why = f": it cannot load {library}" if library else ""
    if failure.built_for:
        why = f": it was built for {failure.built_for}"
        fix = Fix("Make this environment again, with a Python that was built for this machine.")
    if "No module named 'encodings'" in failure.output:
        why = ": it cannot find its standard library"
    return DOES_NOT_START.suspect(
        ["python", library],
        f"{environment.executable} does not start{why}",
        evidence,
        fix,
        severity=Severity.ERROR,
    )


@check
def foreign_home(case: Case) -> Iterator[Outcome]:
    interpreter, home = case.interpreter, case.snapshot.shell.variables.get("PYTHONHOME")
    if (
        home
        and not interpreter.is_windows
        and not is_within(interpreter.real_executable, interpreter.base_prefix)
    ):
        replaced = not is_within(interpreter.executable, interpreter.prefix)
        yield START_VARIABLE.suspect(
            ["PYTHONHOME"],
            f"PYTHONHOME gives this Python the {'packages' if replaced else 'library'} of {home}",
            [Evidence(f"its standard library is {interpreter.stdlib}", interpreter.executable)],
            _unset(("PYTHONHOME",)),
            severity=Severity.ERROR if replaced else Severity.WARNING,
            explains=case.failures_due_to("PYTHONHOME"),
        )


@check
def failing_hooks(case: Case) -> Iterator[Outcome]:
    output = case.interpreter.startup_output
    for path in dict.fromkeys(_HOOK_ERROR.findall(output)):
        error = re.search(r"^ +(\w*(?:Error|Exception)\b.*)", output.partition(path)[2], re.M)
        yield START_HOOK.suspect(
            [path],
            f"{basename(path)} fails each time that Python starts",
            [Evidence(shorten(error[1]) if error else "Python reports an error in it", path)],
            Fix(
                "Switch it off, or reinstall its package.",
                (RunCommand(("move" if is_windows(path) else "mv", path, f"{path}.off")),),
            ),
            severity=Severity.WARNING,
        )


@check
def changed_base(case: Case) -> Iterator[Outcome]:
    environment = case.snapshot.environment
    sites, running = environment.site_builds, case.interpreter.build
    if not sites:  # some snapshots have only the versions
        sites, running = environment.site_versions, case.interpreter.short_version
    made_with = _made_with(environment)
    if environment.kind == "venv" and made_with != running and made_with in sites:
        in_use = running in sites
        yield BASE_CHANGED.suspect(
            ["python", f"{environment.prefix}/pyvenv.cfg"],
            f"this venv was made with Python {made_with}, and its interpreter is now {running}",
            [Evidence(f"its packages are in lib/python{made_with}, unseen", environment.prefix)],
            _rebuild(environment),
            severity=Severity.WARNING if in_use else Severity.ERROR,
        )


@check
def upgraded_conda_python(case: Case) -> Iterator[Outcome]:
    environment, running = case.snapshot.environment, case.interpreter.short_version
    for version in environment.site_versions if environment.kind == "conda" else ():
        if version != running:
            left = f"{environment.prefix}/lib/python{version}/site-packages"
            yield BASE_CHANGED.suspect(
                ["python", left],
                f"conda moved this environment to Python {running}, and what pip had installed for"
                f" {version} is no longer seen",
                [Evidence("pip's packages are still here", left)],
                Fix("Install those that you need again, then delete that folder."),
                severity=Severity.WARNING,
            )


@check
def moved(case: Case) -> Iterator[Outcome]:
    environment, interpreter = case.snapshot.environment, case.interpreter
    if not (stale := environment.stale_scripts):
        return
    names = [basename(script.path) for script in stale]
    old = dirname(dirname(stale[0].target))
    # One odd script is its package's mistake. The environment's own tools show that it has moved.
    whole = not {"activate", "activate.bat", "pip", "pip.exe"}.isdisjoint(names)
    effect = "run another environment" if stale[0].target_exists else "cannot start"
    fix = Fix("Reinstall the packages that these scripts belong to.")
    if environment.kind == "venv":
        rebuild = RebuildVenv(environment.prefix, interpreter.build, interpreter.real_executable)
        fix = Fix("Write its scripts again for the new place.", (rebuild,))
    yield MOVED.suspect(
        [environment.prefix, old, "python"] if whole else [script.path for script in stale],
        f"this environment was at {old}, and {count(len(names), 'script')} of it {effect}"
        if whole
        else f"{listing(names)} {effect}: the interpreter named is under {old}",
        [Evidence(f"{listing(names)} still name {stale[0].target}", stale[0].path)],
        fix,
        severity=Severity.ERROR if whole else Severity.WARNING,
    )


def _made_with(environment: Environment) -> str:
    config = environment.config
    recorded = config.get("version_info") or config.get("version") or ""
    version = dotted(numbers(recorded)[:2]) or "".join(environment.site_versions[:1])
    return f"{version}t" if f"{version}t" in environment.site_builds else version


def _rebuild(environment: Environment) -> Fix:
    version = _made_with(environment)
    return Fix(
        f"Give it a working Python {version}; its packages can stay.",
        (RebuildVenv(environment.prefix, version),),
    )


def _unset(names: tuple[str, ...]) -> Fix:
    return Fix(
        f"Unset {listing(names)}, here and in the shell profile that sets it.",
        tuple(SetVariable(name) for name in names),
    )
