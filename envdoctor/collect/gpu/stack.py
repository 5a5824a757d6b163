"""The whole GPU stack: the hardware, then the builds and the libraries that they load."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from envdoctor.base.files import list_folder, read_text
from envdoctor.base.versions import Numbers
from envdoctor.collect.children import Children
from envdoctor.collect.environments.patient import on_path
from envdoctor.collect.gpu.driver import library_path
from envdoctor.collect.gpu.fatbin import in_order, read_gpu_code
from envdoctor.collect.gpu.frameworks import read_frameworks
from envdoctor.collect.gpu.hardware import collect_gpu_hardware
from envdoctor.collect.gpu.libraries import LibraryCopies, Process
from envdoctor.collect.gpu.reading import Reading
from envdoctor.collect.native.loader import Loader
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.knowledge.gpu_libraries import cuda_of_ptx, file_numbers, stem_of
from envdoctor.model.gpu import GpuBuild, GpuFacts, Toolkit
from envdoctor.model.paths import is_within

_LIBRARY_FOLDERS = (
    "lib64",
    "lib",
    "extras/CUPTI/lib64",
    "lib/x86_64-linux-gnu",  # a distribution's own CUDA, under /usr
    "lib/aarch64-linux-gnu",
)


def collect_gpu(
    children: Children,
    inventory: Inventory,
    loader: Loader | None,
    root: str = "/",
    hardware: GpuFacts | None = None,
) -> GpuFacts:
    """With no sign of an NVIDIA GPU, little more is read than each framework's version file.

    `hardware` is another machine's, on which the builds are to run.
    """
    facts = hardware or collect_gpu_hardware(children, root)
    readings = list(read_frameworks(inventory))
    folders: list[str] = []
    if facts.driver:
        from envdoctor.collect.gpu.packages import with_packages

        environ = children.patient.environ
        readings = list(with_packages(readings, inventory, facts.driver.cuda))
        facts = replace(facts, toolkits=_find_toolkits(environ, inventory.prefix, root))
        folders = [*library_path(environ), os.path.join(inventory.prefix, "lib")]
        folders += [folder for each in facts.toolkits for folder in _library_folders(each.path)]
    copies = LibraryCopies(children, inventory, folders)
    builds: list[GpuBuild] = []
    torch_loads: dict[str, str] = {}
    for reading in readings:
        build = _with_code(reading) if facts.driver else reading.build
        is_torch = build.framework == "torch"
        # PyTorch refuses a cuDNN that is too old even where there is no GPU.
        if loader and (facts.driver or is_torch):
            loaded = torch_loads if build.extends == "torch" else {}
            process = Process(reading, loader, copies, loaded, thorough=bool(facts.driver))
            libraries, finds_wheels = process.libraries(), process.finds_wheels()
            build = _with_cudnn(replace(build, libraries=libraries, finds_wheels=finds_wheels))
        if facts.usable_cards and not hardware and build.framework in ("jax", "tensorflow"):
            from envdoctor.collect.gpu.xla import read_xla_tools

            tools = read_xla_tools(build, inventory, children, facts.toolkits, root)
            build = replace(build, xla=tools)
        if is_torch:
            torch_loads = {each.soname: each.winner.path for each in build.libraries if each.winner}
        builds.append(build)
    return replace(facts, builds=tuple(builds))


def _with_code(reading: Reading) -> GpuBuild:
    held = {path: code for path in reading.code if (code := read_gpu_code(path)).architectures}
    if not held:
        return reading.build
    ptx = max(code.ptx for code in held.values())
    ptx_cuda = cuda_of_ptx(ptx) if ptx else ()
    return replace(
        reading.build,
        # A library with the CUDA runtime inside it names no release, but its PTX gives the major.
        cuda=reading.build.cuda or ptx_cuda[:1],
        architectures=in_order({name for code in held.values() for name in code.architectures}),
        architecture_source=max(held, key=os.path.getsize),
        ptx_cuda=ptx_cuda,
    )


def _with_cudnn(build: GpuBuild) -> GpuBuild:
    """For a build that states no cuDNN, the major that it links to."""
    for library in build.libraries:
        if stem_of(library.soname) == "cudnn" and not build.cudnn:
            return replace(build, cudnn=file_numbers(library.soname)[:1])
    return build


def _find_toolkits(environ: Mapping[str, str], prefix: str, root: str) -> tuple[Toolkit, ...]:
    """The CUDA toolkits outside the environment."""
    found: dict[str, Toolkit] = {}
    for path, found_by in _toolkit_places(environ, root):
        real = os.path.realpath(path)
        inside = is_within(real, os.path.realpath(prefix)) and real != "/usr"
        if real not in found and not inside and (version := _toolkit_version(real)):
            found[real] = Toolkit(real, version, found_by)
    return tuple(found.values())


def _library_folders(toolkit: str) -> list[str]:
    folders = (os.path.realpath(os.path.join(toolkit, name)) for name in _LIBRARY_FOLDERS)
    return list(dict.fromkeys(filter(os.path.isdir, folders)))


def _toolkit_places(environ: Mapping[str, str], root: str) -> Iterator[tuple[str, str]]:
    yield from ((environ[name], name) for name in ("CUDA_HOME", "CUDA_PATH") if environ.get(name))
    for folder in library_path(environ):
        yield os.path.dirname(folder.rstrip("/")), "LD_LIBRARY_PATH"
    for compiler in on_path("nvcc", environ):
        yield os.path.dirname(os.path.dirname(compiler)), "PATH"
    for parent in (os.path.join(root, "usr/local"), os.path.join(root, "opt")):
        names = (name for name in list_folder(parent) if re.fullmatch(r"cuda(-[\d.]+)?", name))
        yield from ((os.path.join(parent, name), "its usual place") for name in names)


def _toolkit_version(path: str) -> Numbers:
    """() for a folder that holds no CUDA runtime."""
    files = (name for folder in _library_folders(path) for name in list_folder(folder))
    runtime = max((file_numbers(n) for n in files if n.startswith("libcudart.so.")), default=())
    header = read_text(os.path.join(path, "include", "cuda_runtime_api.h"), 32_768)
    if runtime and (stated := re.search(r"#define +CUDART_VERSION +(\d{4,5})\b", header)):
        return int(stated[1]) // 1000, int(stated[1]) % 1000 // 10
    # The soname of every CUDA 11 is 11.0.
    return runtime[:1] if runtime == (11, 0) else runtime[:2]
