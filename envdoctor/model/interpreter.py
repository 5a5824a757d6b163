"""The patient's interpreter and the environment around it."""

from dataclasses import field
from typing import Literal

from envdoctor.base.immutable import immutable

Origin = Literal["cwd", "pythonpath", "stdlib", "user-site", "site", "base-site", "pth"]


@immutable
class PathEntry:
    """One folder of sys.path, and what put it there."""

    path: str
    origin: Origin
    source: str | None = None  # the .pth file


@immutable
class Interpreter:
    """What the interpreter says about itself."""

    executable: str
    version: str
    prefix: str
    base_prefix: str
    real_executable: str = ""
    implementation: str = "cpython"
    platform: str = ""  # as sysconfig.get_platform() gives it
    pointer_bits: int = 64
    abi: str = ""  # the wheel tag, such as cp311 or cp27mu
    libc: str = ""  # "glibc", "musl" or ""
    libc_version: str = ""
    markers: dict[str, str] = field(default_factory=dict)
    extension_suffixes: tuple[str, ...] = ()
    path: tuple[PathEntry, ...] = ()  # in search order, as for a script in the working directory
    site_packages: tuple[str, ...] = ()  # where its installer writes
    scripts: str = ""
    stdlib: str = ""
    include: str = ""
    has_headers: bool = True
    externally_managed: bool = False
    stdlib_modules: tuple[str, ...] = ()
    preloaded_modules: tuple[str, ...] = ()  # built in or imported at start-up: never shadowed
    broken_modules: dict[str, str] = field(default_factory=dict)  # such as _ssl, with its error
    modules_load_without: str | None = None  # the variable that breaks those
    startup_output: str = ""
    path_file: str | None = None  # the ._pth that dictates sys.path, as in the embedded Python
    unseen_site: str | None = None  # a site-packages with packages in it, which that leaves out

    @property
    def is_windows(self) -> bool:
        return self.markers.get("sys_platform") == "win32"

    @property
    def is_macos(self) -> bool:
        return self.markers.get("sys_platform") == "darwin"

    @property
    def release(self) -> tuple[int, int]:
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)

    @property
    def short_version(self) -> str:
        return "{}.{}".format(*self.release)

    @property
    def build(self) -> str:
        """3.14, or 3.14t if it is free-threaded. The two share no site-packages."""
        is_free_threaded = self.abi.startswith("cp") and "t" in self.abi
        return f"{self.short_version}t" if is_free_threaded else self.short_version


@immutable
class LaunchFailure:
    """The interpreter did not start as the user's shell would start it."""

    output: str
    hung: bool = False
    link_target: str | None = None  # the Python that is gone, of a link or of a Windows venv
    starts_without: tuple[str, ...] = ()  # variables, or `site` for `python -S`
    built_for: str | None = None  # the system and processor of a file that this system refuses
    missing_dll: str | None = None


@immutable
class StaleScript:
    """A file in the scripts folder that names an interpreter or environment somewhere else."""

    path: str
    target: str
    target_exists: bool = False


@immutable
class Kernel:
    """A Jupyter kernel specification."""

    name: str
    path: str
    executable: str
    exists: bool = True
    is_patient: bool = False


@immutable
class Environment:
    """What the files say, whether or not the interpreter starts."""

    executable: str
    prefix: str
    kind: Literal["venv", "conda", "system"] = "system"
    made_by_uv: bool = False
    config: dict[str, str] = field(default_factory=dict)  # pyvenv.cfg
    site_versions: tuple[str, ...] = ()  # each X.Y that has a lib/pythonX.Y/site-packages
    site_builds: tuple[str, ...] = ()  # the same, with the t of a free-threaded Python
    stale_scripts: tuple[StaleScript, ...] = ()
    kernels: tuple[Kernel, ...] = ()  # in Jupyter's order of precedence
    # Where the shell had not activated it: the variables that activation sets, each with its file.
    activated_by: dict[str, str] = field(default_factory=dict)
