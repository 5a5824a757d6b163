"""NVIDIA's libraries, as each build will really load them."""

from collections.abc import Iterator

from envdoctor.base.text import listing
from envdoctor.base.versions import dotted
from envdoctor.checks.engine.suspects import Kind, Layer, Suspect
from envdoctor.checks.gpu.stack import LIBRARY_PATH, GpuStack, card_evidence, cards_text
from envdoctor.checks.gpu.supply import other_build, package_of, restore, supply, title_of, wheel_of
from envdoctor.knowledge import gpu
from envdoctor.knowledge.gpu_libraries import component, stem_of
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.gpu import Card, CudaLibrary, GpuBuild
from envdoctor.model.native import Library
from envdoctor.model.paths import basename, dirname, is_within
from envdoctor.rules.builds.fit import dropped_by_cudnn

MISSING = Kind(
    "gpu.library-missing",
    Layer.ABI,  # below Layer.MISSING, so that a wheel which is required and absent is told once
    "A CUDA library that a build loads, perhaps only at first use, is absent or of another major.",
)
OUT_OF_REACH = Kind(
    "gpu.library-path", Layer.GPU_BUILD, "A CUDA library is installed where a build does not look."
)
TOO_OLD = Kind(
    "gpu.library-too-old",
    Layer.GPU_BUILD,
    "The copy of cuDNN, nvJitLink or the like that wins is older than its user needs.",
)
CUDNN_TOO_NEW = Kind(
    "gpu.cudnn-too-new", Layer.GPU_BUILD, "The cuDNN that is loaded has dropped a GPU's generation."
)
MIXED = Kind(
    "gpu.libraries-mixed",
    Layer.GPU_BUILD,
    "A build loads parts of two cuDNN releases, or a library made for another CUDA major.",
)
FITS = Kind("gpu.build", Layer.ADVICE, "A build fits the GPUs. Lists the libraries that it loads.")
UNUSED_TOOLKIT = Kind(
    "gpu.toolkit-unused", Layer.ADVICE, "A CUDA toolkit is installed that no package here loads."
)

_FIRST_NAMED = ("cudnn", "cudart", "cublas", "cublasLt")
_SHOWN = ("cudart", "cublas", "cudnn", "nccl", "nvJitLink", "nvrtc")


def examine(stack: GpuStack, build: GpuBuild) -> Iterator[Suspect]:
    cudnn = old_cudnn(stack, build) or _new_cudnn(stack, build) or _mixed_cudnn(stack, build)
    found = [_missing(stack, build), _lacking(stack, build), cudnn or _other_major(stack, build)]
    return filter(None, found)


def _missing(stack: GpuStack, build: GpuBuild) -> Suspect | None:
    absent = [each for each in build.libraries if not each.winner]
    if len(stack.facts.target_cards) < 2:  # NCCL joins several GPUs
        absent = [each for each in absent if each.required or stem_of(each.soname) != "nccl"]
    if not absent:
        return None
    required = [each for each in absent if each.required]
    lacking = sorted(required or absent, key=lambda each: stem_of(each.soname) not in _FIRST_NAMED)
    titles = listing(dict.fromkeys(map(title_of, lacking)), 8)
    effect = "cannot use the GPU" if required else "fails wherever it needs them"
    severity = Severity.ERROR if required else Severity.WARNING
    sonames = [each.soname for each in lacking]
    if all(each.out_of_reach for each in lacking):
        return _out_of_reach(stack, build, lacking, severity)
    packages = list(dict.fromkeys(package_of(stack, each, build) for each in lacking))
    evidence = [Evidence(f"not found: {listing(sonames, 10)}", lacking[0].requester)]
    if others := [copy for each in lacking for copy in each.other_majors]:
        text = f"only other versions are here: {listing(map(_where, others), 3)}"
        evidence.append(Evidence(text, others[0].path))
    release = f" for CUDA {dotted(build.cuda)}" if build.cuda else ""
    return MISSING.suspect(
        [build.distribution, *sonames[:3], *packages[:2], build.framework],
        f"{build} does not find {titles}{release}, and so {effect}",
        evidence,
        supply(stack, build, absent),
        severity=severity,
        follows_from=filter(None, [build.distribution, *sonames, *packages]),
    )


def _out_of_reach(
    stack: GpuStack, build: GpuBuild, lacking: list[CudaLibrary], severity: Severity
) -> Suspect:
    folders = list(dict.fromkeys(dirname(each.out_of_reach[0].path) for each in lacking))
    titles = listing(dict.fromkeys(map(title_of, lacking)), 6)
    summary = f"{build} does not find {titles}, installed where the loader does not look"
    torch = stack.facts.build_of("torch")
    by_torch = {title_of(each) for each in (torch.libraries if torch else ()) if each.winner}
    in_wheels = all((each.out_of_reach[0].owner or "").startswith("nvidia-") for each in lacking)
    unless = None
    if torch and torch.cuda[:1] == build.cuda[:1] and by_torch >= set(map(title_of, lacking)):
        unless = "`import torch` comes first"
    elif build.framework == "onnxruntime" and build.library_extras and in_wheels:
        unless = "`onnxruntime.preload_dlls()` is called first"
    fix = Fix(f"Put the folders on {LIBRARY_PATH}.", (stack.library_path(first=folders),))
    if stack.kind.notebook:  # its kernel has started, and a shell cannot give it a variable
        loads = "; ".join(f"ctypes.CDLL({each.out_of_reach[0].path!r})" for each in lacking)
        fix = Fix(f"Restart the session, and run this first: `import ctypes; {loads}`")
    return OUT_OF_REACH.suspect(
        [build.distribution, LIBRARY_PATH, *(each.soname for each in lacking[:3]), build.framework],
        f"{summary}, unless {unless}" if unless else summary,
        [Evidence(_where(each.out_of_reach[0]), each.requester) for each in lacking[:3]],
        fix,
        severity=Severity.WARNING if unless else severity,
    )


def _lacking(stack: GpuStack, build: GpuBuild) -> Suspect | None:
    library = next((each for each in build.libraries if each.lacks and each.required), None)
    if library is None or library.winner is None:
        return None
    fault = f"is too old for {basename(library.requester)}"
    lacks = Evidence(f"it lacks {listing(library.lacks, 2)}", library.requester)
    return _too_old(stack, build, library, fault, lacks)


def old_cudnn(stack: GpuStack, build: GpuBuild) -> Suspect | None:
    """PyTorch, TensorFlow and JAX all refuse a cuDNN older than the one they were built with."""
    library = _cudnn(build)
    if library is None or library.version[:2] >= build.cudnn[:2]:
        return None
    needs = f"{build.distribution} was built with cuDNN {dotted(build.cudnn)}"
    return _too_old(stack, build, library, "is too old for it", Evidence(needs, build.source))


def _too_old(
    stack: GpuStack, build: GpuBuild, library: CudaLibrary, fault: str, evidence: Evidence
) -> Suspect:
    winner = library.candidates[0]
    by_variable = stack.comes_by_variable(winner)
    culprits = [LIBRARY_PATH, winner.path] if by_variable else [winner.owner or winner.path]
    origin = f" from {LIBRARY_PATH}" if by_variable else ""
    later = [copy.path for copy in library.candidates[1:] if copy.satisfies]
    unused = [Evidence(f"not used: {path}", path) for path in later[:1]]
    return TOO_OLD.suspect(
        [*culprits, library.soname, build.distribution, wheel_of(library, build)],
        f"{build} loads {_named(library)}{origin}, which {fault}",
        [_loaded(library), evidence, *unused],
        restore(stack, build, library),
        severity=Severity.ERROR,
        follows_from=[*culprits, library.soname],
    )


def _new_cudnn(stack: GpuStack, build: GpuBuild) -> Suspect | None:
    if not (library := _cudnn(build)):
        return None
    dropped = stack.cards_with(dropped_by_cudnn(library.version, stack.target.capabilities))
    if not dropped:
        return None
    winner = library.candidates[0]
    return CUDNN_TOO_NEW.suspect(
        [winner.owner or winner.path, library.soname, "gpu", build.distribution],
        f"{build} loads {_named(library)}, which no longer supports {cards_text(dropped)}",
        [_loaded(library), *card_evidence(dropped)],
        restore(stack, build, library),
        severity=Severity.ERROR,
    )


def needs_new_cudnn(stack: GpuStack, build: GpuBuild, dropped: list[Card]) -> Suspect:
    """No other copy of cuDNN would do: the oldest that the build accepts is too new."""
    library = _cudnn(build)
    loaded = [library.candidates[0].owner, library.soname] if library else []
    return CUDNN_TOO_NEW.suspect(
        [*loaded, "gpu", build.distribution],
        f"{build} needs cuDNN {dotted(build.cudnn)}, which no longer supports"
        f" {cards_text(dropped)}",
        card_evidence(dropped),
        other_build(stack, build),
        severity=Severity.ERROR,
    )


def _mixed_cudnn(stack: GpuStack, build: GpuBuild) -> Suspect | None:
    parts = [each for each in build.libraries if stem_of(each.soname) == "cudnn" and each.winner]
    known = [each for each in parts if len(each.version) > 2]
    other = next((each for each in known if each.version[:3] != known[0].version[:3]), None)
    if other is None:
        return None
    by_variable = other.candidates[0].via == "LD_LIBRARY_PATH"
    # libcudnn itself only passes calls on; it is the parts that check one another's version.
    among_parts = len({each.version[:2] for each in known if "cudnn_" in each.soname}) > 1
    return MIXED.suspect(
        [LIBRARY_PATH if by_variable else None, other.soname, build.distribution],
        f"{build} loads parts of cuDNN {dotted(known[0].version)} and of {dotted(other.version)}",
        [_loaded(known[0]), _loaded(other)],
        restore(stack, build, other),
        severity=Severity.ERROR if among_parts else Severity.WARNING,
    )


def _other_major(stack: GpuStack, build: GpuBuild) -> Suspect | None:
    """cuDNN and NCCL keep their names from one CUDA major to the next."""
    alien = (each for each in build.libraries if each.cuda_major not in (None, *build.cuda[:1]))
    library = next((each for each in alien if stem_of(each.soname) in ("cudnn", "nccl")), None)
    if library is None or not (build.cuda and library.winner):
        return None
    owner, major = library.candidates[0].owner, library.cuda_major or 0
    has_own_wheel = stack.packages.get(wheel_of(library, build) or "")
    is_cudnn = stem_of(library.soname) == "cudnn"
    is_fatal = is_cudnn and not gpu.driver_runs(stack.driver.cuda, (major,))
    return MIXED.suspect(
        [owner, library.soname, build.distribution],
        f"{build} is for CUDA {build.cuda[0]}, and loads {_named(library)} for CUDA {major}",
        [_loaded(library)],
        restore(stack, build, library),
        # Two wheels over the same files have a warning of their own.
        severity=Severity.ERROR if is_fatal else None if has_own_wheel else Severity.WARNING,
        follows_from=filter(None, [owner]),
    )


def summary(stack: GpuStack, build: GpuBuild) -> Suspect:
    shown = {
        known.title: each
        for each in reversed(build.libraries)
        if each.winner and (known := component(each.soname)) and known.stem in _SHOWN
    }
    if cudnn := _cudnn(build):
        shown["cuDNN"] = cudnn
    release = f", built for CUDA {dotted(build.cuda)}," if build.cuda else ""
    return FITS.suspect(
        [build.distribution],
        f"{build}{release} fits {cards_text(stack.facts.target_cards)} and {stack.driver_text}",
        (_loaded(each) for each in reversed(shown.values())),
        severity=Severity.INFO,
        follows_from=[build.distribution],
    )


def unused_toolkits(stack: GpuStack) -> Iterator[Suspect]:
    libraries = [each for build in stack.cuda_builds for each in build.libraries]
    if not libraries or any(each.required and not each.winner for each in libraries):
        return
    outside = [e.winner.real_path for e in libraries if e.winner and not e.winner.owner]
    for toolkit in stack.facts.toolkits:
        if not any(is_within(path, toolkit.path) for path in outside):
            yield UNUSED_TOOLKIT.suspect(
                [toolkit.path],
                f"no package here loads the CUDA {dotted(toolkit.version)} toolkit in"
                f" {toolkit.path}. That is no problem: its version matters only for compiling",
                [Evidence(f"found by {toolkit.found_by}", toolkit.path)],
                severity=Severity.INFO,
            )


def _cudnn(build: GpuBuild) -> CudaLibrary | None:
    """The file that cuDNN's version comes from: its first part, or else libcudnn itself."""
    files = [each for each in build.libraries if stem_of(each.soname) == "cudnn" and each.winner]
    parts = [each for each in files if each.soname.startswith("libcudnn_")]
    return next((each for each in parts or files if len(each.version) > 1), None)


def _named(library: CudaLibrary) -> str:
    return f"{title_of(library).removeprefix('the ')} {dotted(library.version)}".strip()


def _where(copy: Library) -> str:
    return f"{copy.soname} in {copy.owner or dirname(copy.path)}"


def _loaded(library: CudaLibrary) -> Evidence:
    winner = library.candidates[0]
    how = {"assumed": "loaded by its path", "loaded": "loaded by torch", "system": "the system's"}
    origin = ", ".join(filter(None, [winner.owner, how.get(winner.via, f"by {winner.via}")]))
    return Evidence(f"{_named(library)}: {winner.path} ({origin})", winner.path)
