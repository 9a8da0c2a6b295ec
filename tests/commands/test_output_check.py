import numpy as np
import pandas as pd
import pytest
from squares import CLASSES, by_the_ground

from unspur import InputError
from unspur.commands.output_check import check_outputs

NAMES = [str(number) for number in range(12)]


def outputs(k, lead, n=600):
    y = np.arange(n) % k
    return np.random.default_rng(0).normal(size=(n, k)) + lead * np.eye(k)[y], y


@pytest.mark.parametrize(
    "k, change, cause",
    [
        (2, lambda x: x[:, ::-1], "reading '0' as '1', '1' as '0', so its classes are probably"),
        (12, lambda x: x[:, np.argsort(NAMES)], "gets 17%.*It would get 100%"),
        (12, lambda x: x[:, [1, 0, *range(2, 12)]], "gets 83%.*'0' as '1', '1' as '0', so"),
        (12, lambda x: -x, "distances or losses"),
        (5, lambda x: np.random.default_rng(1).permutation(x), "under the wrong images"),
        (2, lambda x: 0 * x + [1, 0], "always answers '0'"),
    ],
)
def test_a_misread_model_is_stopped_with_the_likely_cause(k, change, cause):
    logits, y = outputs(k, 9)
    with pytest.raises(InputError, match=cause):
        check_outputs(change(logits), y, NAMES[:k], "table")


@pytest.mark.parametrize("k, lead, shift", [(2, 0.7, 0), (12, 0.8, 0), (2, 2, 50), (3, 9, 50)])
def test_a_weak_model_or_a_poor_threshold_is_let_through(k, lead, shift, caplog):
    logits, y = outputs(k, lead)
    logits[:, 0] += shift
    assert (logits.argmax(axis=1) == y).mean() < 0.75
    check_outputs(logits, y, NAMES[:k], "model")
    assert not caplog.records


def test_find_stops_before_it_makes_a_run_unless_it_is_told_to_trust_the_outputs(find, work):
    table = pd.read_csv("data/outputs.csv").rename(columns={"red": "blue", "blue": "red"})
    table.to_csv("data/swapped.csv", index=False)
    for given in (
        {"predictions": "data/swapped.csv"},
        {"model": by_the_ground, "model_classes": CLASSES[::-1]},
    ):
        with pytest.raises(InputError, match=r"gets 17%.*another order.*--trust-outputs"):
            find(**given)
        assert not (work / "run/run.json").exists()
    assert find(trust_outputs=True, **given).kind == "model"


@pytest.mark.parametrize(
    "change, later, red",
    [
        (lambda z: z, [0.3], 0.5744),
        (lambda z: 1 / (1 + np.exp(-z)), [0.3], 0.3),
        (lambda z: np.c_[0 * z, z], [[0.7, 0.3]], 0.4013),
        (lambda z: 0.5 / (1 + np.exp(np.c_[z, -z])), [[0.1, 0.3]], 0.75),
    ],
)
def test_one_row_of_outputs_is_read_as_the_training_rows_were(find, change, later, red):
    run = find(predictions=change(pd.read_csv("data/outputs.csv").red.to_numpy()[:48]))
    answer = run.predict("data/test/red/0.png", predictions=np.array(later))
    assert answer.red[0] == pytest.approx(red, abs=1e-4)
