"""Whether the model uses a concept, as a card says it."""

from typing import Any

import numpy as np

from unspur.classifiers.interpretable import BottleneckClassifier
from unspur.page.render import percent
from unspur.page.views import Uses, Verdict
from unspur.training.training_data import TrainingData

_WORDS = {"yes": ("Yes", "bad"), "no": ("No", "good"), "unknown": ("Unknown", "")}


class Evidence:
    """``bottleneck`` is the interpretable model whose concepts the findings list, if any."""

    def __init__(self, training: TrainingData, bottleneck: BottleneckClassifier | None) -> None:
        self._context, self._bottleneck = training.context, bottleneck

    def uses(self, finding: Any) -> Uses:
        if self._bottleneck and finding["concept"] in self._bottleneck.ids:
            return Uses(self._from_weights(self._bottleneck, finding))
        return Uses(Verdict(*_WORDS[finding.get("uses", "unknown")], finding.get("evidence", "")))

    def _from_weights(self, model: BottleneckClassifier, finding: Any) -> Verdict:
        classes = self._context.classes
        c, at = classes.index(finding["class"]), model.index(finding["concept"])
        voters = [i for i in np.argsort(-model.weight[:, at])[:3] if model.used[i, at]]
        listed = ", ".join(f"{classes[i]} {model.weight[i, at]:.2f}" for i in voters)
        weights = f"Weight: {listed}." if voters else "It has no weight."
        if not model.used[c, at]:
            return Verdict("No", "", weights)
        share = percent(model.reliance[c, at])
        return Verdict("Yes", "", f"It is {share} of this class's evidence. {weights}")
