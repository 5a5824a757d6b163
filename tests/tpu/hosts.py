"""Stand-ins for a TPU VM's files, and servers where its workers would be."""

import json
import os
import sys
from pathlib import Path

from support.frameworks import offline
from support.patients import DOCTOR, write

from envdoctor.collect.environments.patient import locate
from envdoctor.tpu.check import check_tpu

WITH_SERVERS = [sys.executable, Path(__file__).with_name("servers.py")]


def report_of(done):
    assert done.stdout, done.stderr
    return json.loads(done.stdout) | {"status": done.returncode}


def reach(lab, *words):
    command = [DOCTOR, "tpu", "check", "--json", "--timeout", "1", *words]
    return report_of(offline(lab, *WITH_SERVERS, *command))


def verdicts(report):
    return {finding["id"]: finding["severity"] for finding in report["findings"]}


class Host:
    """A root folder with sysfs and /dev as a TPU VM has them, and the real /proc."""

    def __init__(self, lab):
        self.lab, self.root = lab, lab.root / "root"
        (self.root / "tmp").mkdir(parents=True)
        (self.root / "proc").symlink_to("/proc")
        self.lock = self.root / "tmp/libtpu_lockfile"
        self._slots = 0

    def plug(self, device="0x0063", subsystem="0x0000", node="vfio/{}", kind="0xff0000"):
        number, self._slots = self._slots, self._slots + 1
        folder = self.root / f"sys/bus/pci/devices/0000:00:{number:02x}.0"
        for name, value in {"vendor": "0x1ae0", "device": device, "class": kind}.items():
            write(folder / name, f"{value}\n")
        write(folder / "subsystem_device", f"{subsystem}\n")
        os.symlink(f"../../../../kernel/iommu_groups/{number}", folder / "iommu_group")
        if node:
            os.symlink("../../../bus/pci/drivers/vfio-pci", folder / "driver")
            write(self.root / "dev/vfio/vfio", "")
            return write(self.root / "dev" / node.format(number), "")
        return None

    def patient(self):
        return locate(self.lab.python, self.lab.environ(), str(self.lab.work))

    def check(self):
        self.facts, verdict = check_tpu(self.patient(), (), 1, str(self.root))
        assert not [skip for skip in verdict.skipped if skip.crashed]
        self.findings = {finding.id: finding for finding in verdict.findings}
        return {finding.id: finding.severity.value for finding in verdict.findings}
