"""Set up the advisor for a live interpreter or a snapshot's."""

import os
import re

from envdoctor.base.errors import DoctorError
from envdoctor.base.files import list_folder
from envdoctor.base.shell_variables import shell_environ
from envdoctor.base.versions import numbers
from envdoctor.collect.children import Children
from envdoctor.collect.environments.interpreter import require_interpreter
from envdoctor.collect.environments.patient import Patient, locate
from envdoctor.collect.gpu import collect_gpu_hardware
from envdoctor.collect.host.machine import collect_host
from envdoctor.collect.installs import read_installs
from envdoctor.collect.native.loader import loader_of
from envdoctor.collect.project.related import related_project
from envdoctor.examine.snapshot_file import load_snapshot
from envdoctor.installers.client import Index
from envdoctor.installers.http import PATIENCE
from envdoctor.installers.machine import read_settings
from envdoctor.installers.project import environment_settings
from envdoctor.model.installed import Packages
from envdoctor.model.interpreter import Interpreter
from envdoctor.rules.builds.target import Target, target_in, target_of
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.sources import Installer
from envdoctor.wheel.advisor import Advisor
from envdoctor.wheel.against_torch import InstalledTorch
from envdoctor.wheel.mismatch import TagChecker


def advisor_for(
    python: str | None, snapshot: str | None = None, timeout: float = PATIENCE
) -> Advisor:
    if snapshot:
        if python:
            raise DoctorError("give --python or --from, not both")
        return _from_snapshot(snapshot, timeout)
    patient = locate(python)
    with Children(patient) as children:
        interpreter = require_interpreter(children)
    pip = _pip_release(interpreter)
    installs = read_installs(patient, interpreter)
    installer: Installer = "uv" if pip is None and installs.environment.made_by_uv else "pip"
    settings = environment_settings(
        installer, related_project(patient, installs), installs, patient
    )
    loader = loader_of(interpreter.real_executable, patient.environ)
    torch = InstalledTorch.find(interpreter)
    checker = TagChecker(interpreter, pip, CommandContext.of(installs))
    return Advisor(checker, Index(settings, timeout), loader, torch, lambda: _target(patient))


def _target(patient: Patient) -> Target:
    with Children(patient) as children:
        return target_of(collect_host(), collect_gpu_hardware(children))


def _from_snapshot(path: str, timeout: float) -> Advisor:
    snapshot = load_snapshot(path)
    if snapshot.interpreter is None or len(numbers(snapshot.interpreter.version)) < 2:
        raise DoctorError(f"the Python in {path} did not start, so its tags are not known")
    pip = Packages(snapshot).get("pip")
    settings = read_settings("pip", shell_environ(), os.getcwd())
    checker = TagChecker(
        snapshot.interpreter, numbers(pip.version) if pip else None, CommandContext.of(snapshot)
    )
    return Advisor(
        checker,
        Index(settings, timeout),
        torch=InstalledTorch.of(snapshot),
        find_target=lambda: target_in(snapshot),
    )


def _pip_release(interpreter: Interpreter) -> tuple[int, ...] | None:
    """Of the pip that `python -m pip` runs."""
    for entry in interpreter.path:
        names = list_folder(entry.path) if entry.origin != "cwd" else []
        found = [
            numbers(name) for name in names if re.fullmatch(r"pip-\d.*\.(dist|egg)-info", name)
        ]
        if found and "pip" in names:
            return max(found)
    return None
