"""The cures for a build: another build, or the right copy of one of NVIDIA's libraries."""

import re

from envdoctor.base.versions import Numbers, dotted, numbers, public_version
from envdoctor.checks.gpu.stack import LIBRARY_PATH, GpuStack
from envdoctor.knowledge import gpu, table
from envdoctor.knowledge.builds import framework_of, releases, rows_for
from envdoctor.knowledge.gpu_libraries import component, file_numbers, stem_of
from envdoctor.model.actions import Action, Install, ReplaceBuild, Uninstall
from envdoctor.model.finding import Fix
from envdoctor.model.gpu import CudaLibrary, GpuBuild
from envdoctor.model.packages import canonical
from envdoctor.model.paths import dirname
from envdoctor.model.requirements import parse_version
from envdoctor.rules.builds.choice import Want, fitting_builds
from envdoctor.rules.builds.fit import absent_library
from envdoctor.rules.builds.refusal import why_no_build
from envdoctor.rules.machine_cures import page

_REQUIREMENT = re.compile(r"([\w.-]+) ?\(?([<>=~!][^;)]*)")


def other_build(stack: GpuStack, build: GpuBuild, new_driver: Fix | None = None) -> Fix:
    """Another build costs gigabytes, so `fix` takes it only for an error, or when asked to."""
    interpreter = stack.snapshot.interpreter
    framework = framework_of(build.distribution)
    summary = f"Install a release of {build.distribution} that fits, or build it from source."
    if framework and interpreter:
        # Only the index can tell whether a release that the table lacks has such a build.
        version = parse_version(public_version(build.version))
        want = Want(framework, installed=str(version) if version in releases(framework) else None)
        fitting = fitting_builds(want, stack.target, interpreter.release)
        # One that needs a toolkit of its own is no simple way out.
        if fitting := [each for each in fitting if each.libraries != "toolkit"] or fitting:
            summary = f"Install a build that fits, such as {fitting[0]}."
            if new_driver and not stack.kind.notebook:
                summary += _or_else(new_driver.summary)
            return Fix(summary, (ReplaceBuild(framework),))
        refusal = str(why_no_build(want, stack.target, interpreter.release))
        summary = f"{refusal[0].upper()}{refusal[1:]}."
        if stack.kind.jetson and (jetpack := stack.new_driver()):
            return Fix(f"{summary} {jetpack.summary}")
    return new_driver if new_driver and not stack.kind.notebook else Fix(summary)


def _or_else(advice: str) -> str:
    return (
        f" Or i{advice[1:]}" if advice.startswith("Install") else f" Or change the driver. {advice}"
    )


def title_of(library: CudaLibrary) -> str:
    known = component(library.soname)
    return known.title if known else library.soname


def wheel_of(library: CudaLibrary, build: GpuBuild) -> str | None:
    known = component(library.soname)
    first = numbers(table("gpu_libraries")["wheels"]["from_cuda"])
    has_wheels = build.cuda >= first or build.cuda == first[:1]
    return known.wheel_name(build.cuda[0]) if known and has_wheels else None


def package_of(stack: GpuStack, library: CudaLibrary, build: GpuBuild) -> str | None:
    """The package that holds a library, for the manager that installed the build."""
    installed = stack.packages.get(build.distribution)
    if installed and installed.conda_package:
        return next((re.split("[<>=]", spec)[0] for spec in _conda_specs(build, [library])), None)
    return wheel_of(library, build)


def supply(stack: GpuStack, build: GpuBuild, absent: list[CudaLibrary]) -> Fix:
    """Install what a build does not find."""
    if gpu.takes_jetpack_libraries(stack.target.capabilities, build.cuda):
        return _from_jetpack(stack, build)
    installed = stack.packages.get(build.distribution)
    has_wheels = all(wheel_of(library, build) for library in absent)
    in_conda = stack.snapshot.environment.kind == "conda"
    if (installed and installed.conda_package) or (in_conda and build.cuda and not has_wheels):
        return Fix("Install them with conda.", (Install(_conda_specs(build, absent), conda=True),))
    if not has_wheels:
        cudnn = f" with cuDNN {dotted(build.cudnn)}" if build.cudnn else ""
        toolkit = f"the CUDA {dotted(build.cuda)}".strip() + f" toolkit{cudnn}"
        way = f"{toolkit}, and put it on {LIBRARY_PATH}."
        if not absent_library(build):
            return Fix(f"Install {way}")
        fix = other_build(stack, build)
        return Fix(f"{fix.summary} Or install {way}", fix.actions)
    needs_cudnn = any(stem_of(library.soname) == "cudnn" for library in absent)
    # onnxruntime's extras install the wheels, but its libraries do not look for them.
    if build.library_extras and build.framework != "onnxruntime":
        extras = f"{build.distribution}[{','.join(build.library_extras)}]"
        capped = [_cudnn_cap(stack, build)] if needs_cudnn else []
        wanted = (f"{extras}=={build.version}", *filter(None, capped))
        summary = f"Install {extras}, which brings NVIDIA's wheels"
        if not (installed and _overlooks_wheels(build)):
            return Fix(f"{summary}.", (Install(wanted),))
        path = stack.library_path(first=(_folder(installed.location, build, e) for e in absent))
        return Fix(f"{summary}, and put them on {LIBRARY_PATH}.", (Install(wanted), path))
    wheels = (_requirement(stack, build, each) for each in absent if not each.out_of_reach)
    steps: list[Action] = [Install(tuple(dict.fromkeys(wheels)))]
    if build.finds_wheels or not installed:
        return Fix("Install NVIDIA's wheels.", tuple(steps))
    folders = [_folder(installed.location, build, library) for library in absent]
    steps.append(stack.library_path(first=folders))
    return Fix(f"Install NVIDIA's wheels, and put them on {LIBRARY_PATH}.", tuple(steps))


def restore(stack: GpuStack, build: GpuBuild, library: CudaLibrary) -> Fix:
    """Replace a copy that wins and does not fit."""
    winner = library.candidates[0]
    folder = winner.entry or dirname(winner.path)
    wheel, owner = wheel_of(library, build), stack.packages.get(winner.owner or "")
    if stack.comes_by_variable(winner):
        steps: list[Action] = [stack.library_path(without=[folder])]
        if len(library.candidates) == 1 and wheel:
            steps.append(Install((_requirement(stack, build, library),)))
        return Fix(f"Take {folder} out of {LIBRARY_PATH}.", tuple(steps))
    if gpu.takes_jetpack_libraries(stack.target.capabilities, build.cuda):
        return _from_jetpack(stack, build)
    if winner.owner and not owner:
        specs = _conda_specs(build, [library], gpu.cudnn_end(stack.target.capabilities))
        return Fix("Install the right version with conda.", (Install(specs, conda=True),))
    if not wheel or not (owner or build.finds_wheels):
        return Fix(f"Install the right {title_of(library)} in place of the one in {folder}.")
    requirement = _requirement(stack, build, library)
    if owner and owner.name != wheel:  # the one for another CUDA, over the same files
        swap = (Uninstall((owner.name,)), Install((requirement,), reinstall=True))
        return Fix(f"Replace {owner.name} with {wheel}.", swap)
    if owner and library.lacks and not re.search(r"==[\d.]+$", requirement):
        requirement += f",>{owner.version}"
    return Fix(f"Install the {wheel} that {build.distribution} needs.", (Install((requirement,)),))


def _overlooks_wheels(build: GpuBuild) -> bool:
    """As TensorFlow 2.16 and 2.21 do, with wheels that their own extra brings."""
    version = parse_version(public_version(build.version))
    rows = rows_for(build.framework, version) if build.framework and version else ()
    return any(row.library_path for row in rows)


def _from_jetpack(stack: GpuStack, build: GpuBuild) -> Fix:
    if stack.target.cuda[:1] != build.cuda[:1]:
        return other_build(stack, build)
    return Fix(f"Use JetPack's libraries: NVIDIA's wheels are for Arm servers. {page('jetpack')}")


def _requirement(stack: GpuStack, build: GpuBuild, library: CudaLibrary) -> str:
    """What the build itself asks for, extras included, or else the major that it loads."""
    wheel, known = wheel_of(library, build) or "", component(library.soname)
    installed = stack.packages.get(build.distribution)
    asked = (_REQUIREMENT.match(line) for line in (installed.requires if installed else ()))
    stated = [each[2].replace(" ", "") for each in asked if each and canonical(each[1]) == wheel]
    limits = stated[:1]
    if not limits and known and known.numbered_alike:
        limits = [f"=={major}.*" for major in file_numbers(library.soname)[:1]]
    if known and known.stem == "cudnn" and (cap := _cudnn_cap(stack, build)):
        limits.append(cap.removeprefix(wheel))
    return wheel + ",".join(limits)


def _cudnn_cap(stack: GpuStack, build: GpuBuild) -> str | None:
    end = gpu.cudnn_end(stack.target.capabilities)
    is_capped = end and build.cudnn[:1] == end[:1]
    return f"nvidia-cudnn-cu{build.cuda[0]}<{dotted(end)}" if is_capped else None


def _conda_specs(
    build: GpuBuild, libraries: list[CudaLibrary], cudnn_end: Numbers = ()
) -> tuple[str, ...]:
    """Before CUDA 12 the whole toolkit is one package."""
    is_split, specs = build.cuda >= (12,), []
    for known in filter(None, (component(library.soname) for library in libraries)):
        if known.stem == "cudnn" and build.cudnn:
            end = min(filter(None, [(build.cudnn[0] + 1, 0), cudnn_end]))
            specs.append(f"cudnn>={dotted(build.cudnn)},<{dotted(end)}")
        elif known.in_toolkit and not is_split:
            specs.append(f"cudatoolkit={dotted(build.cuda)}" if build.cuda else "cudatoolkit")
        else:
            specs.append(known.conda)
    if is_split:
        specs.append(f"cuda-version={build.cuda[0]}")
    return tuple(dict.fromkeys(specs))


def _folder(site: str, build: GpuBuild, library: CudaLibrary) -> str:
    known = component(library.soname)
    if library.out_of_reach or not known:
        return dirname(library.out_of_reach[0].path)
    shared = known.in_toolkit and build.cuda >= (13,)
    return f"{site}/nvidia/{f'cu{build.cuda[0]}' if shared else known.wheel.replace('-', '_')}/lib"
