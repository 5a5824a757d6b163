"""Who made a call that was refused or answered in another way, and whose function it was."""

import re
from difflib import get_close_matches

from envdoctor.explain.installed_code import Definition, imports, statement_at
from envdoctor.explain.missing_names import defined, find_class, misspelt
from envdoctor.explain.scene import Place, Scene, distinct, has_word
from envdoctor.model.explain import Cause, Confidence
from envdoctor.model.packages import Distribution

ARGUMENTS = re.compile(
    r"(?P<callee>[\w.<>]+)\(\) (?:got an unexpected keyword argument '(?P<keyword>\w+)'"
    r"|got multiple values|takes (?:no|exactly|at|from|\d)|(?P<lacks>missing \d))"
    r"|'(?P<invalid>\w+)' is an invalid keyword argument"
)
_OTHER_RESULT = re.compile(
    r"values to unpack|cannot unpack non-iterable (?!NoneType)|invalid index to scalar variable"
    r"|'(?:tuple|str|bytes)' object has no attribute"
)
_LITERAL = re.compile(r"(?<!\w)['\"`]([A-Za-z_][\w.:+-]{1,60})['\"`]")
_OPTIONS_ON_OFFER = re.compile(r"\{[^{}]*\}|\[[^][]*,[^][]*\]|\([^()]*',[^()]*\)|Did you mean.*")
_LISTS_OPTIONS = re.compile(
    r"(?i)among|one of(?! the above)|similar attributes"
    r"|(?:valid|supported|allowed) (?:value|option|keyword)s"
)
_ABOUT_AN_OPTION = re.compile(r"(?i)among|one of|option|valid|unknown|supported|recogni[sz]ed")
_CLASS = re.compile(r"\b[A-Z]+[a-z]+[A-Z]\w+|\b[A-Z]{2,}[a-z]{3}\w*")
_CALLED = re.compile(r"([A-Za-z_]\w*)\(")
_NOT_THE_CODE = re.compile(
    r"FileNotFound|FileExists|Directory|Permission|Connect|Timeout|HTTP|URLError|SSL|Memory|Unicode"
    r"|Decode|Parser|ZeroDivision|EOF|NotFitted|Auth|RateLimit|^OSError|^IOError|^NameError"
    r"|Operational|Programming|Integrity|Database|Template"
)


def wrong_arguments(scene: Scene) -> Cause | None:
    found = ARGUMENTS.search(scene.message)
    if not (found and scene.places):
        return None
    callee, keyword = found["callee"] or "", found["keyword"] or found["invalid"] or ""
    *outer, function = callee.split(".")
    kind = outer[-1] if outer and outer[-1] != "<locals>" else ""
    if _is_the_users(scene, kind, function):
        return _of_the_users_function(scene, callee, keyword)
    definitions = find_class(scene, kind) if kind else _find_function(scene, function)
    provider = definitions[0].owner if definitions else _called_package(scene)
    if not provider:
        return None
    asker = _passer(scene, provider, keyword)
    is_inner = scene.raiser is provider and not (
        asker and keyword and has_word(asker.source, keyword)
    )
    if is_inner and kind and definitions and (parent := scene.code.parent(definitions[0], kind)):
        summary = f"{callee}() of {provider} does not fit the class of {parent} that it extends."
        return scene.mismatch(provider, parent, summary, "likely", scene.places[0].evidence)
    if not asker:
        return None
    if not asker.owner and keyword and (typo := misspelt(scene, provider, keyword)):
        return typo
    if not asker.owner and found["lacks"]:
        # Far more often forgotten than newly required, if the call is the user's.
        return _from_a_hidden_frame(scene, provider, callee)
    what = f"the argument {keyword}, which" if keyword else "arguments that"
    summary = f"{asker.who} calls {callee or 'a function'} with {what} {provider} does not take."
    evidence = [*asker.evidence, *defined(definitions, callee)]
    confidence: Confidence = "likely" if asker.owner else "possible"
    return scene.mismatch(asker.owner, provider, summary, confidence, evidence)


def _from_a_hidden_frame(scene: Scene, provider: Distribution, callee: str) -> Cause | None:
    """Some packages, such as Typer, leave their own frames out of a traceback."""
    method = callee.rpartition(".")[2]
    if method.startswith("__") or has_word(f"{scene.program} {scene.places[0].step.code}", method):
        return None
    if not (call := scene.code.sole_user(provider, method, rf"\.{re.escape(method)}\(\)")):
        return None
    summary = f"{call.owner} calls {callee}() without an argument that {provider} requires."
    evidence = defined([call], f".{method}()")
    return scene.mismatch(call.owner, provider, summary, "possible", evidence)


def _is_the_users(scene: Scene, kind: str, function: str) -> bool:
    if function in ("__init__", "__new__") and not kind:
        called = _CALLED.findall(scene.places[0].step.code)
        return any(has_word(scene.program, f"class {name}") for name in called)
    return has_word(scene.program, f"class {kind}" if kind else f"def {function}")


def _called_package(scene: Scene) -> Distribution | None:
    place = scene.places[0]
    if place.owner and "super(" in place.step.code:
        return scene.parent_at(place)
    return next(iter(scene.used_by(place)), scene.raiser)


def _find_function(scene: Scene, name: str) -> list[Definition]:
    """Before Python 3.10, the message names no class, and only the failing line tells it."""
    place = scene.places[0]
    if "super(" in place.step.code:
        return []
    if name not in ("__init__", "__new__", "__call__"):
        among = [*scene.used_by(place), *scene.owners[:1], *scene.nearby()]
        return scene.code.definitions(among, "def", name) if name else []
    names = (imports(place.step.file).get(w, w) for w in _CALLED.findall(place.step.code))
    classes = (name.rpartition(".")[2] for name in names)
    found = (scene.code.definitions(scene.nearby(), "class", each) for each in classes)
    return next(filter(None, found), [])


def _passer(scene: Scene, provider: Distribution, keyword: str) -> Place | None:
    """Whose idea the argument was: those between may only have handed it on."""
    others = [place for place in scene.places if place.owner is not provider]
    spelt = [p for p in others if keyword and has_word(p.step.code, keyword)]
    known = [p for p in others if keyword and has_word(p.source, keyword)]
    is_handed_on = scene.raiser is not provider or "*" in scene.places[0].step.code
    return next(iter(spelt or known or (others if is_handed_on else [])), None)


def _of_the_users_function(scene: Scene, callee: str, keyword: str) -> Cause | None:
    """A method that overrides a package's must take what that package now passes."""
    place = scene.places[0]
    if not (place.owner and keyword and has_word(place.step.code, keyword)):
        return None
    summary = f"{place.owner} passes {keyword} to your {callee}(), which does not take it."
    return scene.mismatch(None, place.owner, summary, "likely", place.evidence)


def refused_option(scene: Scene) -> Cause | None:
    """The message quotes a value that one package holds and the other does not know."""
    provider = scene.raiser
    if not provider or _NOT_THE_CODE.search(scene.error.type):
        return None
    values = _LITERAL.findall(_OPTIONS_ON_OFFER.sub("", scene.message))
    lines = " ".join(place.step.code for place in scene.places if not place.owner)
    if own := [v for v in values if _quotes(scene.program, v) or f"{v}=" in lines]:
        return _option_of_the_users(scene, provider, own[-1])
    is_an_option = _ABOUT_AN_OPTION.search(scene.message)
    for value in values[::-1][:3]:
        for place in (p for p in scene.places if p.owner and p.owner is not provider):
            user, quoted = place.owner, f"['\"]{re.escape(value)}['\"]"
            is_elsewhere = user and is_an_option and any(scene.code.search(user, value, quoted))
            if _quotes(place.source, value) or is_elsewhere:
                summary = f"{user} gives {provider} {value!r}, which it does not accept."
                return scene.mismatch(user, provider, summary, "likely", place.evidence)
    return None


def _option_of_the_users(scene: Scene, provider: Distribution, value: str) -> Cause | None:
    """Only where the message lists what is on offer, so that a slip can be told."""
    is_out_of_range = re.search(rf"{re.escape(value)}\W (?:parameter|argument)", scene.message)
    if is_out_of_range or not _LISTS_OPTIONS.search(scene.message):
        return None
    offered = [word for word in re.findall(r"[\w.-]*\w", scene.message) if word not in value]
    for meant in get_close_matches(value, offered, 1, cutoff=0.8):
        return scene.misspelling(value, meant)
    summary = f"Your code gives {provider} the option {value!r}, which it does not have."
    return scene.mismatch(None, provider, summary, "possible")


def refused_object(scene: Scene) -> Cause | None:
    """A framework's message names a class of a package that extends it."""
    framework, packages = scene.raiser, scene.packages
    if not framework or _NOT_THE_CODE.search(scene.error.type):
        return None
    known = distinct([*scene.owners, *scene.imported_by_program])
    users = [d for d in packages.active if framework.name in packages.may_use(d)]
    for kind in list(dict.fromkeys(_CLASS.findall(scene.message[:300])))[:3]:
        among = [d for d in known if d in users] + [framework, *users]
        definitions = scene.code.definitions(distinct(among), "class", kind)
        if definitions and (user := definitions[0].owner) is not framework:
            summary = (
                f"{framework} refuses {kind} of {user}, which may be made for another release."
            )
            evidence = defined(definitions, f"class {kind}")
            return scene.mismatch(user, framework, summary, "possible", evidence)
    return None


def unknown_object(scene: Scene) -> Cause | None:
    """A package's message names a class of a dependency that the program never imported."""
    user, packages = scene.raiser, scene.packages
    if not user or _NOT_THE_CODE.search(scene.error.type):
        return None
    needed = distinct(packages.get(need.name) for need in packages.needs_of(user.name))
    unused = [each for each in needed if each not in scene.imported_by_program]
    for kind in list(dict.fromkeys(_CLASS.findall(scene.message[:300])))[:3]:
        definers = [d for d in (user, *unused) if scene.code.definitions([d], "class", kind)]
        # A class that the line itself spells out is what the package asks for, not what it got.
        if definers and user not in definers and kind not in _raising(scene):
            who = " or ".join(map(str, definers))
            summary = f"{user} does not know what to do with the {kind} that {who} gave it."
            cause = scene.mismatch(user, definers[0], summary, "possible", scene.places[0].evidence)
            return cause.also_about(each.name for each in definers)
    return None


def _raising(scene: Scene) -> str:
    step = scene.places[0].step
    return statement_at(step.file, step.line) or step.code


def _quotes(source: str, value: str) -> bool:
    return f"'{value}'" in source or f'"{value}"' in source


def other_result(scene: Scene) -> Cause | None:
    """The failing line takes apart what another package's function has just returned."""
    if not (_OTHER_RESULT.search(scene.message) and scene.places):
        return None
    place = scene.places[0]
    is_unpacked = "unpack" in scene.message
    calls = re.findall(
        r"^[\w, ()*]+= *([\w.]+)\(.*\)$"
        if is_unpacked
        else r"([\w.]+)\((?:[^()]|\([^()]*\))*\)[.[]",
        place.step.code[:400],
    )
    for call in calls[:1]:
        root, name = call.partition(".")[0], call.rpartition(".")[2]
        provider = scene.packages.owner_of_module(imports(place.step.file).get(root, ""))
        is_own = has_word(place.source + scene.program, f"def {name}")
        is_method = root != name and not any(hasattr(each, name) for each in (str, dict, list))
        if not provider and is_method and not is_own:
            found = scene.code.definitions(scene.imported_by(place), "def", name)
            provider = found[0].owner if found else None
        if provider and provider is not place.owner:
            summary = f"{place.who} expects another result of {name}() than {provider} returns."
            return scene.mismatch(place.owner, provider, summary, "possible", place.evidence)
    return None


def crossing(scene: Scene) -> Cause | None:
    """All that is known is where one package's code went into another's."""
    if not scene.raiser or _NOT_THE_CODE.search(scene.error.type):
        return None
    if any(_quotes(scene.program, value) for value in _LITERAL.findall(scene.message)):
        return None
    place, provider = scene.caller_of(scene.raiser), scene.raiser
    inner = scene.places[0]
    used = [] if inner.step.code.startswith(("raise", "assert")) else scene.used_by(inner)
    outer = place.owner.name if place and place.owner else None
    if used:  # compiled code has no frames
        place, provider = inner, used[0]
    if not (place and place.owner):
        return None
    summary = f"{place.owner} fails in a call to {provider}. Their releases may not fit each other."
    cause = scene.mismatch(place.owner, provider, summary, "possible", place.evidence)
    return cause.also_about([outer] if outer else [])
