"""The ranking on arrays: one scale, one card for one thing, and no count without a measurement."""

import numpy as np
import pytest
import synthetic

from unspur.concepts import vocabulary
from unspur.concepts.directions import unit
from unspur.concepts.thresholds import RankingSettings
from unspur.concepts.word_space import WordSpace
from unspur.detect.candidates import Candidates, LabelledRows, Measured
from unspur.detect.findings import describe
from unspur.detect.links import separation
from unspur.detect.roles import Discovered
from unspur.stats.two_groups import level_between

CLASSES = ["horse", "guitar"]
FILLER = np.mean([synthetic.VECTORS[word] for word in vocabulary.BACKGROUND_WORDS], axis=0)
WORDS = WordSpace(synthetic.WORDS, np.array(vocabulary.kinds()), FILLER)
NONSENSE = unit(synthetic.CENTRE + np.random.default_rng(0).standard_normal(768) / 60)


def findings(
    y,
    z,
    *,
    columns=None,
    patterns=None,
    asked=None,
    logits=None,
    classes=CLASSES,
    distinct=False,
    are_columns=True,
):
    """``patterns`` have their level at 0.5. ``asked`` maps added phrases to text vectors."""
    columns, patterns, asked, rows = columns or {}, patterns or {}, asked or {}, np.arange(len(y))

    def stacked(named):
        return np.array([*named.values()], np.float32).reshape(-1, len(y)).T

    candidates = Candidates(
        LabelledRows(z, y, len(classes), rows, rows),
        [*vocabulary.phrases(), *asked],
        np.vstack([synthetic.WORDS, *asked.values()]).astype(np.float32),
        words=WORDS,
        class_names=np.array([synthetic.VECTORS[name] for name in classes]),
        measured=Measured([*columns], stacked(columns), np.full(len(columns), are_columns)),
        patterns=Discovered(
            [*patterns],
            stacked(patterns) - 0.5,
            384,
            is_distinct=np.full(len(patterns), distinct),
        ),
    )
    always = [candidates.names.index(name) for name in asked]
    picks = [pick for c in range(len(classes)) for pick in candidates.ranking.best(c, always)]
    return describe(picks, candidates, classes=classes, class_sizes=np.bincount(y), logits=logits)


def flagged(table, class_name="horse"):
    return table[table.flagged & (table["class"] == class_name)]


def blurred(shows, noise=0.1, seed=0):
    return shows + noise * np.random.default_rng(seed).standard_normal(len(shows))


def test_shares_are_true_and_the_level_does_not_know_the_labels():
    y, shows, z = synthetic.rows(CLASSES, {"umbrella": [0.38, 0.48]})
    asked = {"Umbrella": synthetic.VECTORS["umbrella"]}
    real, shuffled = (
        findings(labels, z, asked=asked).query("concept == 'Umbrella'").set_index("class")
        for labels in (y, np.random.default_rng(0).permutation(y))
    )
    assert real.level["horse"] == shuffled.level["horse"]
    for c, name in enumerate(CLASSES):
        true = shows["umbrella"][y == c].mean()
        assert real.share_in_class[name] == pytest.approx(true, abs=0.02)


def test_a_phrase_leads_the_pattern_and_the_column_that_pick_out_its_images():
    y, shows, z = synthetic.rows(CLASSES, {"ruler": [0.9, 0.1]})
    has = shows["ruler"]
    table = findings(y, z, columns={"column:kit=a": has}, patterns={"pattern:1": blurred(has)})
    (card,) = flagged(table).itertuples()
    assert card.concept == "ruler"
    assert {"pattern:1", "column:kit=a"} <= set(card.also.split("; "))


def test_a_phrase_that_misses_many_images_is_only_a_caption():
    y = np.arange(600) % 2
    rng = np.random.default_rng(0)
    has = rng.random(600) < np.where(y == 0, 0.85, 0.15)
    z = synthetic.embeddings({"ruler": has & (rng.random(600) < 0.6)})
    (card,) = flagged(findings(y, z, patterns={"pattern:1": blurred(has)})).itertuples()
    assert (card.concept, card.name) == ("pattern:1", "ruler")


@pytest.mark.parametrize("shares", [[0.9, 0.1], [1, 0]])
def test_two_things_that_both_go_with_a_class_stay_apart(shares):
    y, _, z = synthetic.rows(CLASSES, {"ruler": shares, "umbrella": shares})
    tag = np.random.default_rng(5).random(len(y)) < np.array(shares)[y]
    cards = flagged(findings(y, z, patterns={"pattern:1": blurred(tag)}))
    assert set(cards.concept) == {"ruler", "umbrella", "pattern:1"}
    assert set(cards.name) == {""}


def test_what_only_goes_with_a_phrase_gets_no_card():
    classes = ["bed", "guitar"]
    y, _, z = synthetic.rows(classes, {"cat": [1, 0]})
    assert list(flagged(findings(y, z, classes=classes), "bed").concept) == ["cat"]


def test_nonsense_is_not_flagged_or_counted_even_if_it_follows_the_class():
    y, _, z = synthetic.rows(CLASSES, {})
    z = unit(z + 0.05 * np.outer(y == 0, unit(NONSENSE - synthetic.CENTRE))).astype(np.float32)
    rows = findings(y, z, asked={"blorp": NONSENSE}).query("concept == 'blorp'")
    assert list(rows.role) == ["unseen", "unseen"]
    assert rows[["share_in_class", "counterexamples", "level"]].isna().all(axis=None)


def test_what_is_in_every_image_is_seen_and_nonsense_is_not():
    z = synthetic.embeddings({"leaf": np.ones(200), "sky": np.arange(200) < 20}, noise=0.3)
    text = np.array([*(synthetic.VECTORS[word] for word in ("leaf", "sky", "tractor")), NONSENSE])
    assert list(WORDS.is_seen(text, z, RankingSettings())) == [True, True, False, False]


def test_missing_values_are_left_out_of_the_counts():
    y, _, z = synthetic.rows(CLASSES, {})
    female = np.where((y == 0) & (np.arange(len(y)) >= 100), np.nan, np.arange(len(y)) // 2 % 2)
    site = np.where(np.arange(len(y)) < 100, np.nan, y == 0)
    table = findings(y, z, columns={"column:sex=f": female, "column:site=a": site})
    (card,) = flagged(table).itertuples()
    assert (card.concept, card.share_in_class, card.counterexamples) == ("column:site=a", 1, 0)


def test_evidence_speaks_of_its_own_class_and_is_the_same_under_every_spelling():
    classes = [*CLASSES, "pizza"]
    y, shows, z = synthetic.rows(classes, {"ruler": [0.9, 0.1, 0.1]})
    logits = synthetic.black_box(y, 3, pull=3 * shows["ruler"])
    asked = {"Ruler": synthetic.VECTORS["ruler"]}
    table = findings(y, z, asked=asked, logits=logits, classes=classes)
    rows = table[table.concept.str.lower() == "ruler"]
    assert set(rows["class"]) == set(classes)
    assert (set(rows.uses), rows.evidence.nunique(), rows.flagged.sum()) == ({"unknown"}, 3, 1)
    assert all(map(str.__contains__, rows.evidence, "higher " + rows["class"] + " output"))
    assert rows.evidence.iloc[0].startswith("The outputs follow it")
    assert rows[rows["class"] == "horse"].reliance.nunique() == 1


def test_one_class_that_lacks_a_concept_does_not_mark_out_the_rest():
    shares = np.array([[0.0], [1], [1], [1]])
    strength = separation(shares, (shares.sum() - shares) / 3)[:, 0]
    np.testing.assert_allclose(strength, [-np.pi, 0, 0, 0])


def test_a_rare_cluster_is_found_above_the_rest_and_none_where_there_is_none():
    scores = np.random.default_rng(0).normal(0, 0.5, (2000, 2))
    scores[:20, 0] += 5
    levels = [level_between(column, least_high=3.0) for column in scores.T]
    assert list((scores > levels).sum(axis=0)) == [20, 0]


def test_one_huge_value_does_not_set_a_quantitys_level():
    values = np.r_[np.linspace(0, 1, 100), np.linspace(9, 10, 100), 1e6, np.nan]
    assert 1 < level_between(values) < 9


def test_a_pattern_of_the_class_itself_is_not_flagged_and_a_tag_beside_it_is():
    y, rng = np.arange(400) % 2, np.random.default_rng(0)
    size = rng.uniform(0.5, 1.5, 400)
    z = synthetic.embeddings({"horse": (y == 0) * size, "guitar": y == 1}, noise=0.5)
    patterns = {"pattern:1": blurred((y == 0) * size), "pattern:2": blurred(y == 0, seed=1)}
    roles = findings(y, z, patterns=patterns).query("`class` == 'horse'").set_index("concept").role
    assert (roles["pattern:1"], roles["pattern:2"]) == ("class", "suspect")


def test_the_absence_of_a_pattern_is_not_flagged_again_for_the_other_class():
    y, _, z = synthetic.rows(CLASSES, {})
    rng = np.random.default_rng(3)
    hair = rng.random(len(y)) < np.where(y == 0, 0.95, 0.05)
    tag = rng.random(len(y)) < np.where(y == 1, 0.7, 0.05)
    patterns = {"pattern:1": blurred(hair, 0.05), "pattern:2": blurred(0.6 * ~hair, 0.3, seed=1)}
    table = findings(y, z, patterns=patterns | {"pattern:3": blurred(tag, seed=2)})
    assert set(table.query("flagged").concept) == {"pattern:1", "pattern:3"}
    assert table.set_index("concept").role["pattern:2"] == "weak"


def test_distinct_patterns_keep_their_own_cards_and_lead_a_measurement():
    y, _, z = synthetic.rows(CLASSES, {})
    has = np.random.default_rng(3).random(len(y)) < np.where(y == 0, 0.9, 0.1)
    seen = has & (np.arange(len(y)) % 7 > 0)
    given = {
        "patterns": {"pattern:1": blurred(seen), "pattern:2": blurred(seen, seed=1)},
        "columns": {"pixels:contrast": blurred(has, seed=2)},
        "are_columns": False,
    }
    assert list(flagged(findings(y, z, **given)).concept) == ["pixels:contrast"]
    cards = flagged(findings(y, z, distinct=True, **given))
    assert set(cards.concept) == {"pattern:1", "pattern:2"}


def test_a_pattern_that_spans_two_named_things_does_not_hide_the_stronger():
    y, shows, z = synthetic.rows(CLASSES, {"ruler": [0.98, 0.02], "umbrella": [0.93, 0.07]})
    both = (shows["ruler"] * 1.0 + shows["umbrella"]) / 1.5
    cards = flagged(findings(y, z, patterns={"pattern:1": blurred(both)}))
    assert "ruler" in set(cards.concept)


def test_one_class_s_object_is_not_missing_from_the_others():
    shares = np.array([[1.0], [1], [1], [0], [0]])
    strength = separation(shares, (shares.sum() - shares) / 4)[:, 0]
    assert (strength[3:] == 0).all()


MANY = ["horse", "guitar", "pizza", "bed", "truck", "tulip"]


def test_a_pattern_that_covers_a_class_is_flagged_unless_most_classes_have_one():
    y, _, z = synthetic.rows(MANY, {})
    own = {f"pattern:{c + 1}": blurred(y == c, 0.15, seed=c) for c in range(len(MANY))}
    alone = findings(y, z, patterns={"pattern:1": own["pattern:1"]}, classes=MANY)
    assert list(alone.query("flagged").concept) == ["pattern:1"]
    assert not findings(y, z, patterns=own, classes=MANY).flagged.any()

    sticker = blurred((y == 2) & (np.arange(len(y)) % 5 == 0), 0.08, seed=9)
    logo = blurred(y == 3, 0.03, seed=10)
    table = findings(y, z, patterns=own | {"pattern:7": sticker, "pattern:8": logo}, classes=MANY)
    assert set(table.query("flagged").concept) == {"pattern:7", "pattern:8"}


def test_a_phrase_that_comes_by_degrees_gets_no_share():
    y, rng = np.arange(600) % 2, np.random.default_rng(0)
    amount = rng.normal(0.6 + 0.15 * (y == 0), 0.25)
    z = synthetic.embeddings({"horse": y == 0, "guitar": y == 1, "umbrella": amount})
    table = findings(y, z, asked={"Umbrella": synthetic.VECTORS["umbrella"]})
    rows = table[table.concept.str.lower() == "umbrella"]
    assert set(rows.role) == {"unseen"} and rows.share_in_class.isna().all()
