"""Commands that install and remove packages, each from its own source."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from envdoctor.base.redact import HIDDEN
from envdoctor.base.urls import named_url
from envdoctor.base.versions import public_version
from envdoctor.knowledge.version_limits import numpy_1
from envdoctor.model.actions import Install, Uninstall
from envdoctor.model.packages import CondaPackage, Distribution, canonical
from envdoctor.model.requirements import parse_or_none, requirement_name, satisfies
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.conda_tools import conda_tool
from envdoctor.rules.pins import narrowed
from envdoctor.rules.sources import recorded_source, required_sources

Words = list[str]


def install_commands(action: Install, context: CommandContext) -> Iterator[Words]:
    by_conda, rest = _by_manager(action, context)
    if by_conda:
        yield from _conda_install(action, by_conda, context)
    if not rest:
        return
    pip, flags = installer_words(context, "install"), list(action.options)
    if action.reinstall:
        flags += ["--force-reinstall", "--no-deps"]
    if action.reinstall and context.installer == "uv":  # its cache is linked to the damaged files
        flags += ["--no-cache", "--link-mode", "copy"]
    if action.binary_only:
        flags += ["--only-binary", ":all:"]
    flags += ["--index-url", action.index_url] if action.index_url else context.sources.options
    wanted = (word for text in rest for word in _with_source(text, action, context))
    yield [*pip, *flags, *wanted, *(() if action.reinstall else _held_back(rest, context))]
    altered = [each.name for each in _installed(rest, context) if each.damage.altered]
    if action.reinstall and context.installer == "uv" and altered:
        # Or the next sync links them back.
        yield ["uv", "cache", "clean", *_words(altered)]


def _held_back(requirements: list[str], context: CommandContext) -> Words:
    """The newest release of a new package may bring NumPy 2, under all that was built for 1."""
    numpy, bound = context.installed.get("numpy"), numpy_1()
    if not (numpy and bound.admits(numpy.version) and context.packages.users_of("numpy")):
        return []
    is_open = any(
        "==" not in text and requirement_name(text) not in context.installed
        for text in requirements
    )
    if not is_open or "numpy" in map(requirement_name, requirements):
        return []
    pin = narrowed(bound.requirement, context.packages, context.python_release).requirement
    return [pin if satisfies(numpy.version, pin.removeprefix("numpy")) else bound.requirement]


def damaged_caches(action: Install, context: CommandContext) -> tuple[str, ...]:
    """conda's unpacked copies, which a reinstall would link the same damage back from."""
    packages = _conda_packages(_by_manager(action, context)[0], context) if action.reinstall else []
    return tuple(
        each.cache
        for each in packages
        if each.cache and (each.damage.altered or not each.damage.missing_count)
    )


def uninstall_commands(action: Uninstall, context: CommandContext) -> Iterator[Words]:
    by_conda = [name for name in action.names if action.conda or _is_condas(name, context)]
    if by_conda:
        yield [*_conda(context, "remove"), "--force", *_conda_specs(by_conda, context)]
    if rest := [name for name in action.names if name not in by_conda]:
        yield [*installer_words(context, "uninstall"), *_words(rest)]


def rebuild_command(name: str, context: CommandContext) -> Words:
    from envdoctor.rules.builds.torch_extensions import PIP_OPTIONS, UV_OPTIONS

    installed, pip = context.installed.get(canonical(name)), installer_words(context, "install")
    source = (installed.origin if installed else None) or ""
    options = [*(UV_OPTIONS if context.installer == "uv" else PIP_OPTIONS), "--force-reinstall"]
    if installed and source and not source.endswith(".whl"):
        return [*pip, *options, *(["-e"] if installed.editable else []), *_words([source])]
    release = f"=={public_version(installed.version)}" if installed else ""
    from_source = ["--no-binary", *_words([name, name + release])]
    return [*pip, *options, *context.sources.options, *from_source]


def is_source_unsure(action: Install, context: CommandContext) -> bool:
    """Whether a plain command might take a namesake, so that only `envdoctor fix` will do."""
    project, (by_conda, rest) = context.sources, _by_manager(action, context)
    if by_conda and (project.needs_fix or _is_channel_unsure(action, by_conda, context)):
        return True
    names = {requirement_name(text) for text in rest if not _origin(text, action, context)}
    if not names:
        return False
    if project.needs_fix or (project.read_by_uv and not context.has_uv):
        return True
    installed = context.installed
    tied = {*project.tied, *(each.name for each in required_sources(installed.values()))}
    # A framework's own index is named to replace a build that came by its address.
    recorded = {name for name, each in installed.items() if recorded_source(each)}
    private = tied | (recorded - names if action.index_url else recorded)
    if action.reinstall:
        return bool(names & private)
    return bool(
        _with_dependencies(names, context) & private or set(project.tied) - installed.keys()
    )


def project_that_asks(installs: Iterable[Install], context: CommandContext) -> str | None:
    """The folder for `fix --project`, where the environment alone does not show the need."""
    if context.project:
        return context.project
    known = _with_dependencies(set(context.installed), context)
    names = {
        requirement_name(text) for each in installs if not each.conda for text in each.requirements
    }
    return context.sources.folder if context.sources.is_project and names - known else None


def is_plain_install(action: Install, context: CommandContext) -> bool:
    """Whether the machine's own settings say all there is to say about these packages' sources."""
    project = context.sources
    if project.options or project.read_by_uv or is_source_unsure(action, context):
        return False
    return not any(_origin(text, action, context) for text in action.requirements)


def _with_dependencies(names: set[str], context: CommandContext) -> set[str]:
    reached = list(names)
    for name in reached:
        if user := context.installed.get(name):
            lines = (line for line in user.requires if "extra ==" not in line)
            reached += {requirement_name(line) for line in lines}.difference(reached)
    return set(reached)


def _origin(requirement: str, action: Install, context: CommandContext) -> Distribution | None:
    """The installed package, where this asks for it again and its record says from where."""
    installed = context.installed.get(requirement_name(requirement))
    wanted = parse_or_none(requirement)
    if not (installed and wanted and installed.origin_exists and recorded_source(installed)):
        return None
    is_again = action.reinstall or requirement == installed.pin
    is_same = satisfies(installed.version, str(wanted.specifier))
    # Its own wheel is what does not fit, when another is asked for.
    is_other_build = action.index_url or (action.binary_only and installed.is_from_wheel_file)
    is_whole = (
        HIDDEN not in str(installed.origin) and installed.name not in context.sources.with_login
    )
    return installed if is_again and is_same and is_whole and not is_other_build else None


def _with_source(requirement: str, action: Install, context: CommandContext) -> Words:
    limit = context.sources.versions.get(requirement_name(requirement))
    if limit and (wanted := parse_or_none(requirement)):
        wanted.specifier &= limit
        return _words([str(wanted)])
    installed = _origin(requirement, action, context)
    if not (source := recorded_source(installed) if installed else None):
        return _words([requirement])
    return (
        ["-e", source.place] if source.editable else _words([named_url(source.name, source.place)])
    )


def _by_manager(action: Install, context: CommandContext) -> tuple[list[str], list[str]]:
    """conda's requirements, and the others."""
    if action.index_url or action.options:
        return [], list(action.requirements)
    by_conda = [
        r for r in action.requirements if action.conda or _is_condas(requirement_name(r), context)
    ]
    return by_conda, [r for r in action.requirements if r not in by_conda]


def _conda_install(action: Install, wanted: list[str], context: CommandContext) -> Iterator[Words]:
    specs = wanted if action.conda else _conda_specs(wanted, context)
    own = [each.channel for each in _conda_packages(wanted, context)]
    # The channels that the environment was made from need not be in any settings.
    used = Counter(each.channel for each in context.conda_packages if "://" not in each.channel)
    others = [channel for channel, _ in used.most_common()]
    channels = dict.fromkeys(filter(None, [*own, *context.sources.channels, *others]))
    command = _conda(context, "install")
    command += (word for channel in channels for word in ("-c", channel))
    if not action.reinstall:
        yield [*command, *specs]
        return
    # mamba removes the package first, and then misses its cached copy.
    if conda_tool(context.conda) != "conda":
        yield [*command, "--download-only", "--force-reinstall", *specs]
    yield [*command, "--force-reinstall", *specs]


def _is_channel_unsure(action: Install, wanted: list[str], context: CommandContext) -> bool:
    """A channel with an address may need a login, and its rank is not on record."""
    own = _conda_packages(wanted, context)
    if action.reinstall and own:
        return any(each.channel.startswith("http") for each in own)
    if set(context.sources.tied) & set(map(requirement_name, wanted)):
        return True
    channels = (*(each.channel for each in context.conda_packages), *context.sources.channels)
    return any("://" in each for each in (*channels, *wanted))


def _conda_packages(requirements: Iterable[str], context: CommandContext) -> list[CondaPackage]:
    names = {
        requirement_name(spec.rpartition("::")[2]) for spec in _conda_specs(requirements, context)
    }
    return [each for each in context.conda_packages if canonical(each.name) in names]


def installer_words(context: CommandContext, verb: str) -> Words:
    python, sources = context.python or "python", context.sources
    if context.installer == "uv":
        is_placed = verb == "install" and (sources.read_by_uv or sources.uv_differs_here)
        where = ["--directory", sources.folder] if is_placed else []
        return ["uv", "pip", verb, "--python", python, *where]
    pip = [python, "-m", "pip"] if context.installer == "own pip" else ["pip", "--python", python]
    return [*pip, verb, *(["-y"] if verb == "uninstall" else sources.pip_destination)]


def _conda(context: CommandContext, verb: str) -> Words:
    return [context.conda, verb, "-y", *(["-p", context.prefix] if context.prefix else [])]


def _installed(requirements: Iterable[str], context: CommandContext) -> list[Distribution]:
    names = map(requirement_name, requirements)
    return [context.installed[name] for name in names if name in context.installed]


def _is_condas(name: str, context: CommandContext) -> bool:
    return bool(context.conda_name(canonical(name)))


def _conda_specs(requirements: Iterable[str], context: CommandContext) -> Words:
    def renamed(text: str) -> str:
        name = context.conda_name(requirement_name(text))
        return name + text[len(re.split(r"[^\w.-]", text)[0]) :] if name else text

    return _words(map(renamed, requirements))


def _words(requirements: Iterable[str]) -> Words:
    """A name from metadata must not be taken for an option."""
    return [text.lstrip("-") for text in requirements]
