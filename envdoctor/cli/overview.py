"""The commands by what a user wants, for `envdoctor --help` and for `envdoctor` alone."""

import re
from typing import Any

from typer.core import TyperCommand, TyperGroup

# Each is a module of this package with a function of the same name, and EXAMPLES for its
# help. It may have CONTEXT settings for its parser. A group of commands has `app` in its place.
GROUPS = {
    "Find the cause": {
        "check": "Examine an environment. Changes nothing.",
        "run": "Run a program, and explain it if it fails or crashes.",
        "explain": "Say what an error message means.",
        "history": "It worked yesterday: list what has changed.",
    },
    "Change an environment, after a trial on a copy": {
        "fix": "Cure it, or find the versions with which a command passes.",
        "install": "Install packages without breaking those that are there.",
        "undo": "Take back the last fix or install.",
    },
    "Make an environment": {
        "setup": "Build one for some packages or an old repository.",
    },
    "Look closer": {
        "which": "Show which copy of a module is imported, and why.",
        "wheel": "Say why pip refuses a wheel.",
        "snapshot": "Save an environment's state to a file.",
        "diff": "Compare two environments.",
    },
    "GPUs, TPUs and servers": {
        "smoke": "Test each device with a matrix product and a convolution.",
        "tpu": "Say whether a TPU is reachable, and a model fits it.",
        "onboard": "Make a new server ready by a lab's policy.",
        "fleet": "Check, test or onboard many servers over ssh.",
    },
}
COMMANDS = tuple(name for group in GROUPS.values() for name in group)

# What people type for a command, which is not spelt like it.
_MEANT = {
    **dict.fromkeys(("doctor", "diagnose", "scan", "status", "info", "gpu", "cuda"), "check"),
    **dict.fromkeys(("repair", "cure"), "fix"),
    **dict.fromkeys(("revert", "rollback", "restore"), "undo"),
    **dict.fromkeys(("add", "upgrade", "update"), "install"),
    **dict.fromkeys(("create", "new"), "setup"),
    "help": "--help",
    "version": "--version",
}

WHERE_TO_START = """\
envdoctor finds out why a Python environment is broken, and cures it.

  Something is wrong       envdoctor check
  A program fails          envdoctor run -- python train.py
  It worked yesterday      envdoctor history
  An old repository        envdoctor setup --project . --run
  Install without harm     envdoctor install PACKAGE

All commands: envdoctor --help"""

_RANGE = re.compile(r"  \[[\d.<=]*x[<>=][\d.=]+\]|; [\d.<=]*x[<>=][\d.=]+")


class PlainCommand(TyperCommand):
    """Its help is without the parser's own notation, such as {NAME} and [x>=1]."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, kind in (("Arguments", "argument"), ("Options", "option")):
            own = (each for each in self.get_params(ctx) if each.param_type_name == kind)
            records = filter(None, (each.get_help_record(ctx) for each in own))
            if rows := [(name, _RANGE.sub("", text)) for name, text in records]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A stray word is most often an environment, or a package."""
        if any(each.param_type_name == "argument" for each in self.params):
            return super().parse_args(ctx, args)
        ctx.allow_extra_args = True
        stray = super().parse_args(ctx, args)
        if stray and not ctx.resilient_parsing:
            takes_one = any(each.name == "python" for each in self.params)
            hint = " It works on a whole environment, which --python names." * takes_one
            ctx.fail(f"{ctx.command_path} takes only options, and got {stray[0]!r}.{hint}")
        return stray


class GroupedCommands(TyperGroup):
    """Typer groups commands only in rich's boxes, which would load rich for all help."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if meant := _MEANT.get(args[0]):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {meant!r}?")
        if re.fullmatch(r"python[\d.]*|.*\.py", args[0]):
            ctx.fail("To run a program and explain its failure: envdoctor run -- python SCRIPT")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in group.items()])
