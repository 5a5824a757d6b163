"""An explanation for a person."""

from collections.abc import Sequence

from envdoctor.model.explain import Cause, Explanation
from envdoctor.model.finding import Evidence
from envdoctor.report.screen import Screen


def print_explanation(explanation: Explanation, screen: Screen) -> None:
    if explanation.causes:
        first, *others = explanation.causes
        _print_first(first, screen)
        if others:
            screen.line()
            screen.line(("Less likely, or a separate matter:", "dim"))
        for cause in others:
            screen.paragraph(f"{cause.summary}  [{cause.cause}]", "  - ")
            screen.paragraph(cause.advice, "    ", "dim")
    elif not explanation.notes or explanation.unexplained:
        screen.paragraph("envdoctor does not know the cause of this.", "? ", "bold", "yellow")
    if error := explanation.unexplained:
        lead = "not understood, " if explanation.causes else ""
        screen.paragraph(error.text, f"    {lead}{error.source}: ", lead_style="dim")
    if explanation.notes and (explanation.causes or explanation.unexplained):
        screen.line()
    for note in explanation.notes:
        screen.paragraph(note)


def _print_first(cause: Cause, screen: Screen) -> None:
    mark, colour = ("✓ ", "green") if cause.cause == "harmless" else ("✗ ", "red")
    opening = "The environment is not at fault. " if cause.acquits else ""
    if cause.cause == "harmless" and cause.confidence != "possible":
        opening = "Harmless. "
    screen.paragraph(opening + cause.summary, mark, "bold", colour)
    screen.line("  ", (f"{cause.cause} · {cause.confidence}", "dim"))
    for evidence in _each_once(cause.evidence):
        if evidence.names_its_source:
            screen.paragraph(evidence.text, "    ", hang=2)
        elif len(evidence.source) < screen.width // 4:
            screen.paragraph(evidence.text, f"    {evidence.source}: ", lead_style="dim")
        else:
            screen.paragraph(f"{evidence.text} ({evidence.source})", "    ", hang=2)
    screen.line()
    screen.paragraph(cause.advice, "  ")
    for command in cause.commands:
        screen.command("    ", command)


def _each_once(evidence: Sequence[Evidence]) -> list[Evidence]:
    """An error of the text is not quoted beside the import that has met it again."""
    texts = {each.text for each in evidence}
    return [e for e in evidence if not any(e.text in other for other in texts - {e.text})]
