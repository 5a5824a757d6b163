from typing import Annotated

import typer

from envdoctor.cli import options
from envdoctor.cli.overview import PlainCommand

app = typer.Typer(
    help="Is the TPU reachable, and will a model run on it?",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _examples(*lines: str) -> str:
    return options.epilog(f"envdoctor tpu {line}" for line in lines)


@app.command(cls=PlainCommand, epilog=_examples("check", "check --address 10.0.0.2:8470"))
def check(
    python: options.Python = None,
    address: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST:PORT",
            help="A remote worker. May be repeated.  [default: from TPU_NAME and the like]",
        ),
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(min=0.1, max=600, metavar="SECONDS", help="Time limit for all the workers."),
    ] = 3,
    strict: options.Strict = False,
    as_json: options.Json = False,
) -> None:
    """Say whether this machine's TPU, or a remote one, can be used."""
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import Screen, print_json
    from envdoctor.report.tpu import print_check
    from envdoctor.tpu.check import check_tpu

    patient = options.patient(python)
    with LiveProgress("Looking for a TPU"):
        facts, verdict = check_tpu(patient, address or (), timeout)
    if as_json:
        workers = [
            {"address": each.address, "answer": each.answer, "devices": each.devices}
            for each in facts.endpoints
        ]
        found = {"chips": facts.chips, "workers": workers, **vars(verdict)}
        print_json({"python": patient.executable, **found})
    else:
        print_check(facts, verdict, patient.context, Screen())
    raise typer.Exit(verdict.exit_status(strict))


@app.command(
    cls=PlainCommand,
    epilog=_examples(
        "model autoencoder.keras",
        "model train.py:build_model --accelerator v6e --batch 128",
        "model exported/ --allow-code",
    ),
)
def model(
    name: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A .keras or .h5 file, a SavedModel, or module:function."
        ),
    ],
    python: options.Python = None,
    accelerator: Annotated[
        str, typer.Option(metavar="TPU", help="v2, v3, v4, v5e, v5p, v6e or 7x.")
    ] = "v5e",
    batch: Annotated[
        int, typer.Option(min=1, max=1 << 24, metavar="N", help="Batch size on one device.")
    ] = 8,
    input_shape: Annotated[
        list[str] | None,
        typer.Option(metavar="SHAPE", help="Such as 28,28,1: no batch. Repeat for each input."),
    ] = None,
    allow_code: Annotated[
        bool, typer.Option("--allow-code", help="Let the file run code that is stored in it.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="Time limit for each stage.")
    ] = 900,
    strict: options.Strict = False,
    as_json: options.Json = False,
) -> None:
    """Name the layers that a TPU lacks. Says what to use instead, and needs no TPU."""
    from envdoctor.knowledge import tpu as known
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import Screen, print_json
    from envdoctor.report.tpu import print_model
    from envdoctor.tpu.model import examine_model

    chip, patient = known.accelerator(accelerator), options.patient(python)
    with LiveProgress() as progress:
        report = examine_model(
            patient,
            name,
            chip,
            batch=batch,
            shapes=input_shape or (),
            allow_code=allow_code,
            timeout=timeout,
            progress=progress,
        )
    if as_json:
        print_json({"python": patient.executable, **vars(report)})
    else:
        Screen().line((patient.executable, "dim"))
        print_model(report, Screen())
    raise typer.Exit(report.exit_status(strict))


@app.command(cls=PlainCommand, epilog=_examples("ops", "ops UpSampling2D", "ops ResizeBicubic"))
def ops(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="Without it, those that need care are listed."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Look up whether a TPU supports a layer or an op."""
    from envdoctor.report.screen import Screen, print_json
    from envdoctor.report.tpu import print_entries, print_overview
    from envdoctor.tpu.ops import look_up, troublemakers

    entries = troublemakers() if name is None else look_up(name)
    if as_json:
        print_json({"entries": entries})
    else:
        (print_overview if name is None else print_entries)(entries, Screen())
