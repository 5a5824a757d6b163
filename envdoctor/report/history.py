"""What `history` shows."""

from collections.abc import Iterable

from envdoctor.base.text import count, listing, shorten
from envdoctor.history.installs import ENVDOCTOR
from envdoctor.model.history import Event, History, Move, to_the_minute
from envdoctor.report.screen import Screen
from envdoctor.rules.commands.context import CommandContext

_MOST_EVENTS, _MOST_PACKAGES = 12, 8
_WHAT = {
    "create": "made the environment",
    "copy": "copied or unpacked",
    "python": "the base Python",
    "driver": "the GPU driver",
    "system": "system libraries in use",
}


def print_history(history: History, context: CommandContext, verbose: bool) -> None:
    screen, events = Screen(), history.events
    title = "Changes to {}, newest first" if events else "No change to {} has left a trace"
    screen.paragraph(title.format(context.prefix), style="bold")
    for event in events[: None if verbose else _MOST_EVENTS]:
        screen.line()
        _print_event(screen, event, verbose)
    if not verbose and len(events) > _MOST_EVENTS:
        screen.line()
        screen.line((f"{count(len(events) - _MOST_EVENTS, 'earlier event')} with --verbose", "dim"))
    for note in history.notes:
        screen.line()
        screen.paragraph(note, "i ", lead_style="cyan")
    screen.line()
    if events and events[0].installer == ENVDOCTOR:
        screen.command("To take back the last change: ", context.envdoctor("undo"))
    screen.command("To see whether a change broke it: ", context.envdoctor("check"))


def _print_event(screen: Screen, event: Event, verbose: bool) -> None:
    what = " · ".join(filter(None, [event.installer, _WHAT.get(event.kind)]))
    mark = "~ " if event.inferred else "  "
    screen.line(mark, (f"{to_the_minute(event.time)}  {what or 'an unknown installer'}", "bold"))
    if why := event.command or event.reason:
        screen.paragraph(shorten(why, 200), "    ", "dim")
    asked = [move for move in event.packages if move.requested]
    others = [move for move in event.packages if not move.requested]
    if asked:
        screen.paragraph(_listed(asked, verbose), "    asked for: ")
    if others:
        screen.paragraph(_listed(others, verbose), "    with it:   " if asked else "    ")
    if verbose:
        screen.paragraph(f"from {event.source}", "    ", "dim")


def _listed(moves: Iterable[Move], verbose: bool) -> str:
    """What took something's place comes first: that is what breaks things."""
    texts = list(map(_move, sorted(moves, key=lambda each: each.change == "install")))
    return listing(texts, len(texts) if verbose else _MOST_PACKAGES)


def _move(move: Move) -> str:
    if move.change == "remove":
        return f"{move.name} {move.previous or ''}".strip() + " removed"
    if move.change == "replace" and move.version:
        return f"{move.name} {move.previous or '?'} → {move.version}"
    ending = {"reinstall": "again", "replace": "changed"}.get(move.change)
    return " ".join(filter(None, [move.name, move.version, ending]))
