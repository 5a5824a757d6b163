"""Run probes inside the patient, in surroundings where they can change nothing of the user's."""

import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from envdoctor.base import process
from envdoctor.base.errors import DoctorError
from envdoctor.base.files import read_bytes, read_text
from envdoctor.base.folders import home_folder
from envdoctor.base.immutable import immutable
from envdoctor.collect.environments.patient import Patient
from envdoctor.knowledge import table

PROBES = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "probe")

NO_METADATA = {
    "TPU_SKIP_MDS_QUERY": "1",
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Windows cannot run a program without these, so no experiment takes them away.
_ESSENTIAL = ("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "USERPROFILE")
# These would stop a probe at a prompt, or make it print a profile.
_INTERACTIVE = ("PYTHONINSPECT", "PYTHONSTARTUP", "PYTHONVERBOSE", "PYTHONPROFILEIMPORTTIME")
THEANO_FAMILY = ("theano", "aesara", "pytensor")

Record = dict[str, Any]


@immutable
class ProbeRun:
    records: list[Record]  # what the probe emitted, up to where it ended
    completed: process.Completed


class Children:
    """A context manager that owns a scratch folder and starts the patient's interpreter in it."""

    def __init__(self, patient: Patient) -> None:
        self.patient = patient
        self.owner = process.other_owner(patient.prefix, patient.executable)
        self.left_unset: tuple[str, ...] = ()  # variables under which the interpreter cannot start
        self._numbers = itertools.count()
        self._is_wrapper = read_text(patient.executable, 2) == "#!"
        try:
            self.scratch = tempfile.mkdtemp(prefix="envdoctor-")
        except OSError as error:
            raise DoctorError(f"cannot make a scratch folder ({error}); set TMPDIR") from None
        if self.owner:
            # Root writes here, so the other user may pass through but not plant a link.
            os.chmod(self.scratch, 0o711)
        self._defaults = self._scratch_variables()
        self._compile_caches = {module: self.folder(module) for module in THEANO_FAMILY}
        python_path = self.environ().get("PYTHONPATH", "").split(os.pathsep)
        self._python_path = list(filter(None, python_path))
        self._withheld = []
        if self._python_path:
            from envdoctor.collect.packages.own_code import own_folders

            self._withheld = own_folders(self._python_path)
        self._probes = PROBES
        if self.owner:  # who may not be able to read root's install of envdoctor
            self._probes = shutil.copytree(PROBES, os.path.join(self.scratch, "probe"))

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def folder(self, name: str = "work") -> str:
        """A new scratch folder that children can write to."""
        path = self.private_folder(name)
        self._give(path)
        return path

    def private_folder(self, name: str) -> str:
        """A new scratch folder that stays the doctor's, where children run as another user."""
        path = os.path.join(self.scratch, f"{name}-{next(self._numbers)}")
        os.mkdir(path, 0o700)
        return path

    def readable(self, path: str) -> str:
        """A file of the doctor's own, or a copy of it where children run as another user."""
        if not self.owner:
            return path
        copy = os.path.join(self.scratch, f"{next(self._numbers)}-{os.path.basename(path)}")
        self._give(shutil.copyfile(path, copy))
        return copy

    def environ(
        self, without: Iterable[str] = (), variables: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """The user's variables less `without`, then the protective ones, then `variables`."""
        dropped = {*without, *self.left_unset, *_INTERACTIVE}.difference(_ESSENTIAL)
        environ = {k: v for k, v in self.patient.environ.items() if k not in dropped}
        environ |= self._defaults
        if "PYTHONPATH" in environ:
            environ["PYTHONPATH"] = self._without_cwd(environ["PYTHONPATH"])
        for module in THEANO_FAMILY:
            name, cache = f"{module.upper()}_FLAGS", self._compile_caches[module]
            ours = f"base_compiledir={cache},compiledir={cache}/compiled"
            environ[name] = ",".join(filter(None, [environ.get(name), ours]))
        return environ | dict(variables or {})

    def own_modules(self) -> dict[str, str]:
        """The user's top-level modules on PYTHONPATH, which no probe imports, and their files."""
        return {
            module: file
            for folder in reversed(self._withheld)
            for module, file in folder.own.items()
            if not self._comes_earlier(module, folder.path)
        }

    def allow_own_code(self) -> None:
        """For a user who has asked that their code be run: probes get all of PYTHONPATH."""
        self._withheld = []

    def probe(
        self,
        name: str,
        request: Mapping[str, Any] | None = None,
        *,
        timeout: float,
        idle_timeout: float | None = None,
        without: Iterable[str] = (),
        variables: Mapping[str, str] | None = None,
        python: Sequence[str] | None = None,
        on_record: Callable[[Record], None] = lambda record: None,
    ) -> ProbeRun:
        """Call `main(request, emit)` of probe/`name`.py. Each record restarts the time limits.

        `python` is the command that stands in for the patient's interpreter, with its flags.
        """
        folder = self.folder()
        request_path, records_path = f"{folder}.request", f"{folder}.records"
        environ = self.environ(without, variables)
        envelope = {
            "request": request or {},
            "withheld": self.patient.cwd,
            "stand_ins": self._replace_own_folders(environ),
        }
        with open(request_path, "w", encoding="ascii") as file:
            self._give(request_path)
            json.dump(envelope, file)
        records: list[Record] = []
        with open(records_path, "w+b") as stream:
            self._give(records_path)

            def read_new() -> bool:
                new = _complete_records(stream)
                records.extend(new)
                for record in new:
                    on_record(record)
                return bool(new)

            bootstrap = os.path.join(self._probes, "bootstrap.py")
            # The embedded Python of Windows takes no settings from variables.
            flags = ["-B"] if sys.platform == "win32" else []
            completed = process.run(
                [*(python or [self.patient.executable]), *flags, bootstrap, name, folder],
                timeout=timeout,
                idle_timeout=idle_timeout,
                environ=environ,
                # A pyenv or asdf shim chooses its Python by the folder; the probe leaves at once.
                cwd=self.patient.cwd if self._is_wrapper else folder,
                owner=self.owner,
                progressed=read_new,
                keep=1 << 16,  # room for faulthandler's hundred frames
            )
            read_new()
        return ProbeRun(records, completed)

    def _replace_own_folders(self, environ: dict[str, str]) -> dict[str, Record]:
        """Python imports from PYTHONPATH as it starts, so an absent folder keeps each one's place.

        Returns what each of those stands for, by its name.
        """
        entries = environ.get("PYTHONPATH", "").split(os.pathsep)
        stand_ins: dict[str, Record] = {}
        for number, folder in enumerate(self._withheld):
            if folder.path in entries:
                name = f"envdoctor-withheld-{number}"
                stand_ins[name] = asdict(folder) | {"own": list(folder.own)}
                place = os.path.join(self.scratch, name)
                entries = [place if entry == folder.path else entry for entry in entries]
                environ["PYTHONPATH"] = os.pathsep.join(entries)
        return stand_ins

    def _comes_earlier(self, module: str, entry: str) -> bool:
        earlier = self._python_path[: self._python_path.index(entry)]
        forms = (f"{module}.py", os.path.join(module, "__init__.py"))
        return any(os.path.isfile(os.path.join(e, form)) for e in earlier for form in forms)

    def _scratch_variables(self) -> dict[str, str]:
        known = table("child_variables")
        variables = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", **NO_METADATA}
        variables |= {row["variable"]: row["value"] for row in known["settings"]}
        for name in ("TMPDIR", "XDG_CACHE_HOME", *known["cache_folders"]):
            variables[name] = self.folder(name.lower())
        if sys.platform == "win32":
            variables |= dict.fromkeys(("TEMP", "TMP"), variables["TMPDIR"])
        home = home_folder(self.patient.environ)
        if self.owner:
            import pwd

            homes = [user.pw_dir for user in pwd.getpwall() if user.pw_uid == self.owner[0]]
            home = variables["HOME"] = homes[0] if homes else self.folder("home")
        # Keras writes its settings as it loads, and they choose its backend: it gets a copy.
        keras_home = self.patient.environ.get("KERAS_HOME") or os.path.join(home, ".keras")
        if os.path.isfile(settings := os.path.join(keras_home, "keras.json")) and not self.owner:
            with open(os.path.join(variables["KERAS_HOME"], "keras.json"), "wb") as copy:
                copy.write(read_bytes(settings) if os.access(settings, os.R_OK) else b"{}")
        return variables

    def _without_cwd(self, python_path: str) -> str:
        cwd = self.patient.cwd
        entries = [os.path.normpath(os.path.join(cwd, e)) for e in python_path.split(os.pathsep)]
        return os.pathsep.join(e for e in entries if os.path.realpath(e) != os.path.realpath(cwd))

    def _give(self, path: str) -> None:
        if self.owner:
            os.chmod(path, 0o700)
            os.chown(path, *self.owner)


def _complete_records(stream: Any) -> list[Record]:
    data = stream.read()
    whole = data.rfind(b"\n") + 1
    stream.seek(whole - len(data), os.SEEK_CUR)
    records = []
    for line in data[:whole].splitlines():
        try:
            records.append(json.loads(line))
        except ValueError:  # a child that forked can interleave two lines
            continue
    return [record for record in records if isinstance(record, dict)]
