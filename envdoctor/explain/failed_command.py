"""The command that failed, written so that `fix --verify` can run it again."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from envdoctor.base.files import read_text
from envdoctor.base.immutable import immutable
from envdoctor.base.redact import HIDDEN, redact
from envdoctor.base.secret_names import is_secret_name
from envdoctor.explain.building import being_built
from envdoctor.explain.chain import Error, Step
from envdoctor.explain.transcript import Transcript
from envdoctor.model.paths import basename, is_within, module_name
from envdoctor.rules.commands import shells
from envdoctor.rules.conda_tools import CONDA_TOOLS
from envdoctor.rules.tracebacks import missing_in, place_of

# `fix` runs the command with this, whichever shell its user types into.
_SHELL = "cmd" if os.name == "nt" else "sh"
SECRET = "SECRET"  # the variable that stands for one which no variable holds

_PROMPT = re.compile(
    r"^(?:\([^()\n]{1,80}\) ?){0,2}(?:\+{1,3} |Run |!|PS [^>\n]{1,200}> ?|[A-Z]:\\[^>\n]{0,200}> ?"
    r"|(?:\[[^]\n]{1,200}\]|[\w.-]{1,60}@\S{1,200}(?: \S{1,200})?|\S{0,200}?) ?[$#%❯] )"
    r"(\S.{0,2000})$",
    re.M,
)
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?(?:\.exe)?|py")
_RUNNERS = ("uv", "poetry", "pipenv", "pdm", "pixi")  # each has a command `run`
_RUNS_PYTHON = ("pytest", "torchrun", "accelerate", "deepspeed", "streamlit")
_INSTALLS = re.compile(
    r"(?:^|\s)(?:pip[\d.]*|uv|conda|mamba|micromamba|poetry|pipenv|pdm|pixi)(?: env| pip)?"
    r" (?:install|add|sync|lock|create|update)\b(.*)"
)
_TEST = re.compile(r"^(?:FAILED|ERROR) ([\w./-]{1,200}\.py(?:::\w{1,100}){0,3})", re.M)
_READS_ARGUMENTS = re.compile(
    r"\bargv\b|\b(?:import|from) (?:argparse|click|typer|fire|hydra|absl)"
)
_NAME = r"[A-Za-z_]\w*"
_IMPORT = re.compile(rf"import {_NAME}[\w., ]*|from {_NAME}[\w.]* import {_NAME}[\w, ]*", re.A)


@immutable
class FailedCommand:
    words: tuple[str, ...] = ()  # none where it is not known
    folder: str = ""  # where it ran, if that was not the working directory
    may_lack_arguments: bool = False
    only_imports: bool = False  # it is the import that failed, and not the user's program

    @property
    def install_arguments(self) -> list[str] | None:
        """What follows `pip install` or its like; None for any other command."""
        program = [basename(word) for word in self.words[:1]]
        found = _INSTALLS.search(" ".join([*program, *self.words[1:5]]))
        return [*found[1].split(), *self.words[5:]] if found else None

    def anywhere(self, prefix: str) -> "FailedCommand":
        """For whichever environment is active, not the one at `prefix`. A pixi task has none."""
        words = list(self.words)
        if words[1:2] == ["run"] and basename(words[0]) in (*_RUNNERS, *CONDA_TOOLS):
            starts = (n for n, word in enumerate(words) if _is_a_program(word))
            is_plain = words[0] != "pixi" and not "".join(words[2:3]).startswith("-")
            words = words[2 if is_plain else next(starts, len(words)) :]
            words = ["python", *words] if words and words[0].endswith(".py") else words
        if words and _is_python(words[0]):
            words[0] = "python"
        elif words and prefix and is_within(os.path.abspath(words[0]), prefix):
            words[0] = basename(words[0])
        return replace(self, words=tuple(words))

    def line(self, environ: Mapping[str, str]) -> str:
        """A secret is replaced by the variable that holds it, or else by $SECRET."""
        holders = {value: name for name, value in environ.items() if is_secret_name(name)}
        labels = ("", *self.words)
        words = (_hidden(*pair, holders) for pair in zip(labels, self.words, strict=False))
        return self._in_its_folder(" ".join(words))

    def with_secrets(self) -> str:
        return self._in_its_folder(shells.join(self.words, _SHELL))

    def _in_its_folder(self, line: str) -> str:
        going = shells.join(["cd", *(["/d"] if _SHELL == "cmd" else []), self.folder], _SHELL)
        return shells.chain([going, line], _SHELL) if self.folder and line else line


def for_any_environment(line: str, prefix: str) -> str:
    """A shell command, as `FailedCommand.anywhere` would have it if it is only plain words."""
    try:
        command = FailedCommand(tuple(shlex.split(line)))
    except ValueError:
        return line
    moved = command.anywhere(prefix)
    needs_a_shell = re.search(r"[;&|<>$`*?~\\\n]", line)
    return line if moved == command or needs_a_shell else moved.with_secrets()


def _is_a_program(word: str) -> bool:
    return _is_python(word) or word.endswith(".py") or word in _RUNS_PYTHON


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(basename(word)))


def _hidden(before: str, word: str, holders: Mapping[str, str]) -> str:
    label = f"{before} " if re.fullmatch(r"--?[\w-]+", before) else ""
    shown = redact(label + word)[len(label) :]
    if HIDDEN not in shown:
        # Between apostrophes of its own, other apostrophes would be hard to read.
        is_phrase = re.fullmatch(r"[\w.,:/=+-]*(?: [\w.,:/=+-]*)+", word)
        return f'"{word}"' if is_phrase else shells.quote(word, _SHELL)
    start, *between, end = shown.split(HIDDEN)
    secret = word.removeprefix(start).removesuffix(end)
    if label and not start and not between:  # a label hides only the first word of its value
        secret, end = word, ""
    name = holders.get(secret, SECRET)
    variable = f'"%{name}%"' if _SHELL == "cmd" else f'"${name}"'
    return variable.join(shells.quote(p, _SHELL) if p else "" for p in (start, *between, end))


def recovered(transcript: Transcript, errors: Sequence[Error], cwd: str) -> FailedCommand:
    """As far as a log shows it. Its text is taken as plain words, never as a shell's syntax."""
    steps = next((each.steps for each in errors if not each.is_separate and each.steps), ())
    typed = list(_typed(transcript, steps))[-1:]
    program = next(iter(typed), None) or _started(transcript, steps)
    script = next((word for word in program.words if word.endswith(".py")), "")
    program = _placed(program, script, steps, cwd)
    is_here = not script or os.path.isfile(os.path.join(cwd, program.folder, script))
    if program.words and is_here and not program.may_lack_arguments:
        return program
    if statement := _failed_import(errors):
        return FailedCommand(("python", "-c", statement), only_imports=True)
    return program


def _typed(transcript: Transcript, steps: Sequence[Step]) -> Iterator[FailedCommand]:
    """The lines after a prompt that started this program, or an installer."""
    outermost = [basename(step.file) for step in steps[:1]]
    is_of_a_script = bool(steps) and steps[0].is_own and steps[0].file.endswith(".py")
    has_failed_to_install = not steps or being_built(transcript)
    for found in _PROMPT.finditer(transcript.shown):
        if not transcript.shown[found.end() :].strip():
            continue
        line = re.split(r" (?:\d?>|[|&;<])", found[1])[0]
        try:
            words = shlex.split(line.replace("\\", "/") if re.search(r"\\\w", line) else line)
        except ValueError:
            continue
        command = FailedCommand(tuple(words))
        if command.install_arguments is not None:
            yield from [command] if has_failed_to_install else []
        elif words and not re.search(r"[$`]", line) and _starts(words, outermost, is_of_a_script):
            yield command


def _starts(words: list[str], outermost: list[str], is_of_a_script: bool) -> bool:
    """Code that stands in a log is not run: only a file or a module that is here already."""
    if words[0] in _RUNNERS and words[1:2] == ["run"]:
        words = words[2:] or [""]
    program = basename(words[0])
    if program in _RUNS_PYTHON or program in outermost:
        return True
    if not _PYTHON.fullmatch(program):
        return False
    arguments = [word for word in words[1:] if not re.fullmatch("-[uBOsSEI]+", word)]
    if arguments[:1] == ["-m"]:
        return len(arguments) > 1 and arguments[1] not in ("timeit", "pdb", "code")
    script = basename("".join(arguments[:1]))
    return script.endswith(".py") and (not is_of_a_script or script in outermost)


def _started(transcript: Transcript, steps: Sequence[Step]) -> FailedCommand:
    """By the outermost frames, which never show the arguments."""
    if test := _TEST.search(transcript.shown):
        return FailedCommand(("python", "-m", "pytest", test[1].lstrip("-")))
    inner = [step for step in steps if "runpy" not in step.file]
    if not inner or inner[0].function not in ("<module>", "") or inner[0].file.startswith("-"):
        return FailedCommand()
    file = inner[0].file
    if place_of(file) == "library":
        module = module_name(file.rpartition("-packages/")[2]).removesuffix(".__main__")
        is_run = len(inner) < len(steps)
        return FailedCommand(("python", "-m", module) if is_run else (), may_lack_arguments=True)
    if re.search(r"/(?:bin|Scripts)/\w[\w-]*$", file):
        return FailedCommand((basename(file),), may_lack_arguments=True)
    if not (inner[0].is_own and file.endswith(".py")) or "ipykernel" in file:
        return FailedCommand()
    takes_some = bool(_READS_ARGUMENTS.search(read_text(file)))
    return FailedCommand(("python", file), may_lack_arguments=takes_some)


def _placed(command: FailedCommand, script: str, steps: Sequence[Step], cwd: str) -> FailedCommand:
    """The script's whole path, which a traceback gives, tells the folder that it ran in."""
    file = next((step.file for step in steps if step.is_own), "")
    if not (script and os.path.isabs(file) and os.path.isfile(file)):
        return command
    if script == file:
        folder = cwd if is_within(file, cwd) else os.path.dirname(file)
        near = os.path.relpath(file, folder)
        near = os.path.join(".", near) if near.startswith("-") else near
        command = replace(command, words=tuple(near if w == file else w for w in command.words))
    else:
        folder = file.removesuffix("/" + os.path.normpath(script))
    is_elsewhere = folder != file and os.path.realpath(folder) != os.path.realpath(cwd)
    return replace(command, folder=folder) if is_elsewhere else command


def _failed_import(errors: Sequence[Error]) -> str | None:
    """A statement that fails in the same way, with none of the user's program."""
    for error in errors[:1]:
        packages = [n for n, step in enumerate(error.steps) if place_of(step.file) == "library"]
        loading = [n for n in packages if error.steps[n].function == "<module>"]
        if error.is_importing:
            step = next(error.steps[n] for n in loading if "__main__" not in error.steps[n].file)
            asking = error.steps[: error.steps.index(step)]
            lines = [each.code.strip() for each in asking if place_of(each.file) != "stdlib"]
            module = module_name(step.file.rpartition("-packages/")[2]).removesuffix(".__init__")
            candidates = [*lines[-1:], f"import {module}"]
            return next((each for each in candidates if _IMPORT.fullmatch(each)), None)
        # Where a package asked, a later release of it may cure without bringing the name back.
        missing = missing_in(error.message)
        is_a_lookup = all(error.steps[n].function == "__getattr__" for n in packages)
        if missing and missing.module and is_a_lookup:
            what = f"from {missing.module} import {missing.name}"
            statement = what if missing.name else f"import {missing.module}"
            return statement if _IMPORT.fullmatch(statement) else None
    return None
