"""How `install` decides its steps, and what it then reports."""

from dataclasses import replace

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import listing, shorten
from envdoctor.model.repair import FixReport, Step
from envdoctor.model.requirements import requirement_name
from envdoctor.repair.conclusion import conclude
from envdoctor.repair.install import harm
from envdoctor.repair.install.builds import Builds
from envdoctor.repair.install.choices import choices
from envdoctor.repair.install.order import Order
from envdoctor.repair.install.search import REHEARSALS, Search
from envdoctor.repair.install.trying import Trier
from envdoctor.repair.install.variant import Outcome, Variant
from envdoctor.repair.plan.candidates import Unfit
from envdoctor.repair.searching import major_versions
from envdoctor.repair.treatment import Treatment
from envdoctor.rules.commands.context import CommandContext


def install(treatment: Treatment, order: Order) -> FixReport:
    treatment.scope = None
    treatment.quick = True  # only what the change can reach is tried, once that is known
    snapshot = treatment.first.snapshot
    context = CommandContext.of(snapshot)
    if snapshot.interpreter is None or snapshot.launch_failure:
        raise DoctorError(f"{context.python} does not start; {context.suggest('check')} says why")
    if order.declared.conda and not snapshot.conda_packages:
        raise DoctorError(f"{order.declared.conda[0]} is for conda, which {context.prefix} is not")
    with treatment.rehearsal() as rehearsal:
        trier = Trier(treatment, rehearsal, order)
        builds = Builds(treatment.refit(snapshot), trier.placer.named, trier.placer.index)
        search = Search(trier, builds, order.upgrades)
        found = (
            _as_asked(trier, search) if treatment.request.allowed.breakage else None
        ) or search.run()
        breaks = tuple(harm.as_foretold(each, trier.testbed.outward) for each in search.breaks)
        report = FixReport("no-cure", breaks=breaks, rejections=tuple(search.rejections))
        if found is None:
            options = ("--verify", treatment.command.text) if treatment.command else ()
            moves, settings = search.asked.moves, trier.placer.settings
            left = choices(order, options, search.breaks, moves, trier.before, context, settings)
            limit = f"The search stopped at its limit of {REHEARSALS} attempts."
            notes = (limit,) if search.is_exhausted else ()
            return replace(report, notes=notes, choices=tuple(dict.fromkeys(left)))
        trier.settle_on(found)
        requested = (*order.requested, *_limits_to_record(found, trier))
        treatment.request = replace(treatment.request, requested=requested)
        steps = (_step(found.step, order, found, search),) if found.step else ()
        report = replace(report, steps=steps, notes=_notes(treatment, trier, found))
        if found.failure or found.harms:
            treatment.command = None  # it is no proof
        report = conclude(treatment, rehearsal, report, trier.start, found.seen or trier.start)
    if report.outcome == "unsaved" and report.commands:
        report = replace(
            report, commands=(context.envdoctor("install", *order.public_words, "--save"),)
        )
    return replace(report, remaining=())  # what is wrong now was so before, or was accepted


def _as_asked(trier: Trier, search: Search) -> Outcome | None:
    """Whatever it breaks, short of what is never done."""
    try:
        foreseen = trier.foresee(Variant())
        if any(map(harm.is_forbidden, foreseen.harms)):
            return None
        found = trier.examine(replace(foreseen, harms=()))
    except Unfit:
        return None
    search.breaks = found.harms or foreseen.harms
    is_forbidden = any(map(harm.is_forbidden, search.breaks))
    return None if is_forbidden else replace(found, harms=search.breaks)


def _limits_to_record(found: Outcome, trier: Trier) -> list[str]:
    """Without them, the next install from the project's files would break."""
    known = {limit.text for limit in trier.limits}
    new = {name for name, move in found.moves.items() if not move.old}
    limits = (line for line in found.variant.limits if line not in known)
    return [line for line in limits if requirement_name(line) in new]


def _step(step: Step, order: Order, found: Outcome, search: Search) -> Step:
    reason = f"install {order}"
    if found.harms:
        reason += ", with what it breaks"
    elif search.breaks:
        reason += f", {found.variant}, which breaks nothing"
    averted = () if found.harms else tuple(dict.fromkeys(each.id for each in search.breaks))
    return replace(step, cures=averted, reason=shorten(reason, 300))


def _notes(treatment: Treatment, trier: Trier, found: Outcome) -> tuple[str, ...]:
    notes, context = list(found.variant.notes), treatment.patient.context
    outward = trier.testbed.outward
    if found.step and found.variant.added:  # nobody asked for those to move
        unasked = tuple(c for c in found.step.changes if c.name not in trier.placer.names)
        notes += major_versions((replace(found.step, changes=unasked),))
    risks = (outward(harm.forecast(each)) for each in found.risks[:3])
    notes += (f"A warning comes with it: {summary}." for summary in risks)
    if found.failure and not found.harms and treatment.command:
        command, why = shorten(treatment.command.text, 120), outward(found.failure.headline)
        notes.append(f"`{command}` fails without this change too, so it proves nothing: {why}")
    errors = (each for each in (found.seen or trier.start).verdict.findings if each.is_error)
    if old := [outward(f.summary) for f in errors if f not in (*found.harms, *found.risks)]:
        checking = context.suggest("check")
        notes.append(f"Not caused by this request: {listing(old, 2)}. {checking} says more.")
    return tuple(notes)
