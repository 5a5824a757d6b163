"""Which environment an explanation's commands are for. It may not be the Python on PATH."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from envdoctor.base.errors import DoctorError
from envdoctor.base.immutable import immutable
from envdoctor.collect.environments.choice import NoEnvironment, project_python
from envdoctor.collect.environments.kernels import python_started_by
from envdoctor.collect.environments.patient import Patient, shell_name, unactivated
from envdoctor.collect.host.machine import script_interpreter
from envdoctor.explain.machine_advice import for_this_machine
from envdoctor.explain.remedy import Failure, undecided, with_next_step
from envdoctor.model.actions import (
    Action,
    EnterEnvironment,
    Install,
    Realign,
    RunEnvdoctor,
    SetVariable,
    Uninstall,
)
from envdoctor.model.explain import Cause, Explanation
from envdoctor.model.snapshot import Snapshot
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.commands.installs import is_plain_install
from envdoctor.rules.commands.render import render
from envdoctor.rules.conda_tools import CONDA_TOOLS

# Their own Python is not the one that they start.
_LAUNCHERS = (*CONDA_TOOLS, "poetry", "pipenv", "pdm", "hatch")
_OF_THE_ENVIRONMENT = (Install, Realign, Uninstall, EnterEnvironment)


@immutable
class Recipient:
    context: CommandContext  # with no environment where commands need not name one
    patient: Patient | None  # None where it is not known, and so nothing may be installed
    notes: tuple[str, ...] = ()
    why_unknown: str = ""
    in_place_of_installs: tuple[str, ...] = ()
    has_run: bool = False  # it is the one that ran the program
    was_passed_over: bool = False  # another one ran it, and would again


def for_patient(patient: Patient, *notes: str) -> Recipient:
    return Recipient(patient.context, patient, notes)


def for_project(environ: Mapping[str, str]) -> Recipient:
    """For a text alone. The project's environment is looked up, and not started."""
    unnamed = CommandContext(shell_name(environ))
    try:
        python = project_python(None, None, environ)
        patient = unactivated(python, environ)
    except NoEnvironment as error:
        why = "This project has no environment yet."
        return Recipient(unnamed, None, why_unknown=why, in_place_of_installs=(error.command,))
    except DoctorError:
        why = "Name this project's environment with --python, to get the command for it."
        return Recipient(unnamed, None, why_unknown=why)
    return for_patient(patient) if python else Recipient(unnamed, patient)


def for_program(
    command: Sequence[str], environ: Mapping[str, str], seen: Patient | None = None
) -> Recipient:
    """The Python that ran `command`, unless that was PATH's in a project with its own.

    `seen` is the one that failed, where the run has shown that.
    """
    try:
        ran = seen or _python_of(command, environ)
    except DoctorError:  # the program has deleted its working directory
        return for_project(environ)
    if ran is None:
        return for_project(environ)
    was_named = command[0] != os.path.basename(command[0]) or command[0] in CONDA_TOOLS
    if seen and os.path.dirname(seen.executable) not in environ.get("PATH", "").split(os.pathsep):
        was_named = True
    project = None if was_named else for_project(environ)
    if project and not project.patient:
        return project
    own = project.patient if project and project.context.python else None
    if own is None or own.prefix == ran.prefix:
        return replace(for_patient(ran), has_run=True)
    note = f"It ran with {ran.executable}, and this project's Python is {own.executable}."
    return replace(for_patient(own, note), was_passed_over=True)


def _python_of(command: Sequence[str], environ: Mapping[str, str]) -> Patient | None:
    program = shutil.which(command[0], path=environ.get("PATH"))
    if program is None:
        return None
    program = os.path.abspath(program)
    python = python_started_by([program, *command[1:]], environ)
    if python is None and os.path.basename(program) not in _LAUNCHERS:
        python = script_interpreter(program)
    return unactivated(python, environ) if python else None


def addressed_to(
    recipient: Recipient,
    explanation: Explanation,
    snapshot: Snapshot | None = None,
    failure: Failure | None = None,
) -> Explanation:
    """With its commands. `snapshot` is of the recipient, where that has been examined."""
    known, patient = failure or Failure(), recipient.patient

    @cache
    def exact() -> CommandContext:
        if not patient:
            return recipient.context
        context = CommandContext.of(_with_sources(patient, snapshot))
        return replace(context, shell=recipient.context.shell)

    def addressed(cause: Cause) -> Cause:
        if not cause.finding:
            cause = for_this_machine(cause, recipient.context, snapshot)
        # Without its project's files, a `fix` that the next sync reverts would be printed.
        is_named = recipient.context.python and (known.line or recipient.was_passed_over)
        is_needed = snapshot or is_named or _is_for_the_environment(cause)
        context = exact() if is_needed else recipient.context
        if not cause.finding:
            steps = (each for each in cause.actions if _can_help(each, recipient, context))
            cause = replace(cause, actions=tuple(steps))
        led_on = with_next_step(cause, known, context)
        if cause.finding and led_on == cause:
            return cause
        return _with_commands(led_on, recipient, context, known)

    causes = tuple(map(addressed, explanation.causes))
    said = replace(explanation, causes=causes, notes=(*recipient.notes, *explanation.notes))
    return undecided(said, known, recipient.context)


def _is_for_the_environment(cause: Cause) -> bool:
    return any(isinstance(each, _OF_THE_ENVIRONMENT) for each in cause.actions)


def _with_commands(
    cause: Cause, recipient: Recipient, exact: CommandContext, failure: Failure
) -> Cause:
    actions, context = cause.actions, recipient.context
    harmless = tuple(
        each for each in actions if not (isinstance(each, _OF_THE_ENVIRONMENT) or _is_fix(each))
    )
    if not recipient.patient and actions != harmless:
        advice = f"{cause.advice} {recipient.why_unknown}"
        commands = (*recipient.in_place_of_installs, *render(harmless, context))
        return replace(cause, advice=advice, commands=commands, actions=harmless)
    if recipient.was_passed_over and actions != harmless:
        actions = (*actions, EnterEnvironment())
    is_plain = all(is_plain_install(each, exact) for each in actions if isinstance(each, Install))
    if context.python or not is_plain:
        context = exact
    return replace(cause, commands=render(actions, context, failure.proof), actions=actions)


def _is_fix(action: Action) -> bool:
    return isinstance(action, RunEnvdoctor) and action.arguments[0] == "fix"


def _can_help(action: Action, recipient: Recipient, exact: CommandContext) -> bool:
    """A signature's steps are for anyone: not everyone has conda, or that variable."""
    if isinstance(action, Install) and action.conda and recipient.context.python:
        return exact.environment.kind == "conda"
    if isinstance(action, SetVariable) and action.value is None and recipient.patient:
        return action.name in recipient.patient.environ or not recipient.has_run
    return True


def _with_sources(patient: Patient, snapshot: Snapshot | None) -> Snapshot:
    from envdoctor.collect.installs import read_installs
    from envdoctor.collect.packages.conda import read_conda_packages
    from envdoctor.examine.loop import with_sources

    if snapshot is None:
        by_conda = tuple(each.package for each in read_conda_packages(patient.prefix))
        snapshot = replace(read_installs(patient), conda_packages=by_conda)
    return snapshot if snapshot.sources else with_sources(snapshot, patient)
