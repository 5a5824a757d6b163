"""`envdoctor fleet`."""

import inspect
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from envdoctor.cli import options
from envdoctor.cli.overview import PlainCommand

if TYPE_CHECKING:
    from envdoctor.model.fleet import FleetReport, HostReport, Job

app = typer.Typer(
    help="Check, test or onboard many servers over ssh. They need only sshd and Python 3.10+.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_LONGEST = 30 * 24 * 3600
_TIMEOUTS = {"check": 300, "smoke": 900, "onboard": 3600}


@dataclass
class SharedOptions:
    hosts: Annotated[
        list[str] | None,
        options.text(
            "--hosts", "-w", metavar="NODESET", help="Hosts, such as 'gpu[01-40]'. Repeatable."
        ),
    ] = None
    hostfile: Annotated[
        list[str] | None,
        options.text(metavar="FILE", help="A list of hosts, as for MPI, or an Ansible inventory."),
    ] = None
    ssh_config: Annotated[
        str | None, options.text(metavar="FILE", help="In place of ~/.ssh/config, as with ssh -F.")
    ] = None
    python: Annotated[
        str | None,
        options.python(
            "The environment on the hosts.  [default: the policy's, else their `python`]"
        ),
    ] = None
    policy: options.PolicyFile = None
    baseline: Annotated[
        str | None,
        options.text(
            metavar="FILE", help="Compare with an earlier --json, and not with the majority."
        ),
    ] = None
    timeout: Annotated[
        float | None,
        typer.Option(
            min=1,
            max=_LONGEST,
            metavar="SECONDS",
            help="Time limit for each host.  [default: check 300, smoke 900, onboard 3600]",
        ),
    ] = None
    connect_timeout: Annotated[
        float, typer.Option(min=1, max=3600, metavar="SECONDS", help="Time limit for logging in.")
    ] = 20
    fanout: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Hosts at once.")] = 32
    html: Annotated[str | None, options.text(metavar="FILE", help="Also write one HTML page.")] = (
        None
    )
    prometheus: Annotated[
        str | None, options.text(metavar="FILE", help="Also write metrics for node_exporter.")
    ] = None
    strict: options.Strict = False
    verbose: options.Verbose = False
    as_json: options.Json = False


def _command(*examples: str) -> Callable[[Callable[..., "Job"]], None]:
    """Makes a command of a function that turns its own options into a job.

    Typer reads options from a signature, so the command's has the shared ones after its own.
    """

    def register(make_job: Callable[..., "Job"]) -> None:
        own = inspect.signature(make_job).parameters
        parameters = {**own, **inspect.signature(SharedOptions).parameters}

        def command(**given: Any) -> None:
            job = make_job(**{name: given.pop(name) for name in own})
            _run(job, SharedOptions(**given))

        vars(command)["__signature__"] = inspect.Signature(list(parameters.values()))
        command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
        epilog = options.epilog(f"envdoctor fleet {make_job.__name__} {each}" for each in examples)
        name, summary = make_job.__name__, make_job.__doc__
        app.command(name, cls=PlainCommand, help=summary, epilog=epilog)(command)

    return register


@_command("--hosts 'gpu[01-40]' --python /opt/envs/torch", "--hostfile hosts --html lab.html")
def check(quick: options.Quick = False) -> "Job":
    """Say which hosts are broken, and which differ from the rest."""
    from envdoctor.model.fleet import Job

    return Job("check", quick=quick)


@_command("--hosts 'gpu[01-40]' --python '~/envs/torch' --html lab.html")
def smoke(
    duration: Annotated[
        str | None,
        options.text(metavar="TIME", help="Then stress-test for this long: 90s, 10m, 2h."),
    ] = None,
) -> "Job":
    """Test each device of each host, and find the slow ones."""
    from envdoctor.model.fleet import Job
    from envdoctor.smoke.choices import choose, seconds_of

    seconds = None if duration is None else seconds_of(duration)
    return Job("smoke", duration=choose((), (), (), seconds).duration)


@_command("--hosts 'gpu[01-40]' --policy lab.toml --yes")
def onboard(
    yes: Annotated[
        bool,
        typer.Option("--yes", "-y", help="Change the hosts. Without it they are only checked."),
    ] = False,
) -> "Job":
    """Onboard one host and, if that goes well, the rest."""
    from envdoctor.base.stderr import print_error
    from envdoctor.model.fleet import Job

    if not yes:
        print_error("without --yes the hosts are only checked: nothing is built or written")
    return Job("onboard" if yes else "check")


def _run(job: "Job", given: SharedOptions) -> None:
    """All that can be refused is refused before any host is asked."""
    started = time.monotonic()
    from envdoctor.base.files import require_writable
    from envdoctor.lab.fleet.answers import load_baseline
    from envdoctor.lab.fleet.command import run_on_hosts
    from envdoctor.lab.fleet.hosts import read_hosts
    from envdoctor.lab.fleet.merge import merge
    from envdoctor.lab.fleet.transport import SshOptions
    from envdoctor.lab.onboard.policy_file import find_policy
    from envdoctor.report.progress import LiveProgress

    job = replace(job, policy=find_policy(given.policy), python=given.python)
    hosts = read_hosts(given.hosts or (), given.hostfile or ())
    baseline = None if given.baseline is None else load_baseline(given.baseline)
    for path in filter(None, (given.html, given.prometheus)):
        require_writable(path)
    burn_in = (job.duration or 0) * max(1, len(job.policy.environments))
    ssh = SshOptions(
        ssh_config=given.ssh_config and os.path.abspath(os.path.expanduser(given.ssh_config)),
        fanout=given.fanout,
        connect_timeout=given.connect_timeout,
        timeout=given.timeout or _TIMEOUTS[job.task] + burn_in,
    )
    with LiveProgress("Connecting") as progress:
        report = merge(job, run_on_hosts(job, hosts, ssh, progress), baseline)
    publish(report, baseline, given, time.monotonic() - started)
    raise typer.Exit(report.exit_status(given.strict))


def publish(
    report: "FleetReport",
    baseline: "dict[str, HostReport] | None",
    given: SharedOptions,
    seconds: float,
) -> None:
    from envdoctor.base.files import write_whole
    from envdoctor.lab.fleet.merge import find_paces
    from envdoctor.lab.fleet.node_sets import fold
    from envdoctor.report.fleet import fleet_fields, print_fleet
    from envdoctor.report.prometheus import prometheus_text
    from envdoctor.report.screen import print_json

    if given.prometheus:
        write_whole(given.prometheus, prometheus_text(report, time.time()))
    if given.html:
        from envdoctor.report.fleet_page import fleet_page

        paces = find_paces(report.hosts, baseline)
        write_whole(given.html, fleet_page(report, paces, fold, time.time()))
    if given.as_json:
        print_json(fleet_fields(report))
    else:
        print_fleet(report, fold, seconds, given.verbose)
