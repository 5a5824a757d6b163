"""Who asked for a name that is not there, and whose module or class lacks it."""

import builtins
import re

from envdoctor.base.files import read_text
from envdoctor.explain.installed_code import Definition, class_around, is_assigned
from envdoctor.explain.scene import Place, Scene, distinct, has_word
from envdoctor.knowledge.version_limits import last_with
from envdoctor.model.actions import Realign
from envdoctor.model.explain import Cause, Confidence
from envdoctor.model.finding import Evidence
from envdoctor.model.packages import Distribution
from envdoctor.rules.tracebacks import missing_in, missing_module

ON_AN_OBJECT = re.compile(
    r"(?:'([\w.]+)' object|type object '([\w.]+)'|(\w+) instance) has no attribute '(\w+)'"
)
_ABSTRACT = re.compile(r"abstract class '?(\w+)'? with.{1,40}?abstract methods? '?(\w+)")
_LOOKUPS = ("__getattr__", "__getattribute__", "_getattr", "import_module")
# Programs mix these up, and their columns and fields are attributes too.
_DATA = ("ndarray", "Tensor", "EagerTensor", "DataFrame", "Series", "Namespace")
_MOST_HEIRS, _LONG_NAME = 3, 7


def in_a_module(scene: Scene) -> Cause | None:
    missing = missing_in(scene.message)
    if not (missing and missing.module and missing.dotted) or "partially init" in scene.message:
        return None
    provider, asker = scene.packages.owner_of_module(missing.module), _asker(scene)
    if missing.module.partition(".")[0] in scene.case.interpreter.stdlib_modules and missing.name:
        return _in_python(scene, asker, missing.dotted) if asker and not provider else None
    if (
        not provider
        or provider.editable
        or (not missing.name and missing.module in provider.modules)
    ):
        return None
    name = missing.name or missing.module.rpartition(".")[2]
    if asker and asker.owner is provider:
        # A name that it looks up for its caller; otherwise its own files do not fit each other.
        askers = (p for p in scene.places if p.owner is not provider and has_word(p.source, name))
        asker = None if has_word(asker.step.code, name) else next(askers, None)
        if not asker:
            return None
    if asker and not asker.owner and (typo := misspelt(scene, provider, name)):
        return typo
    user = asker.owner if asker else _unseen_asker(scene, provider, missing.module, name)
    who = asker.who if asker else user or "The code"
    summary = f"{who} uses {missing.dotted}, which {provider} does not have."
    return scene.mismatch(user, provider, summary, "likely", asker.evidence if asker else ())


def dropped_module(scene: Scene) -> Cause | None:
    """The package that used to bring a top-level module is installed, and has it no longer."""
    module = missing_module(scene.message)
    known = last_with(module)
    provider = scene.packages.get(known.project) if known else None
    if not (module and provider and scene.places) or scene.packages.owner_of_module(module):
        return None
    asker = scene.places[0]
    summary = f"{asker.who} imports {module}, which {provider} does not have."
    return scene.mismatch(asker.owner, provider, summary, "likely", asker.evidence)


def _asker(scene: Scene) -> Place | None:
    return next((place for place in scene.places if place.step.function not in _LOOKUPS), None)


def _in_python(scene: Scene, asker: Place, dotted: str) -> Cause | None:
    if not asker.owner:
        return None
    python = f"Python {scene.case.interpreter.short_version}"
    return Cause(
        "python-version",
        ("python", asker.owner.name),
        "likely",
        f"{asker.owner} uses {dotted}, which {python} does not have.",
        f"Move to a release of {asker.owner.name} that fits {python}.",
        evidence=(scene.error.quote, *asker.evidence),
        actions=(Realign(asker.owner.name, "python"),),
    )


def _unseen_asker(
    scene: Scene, provider: Distribution, module: str, name: str
) -> Distribution | None:
    """For a tool that prints no traceback: the one package whose source asks for this."""
    module = re.escape(module)
    pattern = rf"from {module} import (?:\([^)]*?|.*?)\b{name}\b|{module}\.{name}\b"
    asking = scene.code.sole_user(provider, name, pattern)
    return asking.owner if asking else None


def on_an_object(scene: Scene) -> Cause | None:
    found, asker = ON_AN_OBJECT.search(scene.message), _asker(scene)
    if not (found and asker):
        return None
    dotted, name = found[1] or found[2] or found[3], found[4]
    kind = dotted.rpartition(".")[2]
    if kind == "super":
        return _on_a_parent(scene, asker, name)
    if hasattr(builtins, kind) or kind in ("NoneType", "function", "module", "generator", "method"):
        return None
    if re.search(rf"\bclass {kind}\b", scene.program):
        return _of_the_users_class(scene, asker, kind, name)
    definitions = find_class(scene, kind) if kind == dotted else []
    if any(is_assigned(definition, kind, name) for definition in definitions):
        return None  # the class has it, and this object was not given it yet
    provider = definitions[0].owner if definitions else scene.packages.owner_of_module(dotted)
    provider = provider or _maker_of(scene, asker, kind)
    if provider and provider is asker.owner:
        parents = (scene.code.parent(definition, kind) for definition in definitions)
        if not (parent := next(filter(None, parents), None)):
            return None
        summary = f"{provider} expects its {kind} to inherit {name}, which {parent} does not have."
        return scene.mismatch(provider, parent, summary, "likely", asker.evidence)
    if not provider:
        return None
    if not asker.owner and (typo := misspelt(scene, provider, name)):
        return typo
    if _is_another_kind_of_object(scene, asker, provider, kind, name):
        summary = f"This {kind} has no {name}: it may not be the object that was meant."
        return _of_the_program(scene, summary)
    summary = f"{asker.who} uses {kind}.{name}, which {provider} does not have."
    evidence = [*asker.evidence, *defined(definitions, f"class {kind}")]
    confidence: Confidence = "likely" if asker.owner else "possible"
    return scene.mismatch(asker.owner, provider, summary, confidence, evidence)


def _maker_of(scene: Scene, asker: Place, kind: str) -> Distribution | None:
    """A class that is made as its package runs has no definition, and is named after one."""
    others = [each for each in scene.nearby() if each is not asker.owner]
    first_word = re.sub(r"(?<=[a-z])[A-Z].*", "", kind)
    return next((d.owner for d in scene.code.definitions(others, "class", first_word)), None)


def _is_another_kind_of_object(
    scene: Scene, asker: Place, provider: Distribution, kind: str, name: str
) -> bool:
    """Whether the program seems to have put this object where another belongs."""
    if asker.owner:
        knows_it = any(has_word(asker.source, m.partition(".")[0]) for m in provider.modules)
        is_heir = asker.owner.name in scene.packages.may_use(provider) and kind not in _DATA
        has_its_own = bool(scene.code.definitions([asker.owner], "def", name))
        return not is_heir and has_its_own and (kind in _DATA or not knows_it)
    if kind not in _DATA:
        return False
    is_called = f".{name}(" in asker.step.code or not asker.step.code
    others = [each for each in scene.nearby() if each is not provider]
    return not is_called or bool(scene.code.definitions(others, "def", name))


def _of_the_users_class(scene: Scene, asker: Place, kind: str, name: str) -> Cause | None:
    """A private name that a package wants of a subclass is one that its author could not know."""
    if not (asker.owner and name.startswith("_")):
        return _of_the_program(scene, f"Your class {kind} has no {name}.")
    summary = f"{asker.owner} expects {name} of your {kind}, which may be for another release."
    return scene.mismatch(None, asker.owner, summary, "possible", asker.evidence)


def _of_the_program(scene: Scene, summary: str) -> Cause:
    advice = "Start from the last line of your own code in the traceback."
    return Cause("user-code", (), "possible", summary, advice, evidence=(scene.error.quote,))


def _on_a_parent(scene: Scene, asker: Place, name: str) -> Cause | None:
    """`super().name` fails: for a class of another package, or in a mixin that such a one uses."""
    owner, kind = asker.owner, class_around(asker.step.file, asker.step.line)
    if not (owner and kind):
        return None
    if parent := scene.parent_at(asker):
        summary = f"{owner} expects its {kind} to inherit {name}, which {parent} does not have."
        return scene.mismatch(owner, parent, summary, "likely", asker.evidence)
    users = [d for d in scene.packages.active if owner.name in scene.packages.may_use(d)]
    in_use = [d for d in users if d in (*scene.owners, *scene.imported_by_program)] or users
    heirs = [d for d in in_use if scene.code.mentions(d, kind) and not scene.code.mentions(d, name)]
    if not heirs or len(heirs) > _MOST_HEIRS:
        return None
    who = " or ".join(map(str, heirs))
    summary = f"{who} builds on {kind} of {owner}, and predates the {name} that it now needs."
    confidence: Confidence = "possible" if heirs[1:] else "likely"
    cause = scene.mismatch(heirs[0], owner, summary, confidence, asker.evidence)
    return cause.also_about(heir.name for heir in heirs)


def abstract_method(scene: Scene) -> Cause | None:
    if not (found := _ABSTRACT.search(scene.message)):
        return None
    kind, name = found.groups()
    if re.search(rf"\bclass {kind}\b", scene.program):
        return None
    definitions = find_class(scene, kind)
    parent = scene.code.parent(definitions[0], kind) if definitions else None
    if not parent:
        return None
    user = definitions[0].owner
    summary = f"{kind} of {user} lacks {name}, which {parent} requires of its subclasses."
    return scene.mismatch(user, parent, summary, "likely", defined(definitions, f"class {kind}"))


def find_class(scene: Scene, name: str) -> list[Definition]:
    """The failing package's own, unless that stands in for one of a package that it imports."""
    code = scene.code
    own = code.definitions(distinct([scene.raiser]), "class", name)
    if any(code.parent(definition, name) for definition in own):
        return own
    others = (
        scene.imported_by(scene.places[0]) if own else [*scene.nearby(), *scene.packages.active]
    )
    return (
        code.definitions((d for d in distinct(others) if d is not scene.raiser), "class", name)
        or own
    )


def defined(definitions: list[Definition], what: str) -> list[Evidence]:
    """Only where it is plain which is meant."""
    return [Evidence(what, f"{d.file}:{d.line}") for d in definitions if len(definitions) == 1]


def misspelt(scene: Scene, provider: Distribution, name: str) -> Cause | None:
    """A name that the package never mentions, one slip of the hand from one that it defines."""
    if len(name) < 4 or scene.code.mentions(provider, name):
        return None
    slips = [name[:n] + name[n + 1] + name[n] + name[n + 2 :] for n in range(len(name) - 1)]
    # Short names differ by one letter on purpose, and a release may change the end of a word.
    for n in range(1, len(name) - 1) if len(name) >= _LONG_NAME else ():
        if name[n - 1 : n + 2].isalpha():
            slips += [f"{name[:n]}[a-z]{name[n:]}", f"{name[:n]}[a-z]?{name[n + 1 :]}"]
    pattern = rf"(?:def |class |self\.|[(,]\s*(?=\w+[=:]))({'|'.join(slips)})\b"
    if not (place := next(scene.code.search(provider, "", pattern), None)):
        return None
    return scene.misspelling(name, re.findall(pattern, read_text(place.file))[0])
