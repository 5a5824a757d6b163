"""Gathers the events, and says how far they can be trusted. It writes nothing."""

import os
import time
from collections.abc import Iterator, Sequence

from envdoctor.base.text import count
from envdoctor.collect.children import Children
from envdoctor.collect.environments.description import collect_environment
from envdoctor.collect.environments.interpreter import collect_interpreter
from envdoctor.collect.environments.patient import Patient
from envdoctor.collect.host.system_packages import SystemPackages
from envdoctor.collect.installs import inventory_of
from envdoctor.collect.packages.arrivals import Stamp, split_stamps
from envdoctor.collect.redacted import declare_names
from envdoctor.history.installs import FILE_TIMES, install_events
from envdoctor.history.system import system_events
from envdoctor.model.history import Event, History, Move, moment, to_the_minute
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.apply.journal import Journal

_INFERRED = (
    "~ marks what is inferred from the files' times. pip and uv keep no log: what they removed does"
    " not show, and mostly neither does the version that they replaced."
)
_SETTLED = 2.0  # seconds by which a file's status may change after its contents, in an install


def read_history(patient: Patient, logs: str = "/var/log") -> History:
    with Children(patient) as children:
        interpreter, _ = collect_interpreter(children)
    inventory, environment = (
        inventory_of(patient, interpreter),
        collect_environment(patient, interpreter),
    )
    installed = tuple(item.distribution for item in inventory.installed)
    snapshot = Snapshot(environment, interpreter, distributions=installed)
    declare_names(snapshot)
    dated, copied = split_stamps(inventory, environment)
    events = install_events(snapshot, inventory, dated, Journal(patient.prefix, patient.environ))
    if copied:  # a venv's pyvenv.cfg was copied with the rest
        events = [each for each in events if not (each.kind == "create" and each.inferred)]
        events.append(_copy(copied))
    system = SystemPackages(patient.environ, logs)
    # The packages of a venv's base and of the user's site may be years older.
    since = min((each.seconds for each in events), default=0)
    since = next((each.seconds for each in events if each.kind == "create"), since)
    events += system_events(snapshot, inventory, system, since)
    events.sort(key=lambda each: each.seconds)
    notes = [*_on_times(dated, copied), *_on_the_machine(snapshot, system)]
    notes += [_INFERRED] if any(each.inferred for each in events) else []
    return History(tuple(reversed(events)), tuple(notes))


def _copy(stamps: Sequence[Stamp]) -> Event:
    found = sorted((each.item.distribution for each in stamps), key=lambda each: each.name)
    moves = tuple(Move(each.name, each.version) for each in found)
    return Event(moment(stamps[-1].written), "copy", "", moves, FILE_TIMES, inferred=True)


def _on_times(dated: Sequence[Stamp], copied: Sequence[Stamp]) -> Iterator[str]:
    if copied:
        yield (
            f"The times of {count(len(copied), 'package')} mean nothing: they were copied here, or"
            " came in an image or archive that gave all its files one time. When and in what order"
            " they were installed cannot be told."
        )
    # On Windows, a file has no time for its status.
    brought = [each for each in dated if abs(each.changed - each.written) > _SETTLED]
    if brought and brought[0] is dated[0] and (2 * len(brought) > len(dated)) and os.name != "nt":
        when = to_the_minute(moment(max(each.changed for each in brought)))
        yield (
            f"On {when} these files were unpacked from an image, copied with their times or given"
            " to another owner. Earlier times are those of the original, and mean nothing for this"
            " machine."
        )
    if dated and dated[-1].written > time.time() + 60:
        yield "Some times lie in the future, so a clock was wrong, and the order may be too."


def _on_the_machine(snapshot: Snapshot, system: SystemPackages) -> Iterator[str]:
    if not snapshot.interpreter:
        yield "Its Python does not start, so the system libraries that it uses are not known."
    if not system.has_records:
        yield (
            "There is no record of dpkg's or rpm's here, so changes to the system's Python, driver"
            " and libraries may be missing."
        )
