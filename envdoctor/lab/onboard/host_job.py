"""One job on one host. `onboard` runs this here, and `fleet` runs it on each of its hosts."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

from envdoctor.base.errors import DoctorError
from envdoctor.base.stderr import Progress
from envdoctor.checks.engine.judge import judge
from envdoctor.checks.lab import policy as against_policy
from envdoctor.checks.lab.reach import unchecked
from envdoctor.checks.lab.server import index_unreachable, judge_server
from envdoctor.checks.lab.upkeep import judge_upkeep
from envdoctor.collect.children import Children
from envdoctor.collect.environments.patient import Patient, locate
from envdoctor.collect.gpu import collect_gpu_hardware
from envdoctor.collect.host.machine import collect_host, collect_shell
from envdoctor.collect.host.server import busy_devices, collect_server
from envdoctor.examine.loop import examine
from envdoctor.lab.onboard import building
from envdoctor.lab.onboard.building import EnvironmentBuild
from envdoctor.lab.onboard.host_record import HostRecord, machine_facts
from envdoctor.model.finding import Evidence, Finding, Skipped
from envdoctor.model.fleet import EnvironmentReport, HostReport, HostStatus, Job, speeds
from envdoctor.model.gpu import GpuFacts
from envdoctor.model.installed import Packages
from envdoctor.model.interpreter import Environment
from envdoctor.model.server import Server
from envdoctor.model.smoke import Status
from envdoctor.model.snapshot import Snapshot

DEFAULT_NAME = "default"  # of the environment that --python or the shell names


def run_on_host(job: Job, progress: Progress, root: str = "/") -> HostReport:
    """`root` is the folder that holds the machine's dev, proc, sys and the like."""
    return _HostJob(job, progress, root).run()


class _HostJob:
    def __init__(self, job: Job, progress: Progress, root: str) -> None:
        self.job, self.progress, self.root = job, progress, root
        self.own = locate(sys.executable)
        self.record = HostRecord(job.policy)
        self.hardware: GpuFacts | None = None
        self.examined: list[Snapshot] = []

    def run(self) -> HostReport:
        job, record = self.job, self.record
        machine = None if job.task == "check" else self._read_hardware()
        server = self._judge_machine(machine) if machine and job.task == "onboard" else None
        wanted = () if job.python else job.policy.environments
        builds = [EnvironmentBuild(each, self.own.environ) for each in wanted]
        if machine and server:
            self._build(builds, machine)
        for name, patient, build in self._patients(builds):
            try:
                self._examine(name, patient, build)
            except DoctorError as error:
                record.fail(unchecked(f"the environment {name} could not be tested", [str(error)]))
        if machine is None:
            # Asking the driver can take seconds, and an examination has asked it already.
            machine = next((s for s in self.examined if s.gpu), None) or self._read_hardware()
            server = self._judge_machine(machine)
        if job.task != "check":
            self._judge_smoke()
        report = record.report(machine_facts(machine, server or Server()))
        if server and job.task == "onboard":
            from envdoctor.lab.onboard.handover import write_handover

            report = write_handover(report, job, machine, server)
        return report

    def _read_hardware(self) -> Snapshot:
        self.progress("looking at the machine")
        with Children(self.own) as children:
            self.hardware = collect_gpu_hardware(children, self.root)
        snapshot = Snapshot(
            Environment(self.own.executable, self.own.prefix),
            quick=True,
            host=collect_host(),
            shell=collect_shell(self.own),
            gpu=self.hardware,
        )
        if self.job.task != "smoke":
            self.record.add(f for f in judge(snapshot)[0].findings if f.area == "gpu")
        return snapshot

    def _judge_machine(self, machine: Snapshot) -> Server:
        is_thorough = self.job.task == "onboard"
        server = collect_server(self.own.environ, machine.host.kernel, is_thorough, self.root)
        broken = list(against_policy.judge_machine(machine, server, self.job.policy))
        named = {each.subjects[0] for each in broken if isinstance(each, Finding)}
        risks = (f for f in judge_server(machine, server) if f.subjects[0] not in named)
        self.record.add([*broken, *judge_upkeep(machine, server.upkeep), *risks], machine)
        self.record.mark("host", "ok")
        return server

    def _build(self, builds: list[EnvironmentBuild], machine: Snapshot) -> None:
        due = [build for build in builds if build.is_due]
        obstacle = building.cannot_build()
        if obstacle:
            self.record.add([Skipped("server", "the package index, and any build", obstacle)])
        else:
            self.progress("asking the package index")
            if trouble := building.index_trouble(self.own.environ, self.own.cwd):
                # uv, conda and a requirements file can each have a source of their own.
                by_pip = [b for b in due if b.wanted.manager in (None, "venv") and not b.files]
                self.record.add([index_unreachable(trouble, bool(by_pip))])
                self._leave_unbuilt(by_pip, "the package index cannot be reached")
        facts = machine.gpu or GpuFacts()
        expects_gpu = facts.cards or facts.adapters_of("nvidia") or self.job.policy.gpus
        if expects_gpu and not facts.usable_cards:
            why = "no GPU works yet, so builds for the CPU would be chosen"
            self._leave_unbuilt([build for build in due if build.wanted.device is None], why)
        if obstacle:
            self._leave_unbuilt(due, obstacle)
        for build in due:
            name = build.wanted.name
            if name not in self.record.environments:
                entry = EnvironmentReport(name, build.prefix, "built")
                if failure := build.run(self._progress_of(name)):
                    self.record.add([failure])
                    entry = replace(entry, state="failed")
                self.record.environments[name] = entry

    def _leave_unbuilt(self, builds: Iterable[EnvironmentBuild], why: str = "") -> None:
        for build in builds:
            name = build.wanted.name
            if name not in self.record.environments:
                self.record.add([against_policy.not_built(build.wanted, why)])
                self.record.environments[name] = EnvironmentReport(name, build.prefix, "missing")

    def _patients(
        self, builds: list[EnvironmentBuild]
    ) -> Iterator[tuple[str, Patient, EnvironmentBuild | None]]:
        for build in builds:
            if build.is_due:
                self._leave_unbuilt([build])
                continue
            try:
                yield build.wanted.name, building.activated(locate(build.prefix)), build
            except DoctorError as error:
                self._leave_unbuilt([build], str(error))
        if not builds:
            try:
                yield DEFAULT_NAME, locate(self.job.python), None
            except DoctorError as error:
                self.record.fail(unchecked(str(error)))

    def _examine(self, name: str, patient: Patient, build: EnvironmentBuild | None) -> None:
        record, progress = self.record, self._progress_of(name) if build else self.progress
        entry = record.environments.setdefault(name, EnvironmentReport(name, patient.prefix))
        where = Evidence(f"in the {name} environment", "the policy") if build else None
        if self.job.task != "smoke":
            found = examine(patient, quick=self.job.quick, progress=progress, calls=True)
            snapshot = found.snapshot
            self.examined.append(snapshot)
            record.add_examination(found, where)
            record.environments[name] = replace(
                entry,
                prefix=snapshot.environment.prefix,
                python=snapshot.interpreter.version if snapshot.interpreter else "",
                packages=Packages(snapshot).versions,
            )
            if build:
                record.add(_against_policy(snapshot, build), snapshot)
            if not snapshot.interpreter:
                return
        if self.job.task != "check":
            from envdoctor.smoke.command import run_smoke

            record.busy += () if record.results else busy_devices(self.hardware)
            tested = run_smoke(patient, duration=self.job.duration, progress=progress)
            record.results += tested.results
            record.add(tested.findings, where=where)

    def _judge_smoke(self) -> None:
        record = self.record
        record.add(against_policy.judge_speed(speeds(record.results), record.busy, self.job.policy))
        if any(result.status is not Status.SKIP for result in record.results):
            record.mark("smoke", "ok")
            return
        record.mark("smoke", "skipped")
        why = "there is no framework such as NumPy or PyTorch to test with, and no free NVIDIA GPU"
        if self.job.task == "onboard":
            record.add([Skipped("smoke", "the smoke test", why)])
        elif record.status is HostStatus.OK:
            advice = "Name an environment with --python."
            record.fail(unchecked("nothing was tested", [why], advice))

    def _progress_of(self, name: str) -> Progress:
        return lambda text: self.progress(f"{name}: {text}")


def _against_policy(snapshot: Snapshot, build: EnvironmentBuild) -> Iterator[Finding | Skipped]:
    from envdoctor.collect.project.reader import read_declared

    try:
        requirements = read_declared(build.files, build.wanted.packages).requirements
    except (DoctorError, ImportError) as error:
        yield Skipped("policy", f"the packages of {build.wanted.name}", str(error))
        return
    yield from against_policy.judge_environment(snapshot, build.wanted, requirements)
