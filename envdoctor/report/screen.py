"""The doors to the terminal: wrapped and coloured for a person, plain in a pipe, or as JSON."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from envdoctor.base.redact import redact
from envdoctor.base.text import printable
from envdoctor.model.json_text import json_text

Styled = str | tuple[str, str]  # a text, or a text and its style

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_ASCII = str.maketrans({"✗": "x", "✓": "+", "–": "-", "·": "|", "→": "->", "…": "..."})
_WIDEST = 110
_CODE = re.compile(r"`[^`\n]+`")
_HARD_SPACE = "\0"  # no cleaned text has one
_UNLIMITED = 1 << 16  # columns, so that rich neither wraps nor crops a table


class Screen:
    """Every piece of text is redacted and stripped of control characters on its way out."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream = stream or sys.stdout
        self.is_terminal = self.stream.isatty() and os.environ.get("TERM") != "dumb"
        self.width = min(max(shutil.get_terminal_size().columns, 40), _WIDEST)
        self._colour = self.is_terminal and not os.environ.get("NO_COLOR")
        self._encoding = self.stream.encoding or "utf-8"
        # Python writes UTF-8 in the C locale, but the terminal behind it may not read it.
        is_c_locale = os.environ.get("LC_ALL") in ("C", "POSIX")
        self._ascii = "utf" not in self._encoding.lower() or is_c_locale
        # Windows' old console has the user's letters, but no ticks, crosses or escape sequences.
        is_modern = any(name in os.environ for name in ("WT_SESSION", "TERM_PROGRAM"))
        self._old_console = sys.platform == "win32" and not is_modern

    def line(self, *parts: Styled) -> None:
        """One unwrapped line, of texts and (text, style) pairs. For commands."""
        self._print("".join(self._styled(*self._one_line(part)) for part in parts))

    def command(self, lead: str, command: str) -> None:
        """One to paste. Where it does not fit after a lead of words, it gets its own line."""
        command = self._runnable(command)
        if self.is_terminal and lead.strip().endswith(":") and len(lead + command) > self.width:
            self.line(lead.rstrip())
            lead = " " * (len(lead) - len(lead.lstrip()) + 4)
        self.line(lead, (command, "cyan"))

    def prompt(self, question: str) -> None:
        """With the cursor left after it. A terminal gets it wrapped at its words."""
        lines = self._wrapped(question, self.width - 4 if self.is_terminal else _UNLIMITED)
        print("\n".join(lines), end=" ", file=self.stream, flush=True)

    def error(self, message: str) -> None:
        """Why a command could not do its job. Its indented lines are for pasting."""
        for line in f"envdoctor: {message}".splitlines():
            if not self.is_terminal:
                self.line(line)
            elif line.startswith(" "):
                self.command(line[: -len(line.lstrip())], line.lstrip())
            else:
                self.paragraph(line)

    def table(self, rows: Sequence[Sequence[Styled]], indent: int = 0) -> None:
        """Aligned columns, each row on one line. A cell is a `Text`, so none is read as markup."""
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2))
        for row in rows:
            table.add_row(*(Text.assemble(self._one_line(cell)) for cell in row))
        for line in Console(width=_UNLIMITED).render_lines(table, pad=False):
            text = "".join(self._styled(piece.text, str(piece.style or "")) for piece in line)
            self._print(" " * indent + text.rstrip())

    def paragraph(
        self, text: str, lead: str = "", style: str = "", lead_style: str = "", hang: int = 0
    ) -> None:
        """`text` wrapped after `lead`. Paths, other long words and `code` are never broken."""
        lead = self.clean(lead)
        for number, line in enumerate(self._wrapped(text, self.width - len(lead), hang)):
            start = " " * len(lead) if number else self._styled(lead, lead_style)
            self._print(start + self._styled(line, style))

    def clean(self, text: str) -> str:
        text = printable(redact(text))
        if self._ascii:
            # A path in a command must keep the letters that Windows' code page has.
            codec = self._encoding if sys.platform == "win32" else "ascii"
            return text.translate(_ASCII).encode(codec, "backslashreplace").decode(codec)
        return text.translate(_ASCII) if self._old_console else text

    def _wrapped(self, text: str, width: int, hang: int = 0) -> list[str]:
        lines = textwrap.wrap(
            _CODE.sub(self._unbroken, self.clean(text)),
            width,
            subsequent_indent=" " * hang,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [line.replace(_HARD_SPACE, " ") for line in lines]

    def _unbroken(self, code: re.Match[str]) -> str:
        return f"`{self.clean(self._runnable(code[0][1:-1]))}`".replace(" ", _HARD_SPACE)

    def _runnable(self, command: str) -> str:
        """A person who has started envdoctor by its path must do so again."""
        if self.is_terminal and command.startswith("envdoctor ") and not shutil.which("envdoctor"):
            return _own_program() + command.removeprefix("envdoctor")
        return command

    def _one_line(self, part: Styled) -> tuple[str, str]:
        text, style = (part, "") if isinstance(part, str) else part
        return self.clean(text).replace("\n", " "), style

    def _print(self, line: str) -> None:
        if self._old_console and self._colour:
            from rich.console import Console
            from rich.text import Text

            Console(file=self.stream).print(Text.from_ansi(line), soft_wrap=True)
        else:
            print(line, file=self.stream)

    def _styled(self, text: str, style: str) -> str:
        if not (style and text and self._colour):
            return text
        return f"\x1b[{';'.join(_STYLES[word] for word in style.split())}m{text}\x1b[0m"


class Nested(Screen):
    """Indents all that it prints, and leaves out blank lines."""

    def line(self, *parts: Styled) -> None:
        if parts:
            super().line("  ", *parts)

    def paragraph(
        self, text: str, lead: str = "", style: str = "", lead_style: str = "", hang: int = 0
    ) -> None:
        super().paragraph(text, f"  {lead}", style, lead_style, hang)


def _own_program() -> str:
    from envdoctor.collect.environments.patient import shell_name
    from envdoctor.rules.commands.shells import join

    script = shutil.which("envdoctor", path=os.path.dirname(sys.executable))
    words = [script] if script else [sys.executable, "-I", "-m", "envdoctor"]
    return join(words, shell_name(os.environ))


def print_json(fields: Mapping[str, Any]) -> None:
    print(json_text(fields))
