"""The machine, and the user's shell."""

import datetime
import math
import os
import platform
import re
import shlex
import sys

from envdoctor.base.files import key_values, list_folder, read_text
from envdoctor.base.folders import home_folder
from envdoctor.base.redact import HIDDEN
from envdoctor.base.secret_names import is_secret_name
from envdoctor.collect.environments.kind import environment_kind, is_conda, is_venv
from envdoctor.collect.environments.patient import Patient, on_path, shell_name
from envdoctor.collect.host.procfs import control_groups
from envdoctor.collect.packages.conda import find_conda
from envdoctor.model.machine import Command, Host, Shell
from envdoctor.rules.conda_tools import CONDA_TOOLS

if sys.platform == "win32":
    from envdoctor.base import windows

_RELEVANT_VARIABLE = re.compile(
    r"(PYTHON|LD_|DYLD_|CUDA|CUDNN|CUBLAS|NVIDIA_|NCCL_|HIP_|ROCM|ROCR_|ZE_|TF_|XLA_|JAX_|TPU_"
    r"|TORCH|PYTORCH_|KERAS_|THEANO|AESARA|PYTENSOR|OMP_|KMP_|GOMP_|MKL_|OPENBLAS_|GOTO_|BLIS_|NPY_"
    r"|ATEN_|ONEDNN_|DNNL_|BNB_|NVCC_|GLOO_"
    r"|NUMBA_|NUMEXPR_|CUPY_|MPLBACKEND|PROTOCOL_BUFFERS|SETUPTOOLS_|SLURM_(JOB_ID|.*GPUS|CPUS)|WSL_)"
    r"|(PATH|VIRTUAL_ENV|CONDA_PREFIX|CC|CXX|LANG|LC_ALL|PIP_TARGET|PIP_PREFIX|PIP_USER)$"
)
_WINDOWS_MACHINES = {"AMD64": "x86_64", "ARM64": "arm64"}
_COMMANDS = ("python", "pip", "pip3", "uv", *CONDA_TOOLS, "jupyter")


def collect_host() -> Host:
    release = key_values(read_text("/etc/os-release"), "=")
    cpu = key_values(read_text("/proc/cpuinfo", 16_384).split("\n\n")[0], ":")
    machine = platform.machine()
    return Host(
        system=platform.system(),
        machine=_WINDOWS_MACHINES.get(machine, machine),
        kernel=platform.release(),
        distro=release.get("ID", ""),
        distro_like=tuple(release.get("ID_LIKE", "").split()),
        distro_version=release.get("VERSION_ID", ""),
        cpu_model=cpu.get("model name") or os.environ.get("PROCESSOR_IDENTIFIER", ""),
        cpu_flags=tuple((cpu.get("flags") or cpu.get("Features", "")).split()),
        cpus=os.cpu_count() or 1,
        allowed_cpus=allowed_cpus(),
        memory_bytes=_memory("MemTotal") or 0,
        is_root=hasattr(os, "geteuid") and os.geteuid() == 0,
        today=datetime.date.today().isoformat(),
        has_apple_silicon=_sysctl("hw.optional.arm64") == 1,
    )


def collect_shell(patient: Patient) -> Shell:
    environ = patient.environ
    found = {name: next(on_path(name, environ), None) for name in _COMMANDS}
    folders = (os.path.join(patient.cwd, name) for name in list_folder(patient.cwd)[:2000])
    examined = os.path.realpath(patient.prefix)  # a .venv may be a link to it, as on a cluster
    venvs = (
        patient.prefix if os.path.realpath(folder) == examined else folder
        for folder in folders
        if folder != sys.prefix and is_venv(folder)
    )
    return Shell(
        cwd=patient.cwd,
        home=home_folder(environ),
        name=shell_name(environ),
        variables={
            name: HIDDEN if is_secret_name(name) else value
            for name, value in sorted(environ.items())
            if _RELEVANT_VARIABLE.match(name)
        },
        commands={name: _command(path) for name, path in found.items() if path},
        local_environments=tuple(venvs),
        conda=find_conda(environ, patient.prefix) if is_conda(patient.prefix) else None,
    )


def _command(path: str) -> Command:
    prefix = os.path.dirname(os.path.dirname(path))
    return Command(path, script_interpreter(path), bool(environment_kind(prefix)))


def script_interpreter(path: str) -> str | None:
    """The Python that a script names by its path, also behind the /bin/sh that long paths need."""
    if path.lower().endswith(".exe"):
        from envdoctor.collect.environments.launchers import read_launcher

        launcher = read_launcher(path)
        return launcher.python if launcher else None
    head = read_text(path, 2048)
    if not head.startswith("#!"):
        return None
    first, _, rest = head[2:].partition("\n")
    if rest.startswith("'''exec' "):
        try:
            first = shlex.split(rest.partition("\n")[0])[1]
        except (ValueError, IndexError):
            return None
    found = re.match(r"\s*(/.*/(?:python|pypy)[\d.]*[a-z]{0,2})(?:\s|$)", first)
    return found[1] if found else None


def allowed_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [read_text(f"{folder}/cpu.max").split() for folder in control_groups()]
    quotas.append(
        [read_text(f"/sys/fs/cgroup/cpu/cpu.cfs_{n}_us").strip() for n in ("quota", "period")]
    )
    limits = [
        math.ceil(int(quota[0]) / int(quota[1]))
        for quota in quotas
        if len(quota) == 2 and all(word.isdigit() and int(word) for word in quota)
    ]
    return min([count or 1, *limits])


def available_memory() -> int | None:
    """What this process could take, within the limits of its container or job."""
    free = [_memory("MemAvailable")]
    for folder in control_groups():
        if (limit := read_text(f"{folder}/memory.max").strip()).isdigit():
            used = key_values(read_text(f"{folder}/memory.stat"), " ").get("anon", "0")
            free.append(int(limit) - int(used))
    return min((amount for amount in free if amount is not None), default=None)


def parallel_children(bytes_each: int = 1 << 30) -> int:
    """How many children the free memory and the allowed cores can bear."""
    free = available_memory()
    return max(1, min(allowed_cpus(), 8, 8 if free is None else free // bytes_each))


def _sysctl(name: str) -> int | None:
    """A number from macOS's kernel."""
    if sys.platform != "darwin":
        return None
    import ctypes

    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    arguments = (name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t())
    return None if ctypes.CDLL(None).sysctlbyname(*arguments) else value.value


def _memory(name: str) -> int | None:
    if sys.platform == "win32":
        total, available = windows.memory()
        return total if name == "MemTotal" else available
    if sys.platform == "darwin":
        return _sysctl("hw.memsize") if name == "MemTotal" else None
    kilobytes = key_values(read_text("/proc/meminfo"), ":").get(name, "").removesuffix(" kB")
    return int(kilobytes) << 10 if kilobytes.isdigit() else None
