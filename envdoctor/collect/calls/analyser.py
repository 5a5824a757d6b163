"""Asks ty for the classes of expressions.

It is asked as a language server, which works out only what it is asked about, names a class by its
file, and keeps its protocol from one release to the next. ty reads the patient and runs nothing.
"""

import json
import os
import re
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from envdoctor.base.files import read_text
from envdoctor.base.urls import local_path
from envdoctor.collect.calls.questions import Source, Span
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.paths import is_within, module_name, relative

ClassName = tuple[str, str]  # its module, and its name there

FILES_AT_ONCE = 120  # a server keeps all that it has read, so this bounds its memory
_MARK = "_envdoctor_{}_"
_NO_INSTANCE = re.compile(r"\b(Unknown|Any|Divergent|Never|def|type|bound method)\b|[<@]|->")
_ARGUMENTS = re.compile(r"(?<!\btype)\[.*\]", re.S)


class AnalyserFailed(Exception):
    """The text says why. `source` is the file that it was being asked about."""

    def __init__(self, text: str, source: Source | None = None) -> None:
        super().__init__(text)
        self.source = source


@cache
def ty_program() -> str:
    try:
        from ty import find_ty_bin

        return str(find_ty_bin())
    except (ImportError, FileNotFoundError):
        why = "ty, the analyser, is not installed beside envdoctor; `fleet` does not send it"
        raise AnalyserFailed(why) from None


class Analyser:
    """A context manager. `folder` is an empty one of its own. `roots` hold more modules."""

    def __init__(
        self, python: Interpreter, folder: str, timeout: float, roots: Sequence[str] = ()
    ) -> None:
        self._places = [each.path for each in python.path if each.origin not in ("cwd", "stdlib")]
        self._timeout, self._asked = timeout, 0
        self._class_in = cache(self._read_class)
        # The patient's own sys.path says where its packages are, whatever ty would make of it.
        paths = json.dumps(list(filter(os.path.isdir, [*roots, *self._places])), ensure_ascii=False)
        settings = f"[environment]\nextra-paths = {paths}\n"
        settings += f"python = {json.dumps(python.executable, ensure_ascii=False)}\n"
        Path(folder, "ty.toml").write_text(settings, "utf-8", "replace")
        scratch = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "APPDATA"), folder)
        try:
            self._server = subprocess.Popen(
                [ty_program(), "server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env=scratch | {"SYSTEMROOT": os.environ.get("SYSTEMROOT", "")},
            )
        except OSError as error:
            raise AnalyserFailed(f"ty, the analyser, does not start: {error.strerror}") from None
        self._folder = Path(folder).as_uri()

    def __enter__(self) -> "Analyser":
        return self

    def __exit__(self, *_: object) -> None:
        self._server.kill()
        with suppress(OSError):  # it closes the pipes, and one may hold what was not sent
            self._server.__exit__(None, None, None)

    def classes(
        self, wanted: Mapping[Source, Sequence[Span]]
    ) -> Iterator[tuple[str, Span, list[ClassName]]]:
        """For each expression, all the classes that it can be an instance of; none if not known."""
        finished, at_hand = threading.Event(), None
        threading.Thread(target=self._watch, args=[finished]).start()
        try:
            self._start()
            marked = {source: mark(source.text, spans) for source, spans in wanted.items()}
            for source, (text, _) in marked.items():
                opened = {"uri": _uri(source), "languageId": "python", "version": 1, "text": text}
                self._send("textDocument/didOpen", {"textDocument": opened})
            for at_hand, (_, positions) in marked.items():
                for span, (line, column) in positions.items():
                    place = {"line": line, "character": column}
                    asked = {"textDocument": {"uri": _uri(at_hand)}, "position": place}
                    yield at_hand.path, span, self._classes_at(asked)
        except (OSError, ValueError, IndexError):
            reason = "ty, the analyser, stopped before it had answered"
            raise AnalyserFailed(reason, at_hand) from None
        finally:
            finished.set()

    def _watch(self, finished: threading.Event) -> None:
        """A server that is only slow, as on a busy machine, is left to finish."""
        asked = self._asked
        while not finished.wait(self._timeout):
            if asked == self._asked:
                self._server.kill()
            asked = self._asked

    def _start(self) -> None:
        capabilities = {
            "general": {"positionEncodings": ["utf-8"]},
            # A client that can ask for diagnostics is sent none unasked.
            "textDocument": {"diagnostic": {}, "hover": {"contentFormat": ["plaintext"]}},
        }
        folders = [{"uri": self._folder, "name": "envdoctor"}]
        self._ask("initialize", {"capabilities": capabilities, "workspaceFolders": folders})
        self._send("initialized", {})

    def _classes_at(self, asked: dict[str, Any]) -> list[ClassName]:
        places = self._ask("textDocument/typeDefinition", asked) or []
        found = [self._class_in(local_path(p["uri"]), p["range"]["start"]["line"]) for p in places]
        if not (found and all(found)):
            return []
        hover = self._ask("textDocument/hover", asked)  # a class and its instance have one place
        shown = hover["contents"]["value"].partition("\n-")[0] if hover else "Unknown"
        if _NO_INSTANCE.search(_ARGUMENTS.sub("", shown)):
            return []
        # Code that asks for a member of None has another fault than the one that is looked for.
        return [each for each in found if each and each[1] != "NoneType"]

    def _read_class(self, path: str, line: int) -> ClassName | None:
        place = max((each for each in self._places if is_within(path, each)), key=len, default="")
        standard = path.replace("\\", "/").partition("/stdlib/")[2]
        inside = relative(path, place) if place else standard
        name = re.match(r"\s*class (\w+)", "".join(read_text(path).split("\n")[line : line + 1]))
        return (module_name(inside).replace("-stubs", ""), name[1]) if name and inside else None

    def _send(self, method: str, parameters: object, **more: int) -> None:
        assert self._server.stdin
        message = json.dumps({"jsonrpc": "2.0", "method": method, "params": parameters} | more)
        self._server.stdin.write(f"Content-Length: {len(message)}\r\n\r\n{message}".encode())
        self._server.stdin.flush()

    def _ask(self, method: str, parameters: object) -> Any:
        """None where the server answers with an error."""
        assert self._server.stdout
        self._asked += 1
        self._send(method, parameters, id=self._asked)
        while True:
            length = int(self._server.stdout.readline().split()[1])
            while self._server.stdout.readline().strip():
                continue
            answer = json.loads(self._server.stdout.read(length))
            if answer.get("id") == self._asked and "method" not in answer:
                return answer.get("result")


def _uri(source: Source) -> str:
    return Path(source.path).as_uri()


def mark(text: str, spans: Sequence[Span]) -> tuple[str, dict[Span, tuple[int, int]]]:
    """The text with each expression given a name, `(name := …)`, and where those names stand.

    A server can be asked only about names.
    """
    lines, spans = text.encode("utf-8", "replace").splitlines(), sorted(set(spans))
    insertions = []
    for number, (line, column, last_line, last_column) in enumerate(spans):
        # At one place, what is inserted last stands first, and that must be the outermost.
        insertions.append((line, column, -number, f"({_MARK.format(number)} := "))
        insertions.append((last_line, last_column, -len(spans), ")"))
    for line, column, _, inserted in sorted(insertions, reverse=True):
        lines[line - 1] = lines[line - 1][:column] + inserted.encode() + lines[line - 1][column:]
    positions = {
        span: (span[0] - 1, lines[span[0] - 1].index(_MARK.format(number).encode()))
        for number, span in enumerate(spans)
    }
    return b"\n".join(lines).decode("utf-8", "replace"), positions
