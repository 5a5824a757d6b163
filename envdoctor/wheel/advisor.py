"""Whether a Python's pip would install a wheel or a requirement, and if not, what would do."""

import os
import re
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from envdoctor.base.errors import DoctorError
from envdoctor.base.immutable import immutable
from envdoctor.collect.native.loader import Loader
from envdoctor.collect.project.declared import parse_requirement
from envdoctor.installers.client import Index
from envdoctor.installers.http import IndexUnavailable
from envdoctor.model.actions import CopyFile
from envdoctor.model.requirements import parse_version, satisfies
from envdoctor.rules.builds.target import Target
from envdoctor.rules.commands.render import render
from envdoctor.rules.commands.shells import chain
from envdoctor.wheel.against_gpu import gpu_misfit
from envdoctor.wheel.against_torch import InstalledTorch, TorchReview
from envdoctor.wheel.answer import WheelAnswer
from envdoctor.wheel.contents import NotAWheel, Renaming, examine_binaries, read_contents
from envdoctor.wheel.mismatch import Reason, TagChecker, describe, python_of
from envdoctor.wheel.names import (
    NAME_LIMIT,
    WheelName,
    as_pip_reads,
    parse_name,
    restored,
    with_tag,
)
from envdoctor.wheel.search import WheelSearch


@immutable
class Advisor:
    checker: TagChecker
    index: Index
    loader: Loader | None = None  # None for a machine that is known only from a snapshot
    torch: InstalledTorch | None = None
    find_target: Callable[[], Target] = Target

    def answer(self, text: str) -> WheelAnswer:
        """`text` is a file, a wheel's name or URL, or a requirement."""
        answer = self._as_pip_would(text := text.strip())
        name = parse_name(restored(answer.fitting_file or answer.subject))
        if answer.installable and name:
            path = text if os.path.isfile(text) and not answer.fitting_file else None
            named = answer.fitting_file or (text if "://" in text else answer.subject)
            TorchReview(self.checker, self.index, self.torch).review(
                answer, name.project, named, path
            )
            if answer.installable and (misfit := gpu_misfit(name, self.find_target)):
                answer.notes.append(f"It could not use the GPU: {misfit}.")
        return answer

    def _as_pip_would(self, text: str) -> WheelAnswer:
        is_url = bool(re.match(r"https?://", text))
        filename = unquote(urlsplit(text).path) if is_url else text
        filename = filename.replace("\\", "/").rpartition("/")[2]
        if not text or len(filename) > NAME_LIMIT or "\0" in text:
            raise DoctorError(f"give a wheel or a requirement, of at most {NAME_LIMIT} characters")
        if re.search(r"\.(tar\.\w+|tgz)$", filename):
            raise DoctorError(
                f"{filename} is a source archive; give a wheel, or the project's name"
            )
        if re.search(r"\.whl\b|\.zip$", filename, re.I):
            if os.path.isdir(text):
                raise DoctorError(f"{text} is a folder; a browser may have unpacked the wheel")
            return self._about_wheel(filename, text if os.path.isfile(text) else None)
        if os.path.isfile(text) and not re.fullmatch(r"[\w-]+", text):
            return self._about_wheel(filename, text)
        if re.search(r"-(cp|py|pp)\d[\w.]*-\w+-[\w.]+$", filename):  # with the suffix hidden
            return self._about_wheel(f"{filename}.whl", None)
        requirement = parse_requirement(text)
        if requirement.url:
            return self._as_pip_would(requirement.url.removeprefix("file://"))
        return WheelSearch(self.checker, self.index).answer(requirement)

    def _about_wheel(self, filename: str, path: str | None) -> WheelAnswer:
        checker, python = self.checker, self.checker.interpreter
        answer = WheelAnswer(filename, describe(python))
        original, requires_python = restored(filename), ""
        if path:
            try:
                contents = read_contents(path)
            except NotAWheel as error:
                answer.reasons.append(Reason("file", str(error)))
            except OSError as error:
                raise DoctorError(f"cannot read {path}: {error.strerror}") from None
            else:
                requires_python = contents.requires_python
                if contents.filename and not as_pip_reads(original):
                    original = contents.filename
        given = as_pip_reads(filename, checker.pip)
        name = as_pip_reads(original) or given
        mismatches = checker.mismatches(name.tags) if name else []
        if given and not checker.mismatches(given.tags):
            mismatches = []
        elif not name:
            form = "NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
            answer.reasons.append(Reason("filename", f"pip reads a wheel's name as {form}"))
        elif original != filename:
            text = f"its name was changed from {original}, and pip goes by the name"
            answer.reasons.append(Reason("filename", text))
        answer.reasons += mismatches
        if not satisfies(python.version, requires_python):
            text = f"its metadata requires Python {requires_python}, and this is {python.version}"
            answer.reasons.append(Reason("python", text))
            answer.renaming = Renaming(False, "pip reads that requirement from inside the file")
        answer.installable = not answer.reasons
        if answer.installable:
            self._caution(answer, path)
            return answer
        parts = {reason.part for reason in answer.reasons}
        if name and not answer.renaming and "file" not in parts:
            answer.renaming = self._renaming(path, original, name, mismatches)
        if "pip" in parts:
            answer.commands.append(self.checker.install_command("--upgrade", "pip"))
        elif path and answer.renaming and answer.renaming.works and answer.renaming.filename:
            copy = os.path.join(os.path.dirname(path), answer.renaming.filename)
            context = self.checker.context
            steps = [*render([CopyFile(path, copy)], context), self.checker.install_command(copy)]
            answer.commands.append(chain(steps, context.shell))
        if name and not parts <= {"pip", "filename"}:
            try:
                WheelSearch(checker, self.index).alternatives(
                    answer, name.project, parse_version(name.version)
                )
            except IndexUnavailable as error:
                answer.notes.append(f"What else is published is not known: {error}")
        return answer

    def _caution(self, answer: WheelAnswer, path: str | None) -> None:
        """pip takes it. Has someone renamed it already?"""
        if path is None:
            answer.notes.append(
                "Only the name was checked: there is no such file here, and a wheel's metadata can"
                " still require another Python."
            )
            return
        inside = parse_name(read_contents(path).filename or "")
        if not inside:
            return
        problems = [each for each in self.checker.mismatches(inside.tags) if each.part != "pip"]
        if problems and (verdict := self._binaries(path, inside)).works is False:
            answer.notes.append(
                f"It has been renamed: by its own metadata {problems[0].text}. pip will install"
                f" it, and it will not work: {verdict.reason}."
            )

    def _renaming(
        self, path: str | None, original: str, name: WheelName, mismatches: list[Reason]
    ) -> Renaming:
        if not mismatches:
            return Renaming(True, "the wheel itself fits", original)
        if path is None:
            return Renaming(None, "only the binaries inside can tell; give the file's path")
        verdict = self._binaries(path, name)
        if not verdict.works:
            return verdict
        best = next(tag for tag in self.checker.supported if tag in self.checker.accepted)
        return Renaming(True, verdict.reason, with_tag(original, best))

    def _binaries(self, path: str, name: WheelName) -> Renaming:
        python = self.checker.interpreter
        own = python_of(self.checker.supported[0].interpreter)
        flags = {"t", "d"}  # these change the layout of every object
        same_python = any(
            (tag.interpreter, tag.abi) in self.checker.pythons
            or (python_of(tag.interpreter) == own and flags & {*tag.abi} == flags & {*python.abi})
            for tag in name.tags
        )
        return examine_binaries(path, python, self.loader, same_python)
