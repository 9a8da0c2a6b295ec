"""One fit on the answers, and one answer to which images show a concept."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic
from sklearn.linear_model import LogisticRegression
from tagged import CLASSES as STRIPES
from tagged import by_the_tag, tag_pattern, write_tagged

import unspur
from unspur.concepts import taught
from unspur.concepts.presence import chances_given_class, level_of
from unspur.experiments.study import Study
from unspur.stats.logistic import fit_logistic


def test_the_fit_is_logistic_regression_and_knows_each_row_s_left_out_log_odds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 100)) / 8
    is_yes = x[:, :30].sum(axis=1) > 0

    def stock(rows):
        return LogisticRegression(fit_intercept=False, tol=1e-8).fit(x[rows], is_yes[rows]).coef_[0]

    fit = fit_logistic(x, is_yes, weights=np.ones(40), offset=np.zeros(40))
    assert fit.weight == pytest.approx(stock(np.arange(40)), abs=2e-3)
    exact = [x[row] @ stock(np.arange(40) != row) for row in range(40)]
    assert fit.left_out == pytest.approx(exact, abs=0.02)


def test_it_takes_clearer_evidence_to_call_an_image_an_exception():
    y = np.repeat([0, 1], 100)
    log_odds = np.where(y, 6.0, -6.0)
    log_odds[:2] = 1.0, 9.0
    assert (chances_given_class(log_odds, y)[:2] > 0.5).tolist() == [False, True]


CLASSES = ["horse", "guitar", "pizza"]


@pytest.fixture
def rare(tmp_path):
    """A ruler in a tenth of one class, so in about 3% of the images."""
    y, shows, z = synthetic.rows(
        CLASSES, {"ruler": [0.1, 0, 0], "umbrella": [0.2, 0.2, 0.2]}, n=400
    )
    data = synthetic.table(y, CLASSES)
    return unspur.find(data, tmp_path / "run", embeddings=z), data, shows, z


@pytest.mark.parametrize("phrase", ["ruler", "umbrella"])
def test_the_card_the_scores_the_experiments_the_repair_and_evaluate_agree(rare, phrase):
    run, data, shows, z = rare
    assert (phrase in set(run.findings.concept)) == (phrase == "ruler")
    run.mark(phrase)
    concept = run.concepts.named(phrase)
    shown = (run.scores(data, embeddings=z)[phrase] > level_of(concept)).to_numpy()
    assert (shown == shows[phrase]).mean() > 0.99

    card = run.search(phrase).set_index("class").loc["horse"]
    assert card.level == pytest.approx(level_of(concept), rel=1e-3)
    assert card.share_in_class == pytest.approx(shown[data.label == "horse"].mean(), abs=1e-4)
    assert Study.of(concept).shown.sum() == shown.sum()
    marked = run.concepts.marked(run.concepts.marks_in_force(), run.training.rows)
    assert np.array_equal(marked.shown[:, 0], shown)
    groups = run.evaluate(data, embeddings=z).before.groups
    assert groups.n[groups.group == f"with {phrase}"].sum() == shown.sum()


def answer(run, concept, truth, rounds=4):
    for _ in range(rounds):
        run.teach(concept, {path: truth[path] for path in run.teach(concept)})


def test_truthful_answers_do_not_move_a_phrase_onto_its_class(rare):
    run, data, shows, z = rare
    answer(run, "ruler", dict(zip(data.path, shows["ruler"].tolist(), strict=True)))
    shown = run.scores(data, embeddings=z)["ruler"] > 0
    assert (shown == shows["ruler"]).mean() > 0.995
    assert run.progress("ruler").state == "settled"
    card = run.findings.set_index(["class", "concept"]).loc["horse", "ruler"]
    assert card.level == 0
    assert card.share_in_class == pytest.approx(shown[data.label == "horse"].mean(), abs=1e-4)
    assert pd.read_csv(run.path / "findings.csv").query("concept == 'ruler'").level.iloc[0] == 0


def test_answers_that_follow_nothing_in_the_pictures_are_not_learned(rare, caplog):
    run, data, _, _ = rare
    coins = np.random.default_rng(0).random(len(data)) < 0.5
    run.mark("tractor")
    answer(run, "tractor", dict(zip(data.path, coins.tolist(), strict=True)), rounds=6)
    assert run.progress("tractor").state == "cannot learn"
    assert "gets no verdict" in caplog.text
    assert "could not be learned" in run.concepts.named("tractor").doubt()


def test_an_answer_that_contradicts_the_rest_is_named(rare, caplog):
    run, data, shows, _ = rare
    with_it, without = data.path[shows["ruler"]].tolist(), data.path[~shows["ruler"]].tolist()
    answers = dict.fromkeys(with_it[:15], True) | dict.fromkeys(without[:15], False)
    run.teach("ruler", answers | {with_it[20]: False})
    assert run.progress("ruler").contradicted == [with_it[20]]
    assert f"{with_it[20]!r} go against" in caplog.text


@pytest.fixture
def tagged(work, find):
    table = write_tagged(work / "tagged", size=120)
    run = find("tagged/train.csv")
    run.mark("fog")
    return run, table


def test_answers_are_listed_changed_and_cleared_and_unsure_is_not_asked_again(tagged, command):
    run, _ = tagged
    first, second, third, *_ = run.teach("fog")
    Path("a.csv").write_text(f"path,shows\n{first},Unsure\n")
    assert first not in command("teach run fog --answers a.csv").stdout.splitlines()
    assert run.concepts.named("fog").definition == ""

    run.teach("fog", {second: True, third: False})
    listed = command("teach run fog --list").stdout
    said = dict(pd.read_csv(io.StringIO(listed)).to_numpy())
    assert said == {first: "unsure", second: "yes", third: "no"}
    Path("a.csv").write_text(re.sub(",unsure", ",no", listed))
    command("teach run fog --answers a.csv")
    assert dict(run.answers("fog").to_numpy()) == said | {first: "no"}

    command("teach run fog --clear")
    assert run.answers("fog").empty and not run.store.answers()


def test_one_answer_against_a_pattern_corrects_that_image_and_no_other(tagged):
    run, table = tagged
    name = tag_pattern(run)
    before = run.scores("tagged/train.csv")[name]
    run.teach(name, {table.path[before.argmax()]: False})
    after = run.scores("tagged/train.csv")[name]
    assert np.flatnonzero((before > 0) != (after > 0)).tolist() == [before.argmax()]


def test_examples_are_answers_and_find_the_tag_that_they_share(tagged):
    run, table = tagged
    has_tag = table.group == "tag"
    run.mark("corner thing", examples=[f"tagged/{path}" for path in table.path[has_tag][2:5]])
    assert ((run.scores("tagged/train.csv")["corner thing"] > 0) == has_tag).mean() > 0.95
    run.teach("corner thing", {table.path[~has_tag].iloc[0]: False})
    assert run.progress("corner thing").answers == 4


def test_an_interrupted_fit_leaves_nothing_half_made(tagged, monkeypatch):
    run, table = tagged
    run.teach("fog", dict(zip(table.path[:20], table.group[:20] == "tag", strict=True)))
    expected = unspur.Run("run").scores("tagged/train.csv")["fog"]
    again = unspur.Run("run")

    def interrupt(*given, **options):
        raise KeyboardInterrupt

    for step in ("corners", "learn"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(taught, step, interrupt)
            again.scores("tagged/train.csv")
    assert again.scores("tagged/train.csv")["fog"].equals(expected)


def test_another_find_keeps_what_was_taught_and_passes_once_its_cards_are_accepted(
    work, find, caplog
):
    table = write_tagged(work / "tagged", size=80)
    write_tagged(work / "tagged", "val", size=60, exceptions=0.5)
    options = {"model": by_the_tag, "model_classes": STRIPES, "phrases": ["fog"]}
    run = find("tagged/train.csv", **options)
    pattern = tag_pattern(run)
    run.mark(pattern, accept=True)
    run.teach(pattern, dict(zip(table.path[:14], table.group[:14] == "tag", strict=True)))
    run.mark("fog", examples=["tagged/train/9.png", "tagged/train/11.png"], accept=True)
    before = run.findings

    again = find("tagged/train.csv", **options)
    same = before.columns.drop(["uses", "evidence"])  # the verdicts had lapsed
    pd.testing.assert_frame_equal(again.findings[same], before[same])
    assert "could not be measured on the held-out" not in caplog.text
    for concept in again.suspects.concept.unique():
        again.mark(concept, accept=True)
    assert find("tagged/train.csv", **options).suspects.empty
