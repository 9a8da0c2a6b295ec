"""A classifier's answers for pictures in memory, and small copies of them to show."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from unspur.encode.stream import batches
from unspur.experiments.whole_picture import unfamiliar_view
from unspur.run.classifier import Classifier, softmax
from unspur.run.experiment_records import ShownPicture
from unspur.run.rows import Rows

SHOWN_PAIRS = 3

_SHOWN_SIDE = 192
_CHUNK = 64


def answers_for(classifier: Classifier, pictures: Sequence[Image.Image]) -> np.ndarray:
    """(n,) class indices at the classifier's threshold, and -1 for no answer."""
    return classifier.decide(softmax(classifier.picture_logits(pictures)))


def answers_as_if_new(classifier: Classifier, rows: Rows) -> np.ndarray:
    """(n,) as `answers_for`. The model has seen training images, so it gets unfamiliar views."""
    if rows.training_index is None:
        return classifier.decide(classifier.probabilities(rows))
    found = []
    for chunk in batches(range(len(rows)), _CHUNK):
        views = [unfamiliar_view(rows.picture(row), row) for row in chunk]
        found.append(answers_for(classifier, views))
    return np.concatenate(found)


def shown_picture(
    picture: Image.Image, caption: str, answer: int, classifier: Classifier
) -> ShownPicture:
    small = picture.copy()
    small.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    jpeg = io.BytesIO()
    small.save(jpeg, "JPEG", quality=80)
    name = classifier.context.classes[answer] if answer >= 0 else "no answer"
    return ShownPicture(caption, name, base64.b64encode(jpeg.getvalue()).decode())
