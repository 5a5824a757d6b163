"""What `setup` chose, for a person."""

import sys
from collections.abc import Sequence
from typing import Any

from envdoctor.base.sizes import disk_size
from envdoctor.base.text import listing
from envdoctor.model.setup import Recipe
from envdoctor.report.screen import Screen
from envdoctor.setup.command import Script

_WIDEST_LABEL = 14


def setup_fields(script: Script, paths: Sequence[str], status: int | None) -> dict[str, Any]:
    recipe = script.recipe
    return {
        "script": script.text,
        "choices": recipe.choices,
        "files": paths,
        "shell": script.shell,
        "manager": recipe.manager,
        "python": recipe.python,
        "prefix": recipe.prefix,
        "requirements": (*recipe.pins, *(recipe.project.builds if recipe.project else ())),
        "compiled": recipe.compilation.lines if recipe.compilation else (),
        "conda": recipe.conda,
        "environment_yml": script.environment_file,
        "status": status,
    }


def print_script(script: Script, paths: Sequence[str], will_run: bool) -> None:
    """A script that was not saved in `paths` has standard output to itself."""
    screen = Screen(sys.stdout if paths else sys.stderr)
    print_choices(screen, script.recipe)
    if paths:
        command = None if will_run else script.command_line(paths[0])
        _print_written(screen, script.recipe, paths, command)
    else:
        sys.stdout.write(script.text)


def print_choices(screen: Screen, recipe: Recipe) -> None:
    width = min(max(len(choice.what) for choice in recipe.choices), _WIDEST_LABEL) + 2
    for choice in recipe.choices:
        label = f"{choice.what}  ".ljust(width)
        screen.paragraph(f"{choice.choice}: {choice.reason}", label, lead_style="bold")
    screen.line()


def _print_written(
    screen: Screen, recipe: Recipe, paths: Sequence[str], command: str | None
) -> None:
    size = disk_size(recipe.disk_bytes)
    screen.paragraph(f"Wrote {listing(paths)}. It makes {recipe.prefix}, in up to about {size}.")
    if command:
        screen.command("Run it with: ", command)
