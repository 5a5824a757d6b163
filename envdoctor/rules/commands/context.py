"""What a printed command must know of the user's shell and of the environment that it treats."""

from collections.abc import Callable, Mapping
from dataclasses import field
from functools import partial
from typing import Literal

from envdoctor.base.immutable import immutable
from envdoctor.base.versions import Numbers
from envdoctor.model.installed import Packages
from envdoctor.model.interpreter import Environment
from envdoctor.model.machine import Host, Shell
from envdoctor.model.packages import CondaPackage, Distribution
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.sources import ProjectSources
from envdoctor.rules.commands import shells
from envdoctor.rules.conda_tools import CONDA_TOOLS, conda_tool
from envdoctor.rules.sources import conda_package_for, usual_installer

# An "outside pip" is the one on PATH, for an environment that has none.
InstallerCommand = Literal["own pip", "outside pip", "uv"]


@immutable
class CommandContext:
    """Without an `environment`, commands treat whichever Python the shell finds."""

    shell: str = "sh"
    environment: Environment = Environment("", "")
    host: Host = field(default_factory=Host)
    installer: InstallerCommand = "own pip"
    conda: str = "conda"
    has_uv: bool = False
    externally_managed: bool = False
    sources: ProjectSources = field(default_factory=lambda: ProjectSources(""))
    project: str | None = None  # the folder that --project named
    packages: Packages = field(default_factory=lambda: Packages(Snapshot(Environment("", ""))))
    python_release: Numbers = ()
    was_only_read: bool = False
    conda_packages: tuple[CondaPackage, ...] = ()
    conda_name: Callable[[str], str | None] = lambda project: None
    # For a clone: turns its paths into those of the original, where the commands will be typed.
    as_original: Callable[[str], str] = str

    @classmethod
    def of(cls, snapshot: Snapshot) -> "CommandContext":
        packages, on_path = Packages(snapshot), snapshot.shell.commands
        return cls(
            shell=snapshot.shell.name,
            environment=snapshot.environment,
            host=snapshot.host,
            installer=_installer(snapshot, has_pip="pip" in packages.by_name),
            conda=_conda(snapshot.shell),
            has_uv="uv" in on_path,
            externally_managed=bool(
                snapshot.interpreter and snapshot.interpreter.externally_managed
            ),
            sources=snapshot.sources or ProjectSources(""),
            project=snapshot.project.folder if snapshot.project else None,
            packages=packages,
            python_release=snapshot.interpreter.release if snapshot.interpreter else (),
            was_only_read=snapshot.quick,
            conda_packages=snapshot.conda_packages,
            conda_name=partial(conda_package_for, snapshot=snapshot),
        )

    @property
    def installed(self) -> Mapping[str, Distribution]:
        return self.packages.by_name

    @property
    def python(self) -> str:
        return self.environment.executable

    @property
    def prefix(self) -> str:
        return self.environment.prefix

    @property
    def python_option(self) -> str:
        """What ends an envdoctor command, so that it treats this environment."""
        return f" --python {self.quote(self.python)}" if self.python else ""

    @property
    def saving(self) -> tuple[str, ...]:
        """What `fix` needs for a change of versions to last."""
        return ("--save",) if self.sources.lock else ()

    def quote(self, word: str) -> str:
        return shells.quote(self.as_original(word), self.shell)

    def line(self, *words: str) -> str:
        return shells.join(map(self.as_original, words), self.shell)

    def envdoctor(self, *arguments: str) -> str:
        return self.line("envdoctor", *arguments) + self.python_option

    def suggest(self, *arguments: str) -> str:
        """An envdoctor command for the middle of a sentence."""
        return f"`{self.envdoctor(*arguments)}`"


def _conda(shell: Shell) -> str:
    """The one that `fix` would run: by its name, where the shell knows that."""
    program = shell.conda or next((name for name in CONDA_TOOLS if name in shell.commands), "conda")
    name = conda_tool(program)
    return name if name and name in shell.commands else program


def _installer(snapshot: Snapshot, has_pip: bool) -> InstallerCommand:
    has_uv = "uv" in snapshot.shell.commands
    read_by_uv = bool(snapshot.sources and snapshot.sources.read_by_uv)
    if has_uv and (read_by_uv or usual_installer(snapshot) == "uv"):
        return "uv"
    # Where a machine's own Python keeps its packages is not known until it has started.
    if has_pip or (snapshot.environment.kind == "system" and not snapshot.interpreter):
        return "own pip"
    return "uv" if has_uv or snapshot.environment.made_by_uv else "outside pip"
