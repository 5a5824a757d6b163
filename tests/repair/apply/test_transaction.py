"""Random trees and random changes: applying gives the clone, and undoing the original."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.patients import write
from support.trees import fingerprint

from envdoctor.base.errors import DoctorError
from envdoctor.collect.environments.patient import Patient
from envdoctor.model.repair import Change, RepairRecord, Step
from envdoctor.repair.apply import transaction, tree
from envdoctor.repair.apply import undo as history
from envdoctor.repair.apply.journal import Journal, Stage
from envdoctor.repair.notice import interruption_notice
from envdoctor.repair.rehearse.clone import Clone

pytestmark = pytest.mark.slow

NAMES = ("a", "b", "c.py", "d e", "é", "bin", "x.pth")
BECOMES = [
    *(("file", mode) for mode in (0o644, 0o755, 0o400)),
    *(("folder", mode) for mode in (0o755, 0o700)),
    *(("link", target) for target in ("a", "../b", "{outside}", "{outside}/a")),
    ("gone", None),
]
PATHS = st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map("/".join)
CHANGE = st.builds(lambda path, becomes: (path, *becomes), PATHS, st.sampled_from(BECOMES))
CHANGES = st.lists(CHANGE, min_size=10, max_size=25)


class Killed(BaseException):
    pass


class Environment:
    def __init__(self, root):
        self.root, self.prefix, self.outside = root, root / "env", root / "outside"
        write(self.prefix / "pyvenv.cfg", "home = /nowhere\n")
        write(self.outside / "a" / "b", "not ours")
        self.patient = Patient(f"{self.prefix}/bin/python", {"HOME": str(root / "home")}, str(root))
        self.journal = Journal(str(self.prefix), self.patient.environ)

    def rehearse(self, change):
        workspace = self.root / "work"
        shutil.rmtree(workspace, ignore_errors=True)
        workspace.mkdir()
        self.clone = Clone(self.patient, str(workspace))
        self.clone.create(reflinks=False)
        self.layer(change)

    def layer(self, change):
        self.clone.tidy()
        change(Path(self.clone.root))
        self.clone.seal()

    def apply(self, irreplaceable=None):
        staged = f"{self.clone.workspace}/staged"
        step = Step(("x.y",), "why", (Change("edit", "f", irreplaceable=irreplaceable),))
        with self.journal.locked():
            attempt = self.journal.begin()
            record = RepairRecord("2026-01-01T00:00:00+00:00", str(self.prefix), (step,))
            transaction.apply(attempt, record, self.clone.export(staged), staged)
            attempt.enter(Stage.APPLIED)
            history.trim(self.journal)

    def repair(self, change, **options):
        self.rehearse(change)
        self.apply(**options)

    def undo(self, steps=1, force=False):
        return history.undo(self.patient, steps, force, lambda repairs: True)


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "flush", lambda path: None)
    return Environment(tmp_path)


def scramble(environment, changes):
    """Turns each of these paths into a file, a folder, a link or nothing."""

    def change(root):
        for name, kind, detail in changes:
            path = root
            for part in name.split("/"):
                if path.is_symlink() or path.is_file():
                    path.unlink()
                path.mkdir(exist_ok=True)
                path /= part
            tree.remove(str(path))
            if kind == "file":
                write(path, f"{name} of {changes}").chmod(detail)
            elif kind == "folder":
                path.mkdir(detail)
            elif kind == "link":
                path.symlink_to(detail.format(outside=environment.outside))

    return change


@pytest.mark.parametrize("links", [True, False])
def test_apply_gives_the_clone_and_undo_the_original(tmp_path_factory, monkeypatch, links):
    def cross_device(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not links:
        monkeypatch.setattr(os, "link", cross_device)
    monkeypatch.setattr(tree, "flush", lambda path: None)

    @settings(max_examples=15, suppress_health_check=list(HealthCheck))  # examples are large
    @given(CHANGES, st.lists(st.tuples(CHANGES, CHANGES), min_size=3, max_size=3))
    def holds(start, repairs):
        repair_three_times_and_undo(Environment(tmp_path_factory.mktemp("tree")), start, repairs)

    holds()


def repair_three_times_and_undo(environment, start, repairs):
    scramble(environment, start)(environment.prefix)
    outside, states = fingerprint(environment.outside), []
    for step, (kept, rejected) in enumerate(repairs):
        states.append(fingerprint(environment.prefix))
        environment.rehearse(scramble(environment, [*kept, (f"step{step}", "file", 0o644)]))
        rehearsed = fingerprint(environment.clone.root)
        environment.layer(scramble(environment, rejected))
        environment.clone.revert()
        assert (
            fingerprint(environment.clone.root)
            == rehearsed
            != states[-1]
            == fingerprint(environment.prefix)
        )
        environment.apply()
        assert fingerprint(environment.prefix) == rehearsed
    environment.undo()
    assert fingerprint(environment.prefix) == states[2]
    environment.undo(2)
    assert fingerprint(environment.prefix) == states[0]
    assert fingerprint(environment.outside) == outside


def die_at(monkeypatch, number):
    """As `kill -9`: the numbered system call fails, and so does every later one."""
    calls = iter(range(10**6))
    for name in ("link", "unlink", "rmdir", "mkdir", "replace", "symlink", "chmod"):
        function = getattr(os, name)

        def call(*words, real=function, **options):
            if next(calls) >= number:
                raise Killed
            return real(*words, **options)

        monkeypatch.setattr(os, name, call)


def test_undo_restores_after_a_kill_at_every_call_of_a_repair_and_of_its_undo(environment):
    file, folder, link, gone = ("file", 0o644), ("folder", 0o700), ("link", "a"), ("gone", None)
    start = [("a/b", *file), ("b", *file), ("bin", *link), ("c.py", *file), ("é/a/b", *file)]
    changes = [("a", *file), ("b/a/b", *file), ("bin", *folder), ("c.py", "file", 0o400)]
    changes += [("é", *gone), ("d e/a", *link), ("x.pth", *file)]
    scramble(environment, start)(environment.prefix)
    environment.repair(lambda root: write(root / "earlier", "an earlier repair"))
    original, half_done = fingerprint(environment.prefix), 0
    for number in range(1000):
        environment.rehearse(scramble(environment, changes))
        with pytest.MonkeyPatch.context() as patch:
            die_at(patch, number)
            try:
                environment.apply()
                environment.undo()
                break
            except Killed:
                pass
        changed = fingerprint(environment.prefix) != original
        if environment.journal.half_done():
            half_done += 1
            assert "interrupted" in interruption_notice(environment.patient)
        if len(environment.journal.attempts()) > 1:
            environment.undo()
        else:
            assert not changed
        assert fingerprint(environment.prefix) == original, number
    assert half_done > 20
    assert fingerprint(environment.prefix) == original


def test_a_full_disk_while_applying_puts_everything_back(environment, monkeypatch):
    write(environment.prefix / "old.py", "old")
    original = fingerprint(environment.prefix)
    environment.rehearse(
        lambda root: [write(root / name, "new") for name in ("a/b", "old.py", "z")]
    )
    real = os.link

    def link(source, destination):
        if source.endswith("staged/z"):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, destination)

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(OSError, match="No space"):
        environment.apply()
    assert fingerprint(environment.prefix) == original
    assert not environment.journal.half_done()


def test_journal_and_backups_are_flushed_before_the_first_change(environment, monkeypatch):
    write(environment.prefix / "pkg/mod.py", "old")
    environment.rehearse(lambda root: write(root / "pkg/mod.py", "new"))
    flushed = {}

    def note(path):
        flushed.setdefault(os.path.basename(path), (environment.prefix / "pkg/mod.py").read_text())

    monkeypatch.setattr(tree, "flush", note)
    monkeypatch.setattr(os, "fsync", lambda fd: note(os.readlink(f"/proc/self/fd/{fd}")))
    environment.apply()
    assert {flushed[name] for name in ("changes.json", "record.json", "pkg", "1")} == {"old"}


def test_undo_refuses_to_overwrite_later_work_and_force_keeps_a_copy(environment):
    write(environment.prefix / "pkg/mod.py", "old")
    original = fingerprint(environment.prefix)
    environment.repair(
        lambda root: [write(root / name, "new") for name in ("pkg/mod.py", "added/x.py")]
    )
    write(environment.prefix / "pkg/mod.py", "my edit")
    write(environment.prefix / "added/mine.txt", "my file")
    edited = fingerprint(environment.prefix)
    with pytest.raises(DoctorError, match=r"added/mine.txt and .*pkg/mod.py.*--force"):
        environment.undo()
    assert fingerprint(environment.prefix) == edited
    aside = Path(environment.undo(force=True).notes[0].split("kept in ")[1])
    assert fingerprint(environment.prefix) == original
    assert (aside / "pkg/mod.py").read_text() == "my edit"
    assert (aside / "added/mine.txt").read_text() == "my file"


def test_bytecode_does_not_count_and_unrelated_additions_stay(environment):
    write(environment.prefix / "pkg/mod.py", "old")
    write(environment.prefix / "later/x.py", "unrelated")
    original = fingerprint(environment.prefix)
    shutil.rmtree(environment.prefix / "later")
    environment.repair(
        lambda root: [write(root / name, "new") for name in ("pkg/mod.py", "added/x.py")]
    )
    write(environment.prefix / "pkg/__pycache__/mod.cpython-311.pyc", "of the new source")
    write(environment.prefix / "added/__pycache__/x.cpython-311.pyc", "of the new source")
    write(environment.prefix / "later/x.py", "unrelated")
    environment.undo()
    assert fingerprint(environment.prefix) == original


def test_a_folder_that_a_package_made_stops_undo_only_if_it_holds_a_file(environment):
    original = fingerprint(environment.prefix)
    environment.repair(lambda root: write(root / "added/x.py", "new"))
    weights = write(environment.prefix / "added/cache/models/weights", "downloaded")
    with pytest.raises(DoctorError, match=r"something else has changed \S+/weights\. Nothing"):
        environment.undo()
    weights.unlink()
    environment.undo()
    assert fingerprint(environment.prefix) == original


def test_undo_does_not_follow_a_folder_that_has_become_a_link(environment):
    write(environment.prefix / "a/b", "old")
    original, outside = fingerprint(environment.prefix), fingerprint(environment.outside)
    environment.repair(lambda root: write(root / "a/b", "new"))
    shutil.rmtree(environment.prefix / "a")
    (environment.prefix / "a").symlink_to(environment.outside / "a")
    with pytest.raises(DoctorError, match="something else has changed"):
        environment.undo()
    environment.undo(force=True)
    assert (fingerprint(environment.prefix), fingerprint(environment.outside)) == (
        original,
        outside,
    )


def test_a_write_to_the_cache_does_not_reach_the_backup(environment):
    cached = write(environment.root / "cache", "old")
    os.link(cached, environment.prefix / "mod.py")
    environment.repair(lambda root: write(root / "mod.py", "new"))
    cached.write_text("scribbled on")
    environment.undo()
    assert (environment.prefix / "mod.py").read_text() == "old"


def test_a_backup_that_was_written_to_is_not_restored_silently(environment):
    write(environment.prefix / "mod.py", "old")
    environment.repair(lambda root: write(root / "mod.py", "new"))
    Path(environment.journal.attempts()[0].saved, "mod.py").write_text("scribbled on")
    with pytest.raises(DoctorError, match=r"saved copy of mod\.py"):
        environment.undo()


def test_a_change_during_the_rehearsal_stops_the_repair(environment):
    write(environment.prefix / "mod.py", "old")
    environment.rehearse(lambda root: write(root / "mod.py", "new"))
    write(environment.prefix / "mod.py", "someone else's")
    with pytest.raises(DoctorError, match="in the meantime"):
        environment.apply()
    assert (environment.prefix / "mod.py").read_text() == "someone else's"


def test_an_attempt_that_changed_nothing_shields_the_repair_before_it(environment):
    environment.repair(lambda root: write(root / "cure", "x"))
    environment.journal.begin()
    assert [each.state for each in environment.undo().repairs] == ["changed-nothing"]
    assert (environment.prefix / "cure").exists()
    environment.undo()
    assert not (environment.prefix / "cure").exists()


def test_history_is_bounded_but_keeps_what_cannot_be_had_again(environment):
    environment.repair(lambda root: write(root / "f", "0"), irreplaceable="was patched")
    for number in range(history.KEPT_REPAIRS + 2):
        environment.repair(lambda root, text=str(number): write(root / "f", text))
    assert [each.number for each in environment.journal.attempts()] == [1, *range(4, 14)]
    history.prune(environment.patient, 1, False, lambda repairs: True)
    assert [each.number for each in environment.journal.attempts()] == [1, 13]
    history.prune(environment.patient, 0, True, lambda repairs: True)
    assert os.listdir(environment.journal.folder) == ["lock"]


def test_history_is_bounded_in_bytes(environment, monkeypatch):
    monkeypatch.setattr(history, "KEPT_BYTES", 250)
    for number in range(6):
        environment.repair(lambda root, text=str(number) * 100: write(root / "f", text))
    assert [each.number for each in environment.journal.attempts()] == [4, 5, 6]


@pytest.mark.parametrize(
    "text", ["", "{", '{"format": 1}', '{"format": 1, "paths": [["../outside/a/b", null, null]]}']
)
def test_a_damaged_journal_changes_nothing(environment, text):
    environment.repair(lambda root: write(root / "cure", "x"))
    write(Path(environment.journal.attempts()[0].folder, "changes.json"), text)
    with pytest.raises(DoctorError, match="is damaged"):
        environment.undo(force=True)
    assert (environment.prefix / "cure").exists()
    assert (environment.outside / "a/b").exists()


def test_two_users_with_their_own_state_folders_share_one_lock(environment):
    other = Journal(str(environment.prefix), {"HOME": str(environment.root / "other")})
    with (
        environment.journal.locked(),
        pytest.raises(DoctorError, match="another envdoctor"),
        other.locked(),
    ):
        pass


def test_the_history_of_a_deleted_environment_goes_in_the_end(environment, monkeypatch):
    monkeypatch.setattr(history, "KEPT_DAYS", -(10**5))
    environment.repair(lambda root: write(root / "f", "1"))
    other = Journal(str(environment.outside), environment.patient.environ)
    history.trim(other)
    assert environment.journal.attempts()
    shutil.rmtree(environment.prefix)
    history.trim(other)
    assert not environment.journal.attempts()
