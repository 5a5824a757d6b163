"""Examine the environment as far as a failure needs, and name both sides of the failure."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from envdoctor.base.files import read_text
from envdoctor.checks.engine.case import Case
from envdoctor.collect.environments.patient import Patient
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.examine.loop import DEFAULT_TIMEOUT, examine
from envdoctor.explain import missing_names, refused_calls, surroundings
from envdoctor.explain.building import being_built
from envdoctor.explain.chain import Error
from envdoctor.explain.installed_code import InstalledCode
from envdoctor.explain.reconcile import reconcile
from envdoctor.explain.saved_objects import saved_by_another_release
from envdoctor.explain.scene import Scene, distinct, has_word
from envdoctor.explain.signatures import is_general
from envdoctor.explain.transcript import Transcript
from envdoctor.model.explain import Cause, Explanation
from envdoctor.model.snapshot import Snapshot

Reader = Callable[[Scene], Cause | None]
# The text cannot tell these from a release that does not fit.
_OPEN_CAUSES = ("version-conflict", "user-code", "harmless")
_OPEN_SIGNATURES = ("name-not-in-small-package", "name-not-in-standard-module", "python-2-code")
_ABOUT_THE_INPUT = ("about-the-data", "about-a-file")
_NO_NAME_IN_FILE = re.compile(r"cannot import name '(\w+)' from '[\w.]+' \((.+\.py)\)")
_ABOUT_A_CALL = re.compile(r"(?i)\A.{0,100}\b(?:keyword|parameter|option)")


def with_environment(
    said: Explanation,
    transcript: Transcript,
    errors: Sequence[Error],
    patient: Patient,
    *,
    quick: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], None] = lambda text: None,
) -> tuple[Explanation, Snapshot]:
    """Reading comes first. Packages are imported only if that leaves the cause open."""
    found = examine(patient, quick=True, timeout=timeout, progress=progress)
    lead = next(iter(said.causes), None)
    progress("reading the code in the traceback")
    traced = trace(said, transcript, errors, found.snapshot, patient)
    if not quick and not _is_settled(traced or lead, bool(traced), errors):
        found = examine(patient, timeout=timeout, progress=progress)
    return reconcile(said, transcript, found.snapshot, found.verdict, traced), found.snapshot


def trace(
    said: Explanation,
    transcript: Transcript,
    errors: Sequence[Error],
    snapshot: Snapshot,
    patient: Patient,
) -> Cause | None:
    """The two sides of the failure, where the traceback and the installed code show them."""
    # A build has an environment of its own.
    if not (errors and snapshot.interpreter) or being_built(transcript):
        return None
    return next(traced_causes(said, transcript, errors, snapshot, patient), None)


def _is_settled(cause: Cause | None, was_traced: bool, errors: Sequence[Error]) -> bool:
    """A program that failed in a call has imported its packages already."""
    if not cause or not errors or not errors[0].steps or any(e.is_importing for e in errors):
        return False
    if _is_of_a_lazy_name(errors[0].message):
        return False
    is_open = cause.confidence == "possible" and (not was_traced or len(cause.subjects) > 1)
    return cause.cause in ("version-conflict", "user-code", "shell.variable") and not is_open


def _is_of_a_lazy_name(message: str) -> bool:
    """The module, or its stub, lists the name that it is said to lack. Loading it tells why."""
    found = _NO_NAME_IN_FILE.match(message)
    return bool(found and has_word(read_text(found[2]) + read_text(f"{found[2]}i"), found[1]))


def traced_causes(
    said: Explanation,
    transcript: Transcript,
    errors: Sequence[Error],
    snapshot: Snapshot,
    patient: Patient,
) -> Iterator[Cause]:
    """What the traceback and the installed code show, the most particular first."""
    case, lead = Case(snapshot), next(iter(said.causes), None)
    code = InstalledCode(Inventory(case.interpreter.path, case.interpreter.prefix), case.packages)
    last, *earlier = (Scene(error, case, code, patient) for error in errors)
    # An error that a package survived can still be why it failed later.
    earlier = [s for s in earlier if not s.error.is_separate or s.raiser in last.owners[:1]]
    is_a_known_change = lead and (lead.cause, lead.confidence) == ("version-conflict", "likely")
    for read in _readers(said, transcript.shown, last.message):
        for scene in (last,) if _is_a_known_mistake(lead) else (last, *earlier):
            if cause := read(scene):
                cause = replace(cause, confidence="possible") if scene.error.is_separate else cause
                is_a_doubt = (cause.cause, cause.confidence) == ("user-code", "possible")
                if not (is_a_known_change and is_a_doubt):
                    yield cause
    if lead and lead.cause == "version-conflict" and (cause := _named_by_frames(last, lead)):
        yield cause


def _is_a_known_mistake(lead: Cause | None) -> bool:
    return lead is not None and lead.cause == "user-code" and not is_general(lead.signature)


def _readers(said: Explanation, text: str, message: str) -> Iterator[Reader]:
    """The more the text has told, the more a reader must know to say otherwise."""
    lead = next(iter(said.causes), None)
    cause, signature = (lead.cause, lead.signature) if lead else (None, None)
    is_guess = not lead or is_general(signature) or bool(said.unexplained)
    is_open = not lead or cause in _OPEN_CAUSES or signature in _OPEN_SIGNATURES
    if is_guess or is_open:
        yield partial(saved_by_another_release, text=text)
        yield missing_names.in_a_module
        yield missing_names.on_an_object
        yield missing_names.abstract_method
        yield refused_calls.wrong_arguments
    if is_guess or is_open or signature == "certificate-not-trusted":
        yield partial(surroundings.variable, may_guess=is_guess)
    if cause == "missing-package":
        yield missing_names.dropped_module
    if is_open or cause == "missing-package" or (is_guess and cause == "python-version"):
        yield surroundings.refused_package
    is_about_a_call = _ABOUT_A_CALL.search(message)
    if is_open and (is_about_a_call or not _is_a_known_mistake(lead)):
        yield refused_calls.refused_option
    if is_open and not _is_a_known_mistake(lead):
        yield refused_calls.refused_object
        if is_about_a_call or signature not in _ABOUT_THE_INPUT:
            yield refused_calls.other_result
            yield partial(surroundings.warned_pair, text=text)
            yield surroundings.native_clash
            yield refused_calls.unknown_object
            yield refused_calls.crossing


def _named_by_frames(scene: Scene, lead: Cause) -> Cause | None:
    """The text knows that a release is at fault, and the environment whose it is."""
    near = [*scene.owners[:2], *(d for place in scene.places[:1] for d in scene.used_by(place))]
    if not near:
        return None
    if lead.signature == "feature-removed" and len(distinct(near)) == 1:
        summary = f"Your code relies on something that {near[0]} has removed or changed."
        return scene.mismatch(None, near[0], summary, lead.confidence)
    return lead.also_about(each.name for each in near)
