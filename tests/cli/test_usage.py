"""What Typer does for us, which must hold for each release that is allowed."""

import sys

import pytest

from envdoctor.cli.main import build_app
from envdoctor.cli.overview import COMMANDS


def invoke(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        build_app(list(arguments))(list(arguments), prog_name="envdoctor")
    return stop.value.code, "".join(capsys.readouterr())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(capsys, command):
    status, said = invoke(capsys, command, "--help")
    assert (status, said.startswith(f"Usage: envdoctor {command} ")) == (0, True)
    assert "x>=" not in said and "x<=" not in said and "{" not in said.partition("\n")[0]


def test_help_gives_each_command_one_whole_line_under_what_it_is_for(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    status, said = invoke(capsys, "--help")
    listed = said.partition("Find the cause:\n")[2].splitlines()
    assert status == 0
    assert [line.split()[0] for line in listed if line.startswith(" ")] == list(COMMANDS)


def test_with_no_command_it_says_where_to_start(capsys):
    status, said = invoke(capsys)
    assert (status, "envdoctor run -- python train.py" in said) == (2, True)


@pytest.mark.parametrize(
    "arguments, named",
    [
        (["which"], "Missing argument"),
        (["chek"], "chek"),
        (["help"], "'--help'"),
        (["rollback"], "'undo'"),
        (["python", "train.py"], "envdoctor run -- "),
        (["check", ".venv"], "--python"),
        (["check", "--bogus"], "--bogus"),
        (["check", "--timeout", "0"], "--timeout"),
        (["check", "--format", "pdf"], "markdown"),
    ],
)
def test_a_mistake_is_named(capsys, arguments, named):
    status, said = invoke(capsys, *arguments)
    assert status == 2 and named in said.partition("Error")[2]


def test_completion(capsys, monkeypatch):
    monkeypatch.setenv("_ENVDOCTOR_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "envdoctor check --qu")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert invoke(capsys) == (0, "--quick\n")


def test_a_quick_check_in_a_pipe_loads_no_library_that_it_does_not_use(lab):
    command = ["-m", "envdoctor", "check", "--quick", "--python", lab.python]
    done = lab.run(sys.executable, "-X", "importtime", *command)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and loaded.isdisjoint({"rich", "pefile", "requests", "email"})
    assert loaded.isdisjoint({"envdoctor.collect.trials", "envdoctor.collect.host.theano"})
