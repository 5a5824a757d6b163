"""What the user can do where no variant of a request is harmless."""

import os
from collections.abc import Iterator, Sequence

from envdoctor.base.text import listing
from envdoctor.base.urls import same_place, without_login
from envdoctor.checks.project import UNMET
from envdoctor.installers.machine import read_settings
from envdoctor.installers.settings import IndexSettings
from envdoctor.installers.uv import default_index_url
from envdoctor.model.actions import Uninstall, is_automatic
from envdoctor.model.finding import Finding
from envdoctor.model.installed import Packages
from envdoctor.model.packages import canonical
from envdoctor.model.repair import Alternative
from envdoctor.model.requirements import requirement_name
from envdoctor.repair.install import harm
from envdoctor.repair.install.order import Order
from envdoctor.repair.install.variant import Moves
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.commands.render import render


def choices(
    order: Order,
    options: Sequence[str],
    breaks: Sequence[Finding],
    moves: Moves,
    before: Packages,
    context: CommandContext,
    settings: IndexSettings,
) -> Iterator[Alternative]:
    """`options` are envdoctor's own, which the request is to be repeated with."""
    again = context.envdoctor("install", *order.public_words, *options)
    for finding in breaks:
        for_user = [each for each in finding.actions if not is_automatic(each)]
        if finding.fix and for_user and len(for_user) == len(finding.actions):
            yield Alternative(finding.fix.summary, (*render(for_user, context), again))
        if (other := harm.substitute(finding)) and (other[0],) == order.words:
            name = requirement_name(other[1])
            yield Alternative(f"Take {name}.", (context.envdoctor("install", name, *options),))
    installed = [before.get(each.name) for each in order.declared.requirements]
    if order.upgrades and installed and all(installed):
        yield Alternative(f"Keep {listing(map(str, installed))}.")
    named = [each for each in order.declared.requirements if each.specifier]
    for each in named if len(order.words) == 1 else ():
        if old := before.get(each.name):
            yield Alternative(f"Keep {old}.")
        elif canonical(each.name) in moves and not any(f.id in harm.OVERWRITING for f in breaks):
            text = f"Take the newest {each.name} that breaks nothing, if there is one."
            yield Alternative(text, (context.envdoctor("install", each.name, *options),))
    for finding in breaks:
        if finding.id == UNMET.id:
            yield Alternative(f"Loosen that limit: {finding.summary}.", (again,))
    if order.requested and len(order.requested) + order.upgrades == len(order.words):
        yield _apart(order, settings, context.shell)
    if in_the_way := _in_the_way(breaks, moves, before):
        users = {need.user.name for name in in_the_way for need in before.users_of(name)}
        needed = (
            f" It is required by {listing(sorted(left))}."
            if (left := users - {*in_the_way})
            else ""
        )
        removal = render([Uninstall(in_the_way)], context)
        yield Alternative(f"Give up {listing(in_the_way)}.{needed}", (*removal, again))
    if breaks and not any(map(harm.is_forbidden, breaks)):
        forcing = context.envdoctor("install", *order.public_words, "--allow-breakage")
        yield Alternative("Install it all the same. `undo` takes it back.", (forcing,))


def _apart(order: Order, settings: IndexSettings, shell: str) -> Alternative:
    """`setup` knows only the machine's indexes, where a private name may be a stranger's."""
    summary = "Give it an environment of its own."
    machine = read_settings("pip", settings.environ, os.path.abspath(os.sep))
    known = (*machine.index_urls, *machine.links, default_index_url())
    places = [
        place
        for place in (*settings.index_urls, *settings.links)
        if not any(same_place(place, each) for each in known)
    ]
    places += (each.place for each in settings.sources.values())
    if places:
        return Alternative(
            f"{summary} Packages here also come from {listing(map(without_login, places))}, so name"
            " both it and its source in a requirements file, for `envdoctor setup -r FILE --run`."
        )
    words = (word for word in order.public_words if not word.startswith("-"))
    return Alternative(summary, (CommandContext(shell).envdoctor("setup", *words, "--run"),))


def _in_the_way(breaks: Sequence[Finding], moves: Moves, before: Packages) -> tuple[str, ...]:
    names: set[str] = set()
    for finding in breaks:
        if finding.id in harm.OVERWRITING:
            names |= set(finding.subjects)
        elif finding.area not in ("project", "gpu"):
            names |= harm.victims(finding)
    return tuple(sorted((names & before.by_name.keys()) - moves.keys()))
