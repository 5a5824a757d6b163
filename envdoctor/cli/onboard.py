import os
import time
from typing import Annotated

import typer

from envdoctor.base.errors import DoctorError
from envdoctor.cli import options

EXAMPLES = (
    "envdoctor onboard",
    "envdoctor onboard --init --python ~/envs/good",
    "envdoctor onboard --policy lab.toml",
    "envdoctor onboard --policy lab.toml --dry-run --quick",
)


def onboard(
    policy: options.PolicyFile = None,
    init: Annotated[
        bool,
        typer.Option("--init", help="Draft a policy from this machine, in lab.toml or --policy."),
    ] = False,
    python: Annotated[
        str | None, options.python("Take this environment, and none of the policy's.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check: build, write and download nothing.")
    ] = False,
    quick: options.Quick = False,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="For the handover page and root's script.  [default: ~/onboarding/HOST]",
        ),
    ] = None,
    strict: options.Strict = False,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Check this server, build the lab's environments, test each device, and write a handover."""
    started = time.monotonic()
    import platform

    if platform.system() == "Windows":
        raise DoctorError("onboard is for Linux servers; on Windows, use check, setup and smoke")
    if init:
        if dry_run or output:
            raise DoctorError("--init takes no --dry-run or --output; name its file with --policy")
        _draft(policy or "lab.toml", python, as_json)
        return
    from envdoctor.collect.environments.patient import shell_name
    from envdoctor.lab.onboard.host_job import run_on_host
    from envdoctor.lab.onboard.policy_file import find_policy
    from envdoctor.model.fleet import FleetReport, Job
    from envdoctor.report.fleet import fleet_fields, print_host
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import print_json

    lab = find_policy(policy)
    if python is not None:
        options.patient(python)  # a wrong name is refused before the work
    elif not (lab and lab.environments):
        python = options.patient(None).executable
    job = Job("check" if dry_run else "onboard", lab, python, quick, folder=output)
    with LiveProgress() as progress:
        host = run_on_host(job, progress)
    report = FleetReport(job.task, {platform.node(): host})
    if as_json:
        print_json(fleet_fields(report))
    else:
        shell = shell_name(os.environ)
        print_host(platform.node(), host, time.monotonic() - started, verbose, shell)
    raise typer.Exit(report.exit_status(strict))


def _draft(path: str, python: str | None, as_json: bool) -> None:
    from envdoctor.lab.onboard.draft import write_draft
    from envdoctor.report.fleet import print_draft
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import print_json

    patient = options.patient(python)
    with LiveProgress() as progress:
        text, errors = write_draft(path, patient, progress)
    if as_json:
        print_json({"file": path, "policy": text, "findings": errors})
    else:
        print_draft(path, text, errors, patient.context)
    raise typer.Exit(1 if errors else 0)
