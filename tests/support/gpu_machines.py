"""A machine with GPUs: a stand-in driver, and a folder that holds its /dev, /proc and /sys."""

import os
import struct
from functools import partial
from pathlib import Path

from support.patients import compile_c, write

from envdoctor.collect import gpu
from envdoctor.collect.environments.patient import locate
from envdoctor.collect.gpu import collect_gpu
from envdoctor.examine.loop import examine
from envdoctor.model.finding import Severity

HANG, CRASH = -2, -3
A10 = {"name": "NVIDIA A10", "sm": 86, "mib": 23028}
TITAN_X = {"name": "NVIDIA GeForce GTX TITAN X", "sm": 52, "mib": 12288}
RTX_5090 = {"name": "NVIDIA GeForce RTX 5090", "sm": 120, "mib": 32607}
PROPRIETARY = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {}  Tue Mar  5 22:23:56 UTC 2024\n"
_ABOUT_GPUS = ("CUDA", "NVIDIA", "SLURM", "PBS", "LSB", "JAX", "KUBERNETES", "container")
_ABOUT_GPUS += ("COLAB", "KAGGLE")

_compiled = {}


def library(scratch, source, *flags):
    """The bytes of a shared library. Each is compiled once."""
    if (source, flags) not in _compiled:
        _compiled[source, flags] = compile_c(Path(scratch) / "last.so", source, *flags)
    return _compiled[source, flags]


def fatbin(*architectures, ptx=(8, 4)):
    """One container, with an entry for each architecture such as sm_86 or compute_90."""
    entries = b""
    for name in architectures:
        kind, target = name.split("_")
        flags = {"a": 0x100000, "f": 0x200000}.get(target[-1], 0)
        major, minor = ptx if kind == "compute" else (1, 7)
        fields = (1 if kind == "compute" else 2, 64, 8, minor, major, int(target.rstrip("af")))
        entries += struct.pack("<H2xIQ8xHHI8xQ16x", *fields, flags) + b"payload!"
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


class Machine:
    def __init__(self, lab, monkeypatch):
        self.lab, self.root = lab, lab.root / "root"
        self.root.mkdir()
        self.path = []  # LD_LIBRARY_PATH
        monkeypatch.setattr(gpu, "collect_gpu", partial(collect_gpu, root=str(self.root)))

    def driver(self, *cards, version="550.54.15", level=12040, **faults):
        """Install the driver's libraries, which answer for `cards`."""
        self.driver_folder = self.libcuda("driver", version)
        self.nvml(self.driver_folder, version)
        settings = {"version": version, "level": level, "count": len(cards), **faults}
        for index, card in enumerate(cards):
            settings |= {f"{index}.{key}": value for key, value in card.items()}
        self.lab.variables["FAKE_GPUS"] = "".join(f";{k}={v}" for k, v in settings.items())
        return self

    def libcuda(self, folder, version="550.54.15", refuse=None):
        """A copy of libcuda at the front of LD_LIBRARY_PATH."""
        folder = self.lab.root / folder
        self._install(folder, "libcuda", version, *([f"-DREFUSE={refuse}"] if refuse else []))
        self.path.insert(0, folder)
        return folder

    def nvml(self, folder, version="550.54.15", *flags):
        self._install(folder, "libnvidia-ml", version, "-DNVML", *flags)

    def _install(self, folder, name, version, *flags):
        source = Path(__file__).with_name("fake_driver.c").read_text()
        write(folder / f"{name}.so.{version}", library(self.lab.root, source, *flags))
        (folder / f"{name}.so.1").unlink(missing_ok=True)
        (folder / f"{name}.so.1").symlink_to(f"{name}.so.{version}")

    def file(self, path, content=""):
        return write(self.root / path, content)

    def pci(self, address="0000:3b:00.0", ids="10de:2236", driver=None, kind="0x030200"):
        folder = f"sys/bus/pci/devices/{address}"
        for name, value in zip(("vendor", "device"), ids.split(":"), strict=True):
            self.file(f"{folder}/{name}", f"0x{value}\n")
        self.file(f"{folder}/class", f"{kind}\n")
        if driver:
            (self.root / folder / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")

    def module(self, version="550.54.15", nodes=("nvidiactl", "nvidia0")):
        """The kernel module is loaded."""
        self.file("proc/driver/nvidia/version", PROPRIETARY.format(version))
        self.file("sys/module/nvidia/version", f"{version}\n")
        for node in nodes:
            self.file(f"dev/{node}")

    def modules_on_disk(self, *names):
        lines = "".join(f"{name}:\n" for name in ("kernel/drivers/video/nvidiafb.ko.xz", *names))
        self.file(f"lib/modules/{os.uname().release}/modules.dep", lines)

    def log(self, *messages):
        records = (f"4,{n},{n}000,-;{text}\n SUBSYSTEM=pci\n" for n, text in enumerate(messages))
        self.file("dev/kmsg", "".join(records))

    def shared(self, soname, needs=(), code=b"", rpath=None, runpath=None, source=""):
        """The bytes of a library that links to the sonames `needs` and holds the GPU `code`."""
        flags = [f"-Wl,-soname,{soname}", "-Wl,--no-as-needed"]
        for name in needs:
            flags.append(str(write(self.lab.root / "link" / name, self.shared(name))))
        if rpath or runpath:
            tags = "disable" if rpath else "enable"
            flags.append(f"-Wl,--{tags}-new-dtags,-rpath,{rpath or runpath}")
        if code:
            array = ",".join(map(str, code))
            source += f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{array}}};'
        return library(self.lab.root, source, *flags)

    def wheel(self, name, version, folder, *sonames):
        """One of NVIDIA's wheels. Its files differ in size from those of any other."""
        source = f"char filling[{sum(f'{name}{version}'.encode()) * 16}] = {{1}};"
        files = {
            f"nvidia/{folder}/lib/{soname}": self.shared(soname, runpath="$ORIGIN", source=source)
            for soname in sonames
        }
        self.lab.add(name, version, files)

    def cudnn(self, version="9.1.0.70", cuda=12):
        names = [f"libcudnn{part}.so.9" for part in ("", "_graph", "_ops", "_cnn")]
        self.wheel(f"nvidia-cudnn-cu{cuda}", version, "cudnn", *names)

    def torch(self, cuda="12.4", holds="sm_50 sm_70 sm_80 sm_90", cudnn=None, **version_py):
        """A small PyTorch 2.5.1, with the files that say what it was built for."""
        values = {"cuda": cuda, "hip": None, **version_py}
        lines = [f"{name}: Optional[str] = {value!r}" for name, value in values.items()]
        files = {"torch/__init__.py": "", "torch/version.py": f"__all__ = {[*values, 'x']}\n"}
        files["torch/version.py"] += "\n".join(lines) + "\n"
        if cuda:
            files["torch/lib/libtorch_cuda.so"] = self.shared(
                "libtorch_cuda.so",
                ["libcudnn.so.9"] if cudnn else [],
                fatbin(*holds.split()),
                rpath="$ORIGIN/../../nvidia/cudnn/lib",
            )
        requires = [f"nvidia-cudnn-cu{cuda[:2]}=={cudnn}"] if cudnn else []
        self.lab.add("torch", "2.5.1", files, requires=requires)

    def environ(self):
        inherited = self.lab.environ().items()
        environ = {k: v for k, v in inherited if not k.startswith(_ABOUT_GPUS)}
        environ |= {name: str(value) for name, value in self.lab.variables.items()}
        return environ | ({"LD_LIBRARY_PATH": ":".join(map(str, self.path))} if self.path else {})

    def examine(self):
        found = examine(locate(self.lab.python, self.environ(), str(self.lab.work)), quick=True)
        assert not [skip for skip in found.verdict.skipped if skip.crashed]
        return found

    def problems(self):
        return problems(self.examine().verdict)

    def problem(self):
        """The one error or warning: one cause gives one finding."""
        found = self.problems()
        assert len(found) == 1, found
        return found[0]

    def notes(self):
        """The information by id, where there is no problem."""
        verdict = self.examine().verdict
        assert problems(verdict) == []
        return {finding.id: finding for finding in verdict.of(Severity.INFO)}


def problems(verdict):
    """Without advice on the machine's own Python, which depends on the date."""
    found = [each for each in verdict.findings if each.severity is not Severity.INFO]
    return [e for e in found if e.severity is Severity.ERROR or not e.id.startswith("python.")]


def gist(finding):
    return f"{finding.severity.value} {finding.id}"


def evidence(finding):
    return "\n".join(each.text for each in finding.evidence)


def commands(finding):
    return "\n".join(finding.fix.commands)
