"""Tables and the progress line."""

import io
import re
import sys
import threading

import pytest

from envdoctor.model.explain import Cause, Explanation
from envdoctor.model.finding import Evidence
from envdoctor.report import progress as waiting
from envdoctor.report import screen
from envdoctor.report.explain import print_explanation
from envdoctor.report.progress import LiveProgress
from envdoctor.report.screen import Screen

pytestmark = pytest.mark.core


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _an_ordinary_terminal(monkeypatch):
    for name in ("NO_COLOR", "LC_ALL", "ENVDOCTOR_NO_PROGRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")


def test_a_table_in_a_pipe_is_aligned_plain_and_whole(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    pipe, long = io.StringIO(), " ".join(["word"] * 99)
    Screen(pipe).table([("漢字", ("[red]a[/] :smile:", "bold")), ("b", long), ("c",)], indent=1)
    assert pipe.getvalue() == f" 漢字  [red]a[/] :smile:\n b     {long}\n c\n"


def test_a_table_in_a_terminal_has_only_its_own_colours():
    terminal = Terminal()
    Screen(terminal).table([(("a\x1b[2J", "bold red"), "password=hunter22")])
    assert terminal.getvalue() == "\x1b[1;31ma\x1b[0m  password=***\n"


def test_the_old_console_of_windows_gets_a_command_unwrapped():
    terminal, command = Terminal(), "pip install 'jax[cuda]' " + "long " * 30 + "end"
    old = Screen(terminal)
    old._old_console = True
    old.line((command, "cyan"))
    assert re.sub(r"\x1b\[[\d;]*m", "", terminal.getvalue()) == f"{command}\n"


def test_short_work_shows_no_progress(monkeypatch):
    monkeypatch.setattr(waiting, "_SPINNER_DELAY", 600)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with LiveProgress() as progress:
        progress("reading")
    assert terminal.getvalue() == ""


def test_long_work_shows_its_progress_as_text(monkeypatch):
    seen = threading.Event()

    class Watched(Terminal):
        def write(self, text):
            if "importing [bold]x" in text:
                seen.set()
            return super().write(text)

    monkeypatch.setattr(waiting, "_SPINNER_DELAY", 0)
    monkeypatch.setattr(sys, "stderr", Watched())
    with LiveProgress() as progress:
        progress("importing [bold]x")
        assert seen.wait(60)


def test_a_log_gets_plain_lines_also_after_a_pause(monkeypatch):
    written = threading.Semaphore(0)

    class Log(io.StringIO):
        def write(self, text):
            size = super().write(text)
            if text == "\n":
                written.release()
            return size

    monkeypatch.setattr(waiting, "_FIRST_LOG_LINE", 0)
    monkeypatch.setattr(sys, "stderr", log := Log())
    with LiveProgress("reading password=hunter22") as progress:
        assert written.acquire(timeout=60)
        with progress.paused():
            progress("installing")
        assert written.acquire(timeout=60)
    said = re.sub(r"\d+ s", "N s", log.getvalue())
    assert said == "envdoctor: [N s] reading password=***\nenvdoctor: [N s] installing\n"


def test_progress_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("ENVDOCTOR_NO_PROGRESS", "1")
    before = threading.active_count()
    with LiveProgress():
        assert threading.active_count() == before


def test_every_command_can_be_pasted_where_envdoctor_is_not_on_path(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(screen, "_own_program", lambda: "/own/envdoctor")
    shown = Screen(terminal := Terminal())
    shown.paragraph("It is done, and `envdoctor undo --python /a/long/way/off` takes it back.")
    shown.command("To see why it fails: ", "envdoctor check --quick")
    shown.error("this project has no environment yet. To make it:\n    envdoctor setup --run")
    assert terminal.getvalue().splitlines() == [
        "It is done, and",
        "`/own/envdoctor undo --python /a/long/way/off`",
        "takes it back.",
        "To see why it fails:",
        "    /own/envdoctor check --quick",
        "envdoctor: this project has no",
        "environment yet. To make it:",
        "    /own/envdoctor setup --run",
    ]


def test_an_error_that_was_met_again_is_quoted_once():
    seen = Evidence("OSError: no", "line 3"), Evidence("import a → OSError: no", "a.py")
    cause = Cause("x", (), "confirmed", summary="a fails", advice="", evidence=seen)
    print_explanation(Explanation((cause,)), Screen(pipe := io.StringIO()))
    assert pipe.getvalue().count("OSError") == 1
