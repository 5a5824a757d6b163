"""The answer of `wheel`, for a person."""

from envdoctor.report.screen import Screen
from envdoctor.setup.pythons import span
from envdoctor.wheel.answer import WheelAnswer

_VERDICTS = {True: "would work", False: "would only hide the problem", None: "may or may not work"}
_INDENT = "    "


def print_answer(screen: Screen, answer: WheelAnswer) -> None:
    screen.line((answer.python, "dim"))
    screen.line()
    if answer.installable and answer.from_source:
        screen.paragraph(
            f"{answer.subject} can be installed only by compiling it", "! ", "bold", "yellow"
        )
    elif answer.installable:
        screen.paragraph(f"{answer.subject} can be installed", "✓ ", "bold", "green")
    elif {reason.part for reason in answer.reasons} == {"torch"}:
        screen.paragraph(f"{answer.subject} does not fit this torch", "✗ ", "bold", "red")
    else:
        screen.paragraph(f"{answer.subject} cannot be installed", "✗ ", "bold", "red")
    for reason in answer.reasons:
        screen.paragraph(reason.text, f"{_INDENT}{reason.part}: ", lead_style="yellow")
    sentences = list(answer.notes)
    if renaming := answer.renaming:
        new = f" to {renaming.filename}" if renaming.filename else ""
        sentences.insert(0, f"Renaming it{new} {_VERDICTS[renaming.works]}: {renaming.reason}.")
    if answer.fitting_file and (answer.commands or not answer.installable):
        sentences.append(f"The index has {answer.fitting_file}, which fits.")
    if answer.fitting_pythons:
        sentences.append(
            f"{answer.pythons_for} has wheels for Python {span(answer.fitting_pythons)} here."
        )
    for sentence in sentences:
        screen.paragraph(sentence, _INDENT)
    for number, command in enumerate(answer.commands):
        screen.command(_INDENT + ("or:   " if number else "fix:  "), command)
