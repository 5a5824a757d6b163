"""The word on an interrupted repair. Every command imports this, so it imports little."""

import glob

from envdoctor.base.folders import state_folder
from envdoctor.collect.environments.patient import Patient


def interruption_notice(patient: Patient, running: bool = True) -> str | None:
    """What every command should say about an environment that a repair left half changed.

    `running` is False for a caller that holds the lock, and so knows that the repair is dead.
    """
    attempts = f"{glob.escape(state_folder(patient.environ))}/repairs/*/*"  # of all environments
    if not (glob.glob(f"{attempts}/is-applying") or glob.glob(f"{attempts}/is-undoing")):
        return None
    from envdoctor.repair.apply.journal import Journal

    if Journal(patient.prefix, patient.environ).half_done() is None:
        return None
    maybe_running = " (or is still running)" if running else ""
    return (
        f"a repair of {patient.prefix} was interrupted{maybe_running}, and may have"
        f" left it half changed. {patient.context.suggest('undo')} restores it"
    )
