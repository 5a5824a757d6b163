"""What is going on during a wait, on standard error."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from envdoctor.report.screen import Screen

_SPINNER_DELAY = 1.0  # seconds; shorter work is not to wait for rich to load
_FIRST_LOG_LINE, _BETWEEN_LOG_LINES = 10.0, 30.0  # seconds


class LiveProgress:
    """In a terminal, one line that vanishes at the end. In a log, a plain line now and then.

    Inside its `with`, call it with what is being done, and print only while it is `paused`.
    """

    def __init__(self, text: str = "Starting") -> None:
        self._text, self._began = text, time.monotonic()
        self._stopped = threading.Event()
        self._threads: tuple[threading.Timer, threading.Thread] | None = None

    def __call__(self, text: str) -> None:
        self._text = text

    def __enter__(self) -> "LiveProgress":
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The time that the user takes to answer a question is not counted."""
        was_running, since = bool(self._threads), time.monotonic()
        self._stop()
        yield
        self._began += time.monotonic() - since
        if was_running:
            self._start()

    def _start(self) -> None:
        if sys.stderr and not os.environ.get("ENVDOCTOR_NO_PROGRESS"):
            self._stopped.clear()
            screen = Screen(sys.stderr)
            shows = threading.Thread(target=self._show, args=[screen], daemon=True)
            # Until then there is only a timer, beside which the process may fork.
            waits = threading.Timer(
                _SPINNER_DELAY if screen.is_terminal else _FIRST_LOG_LINE, shows.start
            )
            waits.daemon = True
            waits.start()
            self._threads = waits, shows

    def _stop(self) -> None:
        self._stopped.set()
        if self._threads:
            waits, shows = self._threads
            waits.cancel()
            waits.join()
            if shows.is_alive():
                shows.join()
            self._threads = None

    def _show(self, screen: Screen) -> None:
        with contextlib.suppress(OSError):  # its reader has left, and the work goes on
            if screen.is_terminal:
                self._spin(screen)
            else:
                self._log(screen)

    def _line(self) -> str:
        return f"[{time.monotonic() - self._began:.0f} s] {self._text}"

    def _log(self, screen: Screen) -> None:
        while not self._stopped.is_set():
            screen.line(f"envdoctor: {self._line()}")
            self._stopped.wait(_BETWEEN_LOG_LINES)

    def _spin(self, screen: Screen) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots" if screen.clean("✓") == "✓" else "line")
        console = Console(stderr=True)
        with Live(spinner, console=console, transient=True, redirect_stdout=False):
            while not self._stopped.is_set():
                text = Text(screen.clean(self._line()))
                text.truncate(console.width - 3, overflow="crop")
                spinner.update(text=text)
                self._stopped.wait(0.1)
