"""GPUs, their driver, and the builds that want them.

A field that is None was not measured, most often because the card does not support the query.
"""

from dataclasses import field, replace
from typing import Literal

from envdoctor.base.immutable import immutable
from envdoctor.base.versions import Numbers
from envdoctor.model.native import Library
from envdoctor.model.xla import XlaTools

Capability = tuple[int, int]
Vendor = Literal["nvidia", "amd", "intel", "apple"]
Backend = Literal["cuda", "rocm", "xpu", "metal", "cpu"]

VENDOR_NAMES = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel", "apple": "Apple"}


@immutable
class DeviceNode:
    path: str
    error: str | None = None  # why it cannot be opened: an errno's name, such as EACCES
    group: str = ""
    mode: int = 0


@immutable
class Adapter:
    """A GPU of any vendor, as the operating system lists it, whether or not a driver works."""

    vendor: Vendor
    address: str = ""  # on the PCI bus, as 0000:01:00.0
    device_id: int = 0
    name: str = ""
    kernel_driver: str | None = None
    integrated: bool = False
    responds: bool = True  # False once its configuration space reads as all ones
    target: str | None = None  # AMD's instruction set, such as gfx90a
    compute_node: DeviceNode | None = None  # AMD's /dev/kfd


@immutable
class Answer:
    """How one of the driver's two libraries answered. `absent` means that no such file loads."""

    outcome: Literal["absent", "ok", "error", "hang", "crash", "unasked"] = "absent"
    call: str = ""  # the one that failed, hung or crashed
    code: int = 0
    text: str = ""
    path: str | None = None  # the file that was loaded, with links followed


@immutable
class DriverCopy:
    """One file that could answer to libcuda.so.1."""

    path: str
    on_library_path: bool = False
    version: str | None = None  # from the name of the file behind the link
    kind: Literal["driver", "stub", "compat"] = "driver"
    real_path: str = ""
    works: bool = False  # CUDA was seen to start with it, and not with the loader's choice


@immutable
class Driver:
    """NVIDIA's driver: its libraries, and its kernel module."""

    version: str | None = None  # as NVML gives it, else the kernel module's, else the library's
    cuda: Numbers = ()  # the newest CUDA release that it supports
    libcuda: Answer = field(default_factory=Answer)
    nvml: Answer = field(default_factory=Answer)
    copies: tuple[DriverCopy, ...] = ()  # the one that was loaded comes first
    module_version: str | None = None  # of the loaded kernel module
    open_module: bool | None = None


@immutable
class Xid:
    """One kind of event that the driver logged for one card since this boot."""

    code: int
    address: str  # on the PCI bus, without the function: 0000:01:00
    count: int = 1
    line: str = ""  # the latest


@immutable
class KernelState:
    """What Linux shows of NVIDIA's driver."""

    modules: tuple[str, ...] = ()  # the loaded ones among nvidia* and nouveau
    module_built: bool | None = None  # a module is installed for the running kernel
    secure_boot: bool | None = None
    nodes: tuple[DeviceNode, ...] = ()
    switches: int = 0  # NVSwitch chips on the bus
    log_read: bool = False
    xids: tuple[Xid, ...] = ()
    complaints: tuple[str, ...] = ()  # the driver's latest other lines in the log


@immutable
class GpuProcess:
    pid: int
    used_bytes: int | None = None
    name: str | None = None  # None for one that cannot be seen from here
    user: str | None = None


@immutable
class Health:
    temperature: int | None = None
    utilization: int | None = None  # percent
    clock_limits: int | None = None  # NVML's bits, those that held in every sample
    link_width: int | None = None
    max_link_width: int | None = None
    uncorrected_errors: int | None = None  # since the driver was loaded
    corrected_errors: int | None = None
    remapped_rows: int | None = None  # for uncorrectable errors, over the card's life
    repair_pending: bool | None = None  # a row remapping or a page retirement waits for a reset
    repair_failed: bool | None = None
    recovery_action: int | None = None  # NVML's code for what the driver asks for; 0 is nothing


@immutable
class MigInstance:
    """A part of a card, with memory of its own. CUDA takes it for a device."""

    uuid: str
    name: str = ""
    memory_bytes: int | None = None
    free_bytes: int | None = None
    cuda_index: int | None = None
    processes: tuple[GpuProcess, ...] = ()
    processes_read: bool = True


@immutable
class Card:
    """An NVIDIA GPU that the driver lists."""

    index: int  # as nvidia-smi counts
    name: str = ""
    capability: Capability | None = None
    memory_bytes: int | None = None
    free_bytes: int | None = None
    uuid: str = ""
    address: str = ""
    cuda_index: int | None = None  # N of cuda:N; None if it is hidden or CUDA does not start
    error: int | None = None  # NVML's code, for a card that cannot be asked
    compute_mode: Literal["default", "exclusive", "prohibited"] = "default"
    mig_instances: tuple[str, ...] | None = None  # their UUIDs; None when MIG is off
    processes: tuple[GpuProcess, ...] = ()
    health: Health = field(default_factory=Health)
    persistent: bool | None = None  # the driver keeps it ready between programs
    nvlinks: int | None = None  # how many are up; asked only where there are several cards
    instances: tuple[MigInstance, ...] = ()  # those of `mig_instances`, in full
    processes_read: bool = True  # False where the driver does not list them
    virtualization: Literal["none", "passthrough", "vgpu", "vgpu-host"] | None = None
    integrated: bool | None = None  # as CUDA says: its memory is the machine's RAM
    numa_node: int | None = None  # only where its memory is a NUMA node, which Linux manages
    addressing: Literal["none", "hmm", "ats"] | None = None  # ats: coherent with the processor
    bus: Literal["unknown", "pci", "pcie", "fpci", "agp"] | None = None
    fabric_state: Literal["not-started", "in-progress", "completed"] | None = None  # NVSwitch's
    fabric_error: int | None = None  # NVML's code, where joining the fabric ended in failure

    @property
    def unified_memory(self) -> bool:
        """Linux counts its memory as RAM. HMM is no sign of that: any recent card has it."""
        return bool(self.integrated) or self.numa_node is not None

    @property
    def devices(self) -> tuple["Card", ...]:
        """What a program can be given: each MIG instance as a card of its own, or else itself."""
        return tuple(replace(self, instances=(), **vars(each)) for each in self.instances) or (
            self,
        )

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})" if self.name else f"GPU {self.index}"


@immutable
class Interconnect:
    """What lies between several cards."""

    iommu: str | None = None  # translating, passthrough, off, or just on
    acs_bridges: tuple[str, ...] = ()  # those above a card that send peer traffic to the processor
    acs_read: bool = False
    fabric_manager: str | None = None  # the installed version, on a machine with NVSwitch
    virtual: bool = False


@immutable
class Visibility:
    """What stands between this shell and the cards."""

    variables: dict[str, str] = field(default_factory=dict)  # CUDA_VISIBLE_DEVICES and its kin
    unmasked: Answer | None = None  # CUDA's answer without CUDA_VISIBLE_DEVICES, if it failed with
    container: bool = False
    wsl: bool = False
    scheduler: str | None = None  # a batch system that is installed here, such as Slurm
    job: str | None = None  # the id of its job that this shell runs in
    user: str = ""
    address_space_limit: int | None = None  # ulimit -v, in bytes
    notebook: str | None = None  # the service that hosts this machine, such as Colab
    installed: tuple[str, ...] = ()  # parts of the system that shape advice: jetpack, dkms, ...


@immutable
class CudaLibrary:
    """One of NVIDIA's libraries that a build loads, and the files that could answer."""

    soname: str
    requester: str
    linked: bool = True  # False when it is opened at first use
    required: bool = True  # the build cannot use a GPU without it
    candidates: tuple[Library, ...] = ()  # in search order: the first one wins
    version: Numbers = ()  # of the winner
    cuda_major: int | None = None  # that the winner was built for
    lacks: tuple[str, ...] = ()  # a sample of the symbols wanted of the winner that it has not
    out_of_reach: tuple[Library, ...] = ()  # copies where the loader does not look
    other_majors: tuple[Library, ...] = ()  # of one that is missing

    @property
    def winner(self) -> Library | None:
        return self.candidates[0] if self.candidates else None


@immutable
class GpuBuild:
    """An installed framework, or any other package that holds GPU code."""

    distribution: str  # its canonical name
    version: str
    backend: Backend
    framework: str | None = None  # torch, tensorflow, jax, cupy, onnxruntime or theano
    source: str = ""  # the file that says what it was built for
    cuda: Numbers = ()
    cudnn: Numbers = ()  # the oldest that it accepts, within that major
    architectures: tuple[str, ...] = ()  # such as sm_86, sm_90a, compute_90 or gfx90a
    architecture_source: str = ""
    ptx_cuda: Numbers = ()  # the CUDA level that a driver needs to compile its PTX
    compiles_kernels: bool = False  # at run time, so it is not limited to `architectures`
    extends: str | None = None  # the framework that it links to, and so always loads first
    libraries: tuple[CudaLibrary, ...] = ()
    finds_wheels: bool = False  # it finds NVIDIA's wheels with no help from LD_LIBRARY_PATH
    library_extras: tuple[str, ...] = ()  # its extras that install NVIDIA's libraries
    xla: XlaTools | None = None  # for JAX and TensorFlow, on a machine with a GPU

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}".strip()


@immutable
class Toolkit:
    """A CUDA toolkit outside the environment."""

    path: str
    version: Numbers = ()
    found_by: str = ""  # CUDA_HOME, PATH, LD_LIBRARY_PATH or its usual place


@immutable
class GpuFacts:
    adapters: tuple[Adapter, ...] = ()
    driver: Driver | None = None  # None when there is no sign of NVIDIA's
    cards: tuple[Card, ...] = ()
    kernel: KernelState = field(default_factory=KernelState)
    visibility: Visibility = field(default_factory=Visibility)
    builds: tuple[GpuBuild, ...] = ()
    toolkits: tuple[Toolkit, ...] = ()
    interconnect: Interconnect | None = None

    @property
    def is_empty(self) -> bool:
        """There is no GPU, no driver, and no framework that could want them."""
        return not (self.adapters or self.driver or self.cards or self.builds)

    @property
    def usable_cards(self) -> tuple[Card, ...]:
        """The cards that CUDA offers to this shell, in CUDA's order."""
        offered = [card for card in self.cards if card.cuda_index is not None]
        return tuple(sorted(offered, key=lambda card: card.cuda_index or 0))

    @property
    def target_cards(self) -> tuple[Card, ...]:
        """The cards that a build should fit: those on offer or, failing that, all that answer."""
        return self.usable_cards or tuple(card for card in self.cards if card.capability)

    def adapters_of(self, vendor: Vendor) -> tuple[Adapter, ...]:
        return tuple(adapter for adapter in self.adapters if adapter.vendor == vendor)

    def build_of(self, framework: str) -> GpuBuild | None:
        return next((build for build in self.builds if build.framework == framework), None)
