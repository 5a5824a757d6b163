"""Renders the steps of a cure as commands for the patient's own manager and the user's shell."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from envdoctor.checks.engine.case import Case
from envdoctor.model.actions import (
    PROJECT,
    Action,
    AppendLine,
    Install,
    InstallSystemPackage,
    Realign,
    Rebuild,
    RebuildVenv,
    RemoveLines,
    RemovePaths,
    RunCommand,
    SetVariable,
    Uninstall,
    is_automatic,
)
from envdoctor.model.finding import Finding
from envdoctor.model.hints import aimed_argv, aimed_finding
from envdoctor.model.shells import WINDOWS_SHELLS, windows_commands


def with_commands(finding: Finding, case: Case) -> Finding:
    finding = aimed_finding(finding, case.snapshot.environment.executable, case.snapshot.shell.name)
    if not finding.fix:
        return finding
    actions = finding.fix.actions
    commands = tuple(command for action in actions for command in commands_for(action, case))
    interpreter = case.snapshot.interpreter
    managed = bool(interpreter and interpreter.externally_managed)
    automatic = bool(actions) and all(map(is_automatic, actions)) and not managed
    return replace(finding, fix=replace(finding.fix, commands=commands, automatic=automatic))


def commands_for(action: Action, case: Case) -> Iterator[str]:
    posix, shell = _posix_commands(action, case), case.snapshot.shell.name
    return windows_commands(action, posix, shell) if shell in WINDOWS_SHELLS else posix


def _posix_commands(action: Action, case: Case) -> Iterator[str]:
    root = () if case.snapshot.host.is_root else ("sudo",)
    match action:
        case Install():
            yield from _install(action, case)
        case Uninstall(names, conda):
            by_conda = [name for name in names if conda or _is_condas(name, case)]
            if by_conda:
                yield _join(*_conda(case, "remove"), "--force", *_conda_names(by_conda, case))
            if rest := [name for name in names if name not in by_conda]:
                yield _join(*_pip(case, "uninstall"), *_words(rest))
        case Realign(user, provider, None) if user == PROJECT:
            if held := case.packages.get(provider):  # only `fix` can find which earlier one
                yield from _install(Install((f"{provider}<{held.version}",)), case)
        case Realign(user, provider, known_fit):
            held = case.packages.get(provider)
            wanted = (known_fit,) if known_fit else (user, *([held.pin] if held else []))
            yield from _install(Install(wanted), case, upgrade=not known_fit)
        case Rebuild(name):
            yield _rebuild(name, case)
        case RemovePaths(paths):
            yield _join("rm", "-rf", "--", *paths)
        case RemoveLines(path, text):
            pattern = re.sub(r"([][\\#.*^$])", r"\\\1", text)
            yield _join("sed", "-i.bak", f"\\#{pattern}#d", path)
        case AppendLine(path, text):
            yield _join("printf", r"\n%s\n", text) + f" >> {_join(path)}"
        case RebuildVenv():
            yield _join("envdoctor", "fix", "--python", action.prefix)
        case SetVariable(name, value):
            yield _set_variable(name, value, case.snapshot.shell.name)
        case InstallSystemPackage(apt, dnf) if case.snapshot.host.system == "Linux":
            manager = case.snapshot.host.package_manager
            if manager != "dnf":
                yield _join(*root, "apt-get", "install", *apt.split())
            if manager != "apt":
                yield _join(*root, "dnf", "install", *dnf.split())
        case RunCommand(argv, as_root):
            words = aimed_argv(argv, case.snapshot.environment.executable)
            yield _join(*(root if as_root else ()), *words)


def _install(action: Install, case: Case, upgrade: bool = False) -> Iterator[str]:
    by_conda = [r for r in action.requirements if action.conda or _is_condas(_name(r), case)]
    if by_conda and not action.index_url:
        flags = ["--force-reinstall"] * action.reinstall
        verb = "update" if upgrade else "install"
        specs = by_conda if action.conda else _conda_names(by_conda, case)
        yield _join(*_conda(case, verb), *flags, *specs)
    if rest := [r for r in action.requirements if action.index_url or r not in by_conda]:
        flags = ["--force-reinstall", "--no-deps"] * action.reinstall + ["--upgrade"] * upgrade
        flags += ["--only-binary", ":all:"] * action.binary_only
        flags += ["--index-url", action.index_url] if action.index_url else []
        yield _join(*_pip(case, "install"), *flags, *_words(rest))


def _rebuild(name: str, case: Case) -> str:
    from envdoctor.setup.torch_builds import PIP_OPTIONS, UV_OPTIONS

    installed, pip = case.packages.get(name), _pip(case, "install")
    source = (installed.direct_url if installed else None) or ""
    options = [*(UV_OPTIONS if pip[0] == "uv" else PIP_OPTIONS), "--force-reinstall"]
    if installed and source and not source.endswith(".whl"):
        return _join(*pip, *options, *["-e"] * installed.editable, *_words([source]))
    release = f"=={installed.version.partition('+')[0]}" if installed else ""
    return _join(*pip, *options, "--no-binary", *_words([name, name + release]))


def _pip(case: Case, verb: str) -> list[str]:
    snapshot = case.snapshot
    python, has_uv = snapshot.environment.executable, "uv" in snapshot.shell.commands
    has_pip = case.packages.get("pip") is not None
    if not has_pip and (has_uv or snapshot.environment.made_by_uv):
        return ["uv", "pip", verb, "--python", python]
    pip = [python, "-m", "pip"] if has_pip else ["pip", "--python", python]
    return [*pip, verb, *["-y"] * (verb == "uninstall")]


def _conda(case: Case, verb: str) -> list[str]:
    tools = (
        name for name in ("conda", "mamba", "micromamba") if name in case.snapshot.shell.commands
    )
    return [next(tools, "conda"), verb, "-p", case.snapshot.environment.prefix]


def _is_condas(name: str, case: Case) -> bool:
    distribution = case.packages.get(name)
    return bool(distribution and distribution.conda_package)


def _conda_names(requirements: Iterable[str], case: Case) -> list[str]:
    found = ((text, case.packages.get(_name(text))) for text in requirements)
    return _words(
        (owner.conda_package if owner and owner.conda_package else _name(text))
        + text[len(_name(text)) :]
        for text, owner in found
    )


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def _words(requirements: Iterable[str]) -> list[str]:
    """A name from metadata must not be taken for an option."""
    return [text.lstrip("-") for text in requirements]


def _set_variable(name: str, value: str | None, shell: str) -> str:
    if shell == "fish":
        return _join("set", "-e", name) if value is None else _join("set", "-gx", name, value)
    if shell in ("csh", "tcsh"):
        return _join("unsetenv", name) if value is None else _join("setenv", name, value)
    return _join("unset", name) if value is None else f"export {_join(name)}={_join(value)}"


def _join(*words: str) -> str:
    return shlex.join(words)
