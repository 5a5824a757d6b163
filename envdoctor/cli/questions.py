"""What `fix`, `install`, `setup` and `undo` ask before they act."""

import sys
from collections.abc import Sequence

from envdoctor.base.text import listing
from envdoctor.model.repair import FixReport, UndoReport
from envdoctor.repair.request import Dialogue
from envdoctor.report.progress import LiveProgress
from envdoctor.report.repair import print_files, print_plan
from envdoctor.report.screen import Screen
from envdoctor.report.undo import print_repairs
from envdoctor.rules.commands.context import CommandContext


class Questions:
    """A progress line that makes way for questions. With --json, all goes to standard error."""

    def __init__(
        self, as_json: bool, yes: bool, context: CommandContext, force: bool = False
    ) -> None:
        self.context = context
        self.screen = Screen(sys.stderr if as_json else sys.stdout)
        self.can_ask = not yes and sys.stdin is not None and sys.stdin.isatty()
        self.shown_notes: Sequence[str] | None = None  # set once the plan has been shown
        self._yes, self._force = yes, force
        self.progress = LiveProgress()

    def __enter__(self) -> "Questions":
        self.progress.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.progress.__exit__()

    @property
    def dialogue(self) -> Dialogue:
        saving = self.may_save if self.can_ask else None  # --yes is no consent to that
        return Dialogue(
            self.progress, self.may_download, self.may_build, self.may_apply, saving, self.tell
        )

    def tell(self, line: str) -> None:
        """Unlike progress, it stays, and is shown in a pipe too."""
        screen, text = Screen(sys.stderr), line.lstrip()
        with self.progress.paused():
            if screen.is_terminal:
                screen.paragraph(text, line.removesuffix(text), hang=2)
            else:
                screen.line(line)

    def may_download(self, question: str) -> bool:
        return not self.can_ask or self._ask(f"For {self.context.prefix}: {question}")

    def may_build(self, notice: str) -> bool:
        with self.progress.paused():
            self.screen.paragraph(f"{notice}.", "i ", lead_style="cyan")
            self.screen.stream.flush()
        return not self.can_ask or self._ask(f"Build it now, on a copy of {self.context.prefix}?")

    def may_apply(self, report: FixReport) -> bool:
        self.shown_notes = report.notes
        places = [self.context.prefix] * bool(report.steps) + ["these files"] * bool(report.files)
        with self.progress.paused():
            print_plan(self.screen, report, self.context)
            return self._agrees(f"Apply this to {listing(places)}? `undo` can take it back.")

    def may_save(self, report: FixReport) -> bool:
        with self.progress.paused():
            print_files(self.screen, report.files)
            return self._agrees("Change these files too, so that it lasts?")

    def may_take_back(self, plan: UndoReport) -> bool:
        with self.progress.paused():
            self.progress("Restoring the files")
            return self._agrees_to_take_back(plan)

    def _agrees_to_take_back(self, plan: UndoReport) -> bool:
        """`--yes` was given before anyone knew what would break, so it is no consent to that."""
        self.screen.line((f"To take back in {self.context.prefix}:", "bold"))
        print_repairs(self.screen, plan.repairs)
        these = "this" if len(plan.repairs) == 1 else "these"
        question = f"Take {these} back in {self.context.prefix}"
        if not plan.breaks:
            return self._agrees(f"{question}?")
        self.screen.line()
        would = "would" if all(each.certain for each in plan.breaks) else "may"
        self.screen.paragraph(
            f"That {would} break what was installed since:", "! ", "bold", "yellow"
        )
        for each in plan.breaks:
            self.screen.paragraph(str(each), "     ")
        if self._force or self.can_ask:
            return self._agrees(f"{question}, and break {listing(b.name for b in plan.breaks)}?")
        steps = ("--steps", str(len(plan.repairs))) if len(plan.repairs) > 1 else ()
        forcing = self.context.envdoctor("undo", *steps, "--yes", "--force")
        self.screen.line()
        self.screen.command("To take it back all the same: ", forcing)
        return False

    def may_forget(self, plan: UndoReport) -> bool:
        prefix = self.context.prefix
        with self.progress.paused():
            self.progress("Deleting the backups")
            self.screen.line((f"To drop from the history of {prefix}:", "bold"))
            print_repairs(self.screen, plan.repairs)
            return self._agrees(
                f"Delete the backups of {prefix}? `undo` can then no longer take these back."
            )

    def _agrees(self, question: str) -> bool:
        self.screen.line()
        self.screen.stream.flush()
        if not self._yes and not self.can_ask:
            self.screen.paragraph("There is no terminal to ask on; pass --yes to go ahead.")
        return self._yes or (self.can_ask and self._ask(question))

    def _ask(self, question: str) -> bool:
        with self.progress.paused():
            Screen(sys.stderr).prompt(f"{question} [y/N]")
            return sys.stdin.readline().strip().lower() in ("y", "yes")
