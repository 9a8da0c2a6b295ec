"""What the default repair chose, why, and what it cannot know, in plain words."""

from collections.abc import Sequence

import numpy as np

from unspur.errors import some
from unspur.repair.blend import Blend
from unspur.repair.text_prior import TextVectors
from unspur.repair.training_set import TrainingSet

_SHOWN_CLASSES, _SHOWN_WORDS = 6, 3
_GIVEN_AWAY = 0.75
_FEW = 10
_LEAST_RELIANCE = 0.1


def reasons(
    blend: Blend, data: TrainingSet, text: TextVectors, classes: Sequence[str]
) -> list[str]:
    said, most = [], int(blend.reliance.argmax())
    if not len(data.marked):
        said.append("Nothing is marked as a shortcut, so nothing was removed.")
    elif blend.reliance[most] < _LEAST_RELIANCE:
        said.append(f"The model hardly leans on {some(data.marked.names)}.")
    else:
        said.append(
            f"The model leans on {some(data.marked.names)}: about {blend.reliance[most]:.0%} "
            f"of its evidence for {classes[most]!r}. That pull was taken out."
        )
    if blend.share > 0.995:
        return [*said, "The model was kept, as there was no reason to prefer the encoder."]
    said.append(
        f"A classifier on the encoder that ignores the marks gets {blend.head.accuracy:.0%} "
        "right in cross-validation, with counterexamples weighted up."
    )
    if blend.by_name is not None:
        said.append(f"The class names alone get {blend.by_name:.0%}.")
    start = "the class names and words" if blend.head.by_name else "words"
    listed = [
        f"{name} ({', '.join(text.phrases[i] for i in words[:_SHOWN_WORDS])})"
        for name, words in zip(classes[:_SHOWN_CLASSES], blend.head.words, strict=False)
    ]
    more = " and so on" * (len(classes) > _SHOWN_CLASSES)
    said.append(
        f"That classifier started from {start} that fit each class: {'; '.join(listed)}{more}."
    )
    if blend.share < 0.05:
        return [*said, "It needs little help, so it makes nearly all of the decision."]
    return [*said, f"It makes {1 - blend.share:.0%} of the decision, and the model the rest."]


def caveats(
    blend: Blend, data: TrainingSet, classes: Sequence[str], *, held_out: bool
) -> list[str]:
    said = []
    exceptions = np.bincount(data.y, data.importance > 2, len(classes))
    if len(
        tied := np.array(classes)[(data.confounding > _GIVEN_AWAY) & (exceptions < _FEW)].tolist()
    ):
        said.append(
            f"The marks all but give away {some(tied)}, and there are few or "
            "no counterexamples. The training data cannot show that the repair works: test it on "
            "some images that break the pattern."
        )
    spread = np.array([data.marked.scores[data.y == c].std(0) for c in range(len(classes))])
    if fixed := [name for name, s in zip(data.marked.names, spread.T, strict=True) if not s.any()]:
        said.append(
            f"{some(fixed)} never varies inside a class, so its effect cannot be told from the "
            "class's own. Also mark a phrase for how it shows in the images."
        )
    if not held_out:
        said.append(
            "How good your model is on new images cannot be told from its training rows. "
            "Held-out images (unspur fix --val) would settle how much of it to keep."
        )
    return said
