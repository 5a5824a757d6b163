"""Every signature, and every wording of it, is tested from the data."""

import re
import textwrap

import pytest

from envdoctor.explain import reading
from envdoctor.explain.ranking import explain_text
from envdoctor.explain.reading import transcript_of
from envdoctor.explain.signatures import all_signatures, catalogue, fill
from envdoctor.explain.templates import SLOTS, templates
from envdoctor.knowledge import table

SIGNATURES = pytest.mark.parametrize("signature", all_signatures(), ids=lambda s: s.name)
SAMPLES = {
    **dict.fromkeys(SLOTS, "thing"),
    **dict.fromkeys(("have", "want", "python", "#"), "1.2"),
    **dict.fromkeys(("...", "....", "_"), "etc"),
    **dict.fromkeys("^$", "\n"),
    "number": "7",
    "size": "2.00 GiB",
    "range": ">=1.2",
}


def explain(text):
    return explain_text(transcript_of(text))


def spelled_out(template):
    parts = enumerate(template.parts)
    return "".join(f" {SAMPLES[part]} " if index % 2 else part for index, part in parts)


@SIGNATURES
def test_its_example_gets_its_answer_with_every_slot_filled(signature):
    explanation = explain(signature.example)
    if not signature.causes:
        assert not explanation.causes
        assert signature.advice.replace("{python_option}", "") in explanation.notes[0]
        return
    first = explanation.causes[0]
    assert (first.signature, first.cause) == (signature.name, signature.causes[0])
    assert [cause.cause for cause in explanation.causes[: len(signature.causes)]] == list(
        signature.causes
    )
    assert first.evidence
    assert not re.search(r"[{}]|\[\[", first.summary + first.advice + repr(first.actions))


def each_line(prefix):
    return lambda text: "".join(f"{prefix}{line}\n" for line in text.splitlines())


MANGLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "timestamps": each_line("2026-03-01T10:11:12.1234567Z "),
    "ranks": each_line("[rank3]: "),
    "docker": each_line("#12 4.071 "),
    "ray": each_line("\x1b[36m(RayTrainWorker pid=812)\x1b[0m "),
    "quoted": each_line("> "),
    "colours": lambda text: re.sub(r"(\S+)", "\x1b[1;31m\\1\x1b[0m", text),
    "flattened": lambda text: " ".join(text.split()),
    "wrapped": lambda text: "\n".join(
        textwrap.fill(line, 50, break_long_words=False, break_on_hyphens=False)
        for line in text.splitlines()
    ),
    "curly quotes": lambda text: text.replace("'", "’"),
    "entities": lambda text: text.replace("'", "&#39;").replace('"', "&quot;"),
}


@pytest.mark.parametrize("mangle", MANGLINGS.values(), ids=MANGLINGS)
def test_the_cause_survives_what_logs_and_web_pages_do_to_text(mangle):
    def leaves_a_trace(text):
        return transcript_of(mangle(text)).shown != transcript_of(text).shown

    # Where reading undoes it all, the test of the plain example holds for it too.
    told = [s for s in all_signatures() if s.causes and leaves_a_trace(s.example)]
    answers = {s.name: [c.cause for c in explain(mangle(s.example)).causes[:1]] for s in told}
    assert [s.name for s in told if answers[s.name] != [s.causes[0]]] == []


def test_every_wording_matches_itself_and_is_kept_from_the_middle_of_a_long_log():
    sieve = reading.Sieve()

    def is_found(template):
        sieve.sightings.clear()
        text = spelled_out(template)
        phrase = b" ".join(reading.words_of(template.anchor))
        is_kept = phrase in sieve.phrases_in(text) or not template.anchor.isascii()
        return is_kept and any(template.matches(transcript_of(text)))

    assert [template.source for template in catalogue() if not is_found(template)] == []


def test_no_wording_can_repeat_without_a_bound():
    for template in catalogue():
        for expression in (template._before, template._after):
            bare = re.sub(r"\\.|\[(?:\\.|[^]])*\]", "", expression.pattern)
            assert not re.search(r"[*+]|,\}", bare), template.source


def test_names_are_unique_and_causes_are_known():
    names = [signature.name for signature in all_signatures()]
    assert len(names) == len(set(names))
    named = {cause for signature in all_signatures() for cause in signature.causes}
    assert named == set(table("causes")["causes"])


def test_choices_multiply_and_slots_are_read():
    wordings = templates("{cannot|can't} load {library} {now|}")
    assert len(wordings) == 4
    found = [m.slots for w in wordings for m in w.matches(transcript_of("Can’t  LOAD\n'libx.so'."))]
    assert found == [{"library": "libx.so"}]


def test_wording_drops_the_parts_that_it_has_no_facts_for():
    wording = "{package|It} wants {name}[[ {want}]][[, not {have}]]: jax[cuda12]"
    assert fill(wording, {"name": "cuDNN", "want": "9"}) == "It wants cuDNN 9: jax[cuda12]"
