"""Options that several commands share."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from envdoctor.base.errors import DoctorError

if TYPE_CHECKING:
    from envdoctor.collect.environments.patient import Patient
    from envdoctor.collect.project.places import Place
    from envdoctor.model import project as model


def text(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def python(help: str) -> Any:
    return text("--python", "-p", metavar="P", help=help)


Python = Annotated[
    str | None,
    python(
        "An interpreter, an environment's folder, or a conda environment's or kernel's name."
        "  [default: the active environment, else the project's, else PATH's Python]",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Quick = Annotated[bool, typer.Option("--quick", help="Faster: read the packages, and import none.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every detail.")]
From = Annotated[
    str | None,
    typer.Option("--from", metavar="SNAPSHOT", help="Use a file that `snapshot` wrote."),
]
Project = Annotated[
    str | None,
    typer.Option("--project", metavar="DIR", help="Also check what this project's code imports."),
]
Verify = Annotated[
    str | None, text(metavar="COMMAND", help="Your own shell command, which must pass.")
]
TimeLimit = Annotated[
    float | None,
    typer.Option(
        min=1,
        metavar="SECONDS",
        help="Limit for the whole search.  [default: 600, or ten runs of --verify if longer]",
    ),
]
Timeout = Annotated[
    float, typer.Option("--timeout", min=1, metavar="SECONDS", help="Time limit for each import.")
]
PolicyFile = Annotated[
    str | None,
    typer.Option(
        "--policy",
        metavar="FILE",
        help="What the lab expects of a server.  [default: /etc/envdoctor/policy.toml, if any]",
    ),
]
Save = Annotated[
    bool,
    typer.Option("--save", help="Record it in the project's requirements and lock files too."),
]
AllowInUse = Annotated[
    bool, typer.Option("--allow-in-use", help="Change it even if programs are using it.")
]
AllowOtherOwner = Annotated[
    bool, typer.Option("--allow-other-owner", help="Change it even if another user owns it.")
]
AllowBase = Annotated[
    bool, typer.Option("--allow-base", help="Change it even if it is conda's base.")
]
RepairTimeout = Annotated[
    float | None,
    typer.Option(
        "--timeout",
        min=1,
        metavar="SECONDS",
        help="Time limit for each import, and for --verify.  [default: 120 and 900]",
    ),
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")]


def epilog(examples: Iterable[str]) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {each}" for each in examples)


def project(folder: str | None, source: str | None) -> "model.Project | None":
    """What `--project` names, read."""
    if folder is None:
        return None
    if source:
        raise DoctorError("give --from or --project, not both: a project is tried on this machine")
    from envdoctor.collect.code.reading import read_project
    from envdoctor.report.progress import LiveProgress

    with LiveProgress("Reading the project"):
        return read_project(folder)


def choose(python: str | None, project: str | None = None) -> "Patient":
    """What `--python` names, else the active environment, the project's, or PATH's Python."""
    from envdoctor.collect.environments import choice
    from envdoctor.report.progress import LiveProgress

    def ask(root: str, places: Sequence["Place"]) -> "Place | None":
        with progress.paused():
            return _ask_which(root, places)

    with LiveProgress("Finding the environment") as progress:
        return choice.choose(python, project, ask)


def _ask_which(root: str, places: Sequence["Place"]) -> "Place | None":
    """None where there is no terminal to ask on, or the user chooses none."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    from envdoctor.report.screen import Screen

    screen = Screen(sys.stderr)
    screen.line((f"{root} has {len(places)} environments:", "bold"))
    by_number = {str(number): place for number, place in enumerate(places, 1)}
    rows = [(n, place.prefix, (f"({place.source})", "dim")) for n, place in by_number.items()]
    screen.table(rows, indent=2)
    print(f"Which one? [1-{len(places)}] ", end="", file=sys.stderr, flush=True)
    return by_number.get(sys.stdin.readline().strip())


def patient(python: str | None, project: str | None = None) -> "Patient":
    """As `choose`, with a word on standard error if a repair of it was interrupted."""
    from envdoctor.repair.notice import interruption_notice

    found = choose(python, project)
    if notice := interruption_notice(found):
        from envdoctor.report.screen import Screen

        Screen(sys.stderr).error(notice)
    return found
