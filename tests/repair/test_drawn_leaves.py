"""The repairs on real embeddings, which owe nothing to the vocabulary's own vectors."""

import leaves
import numpy as np
import pytest
import synthetic
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from unspur.concepts import vocabulary
from unspur.concepts.directions import from_phrases, from_scores, unit
from unspur.concepts.marked import Marked
from unspur.repair.blend import fit_blend, fit_stand_in
from unspur.repair.reasons import blend_reasons, confounding_caveats
from unspur.repair.refit import fit_last_layer
from unspur.repair.text_prior import TextVectors
from unspur.repair.training_set import Edited, TrainingSet

Z, Y, NAMES = leaves.load()
TRAIN, TEST = np.arange(100), np.arange(100, leaves.LEAVES)
NAMED = TextVectors(vocabulary.phrases(), synthetic.WORDS, NAMES)
NUMBERED = TextVectors(vocabulary.phrases(), synthetic.WORDS)


def training(*, exceptions=0, phrase=False):
    """Infected leaves have the ruler. It is marked by its name, or as a column of the truth."""
    ruler = Y[TRAIN] ^ (exceptions > TRAIN)
    z, scores, text = Z[TRAIN, ruler], ruler[:, None].astype(np.float32), np.zeros_like(NAMES[:1])
    directions = from_scores(scores, z)
    if phrase:
        text = synthetic.VECTORS["ruler"][None]
        directions = from_phrases(text, synthetic.CENTRE, NAMES)
        scores = z @ directions.T
    marked = Marked(["ruler"], scores, directions, text, np.ones((1, 2), bool))
    return TrainingSet(z, Y[TRAIN], marked, marked.scope, synthetic.CENTRE, np.array([50, 50]))


BLACK_BOX = fit_stand_in(training().z, Y[TRAIN], 2)


def blend(data, text=NUMBERED, **more):
    return fit_blend(data, BLACK_BOX(data.z), text, units=TRAIN, **more)


def worst(repair):
    """The lowest accuracy among the four pairs of class and ruler."""
    z = Z[TEST].reshape(-1, Z.shape[2])
    right = repair(z, BLACK_BOX(z)).argmax(axis=1).reshape(-1, 2) == Y[TEST, None]
    return min(right[Y[TEST] == c].mean(axis=0).min() for c in (0, 1))


@pytest.mark.parametrize("phrase", [True, False])
@pytest.mark.parametrize(("exceptions", "least"), [(0, 0.6), (6, 0.85)])
def test_the_ruler_is_removed(exceptions, least, phrase):
    assert worst(BLACK_BOX) < 0.3
    assert worst(blend(training(exceptions=exceptions, phrase=phrase), NAMED).repair) > least


def test_edits_remove_it_with_no_names_no_phrase_and_no_counterexamples():
    data, source = training(), TRAIN[:60]
    edited = [Edited(Z[source, 1 - Y[source]], source)]
    fitted = blend(data, edited=edited)
    assert worst(fitted.repair) > 0.85
    assert worst(blend(data).repair) < 0.6
    assert fitted.model_share < 0.02
    assert worst(fit_last_layer(data, BLACK_BOX, edited=edited).layer) > 0.85


def test_out_of_fold_logits_have_not_seen_their_labels():
    """A fifth of the labels are wrong, and only a fit that saw those rows can lean their way."""
    data, wrong = training(exceptions=50), TRAIN % 5 == 0
    y = data.y ^ wrong
    head = blend(data.with_rows(data.z, y, data.marked.scores)).head
    gain = np.diff(head.classifier(data.z) - head.out_of_fold)[:, 0] * (2 * y - 1)
    assert gain[wrong].mean() > max(0.1, 2 * gain[~wrong].mean())


def test_total_confounding_is_said_and_no_removal_is_claimed():
    data = training()
    assert "no counterexamples" in confounding_caveats(data, leaves.CLASSES)[0]
    assert confounding_caveats(training(exceptions=30), leaves.CLASSES) == []
    said = " ".join(blend_reasons(blend(data), data, NUMBERED, leaves.CLASSES))
    assert "fitted to ignore 'ruler'" in said
    assert not any(claim in said for claim in ("lean", "taken out", "removed"))


def with_val(method, data, z, y, scores):
    val = data.with_rows(z, y, scores)
    if method == "blend":
        return blend(data, val=(val, BLACK_BOX(z))).repair
    return fit_last_layer(data, BLACK_BOX, val=val).layer


@pytest.mark.parametrize("method", ["blend", "last-layer"])
@pytest.mark.parametrize("kind", ["one class", "both classes", "another source"])
def test_held_out_counterexamples_do_as_much_as_in_a_plain_refit(method, kind):
    """Half of the counterexamples are given, and the other half judge, to within one image."""
    data, rows = training(), TEST if kind == "both classes" else TEST[Y[TEST] == 0]
    z, y, scores = Z[rows, 1 - Y[rows]], Y[rows], 1.0 - Y[rows, None]
    if kind == "another source":  # it has a look of its own, which the mark does not cover
        z, scores = z + 0.2 * unit(np.random.default_rng(0).normal(size=z.shape[1])), 0 * scores
    given = np.arange(len(y)) < len(y) / 2
    repair = with_val(method, data, z[given].astype(np.float32), y[given], scores[given])
    plain = make_pipeline(StandardScaler(), LogisticRegression())
    plain.fit(np.r_[data.z, z[given]], np.r_[data.y, y[given]])
    z, y = z[~given], y[~given]
    assert (BLACK_BOX(z).argmax(axis=1) == y).mean() < 0.5
    ours = (repair(z, BLACK_BOX(z)).argmax(axis=1) != y).sum()
    assert ours <= (plain.predict(z) != y).sum() + 1


@pytest.mark.parametrize("method", ["blend", "last-layer"])
def test_held_out_rows_that_repeat_the_shortcut_do_not_bring_it_back(method):
    data, rows = training(exceptions=10), TEST[:30]
    without = blend(data).repair if method == "blend" else fit_last_layer(data, BLACK_BOX).layer
    repair = with_val(method, data, Z[rows, Y[rows]], Y[rows], 1.0 * Y[rows, None])
    assert worst(repair) > worst(without) - 0.1
