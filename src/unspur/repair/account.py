"""What the default repair chose, why, and what it cannot know, in plain words."""

from collections.abc import Sequence

import numpy as np

from unspur.errors import some
from unspur.repair.auto import Chosen
from unspur.repair.lesson import Lesson
from unspur.repair.words import Language

_SHOWN_CLASSES, _SHOWN_WORDS = 6, 3
_GIVEN_AWAY = 0.75
_FEW = 10
_LEAST_RELIANCE = 0.1


def reasons(
    chosen: Chosen, lesson: Lesson, language: Language, classes: Sequence[str]
) -> list[str]:
    said, most = [], int(chosen.reliance.argmax())
    if not len(lesson.marked):
        said.append("Nothing is marked as a shortcut, so nothing was removed.")
    elif chosen.reliance[most] < _LEAST_RELIANCE:
        said.append(f"The model hardly leans on {some(lesson.marked.names)}.")
    else:
        said.append(
            f"The model leans on {some(lesson.marked.names)}: about {chosen.reliance[most]:.0%} "
            f"of its evidence for {classes[most]!r}. That pull was taken out."
        )
    if chosen.share > 0.995:
        return [*said, "The model was kept, as there was no reason to prefer the encoder."]
    said.append(
        f"A classifier on the encoder that ignores the marks gets {chosen.student.accuracy:.0%} "
        "right in cross-validation, with counterexamples weighted up."
    )
    if chosen.by_name is not None:
        said.append(f"The class names alone get {chosen.by_name:.0%}.")
    start = "the class names and words" if chosen.student.by_name else "words"
    listed = [
        f"{name} ({', '.join(language.phrases[i] for i in words[:_SHOWN_WORDS])})"
        for name, words in zip(classes[:_SHOWN_CLASSES], chosen.student.words, strict=False)
    ]
    more = " and so on" * (len(classes) > _SHOWN_CLASSES)
    said.append(
        f"That classifier started from {start} that fit each class: {'; '.join(listed)}{more}."
    )
    if chosen.share < 0.05:
        return [*said, "It needs little help, so it makes nearly all of the decision."]
    return [*said, f"It makes {1 - chosen.share:.0%} of the decision, and the model the rest."]


def caveats(chosen: Chosen, lesson: Lesson, classes: Sequence[str], *, held_out: bool) -> list[str]:
    said = []
    exceptions = np.bincount(lesson.y, lesson.surprise > 2, len(classes))
    if len(tied := np.array(classes)[(lesson.tie > _GIVEN_AWAY) & (exceptions < _FEW)].tolist()):
        said.append(
            f"The marks all but give away {some(tied)}, and there are few or "
            "no counterexamples. The training data cannot show that the repair works: test it on "
            "some images that break the pattern."
        )
    spread = np.array([lesson.marked.scores[lesson.y == c].std(0) for c in range(len(classes))])
    if fixed := [
        name for name, s in zip(lesson.marked.names, spread.T, strict=True) if not s.any()
    ]:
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
