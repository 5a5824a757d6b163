"""Two environments side by side, for a person."""

from envdoctor.base.text import count, listing, shorten
from envdoctor.diff.compare import Difference, Effect
from envdoctor.diff.sides import Compared
from envdoctor.report.screen import Screen

_MARKS = {Effect.BREAKS: ("✗ ", "red"), Effect.RESULTS: ("! ", "yellow")}
_MOST_SHOWN = 20


def print_comparison(compared: Compared, verbose: bool) -> None:
    screen, titles, comparison = Screen(), compared.titles, compared.comparison
    screen.paragraph(titles[0], "A  ", lead_style="bold")
    screen.paragraph(titles[1], "B  ", lead_style="bold")
    screen.line()
    important, last_reason = comparison.important, ""
    shown = important if verbose else important[:_MOST_SHOWN]
    for difference in shown:
        mark, colour = _MARKS[difference.effect]
        screen.paragraph(f"{difference.name}: {_change(difference)}", mark, "bold", colour)
        if difference.why != last_reason:
            screen.paragraph(difference.why, "    ")
        last_reason = difference.why
    folded = comparison.differences[len(shown) :]
    if important:
        screen.line()
    if folded and (verbose or (compared.of_lists and len(folded) <= _MOST_SHOWN)):
        screen.table([(each.name, _change(each)) for each in folded], indent=2)
    elif folded:
        names = listing(difference.name for difference in folded)
        screen.paragraph(f"{names} (--verbose shows them)", "Also different: ", "dim", "dim")
    for gap in comparison.not_compared:
        screen.paragraph(gap, "– not compared: ", "dim", "dim")
    if important:
        number = count(len(important), "difference")
        verdict = f"{number} can break a program (✗) or change its results (!)"
    else:
        verdict = "No difference that matters" if comparison.differences else "No differences"
    screen.paragraph(verdict, style="bold")
    if compared.way_back:
        screen.paragraph("To go back to the file's packages:")
        screen.command("    ", compared.way_back)


def _change(difference: Difference) -> str:
    a, b = difference.a, difference.b
    if difference.area == "error":
        return f"only in {'A' if a else 'B'}"
    absent = "unset" if difference.area == "variable" else "absent"
    a, b = (absent if value is None else shorten(value, 120) or "empty" for value in (a, b))
    return f"{a} → {b}"
