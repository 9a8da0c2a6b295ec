import numpy as np
import pytest

from unspur.detect.self_training import SelfTraining


@pytest.fixture
def planted():
    """400 rows in two classes. A hidden attribute goes with the class but for 20 of them."""
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    hidden = y.astype(bool) ^ (np.arange(400) < 20)
    matches = rng.normal(size=(400, 60))
    matches[:, :12] += 2.0 * hidden[:, None]
    return matches, y, hidden


def test_the_class_as_a_first_guess_ends_at_the_attribute_and_not_at_the_class(planted):
    matches, y, hidden = planted
    trainer = SelfTraining(matches, np.arange(400))
    shown = trainer.refine(y[:, None] * 1.0)[:, 0]
    assert ((shown > 0.5) == hidden).all()
    assert ((trainer.detector(shown)([matches]) > 0) == hidden).all()


def test_images_of_one_patient_cannot_vouch_for_each_other():
    rng = np.random.default_rng(0)
    patient = np.arange(200) // 4
    features = rng.normal(size=(50, 300))[patient] + 0.1 * rng.normal(size=(200, 300))
    guess = (rng.random(50) < 0.5)[patient, None] * 1.0

    def agreement(units):
        return ((SelfTraining(features, units).log_odds(guess) > 0) == guess).mean()

    assert agreement(np.arange(200)) > 0.95
    assert agreement(patient) < 0.7
