"""`envdoctor setup`"""

import sys
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from envdoctor.base.errors import DoctorError
from envdoctor.cli import options

if TYPE_CHECKING:
    from envdoctor.model.setup import Recipe
    from envdoctor.revive.command import ProjectRequest, Revival

EXAMPLES = (
    "envdoctor setup torch torchvision --gpu --run",
    "envdoctor setup tensorflow==1.15 --manager conda",
    "envdoctor setup -r requirements.txt --as-of 2021-06 --kernel",
    "envdoctor setup --project old-repo --verify 'python demo.py' --run",
    "envdoctor setup jax --gpu --from gpu-node.json -o Dockerfile",
    "envdoctor setup torch --from gpu-node.json --download /scratch/me/files",
)


class ManagerName(str, Enum):
    venv = "venv"
    uv = "uv"
    conda = "conda"
    mamba = "mamba"
    micromamba = "micromamba"


_MANAGERS: dict[ManagerName, Any] = {ManagerName.venv: "venv", ManagerName.uv: "uv"}


class ShellName(str, Enum):
    bash = "bash"
    powershell = "powershell"
    docker = "docker"


def setup(
    packages: Annotated[
        list[str] | None,
        typer.Argument(metavar="PACKAGE...", help="Requirements, such as torch or 'numpy<2'."),
    ] = None,
    files: Annotated[
        list[str] | None,
        options.text(
            "--requirement",
            "-r",
            metavar="FILE",
            help="A project's folder, or a file such as requirements.txt, environment.yml,"
            " pyproject.toml, Pipfile or pixi.toml.",
        ),
    ] = None,
    project: Annotated[
        str | None,
        options.text(
            metavar="DIR", help="Get an old project running, with the packages of its time."
        ),
    ] = None,
    verify: options.Verify = None,
    timeout: Annotated[
        float | None,
        typer.Option(min=1, metavar="SECONDS", help="Time limit for --verify.  [default: 900]"),
    ] = None,
    time_limit: options.TimeLimit = None,
    extras: Annotated[
        list[str] | None,
        options.text("--extra", metavar="NAME", help="Also this extra of the project."),
    ] = None,
    groups: Annotated[
        list[str] | None,
        options.text("--group", metavar="NAME", help="Also this dependency group."),
    ] = None,
    gpu: Annotated[
        bool,
        typer.Option("--gpu", help="Use the GPUs, or refuse.  [default: use them if a build fits]"),
    ] = False,
    cpu: Annotated[bool, typer.Option("--cpu", help="Use only the CPU.")] = False,
    tpu: Annotated[bool, typer.Option("--tpu", help="Use a TPU, also where none is seen.")] = False,
    manager: Annotated[
        ManagerName | None,
        typer.Option(
            case_sensitive=False,
            help="What makes the environment.  [default: the simplest that can]",
        ),
    ] = None,
    shell: Annotated[
        ShellName | None,
        typer.Option(
            case_sensitive=False, help="The script's language.  [default: by the name after -o]"
        ),
    ] = None,
    prefix: Annotated[
        str | None,
        options.text(metavar="DIR", help="The environment's folder.  [default: ./PACKAGE-env]"),
    ] = None,
    python_version: Annotated[
        str | None,
        options.text(metavar="X.Y", help="Its Python.  [default: the best fit]"),
    ] = None,
    as_of: Annotated[
        str | None, options.text(metavar="DATE", help="Take no release after YYYY[-MM[-DD]].")
    ] = None,
    snapshot: options.From = None,
    download: Annotated[
        str | None,
        options.text(
            metavar="DIR", help="Fetch everything now, for a script that needs no network."
        ),
    ] = None,
    kernel: Annotated[
        bool, typer.Option("--kernel", help="Add it to Jupyter as a kernel.")
    ] = False,
    output: Annotated[
        str | None,
        options.text(
            "--output",
            "-o",
            metavar="FILE",
            help="The script.  [default: setup-NAME.sh; in a pipe, standard output]",
        ),
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="Run the script now.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="With --project: skip the questions.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a script that makes an environment and tests it. --run runs it too."""
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import Screen, print_json
    from envdoctor.report.setup import print_script, setup_fields
    from envdoctor.setup import command
    from envdoctor.setup.request import SetupRequest

    devices: list[Any] = [name for name, on in {"gpu": gpu, "cpu": cpu, "tpu": tpu}.items() if on]
    if len(devices) > 1:
        raise DoctorError("give only one of --gpu, --cpu and --tpu")
    if run and output == "-":
        raise DoctorError("--run is for a script that is saved: leave out `-o -`")
    request = SetupRequest(
        packages=packages or (),
        files=files or (),
        device=devices[0] if devices else None,
        manager=_MANAGERS.get(manager, "conda") if manager else None,
        prefix=prefix,
        python_version=python_version,
        as_of=None if as_of is None else command.parse_date(as_of),
        kernel=kernel,
        download=download,
        extras=extras or (),
        groups=groups or (),
    )
    kind: Any = shell.value if shell else None
    revival = None
    if project is not None:
        from envdoctor.report.revive import print_revival, print_unknown, revival_fields
        from envdoctor.revive.command import ProjectRequest

        wish = ProjectRequest(
            project, request, verify, run, timeout, snapshot, kind, output, time_limit
        )
        revival = _revive(wish, as_json, yes)
        script = revival.script
        if run:
            if as_json:
                print_json(revival_fields(revival))
            else:
                print_revival(revival, verify)
            raise typer.Exit(0 if revival.outcome == "passes" else 1)
    elif (verify, timeout, time_limit) != (None, None, None):
        raise DoctorError(
            "--verify, --timeout and --time-limit go with --project, as in"
            " `--project . --verify COMMAND`"
        )
    else:
        with LiveProgress() as progress:
            script = command.write_script(request, snapshot, kind, output, progress)
    if output is None and (run or download or (sys.stdout.isatty() and not as_json)):
        output = script.default_path
    paths = command.save(script, output) if output and output != "-" else []
    if not as_json:
        print_script(script, paths, will_run=run)
        if revival:
            print_unknown(Screen(sys.stderr), revival.unknown_imports)
    status = command.run(script, paths[0], quiet_stdout=as_json) if run else None
    if as_json:
        fields = revival_fields(revival) if revival else {}
        print_json(fields | setup_fields(script, paths, status))
    raise typer.Exit(1 if status else 0)


def _revive(request: "ProjectRequest", as_json: bool, yes: bool) -> "Revival":
    from envdoctor.cli.questions import Questions
    from envdoctor.model.interpreter import Environment
    from envdoctor.repair.request import Dialogue
    from envdoctor.report.setup import print_choices
    from envdoctor.revive.command import revive
    from envdoctor.rules.commands.context import CommandContext

    def announce(recipe: "Recipe") -> None:
        user.context = CommandContext("sh", Environment("", recipe.prefix))
        with user.progress.paused():
            print_choices(user.screen, recipe)
            user.screen.stream.flush()

    with Questions(as_json, yes, CommandContext("sh", Environment("", ""))) as user:
        # The environment is this command's own, so a cure for it needs no consent.
        dialogue = Dialogue(
            user.progress, user.may_download, user.may_build, lambda _: True, tell=user.tell
        )
        return revive(request, dialogue, announce)
