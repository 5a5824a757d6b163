"""The rules of the judge, on suspects that no real check named."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.snapshots import failed, package, snapshot

from envdoctor.checks.engine.failure import Failure
from envdoctor.checks.engine.judge import judge, weigh
from envdoctor.checks.engine.suspects import Kind, Layer
from envdoctor.model.experiments import ImportThoroughly, ReadImports, Result
from envdoctor.model.finding import Severity, Skipped

pytestmark = pytest.mark.core

ERROR, WARNING, INFO = Severity.ERROR, Severity.WARNING, Severity.INFO
DRIVER = Kind("gpu.driver", Layer.DRIVER, "")
FILES = Kind("mixed.files", Layer.FILES, "")
ABI = Kind("abi.numpy", Layer.ABI, "")
SYMPTOM = Kind("symptom.error", Layer.SYMPTOM, "")


def failure(name, **facts):
    trial = failed(name, f"ValueError: {name}")
    return Failure(trial, package(name), trial.errors[0], name, [], **facts)


A, B, PART = failure("a"), failure("b"), failure("part", vital=False)


def suspect(kind, subject="x", **claims):
    return kind.suspect([subject], f"about {subject}", **claims)


def verdict(*suspects):
    return [(finding.id, *finding.breaks) for finding in weigh(suspects)]


def test_the_lower_layer_wins_a_failure_and_the_loser_is_dropped():
    assert verdict(suspect(ABI, explains=[A]), suspect(FILES, explains=[A])) == [(FILES.id, "a")]


def test_a_loser_that_stands_alone_keeps_its_own_severity():
    loser = suspect(ABI, explains=[A], severity=INFO)
    assert weigh([loser, suspect(FILES, explains=[A])])[1] == loser.finding


def test_explaining_goes_before_maybe_explaining_and_both_before_a_symptom():
    maybe, symptom = suspect(FILES, may_explain=[A]), suspect(SYMPTOM, explains=[A])
    assert verdict(symptom, maybe, suspect(ABI, explains=[A])) == [(ABI.id, "a")]
    assert verdict(symptom, maybe) == [(FILES.id, "a")]
    assert verdict(symptom) == [(SYMPTOM.id, "a")]


def test_suspects_of_one_id_and_subject_are_one_in_the_words_of_the_first():
    first, second = ABI.suspect(["x"], "first", explains=[A]), suspect(ABI, may_explain=[B])
    [finding] = weigh([first, second])
    assert (finding.summary, finding.breaks) == ("first", ("a", "b"))


def test_a_finding_quotes_two_failures_and_lists_all_that_they_break():
    root = failure("root", consequences=[failure("follower")])
    [finding] = weigh([suspect(ABI, explains=[root, A, B])])
    assert finding.evidence == (root.evidence(), A.evidence())
    assert finding.breaks == ("root", "follower", "a", "b")


@pytest.mark.parametrize(
    ("claims", "severity"),
    [
        ({"explains": [A], "severity": INFO}, ERROR),
        ({"explains": [A], "severity_if_proved": INFO}, INFO),
        ({"explains": [PART]}, WARNING),
        ({"explains": [PART], "severity": INFO}, WARNING),
        ({"explains": [PART], "severity": ERROR}, ERROR),
        ({"explains": [PART], "severity_if_proved": INFO}, INFO),
        ({"explains": [PART], "parts_prove": True}, ERROR),
        ({"may_explain": [PART], "parts_prove": True}, WARNING),
    ],
)
def test_a_failure_proves_a_suspect_unless_it_is_of_an_optional_part(claims, severity):
    assert [finding.severity for finding in weigh([suspect(ABI, **claims)])] == [severity]


@pytest.mark.parametrize(
    ("cause", "won", "is_dropped"),
    [
        (suspect(FILES, "numpy", severity=ERROR), [], True),
        (suspect(FILES, "numpy", severity=ERROR), [PART], True),
        (suspect(FILES, "numpy", severity=ERROR), [A], False),
        (suspect(FILES, "numpy", severity=WARNING), [], False),
        (suspect(FILES, "scipy", severity=ERROR), [], False),
        (suspect(ABI, "numpy", severity=ERROR), [], False),
    ],
)
def test_what_follows_from_a_lower_error_is_dropped_unless_proved(cause, won, is_dropped):
    follower = suspect(ABI, severity=ERROR, explains=won, follows_from=["numpy"])
    assert len(weigh([cause, follower])) == (1 if is_dropped else 2)


def test_the_order_of_a_report():
    wanted = [
        suspect(DRIVER, "the machine, though only read", severity=ERROR),
        suspect(ABI, "breaks two", explains=[A, B]),
        suspect(ABI, "breaks one", explains=[failure("c")]),
        suspect(FILES, "only read", severity=ERROR),
        suspect(SYMPTOM, "no cause", explains=[failure("d")]),
        suspect(DRIVER, "a warning", severity=WARNING),
    ]
    subjects = [finding.subjects for finding in weigh(reversed(wanted))]
    assert subjects == [each.finding.subjects for each in wanted]


CLAIMED = st.lists(st.sampled_from([A, B, PART]), max_size=2)
SUSPECTS = st.lists(
    st.builds(
        suspect,
        st.sampled_from([DRIVER, FILES, ABI, SYMPTOM]),
        st.sampled_from("xy"),
        severity=st.sampled_from([None, *Severity]),
        explains=CLAIMED,
        may_explain=CLAIMED,
        follows_from=st.sampled_from(["", "x", "y"]),
        parts_prove=st.booleans(),
    ),
    max_size=5,
)


@settings(max_examples=60)
@given(SUSPECTS)
def test_each_claimed_failure_goes_to_exactly_one_finding_which_is_an_error(suspects):
    findings = weigh(suspects)
    assert len({(finding.id, finding.subjects) for finding in findings}) == len(findings)
    assert sum("part" in finding.breaks for finding in findings) <= 1
    for each in (A, B):
        is_claimed = any(each in s.explains + s.may_explain for s in suspects)
        severities = [f.severity for f in findings if each.target.name in f.breaks]
        assert severities == ([ERROR] if is_claimed else [])


@settings(max_examples=40)
@given(SUSPECTS)
def test_the_order_of_checks_matters_only_within_a_layer(suspects):
    assert weigh(sorted(suspects, key=lambda each: -each.layer)) == weigh(suspects)


def check_in(module, *outcomes):
    def check(case):
        for outcome in outcomes:
            yield outcome(case) if callable(outcome) else outcome

    check.__module__ = f"envdoctor.checks.{module}"
    return check


@pytest.fixture
def judged(monkeypatch):
    def run(*checks, **facts):
        monkeypatch.setattr("envdoctor.checks.engine.judge.checks_for", lambda _: list(checks))
        return judge(snapshot(**facts))

    monkeypatch.delenv("ENVDOCTOR_DEBUG", raising=False)
    return run


def test_within_a_layer_the_first_module_by_name_wins_and_in_it_the_first_check(judged):
    found, _ = judged(
        check_in("wheels", suspect(ABI, "later module", explains=[A])),
        check_in("abi", suspect(ABI, "first", explains=[A])),
        check_in("abi", suspect(ABI, "further down", explains=[A])),
    )
    assert [finding.subjects for finding in found.findings] == [("first",)]


def test_a_check_that_crashes_is_listed_and_the_others_go_on(judged, monkeypatch):
    checks = check_in("abi", lambda case: 1 / 0), check_in("wheels", suspect(ABI, severity=INFO))
    found, _ = judged(*checks)
    assert [(skip.area, skip.crashed) for skip in found.skipped] == [("abi", True)]
    assert (len(found.findings), found.exit_status()) == (1, 2)
    monkeypatch.setenv("ENVDOCTOR_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        judged(*checks)


def test_a_check_ends_quietly_where_it_needs_an_interpreter_that_does_not_start(judged):
    skip = Skipped("packages", "all", "no Python")
    found, _ = judged(check_in("abi", skip, skip, lambda case: case.interpreter), python=None)
    assert found.skipped == (skip,)


@pytest.mark.parametrize("quick", [False, True])
def test_an_experiment_is_wanted_once_until_it_has_a_result_and_quick_runs_no_code(judged, quick):
    reading, running, done = ReadImports("a"), ImportThoroughly("a"), ReadImports("b")
    check = check_in("abi", reading, replace(reading), running, done)
    found, wanted = judged(check, results=[Result(done)], quick=quick)
    assert wanted == ([reading] if quick else [reading, running])
    assert [skip.reason for skip in found.skipped] == ["no result is at hand"]
