"""The copies of a module, for a person."""

from envdoctor.base.text import listing
from envdoctor.collect.packages.which import Copies
from envdoctor.knowledge.modules import known_distribution
from envdoctor.report.screen import Screen
from envdoctor.rules.commands.context import CommandContext


def print_copies(found: Copies, context: CommandContext) -> None:
    screen = Screen()
    screen.line((context.python, "dim"))
    if not found.copies:
        screen.paragraph(f"This Python has no module {found.module}. {found.hint or ''}")
        if not found.hint:
            _print_next_step(screen, found.module, context)
    for copy in found.copies:
        if copy.wins:
            screen.line(("✓ ", "green"), (copy.path, "bold"))
        else:
            screen.line(("– ", "dim"), copy.path)
        screen.paragraph(f"{'imported' if copy.wins else 'not imported'}: {copy.reason}", "    ")
        if copy.distributions:
            by = f", installed by {copy.installer}" if copy.installer else ""
            shared = ", which overwrite each other" if len(copy.distributions) > 1 else ""
            screen.paragraph(f"from {listing(copy.distributions)}{shared}{by}", "    ")
        elif not copy.standard:
            screen.paragraph(
                f"no installer has a record of it; version {copy.version or 'unknown'}", "    "
            )


def _print_next_step(screen: Screen, module: str, context: CommandContext) -> None:
    if "." not in module and (package := known_distribution(module)):
        screen.command(f"To install {package}: ", context.envdoctor("install", package))
    listing_all = context.line("envdoctor", "check", "--all", "--quick")
    screen.command("To list your other environments: ", listing_all)
