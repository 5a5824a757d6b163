"""Let an examination of the environment decide what the text leaves open.

The answer is the first of these that there is:

1. A finding that accounts for the text. It is `confirmed` if the examination met the same error or
   it is a case of a cause that the text allows, and else `likely`.
2. The two sides that the traceback and the installed code show. A finding goes before them only if
   it met the same error, or is about those very packages.
3. A finding that may account for a text that was not understood, or only guessed at: `possible`.
4. What the text says.
"""

import re
import signal
from dataclasses import replace

from envdoctor.base.immutable import immutable
from envdoctor.base.text import count
from envdoctor.checks.checkouts import CHECKOUT
from envdoctor.checks.engine.case import Case
from envdoctor.checks.wheels import CPU
from envdoctor.explain.installed_names import as_installed, missing_here_too
from envdoctor.explain.ranking import ACCELERATOR, DEVICE_CAUSES, MAX_CAUSES
from envdoctor.explain.signatures import all_signatures, is_by_words
from envdoctor.explain.transcript import Transcript
from envdoctor.knowledge import table
from envdoctor.model.experiments import Trial
from envdoctor.model.explain import Cause, Confidence, Explanation
from envdoctor.model.finding import Finding, Severity, Verdict
from envdoctor.model.paths import basename
from envdoctor.model.snapshot import Snapshot
from envdoctor.rules.commands.context import CommandContext

_INNOCENT = ("user-code", "harmless")
_PARTS_OF_THE_MACHINE = ("python", "glibc", "cpu", "driver", "gpu", "tpu")
# These can make any program fail, in words that name nothing.
_PERVASIVE_AREAS = ("gpu", "blas", "python", "shell")
# A GPU that was full then may be free now, and nothing examines the user's own code.
_UNSEEN = ("gpu-memory", "user-code", "shared-memory")
_SAYS_NOTHING = re.compile(r"AssertionError|Fatal Python error|core dumped|Timeout \(")
_SHORTEST_PHRASE, _LONGEST_PHRASE = 10, 120  # characters by which a message is known again


@immutable
class Link:
    """What connects a finding to the text."""

    finding: Finding
    reproduced: bool  # the examination met the same error
    agreed: Cause | None  # a cause from the text that this finding is a case of
    is_named: bool  # the text names one of its subjects, or something that it breaks
    shares_words: bool  # its summary does, with the error
    is_in_the_message: bool  # the last error's own words name one of its subjects

    @property
    def is_error(self) -> bool:
        return self.finding.is_error

    @property
    def is_pervasive(self) -> bool:
        return self.finding.area in _PERVASIVE_AREAS or self.finding.id == CPU.id


def reconcile(
    said: Explanation,
    transcript: Transcript,
    snapshot: Snapshot,
    verdict: Verdict,
    traced: Cause | None = None,
) -> Explanation:
    """`said` is what was made of the text alone, and `traced` of its frames in this environment."""
    case, lead = Case(snapshot), next(iter(said.causes), None)
    context = case.context
    faults = [f for f in verdict.findings if f.severity is not Severity.INFO]
    candidates = [f for f in faults if f.area != "symptom"]
    candidates += [f for f in verdict.of(Severity.INFO) if _is_blamed_checkout(f, said)]
    links = [_link(finding, said, transcript, case) for finding in candidates]
    links.sort(key=lambda k: (k.reproduced, bool(k.agreed), k.is_error, k.is_named), reverse=True)
    from_text = tuple(as_installed(cause, case) for cause in said.causes)

    accounting = [each for each in links if _accounts_for(each, lead, transcript)]
    if traced:
        accounting = [k for k in links if k.reproduced or _is_behind(k, traced, k in accounting)]
    for link in accounting[:1]:
        is_confirmed = link.reproduced or link.agreed or traced
        found = _from_finding(link, "confirmed" if is_confirmed else "likely", context)
        causes = (found,) if is_confirmed else _before(found, from_text)
        return Explanation(causes, notes=_other_errors(faults, found, context))
    if traced:
        causes = _with_traced(traced, from_text)
        return Explanation(causes, notes=_other_errors(faults, causes[0], context))
    if loose := [each for each in links if _may_account_for(each, lead, transcript)]:
        link = max(loose, key=lambda each: (each.is_error, each.shares_words))
        found = _from_finding(link, "possible", context)
        note = "The text does not point to this, but the environment has this fault."
        notes = (note, *_other_errors(faults, found, context))
        return Explanation(_before(found, from_text), said.unexplained, notes)
    return _without_a_finding(replace(said, causes=from_text), faults, case)


def _is_behind(link: Link, traced: Cause, fits_the_text: bool) -> bool:
    """Whether a finding is about the two sides, or is why one of them is not what it should be."""
    theirs = {*link.finding.subjects, *link.finding.breaks}
    if link.finding.area in ("shadow", "mixed"):
        return fits_the_text or (link.is_error and not theirs.isdisjoint(traced.subjects[:1]))
    if traced.cause == link.finding.id or link.finding.area == "shell":
        return traced.subjects[:1] == link.finding.subjects[:1] or (
            traced.confidence == "possible" and not theirs.isdisjoint(traced.subjects)
        )
    if traced.confidence == "possible" and link.is_error and fits_the_text:
        return True
    return len(traced.subjects) > 1 and theirs.issuperset(traced.subjects[:2])


def _with_traced(traced: Cause, from_text: tuple[Cause, ...]) -> tuple[Cause, ...]:
    """A signature may know the message, and with it a cure and packages that no frame shows."""
    lead = next(iter(from_text), None)
    if lead and lead.cause == traced.cause == "version-conflict" and lead.confidence == "likely":
        traced = replace(traced.also_about(lead.subjects), signature=lead.signature)
        if traced.confidence == "possible":
            has_its_own = any(s.advice for s in all_signatures() if s.name == lead.signature)
            advice = traced.advice or (lead.advice if has_its_own else "")
            traced = replace(traced, confidence="likely", advice=advice)
        if lead.actions:
            traced = replace(traced, advice=lead.advice, actions=lead.actions)
    return _before(traced, from_text if traced.confidence == "possible" else ())


def _before(first: Cause, causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
    return (first, *(cause for cause in causes if cause.cause != first.cause))[:MAX_CAUSES]


def causes_of(finding_id: str) -> list[str]:
    """The listed causes that a finding can be a case of, the usual one first."""
    words: str = table("causes")["findings"].get(finding_id, "")
    return words.split()


def _is_blamed_checkout(finding: Finding, said: Explanation) -> bool:
    """A checkout is no fault in itself, but the text alone would have it renamed."""
    blaming = (c for c in said.causes if c.cause == "shadowed-module" and c.subjects)
    return finding.id == CHECKOUT.id and any(_concerns(c, finding) for c in blaming)


def _link(finding: Finding, said: Explanation, transcript: Transcript, case: Case) -> Link:
    error = transcript.text[-300:].rpartition("Error")[2]
    names = (*finding.subjects, *finding.breaks)
    return Link(
        finding,
        reproduced=_was_reproduced(finding, transcript, case),
        agreed=next((each for each in said.causes if each.cause in causes_of(finding.id)), None),
        is_named=any(_is_named(name, transcript.text, case) for name in names),
        is_in_the_message=any(_is_named(name, error, case) for name in finding.subjects),
        shares_words=bool(_words(error) & _words(f"{finding.id} {finding.summary}")),
    )


def _was_reproduced(finding: Finding, transcript: Transcript, case: Case) -> bool:
    launch = case.snapshot.launch_failure
    at_start = launch.output.splitlines() if launch and finding.area == "python" else []
    if any(_repeats(transcript, line) for line in at_start):
        return True
    failed = [t for t in case.trials if t.distribution in finding.breaks and t.outcome != "ok"]
    return any(_shows(transcript, trial) or _masks(transcript, trial) for trial in failed)


def _shows(transcript: Transcript, trial: Trial) -> bool:
    if trial.signal and hasattr(signal, trial.signal):
        return transcript.mentions(signal.strsignal(getattr(signal, trial.signal)) or trial.signal)
    messages = [error.message for error in trial.errors[-1:] + trial.errors[:1]]
    return any(_repeats(transcript, m) for m in messages or trial.output.splitlines()[-1:])


def _masks(transcript: Transcript, trial: Trial) -> bool:
    """`from lazy import name` reports any AttributeError in loading that name as its absence."""
    if not (trial.step == "part" and trial.errors and trial.errors[-1].type == "AttributeError"):
        return False
    package = re.escape(trial.module.partition(".")[0])
    return bool(re.search(rf"cannot import name '\w+' from '{package}'", transcript.shown))


def _repeats(transcript: Transcript, message: str) -> bool:
    """The same words, though the paths may be those of another checkout or machine."""
    pieces = re.split(r"\S{0,9}[/\\]\S{0,500}", message.strip().partition("\n")[0][:1000])
    telling = [piece[:_LONGEST_PHRASE] for piece in pieces if len(piece) >= _SHORTEST_PHRASE]
    return bool(telling) and all(map(transcript.mentions, telling))


def _is_named(subject: str, text: str, case: Case) -> bool:
    if subject in _PARTS_OF_THE_MACHINE:
        return False
    distribution = case.packages.get(subject)
    file = basename(subject)
    spellings = {file, file.removesuffix(".py"), *(distribution.modules if distribution else ())}
    choices = "|".join(re.escape(name) for name in spellings if len(name) > 1)
    return bool(choices and re.search(rf"(?<![\w-])(?:{choices})(?![\w-])", text, re.I))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z+]{4,}|[cgt]pu|pip", text.lower())) - {"that", "this", "with"}


def _accounts_for(link: Link, lead: Cause | None, transcript: Transcript) -> bool:
    """`lead` is the likeliest cause by the text alone."""
    if link.reproduced:
        return True
    if link.agreed:
        # Two packages can each be missing, or each conflict, with no connection between them.
        needs_a_name = bool(link.agreed.subjects) or _is_guess(lead)
        return link.is_named or link.is_pervasive or not needs_a_name
    if lead and lead.cause in _INNOCENT and lead.confidence != "possible":
        return False
    if link.finding.area in ("shadow", "mixed") and link.is_in_the_message and _is_guess(lead):
        return lead is not None and lead.cause != "user-code"
    if link.finding.area == "gpu":
        return link.is_error and _is_about_the_gpu(link, lead, transcript)
    return link.is_named and _is_about_the_package(link, lead)


def _is_guess(cause: Cause | None) -> bool:
    return cause is not None and is_by_words(cause.signature)


def _is_about_the_gpu(link: Link, lead: Cause | None, transcript: Transcript) -> bool:
    if not lead or (_is_guess(lead) and lead.cause not in _INNOCENT):
        return link.is_named or bool(ACCELERATOR.search(transcript.text))
    ran_out_of_memory = (lead.cause, lead.confidence) == ("gpu-memory", "likely")
    return lead.cause.startswith(DEVICE_CAUSES) and not ran_out_of_memory


def _is_about_the_package(link: Link, lead: Cause | None) -> bool:
    if not lead:
        return link.is_error
    if not _concerns(lead, link.finding):
        # A broken package that the log only mentions in passing is not what the error is about.
        return link.is_error and lead.confidence != "likely"
    # An examination cannot know that a hidden or overwritten module is used; the text shows it.
    return link.is_error or (bool(lead.subjects) and link.finding.area in ("shadow", "mixed"))


def _concerns(cause: Cause, finding: Finding) -> bool:
    theirs = [basename(subject).lower() for subject in (*finding.subjects, *finding.breaks)]
    ours = [subject.lower().removesuffix(".py") for subject in cause.subjects]
    return not ours or any(mine in name or name in mine for mine in ours for name in theirs)


def _may_account_for(link: Link, lead: Cause | None, transcript: Transcript) -> bool:
    if lead and (not _is_guess(lead) or lead.cause == "harmless"):
        return False
    if lead and lead.cause == "user-code":
        return link.is_named and (link.is_error or link.is_in_the_message)
    if link.is_error:
        return link.is_pervasive or bool(_SAYS_NOTHING.search(transcript.text))
    return link.shares_words or link.is_named


def _from_finding(link: Link, confidence: Confidence, context: CommandContext) -> Cause:
    finding, agreed, fix = link.finding, link.agreed, link.finding.fix
    name = agreed.cause if agreed else next(iter(causes_of(finding.id)), finding.id)
    advice = fix.summary if fix else f"{context.suggest('check', '--verbose')} shows the details."
    is_by_hand = fix and not any(each.startswith("envdoctor ") for each in fix.commands)
    if fix and fix.automatic and link.is_error and is_by_hand:
        advice += f" {context.suggest('fix')} does it for you, and can undo it."
    return Cause(
        cause=name,
        subjects=finding.subjects,
        confidence=confidence,
        summary=finding.summary,
        advice=advice,
        commands=fix.commands if fix else (),
        evidence=(*(agreed.evidence[:1] if agreed else ()), *finding.evidence[:3]),
        signature=agreed.signature if agreed else None,
        finding=finding.id,
        actions=fix.actions if fix else (),
    )


def _other_errors(
    findings: list[Finding], chosen: Cause | None, context: CommandContext
) -> tuple[str, ...]:
    told = (chosen.finding, chosen.subjects) if chosen else None
    others = [f for f in findings if f.is_error and (f.id, f.subjects) != told]
    if not others:
        return ()
    number = count(len(others), "other error" if chosen else "error")
    checking = context.suggest("check")
    return (f"Apart from this, the environment has {number}: see {checking}.",)


def _without_a_finding(said: Explanation, findings: list[Finding], case: Case) -> Explanation:
    lead, gpu = next(iter(said.causes), None), case.snapshot.gpu
    python = case.snapshot.environment.executable
    nothing = f"Nothing was found in {python} that accounts for this."
    if case.snapshot.quick:
        nothing += f" It was only read; {case.context.suggest('check')} also imports its packages."
    notes = [] if lead else [nothing]
    notes += _other_errors(findings, None, case.context)
    if lead and lead.signature == "no-module":
        return missing_here_too(lead, said, case)
    if lead and lead.cause.startswith(DEVICE_CAUSES) and not (gpu and gpu.cards):
        notes.append("This machine shows no NVIDIA GPU: examine the one where the error happened.")
    elif lead and not case.snapshot.quick:
        # What an examination would have seen goes behind what it cannot see.
        unseen = [c for c in said.causes if c.signature == lead.signature and c.cause in _UNSEEN]
        if unseen and lead.confidence == "possible":
            rest = [cause for cause in said.causes if cause is not unseen[0]]
            said = replace(said, causes=(replace(unseen[0], evidence=lead.evidence), *rest))
    return replace(said, notes=(*notes, *said.notes))
