"""Typed actions as commands for the user's own shell and installer."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from envdoctor.model.actions import (
    Action,
    AppendLine,
    CopyFile,
    EnterEnvironment,
    Install,
    InstallSystemPackage,
    NewEnvironment,
    Realign,
    Rebuild,
    RebuildVenv,
    RemoveLines,
    RemovePaths,
    ReplaceBuild,
    RunCommand,
    RunEnvdoctor,
    SetVariable,
    Uninstall,
    is_automatic,
)
from envdoctor.rules.commands import installs, shells
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.commands.shells import C_SHELLS, WINDOWS_SHELLS
from envdoctor.rules.conda_tools import conda_tool


def render(
    actions: Iterable[Action], context: CommandContext, fix_options: Sequence[str] = ()
) -> tuple[str, ...]:
    """`envdoctor fix` takes over where no release is known, or a namesake might be installed."""
    steps: Sequence[Action] = list(actions)
    wanted = [install for step in steps if (install := _as_install(step))]
    is_open = any(isinstance(step, Realign) and not step.known_fit for step in steps)
    if is_open or any(installs.is_source_unsure(install, context) for install in wanted):
        folder = installs.project_that_asks(wanted, context)
        project = ("--project", folder) if folder else ()
        steps = left_to_fix(steps, ("fix", *fix_options, *project), context)
    return tuple(command for step in steps for command in _commands(step, context))


def left_to_fix(
    actions: Sequence[Action], arguments: tuple[str, ...], context: CommandContext
) -> tuple[Action, ...]:
    """The steps that only the user can take, and then `envdoctor fix` for the rest."""
    own = list(filter(is_automatic, actions))
    saving = context.saving if not own or any(map(changes_versions, own)) else ()
    fixing = RunEnvdoctor((arguments[0], *saving, *arguments[1:]))
    return (*(each for each in actions if not is_automatic(each)), fixing)


def changes_versions(action: Action) -> bool:
    is_new = isinstance(action, Install) and not action.reinstall
    return is_new or isinstance(action, Realign | Uninstall)


def _commands(action: Action, context: CommandContext) -> Iterator[str]:
    line, on_windows = context.line, context.shell in WINDOWS_SHELLS
    sudo = () if context.host.is_root or on_windows else ("sudo",)
    match action:
        case Install() | Realign() if install := _as_install(action):
            if caches := installs.damaged_caches(install, context):
                yield from _commands(RemovePaths(caches, inside=False), context)
            yield from (line(*words) for words in installs.install_commands(install, context))
        case Uninstall():
            yield from (line(*words) for words in installs.uninstall_commands(action, context))
        case Rebuild(name):
            yield line(*installs.rebuild_command(name, context))
        case RemovePaths(paths) if on_windows:
            for path in paths:
                yield _cmdlet(context, "Remove-Item", "-Recurse", "-Force", "-LiteralPath", path)
        case RemovePaths(paths):
            yield line("rm", "-rf", "--", *paths)
        case CopyFile(path, copy) if on_windows:
            yield _cmdlet(context, "Copy-Item", "-LiteralPath", path, "-Destination", copy)
        case CopyFile(path, copy):
            yield line("cp", "--", path, copy)
        case RemoveLines(path, _) if on_windows:
            yield line("notepad", path)
        case RemoveLines(path, text):
            pattern = re.sub(r"[][\\#.*^$]", r"\\\g<0>", context.as_original(text))
            yield line("sed", "-i.bak", f"\\#{pattern}#d", path)
        case AppendLine(path, text) if on_windows:
            for value in ("", text):  # the empty line ends a last one that had no end
                yield _cmdlet(context, "Add-Content", "-LiteralPath", path, "-Value", value)
        case AppendLine(path, text):
            yield line("printf", r"\n%s\n", text) + f" >> {context.quote(path)}"
        case SetVariable(name, value):
            yield _set_variable(name, value, context)
        case EnterEnvironment():
            yield _enter_environment(context)
        case InstallSystemPackage(apt, dnf) if context.host.system == "Linux" and not on_windows:
            if context.host.package_manager != "dnf":
                yield line(*sudo, "apt-get", "install", *apt.split())
            if context.host.package_manager != "apt":
                yield line(*sudo, "dnf", "install", *dnf.split())
        case RebuildVenv(prefix):
            yield line("envdoctor", "fix", "--python", prefix)
        case ReplaceBuild():
            yield context.envdoctor("fix", *context.saving, "--gpu")
        case RunEnvdoctor(arguments):
            yield context.envdoctor(*arguments)
        case NewEnvironment(project, packages, verify):
            where = ("--project", project) if project else ()
            proof = ("--verify", verify) if verify else ()
            yield line("envdoctor", "setup", *packages, *where, *proof, "--run")
        case RunCommand(argv, as_root):
            yield line(*sudo, *argv) if as_root else line(*argv)


def _as_install(action: Action) -> Install | None:
    if isinstance(action, Realign) and action.known_fit:
        return Install((action.known_fit,))
    return action if isinstance(action, Install) else None


def _cmdlet(context: CommandContext, *words: str) -> str:
    """cmd lacks commands of its own that take any path, so it calls PowerShell's."""
    command = replace(context, shell="powershell").line(*words)
    if context.shell == "cmd":
        return shells.join(["powershell", "-Command", command], "cmd")
    return command


def _set_variable(name: str, value: str | None, context: CommandContext) -> str:
    line, shell = context.line, context.shell
    if shell == "cmd":
        return line("set", f"{name}={value or ''}")
    if shell == "powershell":
        place = f"Env:{name}"
        return line("Remove-Item", place) if value is None else line("Set-Item", place, value)
    if shell == "fish":
        return line("set", "-e", name) if value is None else line("set", "-gx", name, value)
    if shell in C_SHELLS:
        return line("unsetenv", name) if value is None else line("setenv", name, value)
    if value is None:
        return line("unset", name)
    return f"export {context.quote(name)}={context.quote(value)}"


def _enter_environment(context: CommandContext) -> str:
    if context.environment.kind == "conda":
        return context.line(conda_tool(context.conda) or "conda", "activate", context.prefix)
    if context.environment.kind == "venv":
        return _activate_venv(context.prefix, context)
    usual = "python" if context.shell in WINDOWS_SHELLS else "python3"
    making = context.line(context.python or usual, "-m", "venv", ".venv")
    return shells.chain([making, _activate_venv(".venv", context)], context.shell)


def _activate_venv(prefix: str, context: CommandContext) -> str:
    if context.shell in WINDOWS_SHELLS:
        return context.line(f"{prefix}\\Scripts\\activate")
    if context.shell == "fish":
        return context.line("source", f"{prefix}/bin/activate.fish")
    if context.shell in C_SHELLS:
        return context.line("source", f"{prefix}/bin/activate.csh")
    return context.line(".", f"{prefix}/bin/activate")
