"""A project's files come back with the environment's, wherever a repair or its undo is cut off."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from support.patients import write
from support.trees import fingerprint

from envdoctor.base.errors import DoctorError
from envdoctor.model.repair import RepairRecord
from envdoctor.repair.apply import transaction, tree
from envdoctor.repair.apply.journal import Changes, Journal, Stage
from envdoctor.repair.apply.project_files import Rewrite

pytestmark = pytest.mark.core


class Killed(BaseException):
    pass


class Repair:
    """It adds a module to an environment, rewrites one file of the project and makes another."""

    def __init__(self, root):
        shutil.rmtree(root, ignore_errors=True)
        self.root, self.user = root, root / "user"
        write(self.user / "env/pyvenv.cfg", "")
        self.list = write(self.user / "requirements.txt", "old")
        self.list.chmod(0o600)
        self.original = fingerprint(self.user)
        journal = Journal(str(self.user / "env"), {"HOME": str(root / "home")})
        os.makedirs(journal.folder)
        self.attempt = journal.begin()

    def apply(self):
        new = tree.entry_at(str(write(self.root / "staged/new.py", "")))
        rewrites = [
            Rewrite(str(self.list), b"old", b"new"),
            Rewrite(f"{self.user}/lock", None, b""),
        ]
        changes, record = Changes({"new.py": None}, {"new.py": new}), RepairRecord("", "")
        transaction.apply(self.attempt, record, changes, f"{self.root}/staged", rewrites)
        self.attempt.enter(Stage.APPLIED)


@pytest.mark.parametrize("lasting", [True, False], ids=["kill", "full-disk"])
def test_a_cut_at_any_write(tmp_path, monkeypatch, lasting):
    """After a kill nothing more is done. After an error, a repair takes itself back."""
    rename, finished = os.replace, False

    def failing(operation, calls, limit):
        def run(*arguments):
            if (number := next(calls)) == limit or (lasting and number > limit):
                raise Killed if lasting else OSError(errno.ENOSPC, "No space left on device")
            operation(*arguments)

        return run

    for limit in itertools.count():
        monkeypatch.setattr(tree, "flush", lambda path: None)
        repair, calls = Repair(tmp_path / "root"), itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing(rename, calls, limit))
            patch.setattr(tree, "flush", failing(lambda path: None, calls, limit))
            try:
                repair.apply()
                assert repair.list.read_text() == "new"
                transaction.restore(repair.attempt)
                finished = True
            except (Killed, OSError):
                pass
        if repair.attempt.stage is not Stage.PLANNING:
            assert transaction.conflicts(repair.attempt) == []
            transaction.restore(repair.attempt)
        assert fingerprint(repair.user) == repair.original, limit
        if finished:
            break
    assert limit > 15


def test_an_edit_during_the_rehearsal_stops_it(tmp_path):
    repair = Repair(tmp_path)
    repair.list.write_text("mine")
    with pytest.raises(DoctorError, match="changed in the meantime"):
        repair.apply()
    assert repair.list.read_text() == "mine" and not (repair.user / "env/new.py").exists()


def test_a_journal_that_knows_of_no_project_is_taken_back(tmp_path):
    repair = Repair(tmp_path)
    repair.apply()
    folder = Path(repair.attempt.folder)
    paths = json.loads((folder / "changes.json").read_text())["paths"]
    write(folder / "changes.json", json.dumps({"format": 1, "paths": paths}))
    write(folder / "record.json", '{"format": 1, "time": "", "prefix": "", "steps": []}')
    assert repair.attempt.record().files == ()
    transaction.restore(repair.attempt)
    assert not (repair.user / "env/new.py").exists() and repair.list.read_text() == "new"


def test_only_other_contents_are_an_edit(tmp_path):
    repair = Repair(tmp_path)
    repair.apply()
    for contents, conflicts in (("new", []), ("old", []), ("mine", [str(repair.list)])):
        write(repair.list, contents)
        assert transaction.conflicts(repair.attempt) == conflicts
