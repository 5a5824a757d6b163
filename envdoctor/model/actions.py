"""The steps of a cure, described once. Commands are rendered from them, and `fix` runs them."""

from envdoctor.base.immutable import immutable
from envdoctor.model.codec import Tagged

PROJECT = "your project"  # the `user` of a Realign whose code is the user's own, and cannot move


@immutable
class Install(Tagged):
    """Install `requirements`, such as `numpy<2`, from the user's index."""

    tag = "install"
    requirements: tuple[str, ...]
    reinstall: bool = False  # replace these projects' files even at the same version, and no other
    binary_only: bool = False
    index_url: str | None = None  # a framework's own index, for a GPU variant
    conda: bool = False  # the requirements are conda package specifications
    options: tuple[str, ...] = ()  # more for pip or uv, in advice that `fix` does not carry out


@immutable
class Uninstall(Tagged):
    """Remove every installed copy of these distributions."""

    tag = "uninstall"
    names: tuple[str, ...]
    conda: bool = False


@immutable
class Realign(Tagged):
    """Move `user` or `provider` to a release that fits the other. Only trying can tell which.

    `provider` is a distribution's name, or `python`, which cannot move.
    """

    tag = "realign"
    user: str
    provider: str
    known_fit: str | None = None  # a requirement that is known or likely to cure it


@immutable
class Rebuild(Tagged):
    """Get a build of `name` for the installed `against`: a matching wheel, or else from source."""

    tag = "rebuild"
    name: str
    version: str = ""
    source: str | None = None  # the folder, source archive or VCS that it was built from
    against: str = "torch"


@immutable
class ReplaceBuild(Tagged):
    """Replace a framework's build with one that fits the GPUs, which `fix --gpu` chooses."""

    tag = "replace-build"
    framework: str


@immutable
class RemovePaths(Tagged):
    """Delete leftovers: files, links or folders."""

    tag = "remove-paths"
    paths: tuple[str, ...]
    inside: bool = True  # inside the environment; anything else is the user's to delete


@immutable
class RemoveLines(Tagged):
    """Take out of a .pth file the lines that hold `text`."""

    tag = "remove-lines"
    path: str
    text: str


@immutable
class AppendLine(Tagged):
    """Add a line to a settings file of the environment."""

    tag = "append-line"
    path: str
    text: str


@immutable
class RebuildVenv(Tagged):
    """Give the venv a working interpreter and scripts that point at it, keeping its packages."""

    tag = "rebuild-venv"
    prefix: str
    python_version: str  # X.Y, or X.Yt for a free-threaded one
    base_python: str | None = None  # its base interpreter, where that still exists


@immutable
class SetVariable(Tagged):
    """Change a variable in the user's shell; None unsets it."""

    tag = "set-variable"
    name: str
    value: str | None = None


@immutable
class InstallSystemPackage(Tagged):
    """Needs root. Each field is the package's name for that family of systems."""

    tag = "system-package"
    apt: str
    dnf: str


@immutable
class RunCommand(Tagged):
    """A command that only the user or root may run."""

    tag = "command"
    argv: tuple[str, ...]
    as_root: bool = False


@immutable
class RunEnvdoctor(Tagged):
    """One of envdoctor's own commands, on the same environment."""

    tag = "envdoctor"
    arguments: tuple[str, ...]


@immutable
class NewEnvironment(Tagged):
    """Have `setup` build another environment, for a project or with these packages."""

    tag = "new-environment"
    project: str | None = None
    packages: tuple[str, ...] = ()
    verify: str | None = None  # the user's own shell command, which must pass there


@immutable
class EnterEnvironment(Tagged):
    """Activate the environment. For the machine's own Python, make a venv first."""

    tag = "enter-environment"


@immutable
class CopyFile(Tagged):
    tag = "copy-file"
    path: str
    copy: str


Action = (
    Install
    | Uninstall
    | Realign
    | Rebuild
    | ReplaceBuild
    | RemovePaths
    | RemoveLines
    | AppendLine
    | RebuildVenv
    | SetVariable
    | InstallSystemPackage
    | RunCommand
    | RunEnvdoctor
    | NewEnvironment
    | EnterEnvironment
    | CopyFile
)


def is_automatic(action: Action) -> bool:
    """Whether the step stays inside the environment, so that `fix` may take it."""
    if isinstance(action, AppendLine):
        return True
    if isinstance(action, RemovePaths):
        return action.inside
    return isinstance(action, Install | Uninstall | Realign | Rebuild | RemoveLines | RebuildVenv)
