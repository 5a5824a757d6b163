"""BLAS, LAPACK and OpenMP: which are loaded, and whether they are whole, right and fast."""

from collections.abc import Iterator

from envdoctor.base.text import count, listing
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.cures import reinstall, without_folders
from envdoctor.checks.engine.links import failures_of
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer
from envdoctor.model.actions import Install, SetVariable
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.native import BLAS_SYMBOL, NUMERICAL_LIBRARY, Library, NativeCode
from envdoctor.model.packages import Distribution
from envdoctor.model.paths import basename

IN_USE = Kind(
    "blas.in-use",
    Layer.ADVICE,
    "Which BLAS NumPy, SciPy, PyTorch and Theano load, from where and why. Never a fault.",
)
MISSING_ROUTINES = Kind(
    "blas.missing-routines",
    Layer.BLAS,
    "The BLAS or LAPACK that is loaded lacks routines, or has them for another integer width.",
)
PRELOADED = Kind(
    "blas.preloaded", Layer.SETTINGS, "A library in `LD_PRELOAD` takes a package's BLAS calls."
)
WRONG_RESULT = Kind("blas.wrong-result", Layer.BLAS, "A matrix product or a solver is wrong.")
REFERENCE = Kind(
    "blas.reference", Layer.ADVICE, "The untuned reference BLAS is in use: right, and very slow."
)
THREADS = Kind(
    "blas.too-many-threads",
    Layer.ADVICE,
    "More threads are started than the cgroup or the affinity mask gives cores for.",
)
OPENMP = Kind(
    "blas.openmp-clash", Layer.BLAS, "OpenMP runtimes that cannot share a process are installed."
)

_NUMERICAL_PROJECTS = ("numpy", "scipy", "torch")
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_OPENMP_ABORT = r"OMP: Error #15|MKL_THREADING_LAYER=\w+ is incompatible"


def blas_name(case: Case) -> str | None:
    """NumPy's, in a few words."""
    libraries = blas_libraries(case.code_of(case.packages.get("numpy")))
    if not libraries:
        return None
    use, vendor = case.first_use("numpy"), libraries[0].vendor or ""
    measured = use.facts.get("blas", "") if use else ""
    return measured if measured.startswith(vendor) else vendor


@check
def in_use(case: Case) -> Iterator[Outcome]:
    found: dict[str, Evidence] = {}
    for distribution, code in _numerical(case):
        name, use = distribution.name, case.first_use(distribution.name)
        if library := next(iter(blas_libraries(code)), None):
            text = f"{name} loads {library.vendor}, {library.real_path}, by {library.via}"
            found[name] = Evidence(text, library.path)
        elif use and (blas := use.facts.get("blas")):
            found[name] = Evidence(f"{name} has {blas} built in", "its build settings")
    evidence = list(found.values())
    for setup in case.snapshot.theano:
        flags = next((each for each in setup.settings if each.name == "blas.ldflags"), None)
        how = f"links to `{flags.value}`" if flags and flags.value else "takes NumPy's BLAS"
        evidence.append(Evidence(f"{setup.module} {how}", flags.source if flags else "its default"))
    if found:
        summary = f"BLAS: {blas_name(case) or evidence[0].text}"
        yield IN_USE.suspect(found, summary, evidence, severity=Severity.INFO)


@check
def missing_routines(case: Case) -> Iterator[Outcome]:
    for user, code in case.native:
        for problem in code.problems:
            routines = [name for name in problem.names if BLAS_SYMBOL.match(name)]
            libraries = [
                lib
                for lib in problem.candidates[:1] or problem.dependencies
                if NUMERICAL_LIBRARY.search(lib.soname)
            ]
            if problem.kind != "missing-symbol" or not routines or not libraries:
                continue
            wanted = "blas" if any("cblas_" in name for name in routines) else "lapack"
            library = min(libraries, key=lambda lib: wanted not in lib.soname)
            what, real = library.soname, basename(library.real_path)
            if real.split(".")[0] != library.soname.split(".")[0]:
                what += f", which is really {real},"
            width = ": they are the 64-bit-integer ones" if routines[0].endswith("64_") else ""
            fix = reinstall(case, user, binary_only=True)
            if pins := [p.pin for p in case.snapshot.conda_packages if p.name == library.owner]:
                fix = Fix(
                    f"Install conda's {library.owner} again.",
                    (Install(tuple(pins), reinstall=True, conda=True),),
                )
            is_sure = case.snapshot.quick and user.name in _NUMERICAL_PROJECTS
            yield MISSING_ROUTINES.suspect(
                [library.soname, library.owner, user.name],
                f"{user} loads {what} and that lacks {listing(routines, 2)}{width}",
                map(_resolution, libraries),
                fix,
                severity=Severity.ERROR if is_sure else None,
                explains=failures_of(case, problem),
                follows_from=[library.soname],
                parts_prove=True,
            )


@check
def preloaded(case: Case) -> Iterator[Outcome]:
    victims = [(user, code.interposed[0]) for user, code in case.native if code.interposed]
    if not victims:
        return
    library = victims[0][1]
    wide = "ilp64" in library.soname
    entries = case.snapshot.shell.variables.get("LD_PRELOAD", "").split(":")
    yield PRELOADED.suspect(
        ["LD_PRELOAD", library.soname],
        f"LD_PRELOAD sends the BLAS calls of {listing(str(user) for user, _ in victims)} to"
        f" {library.soname}" + (", which takes 64-bit integers where they pass 32" if wide else ""),
        [Evidence("it exports the routines that they call", library.path)],
        without_folders(case, "LD_PRELOAD", entries if wide else [library.path]),
        severity=Severity.ERROR if wide and case.snapshot.quick else Severity.WARNING,
        explains=[f for f in case.failures if case.cured_without(f) == ("LD_PRELOAD",)],
    )


@check
def wrong_results(case: Case) -> Iterator[Outcome]:
    for distribution, code in _numerical(case):
        failures = [
            f for f in case.failures if f.root.type == "WrongResult" and f.target is distribution
        ]
        library = next(iter(blas_libraries(code)), None)
        fix = reinstall(case, distribution, binary_only=True)
        if library and library.vendor == "OpenBLAS" and "avx2" in case.snapshot.host.cpu_flags:
            fix = Fix(
                f"Upgrade {distribution.name}. Until then, have OpenBLAS use older kernels.",
                (SetVariable("OPENBLAS_CORETYPE", "Haswell"),),
            )
        named = [library.soname, library.owner] if library else []
        yield WRONG_RESULT.suspect(
            [*named, distribution.name],
            f"the BLAS of {distribution} computes wrong results on this machine",
            [Evidence(f"it is {library.real_path}", library.path)] if library else [],
            fix,
            explains=failures,
        )


@check
def reference_blas(case: Case) -> Iterator[Outcome]:
    for distribution, code in _numerical(case):
        libraries = blas_libraries(code)
        if libraries and all(library.vendor == "reference BLAS" for library in libraries):
            library, fix = libraries[0], reinstall(case, distribution, binary_only=True)
            if distribution.conda_package:
                fix = Fix(
                    "Switch conda's BLAS to OpenBLAS.",
                    (Install(("libblas=*=*openblas",), conda=True),),
                )
            yield REFERENCE.suspect(
                [library.soname, library.owner, distribution.name],
                f"{distribution} uses the reference BLAS, which is many times slower than a tuned"
                " one",
                [_resolution(library)],
                fix,
                severity=Severity.WARNING,
            )
            return


@check
def threads(case: Case) -> Iterator[Outcome]:
    allowed, variables = case.snapshot.host.allowed_cpus, case.snapshot.shell.variables
    asked = {name: variables[name] for name in _THREAD_VARIABLES if name in variables}
    uses = filter(None, map(case.first_use, _NUMERICAL_PROJECTS))
    counts = asked | {use.module: use.facts.get("threads", "") for use in uses}
    over = {
        who: int(n)
        for who, n in counts.items()
        if n.isdecimal() and len(n) < 9 and int(n) > allowed
    }
    if over and any(_numerical(case)):
        names = [name for name in over if name in asked] or ["OMP_NUM_THREADS"]
        yield THREADS.suspect(
            [*names, "cpu"],
            f"{max(over.values())} threads will compete for the {count(allowed, 'core')} that this"
            " process may use",
            [
                Evidence(f"{who}: {n} threads", "the shell" if who in asked else "a short test")
                for who, n in over.items()
            ],
            Fix(
                "Match the threads to the cores.",
                tuple(SetVariable(name, str(allowed)) for name in names),
            ),
            severity=Severity.WARNING,
        )


@check
def openmp_runtimes(case: Case) -> Iterator[Outcome]:
    """GNU's runtime lives beside any other. Two of Intel's and LLVM's kind abort or deadlock."""
    runtimes = {
        library.real_path: (library, user)
        for user, code in case.native
        for library in code.blas
        if library.vendor in ("Intel OpenMP", "LLVM OpenMP")
    }
    aborts = case.failures_saying(_OPENMP_ABORT)
    clash = len({library.vendor for library, _ in runtimes.values()}) > 1
    users = [user.name for _, user in runtimes.values()]
    users += [failure.target.name for failure in aborts]
    if clash or aborts:
        yield OPENMP.suspect(
            [*(library.soname for library, _ in runtimes.values()), *users],
            f"{listing(dict.fromkeys(users))} bring OpenMP runtimes that cannot share a process",
            [
                Evidence(f"{user} loads {lib.vendor}", lib.real_path)
                for lib, user in runtimes.values()
            ],
            Fix(
                "Take these packages from one source, pip or conda. Until then, have MKL use"
                " GNU's runtime.",
                (SetVariable("MKL_THREADING_LAYER", "GNU"),),
            ),
            severity=Severity.WARNING if clash else None,
            explains=aborts,
        )


def _numerical(case: Case) -> Iterator[tuple[Distribution, NativeCode]]:
    for distribution in filter(None, map(case.packages.get, _NUMERICAL_PROJECTS)):
        if (code := case.code_of(distribution)).distribution:
            yield distribution, code


def _resolution(library: Library) -> Evidence:
    return Evidence(f"{library.soname} is {library.real_path}, by {library.via}", library.path)


def blas_libraries(code: NativeCode) -> list[Library]:
    return [lib for lib in code.blas if lib.vendor and "OpenMP" not in lib.vendor]
