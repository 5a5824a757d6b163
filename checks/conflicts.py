"""Packages that do not fit each other, whether or not their metadata says so."""

import re
from collections.abc import Iterator

from envdoctor.base.text import listing
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.cures import found_through, realign
from envdoctor.checks.engine.failure import Failure
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer
from envdoctor.knowledge import table
from envdoctor.knowledge.modules import known_distribution, provides
from envdoctor.knowledge.version_limits import bounds_in, last_with
from envdoctor.model.actions import Install
from envdoctor.model.experiments import ImportThoroughly, ReadImports
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.requirements import Dependency, optional_requirement, satisfies, spec_name

MISSING = Kind(
    "conflict.missing",
    Layer.MISSING,
    "A declared requirement is not installed. It is a warning until an import fails for it.",
)
VERSION = Kind(
    "conflict.version",
    Layer.DECLARED,
    "An installed version is outside a declared range. It is a warning while nothing breaks.",
)
DROPPED = Kind(
    "conflict.dropped-name",
    Layer.TRACED,
    "A package uses a name or module that the installed version of another does not have.",
)
UNDECLARED = Kind(
    "conflict.undeclared",
    Layer.TRACED,
    "A package imports a module that is not installed, and that it does not require.",
)
INCOMPATIBLE = Kind(
    "conflict.incompatible",
    Layer.TRACED,
    "A package fails as it calls into another that works alone, or refuses the other's version.",
)

_INTERFACE_ERRORS = (
    "TypeError",
    "AttributeError",
    "ImportError",
    "ModuleNotFoundError",
    "NotImplementedError",
)
_ABOUT_VERSIONS = re.compile(r"(?i)version|incompatible|requires|upgrade|[<>=]= ?\d")
_CLASS_THAT_LACKS = re.compile(r"'(?!NoneType)([A-Z]\w+)' object has no attribute")


@check
def missing_requirements(case: Case) -> Iterator[Outcome]:
    packages = case.packages
    for name in dict.fromkeys(need.name for need in packages.dependencies):
        if packages.get(name) or name in case.interpreter.stdlib_modules:
            continue
        needs = packages.users_of(name)
        users = list({need.user.name: need.user for need in needs}.values())
        for user in users[:3]:
            yield (
                ReadImports(user.metadata_path)
                if case.snapshot.quick
                else ImportThoroughly(user.metadata_path)
            )
        importers = [u for u in users if any(provides(name, m) for m in case.imports_unguarded(u))]
        modules = [module for each in packages.active for module in each.modules]
        modules += [c.module for c in case.snapshot.copies if c.kind != "namespace"]
        present = any(provides(name, module) for module in modules)  # a stand-in has it
        severity = Severity.ERROR if importers and not present else Severity.WARNING
        if severity is Severity.WARNING and all(user.is_repackaged for user in users):
            severity = Severity.INFO
        near = case.failures_in(*(user.name for user in users))
        yield MISSING.suspect(
            [name, *(user.name for user in users[:3])],
            f"{name} is not installed, and {listing(map(str, users), 3)}"
            f" {'requires' if len(users) == 1 else 'require'} it",
            _declarations(needs),
            Fix(f"Install {name}.", (Install((packages.requirement_for(name),)),)),
            severity=severity,
            explains=[
                failure
                for failure in case.failures
                if _misses(failure, name, failure in near)
                or case.absent_requirement(failure) == name
            ],
            may_explain=[f for f in near if f.missing_module and not f.provider],
            follows_from=[name],
            parts_prove=any(_installer_requires(case, user, name) for user in users),
        )


def _installer_requires(case: Case, user: Distribution, name: str) -> bool:
    """conda's and the system's packagers leave some requirements out on purpose."""
    if not user.is_repackaged:
        return True
    packages = (each for each in case.snapshot.conda_packages if each.name == user.conda_package)
    specs = (spec for package in packages for spec in package.depends)
    return any(provides(canonical(spec_name(spec)), name) for spec in specs)


def _misses(failure: Failure, project: str, near: bool) -> bool:
    if failure.missing_module:
        return provides(project, failure.missing_module)
    library = re.search(r"lib(\w+?)(?:_\w+)?\.so[.\d]*: cannot open", failure.text)
    if library:
        return library[1].lower() in [*project.split("-"), project.replace("-", "")]
    word = re.escape(project).replace(r"\-", "[-_.]")
    return near and bool(re.search(rf"(?i)(?<![\w/-]){word}(?![\w/-])", failure.messages))


@check
def missing_conda_requirements(case: Case) -> Iterator[Outcome]:
    installed = {package.name for package in case.snapshot.conda_packages}
    lost = [p for _, code in case.native for p in code.problems if p.kind == "missing-library"]
    for package in case.snapshot.conda_packages:
        for spec in package.depends:
            name = spec_name(spec)
            is_no_package = name.startswith("__")  # such as __glibc
            if is_no_package or name in installed or name == "pip" or case.packages.get(name):
                continue
            stem = re.sub(r"^lib|[-_]ng$|\d+$", "", name)
            libraries = [p.soname for p in lost if p.soname and stem in f"{p.soname} {p.dangling}"]
            yield MISSING.suspect(
                [name, *libraries[:1], package.name],
                f"the conda package {name} is not installed, and {package.name} needs it",
                [Evidence(f"{package.name} {package.version} depends on {spec}", "conda-meta")],
                Fix(f"Install {name}.", (Install((_conda_spec(case, name),), conda=True),)),
                severity=Severity.ERROR if libraries and case.snapshot.quick else Severity.WARNING,
                explains=[
                    f for f in case.failures if any(f"{n}: cannot" in f.text for n in libraries)
                ],
                follows_from=[name],
            )
            installed.add(name)


def _conda_spec(case: Case, name: str) -> str:
    """What all that depend on it allow: asked for less, the solver may take a newer one."""
    specs = (spec for package in case.snapshot.conda_packages for spec in package.depends)
    limits = [limit for spec in specs if spec_name(spec) == name and (limit := spec.split()[1:])]
    versions = dict.fromkeys(f"({v})" if "|" in v else v for v, *_ in limits if v != "*")
    builds = [limit[1] for limit in limits if limit[1:]]
    return " ".join([name, ",".join(versions) or "*", *builds[:1]]).removesuffix(" *")


@check
def declared_versions(case: Case) -> Iterator[Outcome]:
    packages = case.packages
    for provider in packages.active:
        if not (broken := packages.violations(provider.name)):
            continue
        users = {need.user.name for need in broken}
        for need in broken[:3]:
            yield ImportThoroughly(need.user.metadata_path)
        involved = [f for f in case.failures if users & {d.name for d in (f.target, *f.owners)}]
        seen = [
            f
            for f in involved
            if provider.name in f.involved and (f.vital or f.provider is provider)
        ]
        # The wrong version may have brought a wrong version of its own dependency.
        brought = {need.name for need in packages.needs_of(provider.name)} - {"numpy"}
        seen += [
            f
            for f in involved
            if f.vital
            and f.provider
            and f.provider.name in brought
            and f.user.name in users
            and f.provider.name not in packages.may_use(f.user)
        ]
        broken.sort(key=lambda need: not any(need.user.name in f.involved for f in seen))
        first, named = broken[0], [need.user.name for need in broken[:3]]
        # A companion pinned to one release of a framework is what should move, not the framework.
        is_companion = (
            first.specifier.startswith("==") and provider.name in table("modules")["frameworks"]
        )
        yield VERSION.suspect(
            [provider.name, *named, found_through(case, provider)],
            f"{first.user} requires {first}, and {provider.version} is installed",
            _declarations(broken) + _failing_calls(case, users, provider),
            realign(case, first.user, provider.name, keep_provider=is_companion),
            severity=Severity.WARNING,
            explains=seen,
            may_explain=[f for f in involved if f.vital and not f.missing_module],
            follows_from=[provider.name],
            parts_prove=any(failure.root.type in _INTERFACE_ERRORS for failure in seen),
        )


def _failing_calls(case: Case, users: set[str], provider: Distribution) -> list[Evidence]:
    references = case.snapshot.references
    return [r.evidence for r in references if r.provider == provider.name and r.user in users][:2]


def _declarations(needs: list[Dependency]) -> list[Evidence]:
    evidence = []
    for need in needs[:3]:
        text = f"{need.user} requires {need}"
        if need.extra:
            text += f" for its extra [{need.extra}], which {need.asked_by} asks for"
        evidence.append(Evidence(text, need.user.metadata_path))
    return evidence


@check
def dropped_names(case: Case) -> Iterator[Outcome]:
    for failure in case.failures:
        wanted = failure.missing_module or (
            failure.missing_name and f"{failure.wanted_from}.{failure.missing_name}"
        )
        known = last_with(wanted)
        provider = failure.provider or (known and case.packages.get(known.project))
        user = failure.user
        if not (wanted and provider) or user is provider or not (failure.wanted_from or known):
            continue
        bound = known.specifier if known and known.project == provider.name else None
        fit = known_fit(user, provider, bound)
        if kind := _CLASS_THAT_LACKS.match(failure.root.message):
            wanted = f"{kind[1]}.{failure.missing_name}"
        yield DROPPED.suspect(
            [provider.name, user.name, found_through(case, provider), found_through(case, user)],
            f"{user} uses {wanted}, which {provider} does not have",
            _last_line_of(case, failure, user),
            realign(case, user, provider.name, fit),
            explains=[failure],
            parts_prove=failure.is_prominent and provider.name in case.packages.builds_on(user),
        )


def known_fit(user: Distribution, provider: Distribution, bound: str | None) -> str | None:
    optional = optional_requirement(user, provider.name)
    for specifier in (bound, str(optional.specifier) if optional else None):
        if specifier and not satisfies(provider.version, specifier):
            return provider.name + specifier
    return None


def _last_line_of(case: Case, failure: Failure, user: Distribution) -> list[Evidence]:
    frames = [
        f for f in failure.root.frames if f.code and case.packages.owner_of_file(f.file) is user
    ]
    return [Evidence(frame.code, f"{frame.file}:{frame.line}") for frame in frames[-1:]]


@check
def undeclared_imports(case: Case) -> Iterator[Outcome]:
    for failure in case.failures:
        module, user = failure.missing_module, failure.raiser
        if not module or failure.provider:
            continue
        named = (name for name in case.packages.may_use(user) if provides(name, module))
        project = min(named, default=known_distribution(module))
        dropped = last_with(module)
        fix = Fix(
            f"Install the package that provides {module}; {user.name}'s documentation names it."
        )
        if project:
            bound = dropped.specifier if dropped else ""
            fix = Fix(f"Install {project}.", (Install((project + bound,)),))
        # A plugin that came as a dependency, for a host that is not here and that nothing misses.
        targets = [each.target for each in (failure, *failure.consequences)]
        # What every environment once had, such as pkg_resources, is no host.
        dormant = not dropped and all(case.packages.users_of(target.name) for target in targets)
        yield UNDECLARED.suspect(
            [project or module.partition(".")[0], user.name],
            f"{user} imports {module}, which is not installed",
            _last_line_of(case, failure, user),
            fix,
            explains=[failure] if project and not dormant else [],
            may_explain=[failure],
            severity_if_proved=Severity.INFO if dormant else Severity.ERROR,
        )


@check
def incompatible_pairs(case: Case) -> Iterator[Outcome]:
    for failure in case.failures:
        about_versions = _ABOUT_VERSIONS.search(f"{failure.root.type} {failure.root.message[:400]}")
        user, other = failure.user, failure.provider
        if about_versions and failure.mentioned and other in (None, failure.raiser):
            user, other = failure.raiser, failure.mentioned[0]
        plausible = about_versions or failure.root.type in _INTERFACE_ERRORS
        if other and other is not user and plausible and failure.trial.outcome == "error":
            miscalls = failure.root.type == "TypeError" and "argument" in failure.root.message
            is_direct = other.name in case.packages.builds_on(user)
            bounds = (
                b.specifier for b in bounds_in(failure.root.message) if b.project == other.name
            )
            yield INCOMPATIBLE.suspect(
                [other.name, user.name, found_through(case, other)],
                f"{user} does not work with {other}",
                _last_line_of(case, failure, user),
                realign(case, user, other.name, known_fit(user, other, next(bounds, None))),
                explains=[failure],
                parts_prove=miscalls and failure.is_prominent and is_direct,
            )
