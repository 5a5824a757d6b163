"""The environment and what is installed in it, by reading alone."""

import os

from envdoctor import __version__
from envdoctor.collect.environments.description import collect_environment, site_folders
from envdoctor.collect.environments.patient import Patient
from envdoctor.collect.host.machine import collect_host, collect_shell
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.model.interpreter import Interpreter, PathEntry
from envdoctor.model.packages import Distribution
from envdoctor.model.snapshot import Snapshot


def read_surroundings(patient: Patient, interpreter: Interpreter | None) -> Snapshot:
    """The environment, the machine and the shell, with no packages yet."""
    return Snapshot(
        collect_environment(patient, interpreter),
        interpreter,
        doctor_version=__version__,
        host=collect_host(),
        shell=collect_shell(patient),
    )


def read_installs(patient: Patient, interpreter: Interpreter | None = None) -> Snapshot:
    """What is installed and from where, with nothing started."""
    environment = collect_environment(patient, interpreter)
    listed = list_distributions(patient, interpreter)
    return Snapshot(environment, interpreter, shell=collect_shell(patient), distributions=listed)


def inventory_of(patient: Patient, interpreter: Interpreter | None) -> Inventory:
    """Without an interpreter to ask, of the environment's usual folders."""
    on_windows = os.path.join(patient.prefix, "Lib", "site-packages")
    folders = [on_windows] if os.name == "nt" else site_folders(patient.prefix).values()
    sites = [PathEntry(folder, "site") for folder in folders]
    return Inventory(interpreter.path if interpreter else sites, patient.prefix)


def list_distributions(
    patient: Patient, interpreter: Interpreter | None
) -> tuple[Distribution, ...]:
    return tuple(item.distribution for item in inventory_of(patient, interpreter).installed)
