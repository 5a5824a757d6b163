from typing import Annotated

import typer

from envdoctor.cli import options

EXAMPLES = (
    "envdoctor smoke",
    "envdoctor smoke --framework torch --device cuda:1",
    "envdoctor smoke --duration 10m",
    "envdoctor smoke --compile",
)


def smoke(
    python: options.Python = None,
    framework: Annotated[
        list[str] | None,
        typer.Option(
            "--framework",
            "-f",
            metavar="NAME",
            help="Only this one, by its import name, or cuda-driver. May be repeated.",
        ),
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(
            "--device",
            "-d",
            metavar="NAME",
            help="Only cpu, gpu, tpu or one such as cuda:1. May be repeated.",
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(
            "--dtype",
            metavar="TYPE",
            help="float32, float64, float16 or bfloat16.  [default: those that the device has]",
        ),
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Then stress-test for this long: 90s, 10m, 2h."),
    ] = None,
    compiling: Annotated[
        bool,
        typer.Option("--compile", help="Also build C, C++ and CUDA code, and try torch.compile."),
    ] = False,
    all_reduce: Annotated[
        bool,
        typer.Option(
            "--all-reduce", help="Also all-reduce on the CPU. Several GPUs always get one."
        ),
    ] = False,
    timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="Time limit for each import and op.")
    ] = 300,
    strict: options.Strict = False,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Test each device, through each framework, with a matrix product and a convolution."""
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import Screen, print_json
    from envdoctor.report.smoke import print_smoke, smoke_fields
    from envdoctor.smoke.choices import seconds_of
    from envdoctor.smoke.command import run_smoke

    seconds = None if duration is None else seconds_of(duration)
    patient = options.patient(python)
    with LiveProgress() as progress:
        report = run_smoke(
            patient,
            frameworks=framework or (),
            devices=device or (),
            dtypes=dtype or (),
            duration=seconds,
            cpu_all_reduce=all_reduce,
            compiling=compiling,
            timeout=timeout,
            progress=progress,
        )
    if as_json:
        print_json({"python": patient.executable, **smoke_fields(report)})
    else:
        Screen().line((patient.executable, "dim"))
        print_smoke(report, Screen(), verbose)
    raise typer.Exit(report.exit_status(strict))
