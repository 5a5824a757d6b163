"""Which finding ids the tests produce. CI fails if one is produced by none.

    pytest --reported-ids=FILE                     adds those of a run to FILE
    python tests/support/reported_ids.py FILE      names the ids that FILE lacks

An id counts when a child prints it in JSON, or when the product makes the finding in this process.
One of `check` must then also reach a verdict, since the judge drops most suspects.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from envdoctor.checks.engine.registry import all_kinds
from envdoctor.checks.engine.suspects import Kind
from envdoctor.model.finding import Verdict

IN_JSON = re.compile(r'"id": "([\w.-]+)",\s+"severity"')


class ReportedIds:
    def __init__(self, path):
        self.path, self.reported = Path(path).resolve(), set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        with pytest.MonkeyPatch.context() as patch:
            self._watch(patch)
            return (yield)

    def _watch(self, patch):
        suspected = set()  # so that a finding which a test wrote by hand is not taken for one

        def after(owner, name, observe):
            original = getattr(owner, name)

            def observed(instance, *arguments, **keywords):
                result = original(instance, *arguments, **keywords)
                observe(instance, result)
                return result

            patch.setattr(owner, name, observed)

        def made(kind, _):
            (suspected if kind.command == "check" else self.reported).add(kind.id)

        def judged(verdict, _):
            self.reported |= suspected & {finding.id for finding in verdict.findings}

        def printed(output):
            text = output.decode("latin-1") if isinstance(output, bytes) else output
            self.reported.update(IN_JSON.findall(text or ""))

        after(Kind, "finding", made)
        after(Verdict, "__init__", judged)
        after(subprocess.Popen, "communicate", lambda _, streams: printed(streams[0]))
        after(subprocess.CompletedProcess, "__init__", lambda done, _: printed(done.stdout))

    def pytest_sessionfinish(self):
        """Each of xdist's workers appends its own."""
        with self.path.open("a") as file:
            file.write("".join(f"{name}\n" for name in self.reported))


if __name__ == "__main__":
    reported = Path(sys.argv[1]).read_text().split()
    if missing := [kind.id for kind in all_kinds() if kind.id not in reported]:
        sys.exit("\n".join(["Finding ids that no test produced:", *missing]))
    print(f"Each of the {len(all_kinds())} finding ids was produced by a test.")
