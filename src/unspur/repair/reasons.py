"""What a repair did, and what its training data cannot show, in plain words.

None of it says whether a model uses a concept, or has stopped. Only an experiment can.
"""

from collections.abc import Sequence

import numpy as np

from unspur.errors import some
from unspur.repair.blend import Blend
from unspur.repair.text_prior import TextVectors
from unspur.repair.training_set import TrainingSet

MATCHED_REFIT = (
    "A plain logistic regression did better on the held-out images, so the repair was moved until "
    "it did as well."
)


def left_unchanged(data: TrainingSet) -> str:
    """Why a model is left as it is, when no mark is `TrainingSet.relevant`."""
    why = "Nothing is marked as a shortcut"
    if len(data.marked):
        why = (
            "In the training images, neither the labels nor your model's outputs correlate with "
            f"{some(data.marked.names)}"
        )
    return f"{why}, so the model is left as it is and gives the same answers."


def blend_reasons(
    blend: Blend, data: TrainingSet, text: TextVectors, classes: Sequence[str]
) -> list[str]:
    if blend.is_blind:
        return [
            f"Without the marked concepts the encoder gets only {blend.head.accuracy:.0%} right, "
            "and there are too few exceptions to show that your model does worse, so it is left as "
            "it is. Collect labelled images that break the pattern, and give them with "
            "`unspur fix --val`."
        ]
    if blend.unchanged:
        return [left_unchanged(data)]
    fitted = "Nothing is marked as a shortcut. A classifier on the encoder"
    if len(data.marked):
        fitted = f"A classifier on the encoder, fitted to ignore {some(data.marked.names)},"
    said = [
        f"{fitted} gets {blend.head.accuracy:.0%} right in cross-validation on these images, with "
        "counterexamples weighted up."
    ]
    if blend.zero_shot_accuracy is not None:
        said.append(f"The class names alone get {blend.zero_shot_accuracy:.0%}.")
    start = "words" if text.names is None else "the class names and words"
    listed = [
        f"{name} ({', '.join(text.phrases[i] for i in words[:3])})"
        for name, words in zip(classes[:6], blend.head.words, strict=False)
    ]
    more = " and so on" if len(classes) > len(listed) else ""
    said.append(
        f"That classifier started from {start} that fit each class: {'; '.join(listed)}{more}."
    )
    if not blend.model_share:
        said.append("It makes the whole decision: your model's outputs are not used.")
    else:
        less = ", less the part that follows the marked concepts" if len(data.marked) else ""
        said.append(
            f"It makes {1 - blend.model_share:.0%} of the decision. The rest comes from your "
            f"model's outputs{less}."
        )
    if blend.matched_refit:
        said.append(MATCHED_REFIT)
    return said


def confounding_caveats(
    data: TrainingSet, classes: Sequence[str], *, edited: bool = False
) -> list[str]:
    """What no repair can learn from ``data``, whatever its method. Pool any held-out rows into it.

    ``edited`` says that the repair also learned from made counterexamples.
    """
    said = []
    given_away = data.has_no_exceptions
    if given_away.any():
        made = ", apart from edited pictures" if edited else ""
        said.append(
            "The marked concepts alone almost always identify "
            f"{some(np.array(classes)[given_away].tolist())}, and there are few or no "
            f"counterexamples{made}. The training data cannot show that the repair works, however "
            "well it scores there: test it on real images that break the pattern."
        )
    scores = data.marked.scores
    _, first = np.unique(data.y, return_index=True)
    constant = (scores == scores[first][data.y]).all(axis=0) & (scores != scores[0]).any(axis=0)
    if constant.any() and not edited:
        said.append(
            f"{some(np.array(data.marked.names)[constant].tolist())} never varies inside a class, "
            "so its effect cannot be told from the class's own. Also mark how it shows in the "
            "images."
        )
    return said
