"""A classifier's answers for pictures in memory, and small copies of them to show."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from unspur.run.classifier import Classifier, softmax
from unspur.run.experiment_records import ShownPicture

SHOWN_PAIRS = 3

_SHOWN_SIDE = 192


def answers_for(classifier: Classifier, pictures: Sequence[Image.Image]) -> np.ndarray:
    """(n,) class indices at the classifier's threshold, and -1 for no answer."""
    return classifier.decide(softmax(classifier.picture_logits(pictures)))


def shown_picture(
    picture: Image.Image, caption: str, answer: int, classifier: Classifier
) -> ShownPicture:
    small = picture.copy()
    small.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    jpeg = io.BytesIO()
    small.save(jpeg, "JPEG", quality=80)
    name = classifier.context.classes[answer] if answer >= 0 else "no answer"
    return ShownPicture(caption, name, base64.b64encode(jpeg.getvalue()).decode())
