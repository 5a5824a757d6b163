"""Suggested `envdoctor` commands, made to treat the environment that the message is about."""

import re
from collections.abc import Sequence
from dataclasses import replace

from envdoctor.model.finding import Finding
from envdoctor.model.shells import quote

_TAKES_PYTHON = r"check|fix|undo|smoke|snapshot|which|wheel|explain|tpu (?:check|model)"
_COMMAND = re.compile(rf"envdoctor (?:{_TAKES_PYTHON})(?![\w-])")
_HAS_TARGET = re.compile(r" (?:--python|-p|--all)(?![\w-])")
# A message gives a command between backquotes.
SUGGESTION = re.compile(r"`(envdoctor [^`\n]*)`")


def aimed(text: str, python: str, shell: str = "sh") -> str:
    """`text`, with `--python` added to each suggested command that takes it and has none."""

    def complete(found: re.Match[str]) -> str:
        if not _lacks_python(found[1]):
            return found[0]
        return f"`{found[1]} --python {quote(python, shell)}`"

    return SUGGESTION.sub(complete, text)


def aimed_argv(argv: Sequence[str], python: str) -> tuple[str, ...]:
    """The same for a command that is still a list of words."""
    if _lacks_python(" ".join(argv)):
        return (*argv, "--python", python)
    return tuple(argv)


def aimed_finding(finding: Finding, python: str, shell: str = "sh") -> Finding:
    fix = finding.fix
    if fix:
        fix = replace(fix, summary=aimed(fix.summary, python, shell))
    return replace(finding, summary=aimed(finding.summary, python, shell), fix=fix)


def _lacks_python(command: str) -> bool:
    if not _COMMAND.match(command) or _HAS_TARGET.search(command):
        return False
    # A snapshot stands for the environment, except where `fix --gpu` takes only its GPUs.
    return " --from" not in command or " --gpu" in command
