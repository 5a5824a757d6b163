"""Where a script is to run: this machine, the one in a snapshot, or a container on either."""

import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field, replace

from envdoctor.base.errors import DoctorError
from envdoctor.base.immutable import immutable
from envdoctor.base.versions import dotted, numbers
from envdoctor.collect.children import Children
from envdoctor.collect.environments.interpreter import collect_interpreter
from envdoctor.collect.environments.patient import (
    Patient,
    conda_environments,
    interpreter_of,
    locate,
)
from envdoctor.collect.environments.pythons import installed_pythons
from envdoctor.collect.gpu import collect_gpu_hardware
from envdoctor.collect.host.machine import collect_host
from envdoctor.collect.packages.conda import find_conda
from envdoctor.collect.tpu.signs import find_chips
from envdoctor.model.gpu import GpuFacts
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.machine import Host
from envdoctor.model.snapshot import Snapshot
from envdoctor.rules.builds.target import Target, target_in, target_of
from envdoctor.rules.conda_tools import CONDA_TOOLS

PythonRelease = tuple[int, int]

_IMAGE_GLIBC = (2, 28)  # the oldest among the official Python images that scripts start from
_UV_GLIBC_MINORS = (17, 28, *range(31, 41))


@immutable
class Machine:
    host: Host
    target: Target
    gpu: GpuFacts | None = None
    musl: bool = False
    tpu: bool = False
    is_here: bool = False
    is_container: bool = False
    pythons: dict[PythonRelease, Interpreter] = field(default_factory=dict)  # the shell's own first
    has_conda: bool = False

    def interpreter(self, release: PythonRelease) -> Interpreter:
        """The one that was found, or one like those that conda and uv would fetch."""
        target, cpu = self.target, self.target.cpu
        version = f"{dotted(release)}.99"  # they fetch the last patch, whichever that is
        system, name = {
            "Windows": ("win32", {"x86_64": "win-amd64"}.get(cpu, "win-arm64")),
            "Darwin": ("darwin", f"macosx-11.0-{cpu.replace('aarch64', 'arm64')}"),
        }.get(target.system, ("linux", f"linux-{cpu}"))
        flags = "" if release >= (3, 8) else "mu" if (release[0], system) == (2, "linux") else "m"
        return self.pythons.get(release) or Interpreter(
            "",
            version,
            "",
            "",
            platform=name,
            abi=f"cp{release[0]}{release[1]}{flags}",
            libc="musl" if self.musl else "glibc",
            libc_version=dotted(target.glibc or _IMAGE_GLIBC),
            markers={
                "os_name": "nt" if system == "win32" else "posix",
                "sys_platform": system,
                "platform_system": target.system,
                "platform_machine": self.host.machine,
                "platform_release": self.host.kernel,
                "python_version": dotted(release),
                "python_full_version": version,
            },
        )

    @property
    def uv_platform(self) -> str:
        system, cpu = self.target.system, self.target.cpu
        if system not in ("Linux", "Windows", "Darwin") or cpu not in ("x86_64", "aarch64"):
            raise DoctorError(
                f"cannot resolve for {system} on {cpu} without a Python that runs there"
            )
        if system != "Linux":
            return f"{cpu}-{'pc-windows-msvc' if system == 'Windows' else 'apple-darwin'}"
        if self.musl:
            return f"{cpu}-unknown-linux-musl"
        glibc = self.target.glibc or _IMAGE_GLIBC
        return (
            f"{cpu}-manylinux_2_{max((m for m in _UV_GLIBC_MINORS if (2, m) <= glibc), default=17)}"
        )

    def in_container(self) -> "Machine":
        """Only the CPU, the driver and the cards are the host's."""
        target = replace(self.target, system="Linux", glibc=_IMAGE_GLIBC)
        host = replace(self.host, system="Linux", machine=target.cpu)
        return Machine(host, target, self.gpu, tpu=self.tpu, is_container=True, has_conda=True)


def this_machine(environ: Mapping[str, str], cwd: str) -> Machine:
    with Children(Patient(sys.executable, environ, cwd)) as children:
        gpu = collect_gpu_hardware(children)
    host, (libc, version) = collect_host(), platform.libc_ver()
    return Machine(
        host,
        target_of(host, gpu, version if libc == "glibc" else "", environ),
        gpu,
        musl=host.system == "Linux" and libc != "glibc",
        tpu=bool(find_chips()),
        is_here=True,
        pythons=find_pythons(environ, cwd),
        has_conda=find_conda(environ) is not None,
    )


def machine_of(snapshot: Snapshot, environ: Mapping[str, str]) -> Machine:
    python, commands = snapshot.interpreter, snapshot.shell.commands
    known = python and len(numbers(python.version)) > 1 and _is_ordinary(python)
    return Machine(
        snapshot.host,
        target_in(snapshot, environ),
        snapshot.gpu,
        musl=bool(python and python.libc == "musl"),
        tpu=bool(snapshot.tpu and snapshot.tpu.is_local),
        pythons={python.release: python} if python and known else {},
        has_conda=snapshot.environment.kind == "conda" or any(t in commands for t in CONDA_TOOLS),
    )


def find_pythons(environ: Mapping[str, str], cwd: str) -> dict[PythonRelease, Interpreter]:
    """For each version, the first that starts and can make a venv that reaches an index."""

    def prove(path: str) -> Interpreter | None:
        try:
            with Children(Patient(path, environ, cwd)) as children:
                # Root's script must not come to run what another user controls.
                return None if children.owner else collect_interpreter(children)[0]
        except DoctorError:
            return None

    paths = {os.path.realpath(path): path for path in _candidates(environ, cwd)}
    with ThreadPoolExecutor(4) as pool:
        started = [python for python in pool.map(prove, paths.values()) if python]
    found: dict[PythonRelease, Interpreter] = {}
    for python in started:
        # Debian keeps ensurepip in a package of its own.
        makes_venvs = os.path.isfile(os.path.join(python.stdlib, "ensurepip", "__init__.py"))
        if (
            _is_ordinary(python)
            and makes_venvs
            and not {"_ssl", "zlib", "_ctypes"} & {*python.broken_modules}
        ):
            found.setdefault(python.release, python)
    return found


def _is_ordinary(python: Interpreter) -> bool:
    """The kind that wheels are published for."""
    return python.pointer_bits == 64 and bool(re.fullmatch(r"cp\d+m?u?", python.abi))


def _candidates(environ: Mapping[str, str], cwd: str) -> Iterator[str]:
    yield locate(None, environ, cwd).executable
    yield from installed_pythons(environ)
    yield sys.executable
    prefixes = [folder for _, folder in conda_environments(environ)][:20]
    yield from filter(None, map(interpreter_of, prefixes))
