"""`envdoctor history`"""

from envdoctor.cli import options

EXAMPLES = ("envdoctor history", "envdoctor history --verbose --python ~/project/.venv")


def history(
    python: options.Python = None, verbose: options.Verbose = False, as_json: options.Json = False
) -> None:
    """It worked yesterday: list installs, and changes of the driver and system libraries."""
    from envdoctor.history.command import read_history
    from envdoctor.repair.apply.guards import behind_shim
    from envdoctor.report.history import print_history
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import print_json

    patient = behind_shim(options.patient(python))
    with LiveProgress("Reading what was installed, and when"):
        found = read_history(patient)
    if as_json:
        print_json({"python": patient.executable, **vars(found)})
    else:
        print_history(found, patient.context, verbose)
