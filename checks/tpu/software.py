"""Whether the installed frameworks can drive a TPU: their builds, and the libtpu beside them."""

from collections.abc import Iterator

from envdoctor.base.text import listing
from envdoctor.base.versions import public_version
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.registry import check
from envdoctor.checks.engine.suspects import Kind, Layer, Suspect
from envdoctor.knowledge import table
from envdoctor.model.actions import Install, RunCommand, SetVariable, Uninstall
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.packages import Distribution
from envdoctor.model.requirements import optional_requirement, satisfies
from envdoctor.model.tpu import TpuFacts

NO_LIBTPU = Kind("tpu.no-libtpu", Layer.GPU_BUILD, "The TPU's runtime, libtpu, is not installed.")
LIBTPU_VERSION = Kind(
    "tpu.libtpu-version", Layer.GPU_BUILD, "libtpu is not the release that a framework asks for."
)
LIBRARY_PATH = Kind("tpu.library-path", Layer.SETTINGS, "TPU_LIBRARY_PATH names no file.")
CPU_BUILD = Kind(
    "tpu.unsupported-build", Layer.GPU_BUILD, "A framework on a TPU machine has no TPU support."
)

_MISMATCH = r"PJRT API version|Unexpected PJRT_\w+ size|libtpu.{0,80}(too old|undefined symbol)"


@check
def tpu_software(case: Case) -> Iterator[Suspect]:
    facts = case.snapshot.tpu
    if not facts:
        return
    frameworks, runtimes = _installed(case, "load_libtpu"), _installed(case, "runtimes")
    chosen = facts.variables.get("TPU_LIBRARY_PATH")
    if chosen and chosen not in facts.libraries:
        yield LIBRARY_PATH.suspect(
            ["TPU_LIBRARY_PATH", "libtpu"],
            f"TPU_LIBRARY_PATH is {chosen}, and there is no such file",
            fix=Fix("Unset it, to use the libtpu package.", (SetVariable("TPU_LIBRARY_PATH"),)),
            severity=Severity.ERROR if facts.is_local else Severity.WARNING,
            explains=case.failures_saying("Failed to open .*libtpu"),
        )
    elif runtimes and not chosen:
        yield from _versions(case, frameworks, runtimes[0])
    if not facts.is_local:
        return
    if frameworks and not (runtimes or facts.libraries):
        yield NO_LIBTPU.suspect(
            [frameworks[0].name, "libtpu"],
            f"{frameworks[0]} cannot use this machine's TPU: libtpu is not installed",
            fix=_with_runtime(frameworks[0]),
            severity=Severity.ERROR,
        )
    yield from _builds(case, facts, frameworks)


def _installed(case: Case, role: str) -> list[Distribution]:
    names = table("tpu")["packages"][role]
    return [found for name in names if (found := case.packages.get(name))]


def _asks_for(framework: Distribution, runtime: str) -> str | None:
    """The specifier in its own metadata; None where it does not name that runtime."""
    wanted = optional_requirement(framework, runtime)
    return str(wanted.specifier) if wanted else None


def _with_runtime(framework: Distribution) -> Fix:
    summary = f"Install the libtpu that {framework} asks for. It comes under Google Cloud's terms."
    if (specifier := _asks_for(framework, "libtpu")) is not None:
        return Fix(summary, (Install((f"libtpu{specifier}",)),))
    if framework.name in ("tensorflow-tpu", "torch-tpu"):  # where libtpu is a plain requirement
        return Fix(summary, (Install((framework.pin,)),))
    summary = f"Take a release of {framework.name} whose libtpu is published, in a new environment."
    return Fix(summary, (_made_for_the_tpu(framework.name),))


def _made_for_the_tpu(name: str) -> RunCommand:
    framework = name.partition("-")[0].removesuffix("lib")  # torch-xla, jaxlib
    return RunCommand(("envdoctor", "setup", framework, "--tpu", "--run"))


def _versions(
    case: Case, frameworks: list[Distribution], runtime: Distribution
) -> Iterator[Suspect]:
    asked = {framework: _asks_for(framework, runtime.name) for framework in frameworks}
    unfit = [d for d, wanted in asked.items() if wanted and not satisfies(runtime.version, wanted)]
    satisfied = [d for d, wanted in asked.items() if wanted and d not in unfit]
    for framework in unfit:
        fix, requirement = _with_runtime(framework), f"{runtime.name}{asked[framework]}"
        if satisfied:
            fix = Fix(f"{satisfied[0]} needs this one: give each framework its own environment.")
        yield LIBTPU_VERSION.suspect(
            [runtime.name, framework.name],
            f"{framework} was released for {requirement}, and {runtime} is installed",
            [Evidence(f"it requires {requirement}", framework.metadata_path)],
            fix,
            severity=Severity.WARNING,  # neighbouring releases often work together
            explains=case.failures_saying(_MISMATCH),
        )


def _builds(case: Case, facts: TpuFacts, frameworks: list[Distribution]) -> Iterator[Suspect]:
    """Beside a framework that drives the TPU, another often only loads the data."""
    names = {framework.name for framework in frameworks}
    severity = Severity.INFO if frameworks else Severity.ERROR
    stock = _installed(case, "without_tpu")
    # The images that have a libtpu.so of their own also have a TPU build under the usual name.
    if stock and "tensorflow-tpu" not in names and not facts.libraries:
        replace = Uninstall(tuple(each.name for each in stock)), Install(("tensorflow-tpu",))
        yield CPU_BUILD.suspect(
            [stock[0].name, "tpu"],
            f"{stock[0]} is built without TPU support, so it will use the CPU",
            fix=Fix("Replace it with tensorflow-tpu.", () if frameworks else replace),
            severity=severity,
        )
    torch = case.packages.get("torch")
    backends = table("tpu")["torch_backends"]
    if torch and not names.intersection(backends):
        fix = _torch_backend(torch)
        yield CPU_BUILD.suspect(
            ["torch", *backends, "tpu"],
            f"{torch} reaches a TPU only through {' or '.join(backends)}, and has neither",
            fix=Fix(fix.summary) if frameworks else fix,
            severity=severity,
        )


def _torch_backend(torch: Distribution) -> Fix:
    """Each is released for only some releases of PyTorch, and long after them."""
    backends, version = table("tpu")["torch_backends"], public_version(torch.version)
    for name, releases in backends.items():
        for release, wanted in reversed(releases.items()):
            if satisfies(version, wanted):
                extra = "[tpu]" if name == "torch-xla" else ""
                add = Install((f"{name}{extra}=={release}",))
                return Fix(f"Install {name} {release}, which is made for it.", (add,))
    newest = [(name, *list(releases.items())[-1]) for name, releases in backends.items()]
    known = listing(f"{name} {release} for torch{wanted}" for name, release, wanted in newest)
    return Fix(
        f"None is known for torch {version}; the newest are {known}. Take such a PyTorch, or make"
        " another environment.",
        (_made_for_the_tpu("torch"),),
    )
