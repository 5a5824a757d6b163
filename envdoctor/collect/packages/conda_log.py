"""conda-meta/history, in which conda, mamba and micromamba log each transaction."""

import os
import re
from collections.abc import Iterator
from datetime import datetime

from envdoctor.base.files import read_text
from envdoctor.model.history import Event, EventKind, Move, moment
from envdoctor.model.requirements import spec_name
from envdoctor.rules.conda_tools import conda_tool

_HEADING = re.compile(r"^==> *(.*?) *<== *$", re.M)
_PACKAGE = re.compile(r"^([+-]?)(?:\S+::)?(\w\S*)-([^\s-]+)-([^\s-]+) *$", re.M)
_SPECS = re.compile(r"^# (?:update|install|create|remove) specs: (.*)", re.M)

_Builds = dict[str, tuple[str, str]]  # version and build, by name


def conda_events(prefix: str) -> Iterator[Event]:
    """Oldest first."""
    path = os.path.join(prefix, "conda-meta", "history")
    _, *parts = _HEADING.split(read_text(path))
    state: _Builds = {}
    latest = 0.0
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        lines = _PACKAGE.findall(body)
        gone = {name: (version, build) for sign, name, version, build in lines if sign == "-"}
        come = {name: (version, build) for sign, name, version, build in lines if sign != "-"}
        before = state | gone
        is_whole_list = any(not sign for sign, *_ in lines)  # as old conda wrote its first entry
        state = come if is_whole_list else {n: b for n, b in state.items() if n not in gone} | come
        specs = re.findall(r"""(["'])(.*?)\1""", " ".join(_SPECS.findall(body)))
        # After mamba, conda lists every package again, since it spells the channel differently.
        names = [name for name in sorted(before | state) if before.get(name) != state.get(name)]
        asked = {spec_name(spec) for _, spec in specs}
        moves = tuple(_move(n, before.get(n), state.get(n), n in asked) for n in names)
        records = [
            f"{prefix}/conda-meta/{'-'.join((n, *come[n]))}.json" for n in names if n in come
        ]
        if moves and (seconds := _seconds(heading, [*records, path])):
            latest = max(seconds, latest + 0.002)  # the log's order holds, within a second too
            command = "".join(re.findall(r"^# cmd: (.*)", body, re.M)[:1]).strip()
            tool = conda_tool(command.partition(" ")[0]) or "conda"
            kind: EventKind = "install" if before else "create"
            yield Event(moment(latest), kind, tool, moves, path, command=command)


def _move(name: str, old: tuple[str, str] | None, new: tuple[str, str] | None, asked: bool) -> Move:
    if old and new and old[0] == new[0]:  # only the build tells them apart
        return Move.of(name, "=".join(old), "=".join(new), asked)
    return Move.of(name, old[0] if old else None, new[0] if new else None, asked)


def _seconds(heading: str, records: list[str]) -> float | None:
    """The log has whole seconds of local time. Its records place it within that second."""
    try:
        logged = datetime.fromisoformat(heading).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
    written = next((os.path.getmtime(path) for path in records if os.path.exists(path)), 0)
    return logged + min(max(written - logged, 0), 0.99)
