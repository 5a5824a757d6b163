"""The `envdoctor` command. Each command's module is imported only when it is needed."""

import importlib
import os
import signal
import sys
from typing import Annotated

import typer

from envdoctor import __version__
from envdoctor.base.errors import DoctorError
from envdoctor.cli import options
from envdoctor.cli.overview import COMMANDS, WHERE_TO_START, GroupedCommands, PlainCommand

INTERRUPTED = 130


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"envdoctor {__version__}")
        raise typer.Exit


def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Name the cause of a broken Python environment. Start with: envdoctor check"""
    if not context.invoked_subcommand:
        print(WHERE_TO_START, file=sys.stderr)
        raise typer.Exit(2)


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        name="envdoctor",
        cls=GroupedCommands,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for name in _needed(arguments[0] if arguments else ""):
        module = importlib.import_module(f"envdoctor.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
            continue
        app.command(
            name,
            cls=PlainCommand,
            epilog=options.epilog(module.EXAMPLES),
            context_settings=getattr(module, "CONTEXT", None),
        )(getattr(module, name))
    return app


def _needed(first_argument: str) -> tuple[str, ...]:
    if first_argument == "--version":
        return ()
    return (first_argument,) if first_argument in COMMANDS else COMMANDS


def run() -> None:
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        build_app(sys.argv[1:])(prog_name="envdoctor")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except DoctorError as error:
        _fail(str(error))
    except Exception as error:
        if os.environ.get("ENVDOCTOR_DEBUG"):
            raise
        if isinstance(error, OSError):
            _fail(str(error))
        _fail(f"internal error: {error!r}. Set ENVDOCTOR_DEBUG=1 for a traceback to report.")


def _interrupt(*_: object) -> None:
    """Children have their own sessions, so the terminal's Ctrl-C does not reach them."""
    from envdoctor.base.process import interrupt_all

    interrupt_all()
    raise KeyboardInterrupt


def _fail(message: str) -> None:
    from envdoctor.report.screen import Screen, print_json

    if sys.stderr:
        Screen(sys.stderr).error(message)
    if "--json" in sys.argv[1:] and sys.argv[1] != "run":
        print_json({"error": message})
    sys.exit(2)
