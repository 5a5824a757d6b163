"""Writes commands.md from the command line itself: `python docs/make_commands.py`."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from envdoctor.cli.main import build_app
from envdoctor.cli.overview import COMMANDS

HEAD = """\
# Commands and options

`envdoctor COMMAND --help` prints the same, with examples. `docs/make_commands.py` writes this page.
See also the [exit statuses](formats.md#exit-status) and the [variables](installation.md#variables).
"""
Row = tuple[str, str]


def page() -> str:
    root: Any = get_command(build_app([]))
    commands = [each for name in COMMANDS for each in leaves(name, root.commands[name])]
    uses = Counter(row for _, command in commands for row in rows(command))
    shared: dict[str, Row] = {}  # one meaning for each option: the commonest
    for row, count in uses.most_common():
        if count > 1:
            shared.setdefault(name_of(row), row)
    parts = [HEAD]
    for name, command in commands:
        own = [row for row in rows(command) if row not in shared.values()]
        others = [f"`{name_of(row)}`" for row in rows(command) if row not in own]
        summary = cell(command.help.partition("\n\n")[0])
        parts += [f"## {name}\n\n{summary}\n", *([table(own)] if own else [])]
        if others:
            parts.append(f"[Shared](#shared-options): {', '.join(others)}.\n")
    return "\n".join([*parts, "## Shared options\n", table(sorted(shared.values()))])


def leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if inner := getattr(command, "commands", None):
        for word, each in inner.items():
            yield from leaves(f"{name} {word}", each)
    else:
        yield name, command


def rows(command: Any) -> list[Row]:
    return [(spelling(each), effect(each)) for each in command.params if not each.hidden]


def effect(parameter: Any) -> str:
    default = str(getattr(parameter.default, "value", parameter.default)).removesuffix(".0")
    is_shown = parameter.default and parameter.show_default
    return (parameter.help or "") + (f" [default: {default}]" if is_shown else "")


def name_of(row: Row) -> str:
    return re.split("[, ]", row[0])[0]


def table(options: list[Row]) -> str:
    lines = "".join(f"| `{cell(option)}` | {cell(text)} |\n" for option, text in options)
    return f"| option | effect |\n|---|---|\n{lines}"


def spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    choices = "|".join(getattr(parameter.type, "choices", ()))
    value = parameter.metavar or choices or parameter.name.upper()
    return names if parameter.is_flag else f"{names} {value}"


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page(), encoding="utf-8")
