"""Whether the model uses a concept, before a fix and after, as a card says it."""

from typing import Any

import numpy as np

from unspur.bottleneck.classifier import BottleneckClassifier
from unspur.cache import digest
from unspur.report.render import percent
from unspur.report.views import Pair, Picture, Statement, Uses
from unspur.run import experiment_records as stored
from unspur.run.records import Experiments, Fix
from unspur.run.training_data import TrainingData

_TONES = {"yes": "bad", "no": "good", "removed": "good", "reduced": "partly", "not removed": "bad"}


class Evidence:
    """``bottleneck`` is the interpretable model whose concepts the findings list, if any."""

    def __init__(
        self, training: TrainingData, bottleneck: BottleneckClassifier | None, fix: Fix | None
    ) -> None:
        self._context, self._bottleneck, self._is_fixed = training.context, bottleneck, bool(fix)
        experiments = training.store.optional(Experiments)
        verdicts = experiments.verdicts.values() if experiments else ()
        self._verdicts = {one.concept.casefold(): one for one in verdicts}
        self._checks = {one.concept.casefold(): one for one in (fix.checks if fix else ())}
        self._can_test = self._context.has_model and any(training.rows.files)
        checked = [v for check in self._checks.values() for v in (check.before, check.after) if v]
        self.jpegs = {
            _name(picture): picture.jpeg
            for verdict in (*verdicts, *checked)
            for pair in verdict.pairs
            for picture in pair
        }
        """The experiments' pictures, by `Picture.drawing`."""

    def uses(self, finding: Any) -> Uses:
        """A mark on any member of the card was a mark on what it shows."""
        name = finding["concept"].casefold()
        members = [name, *finding["also"].casefold().split("; ")]
        check = next(filter(None, map(self._checks.get, members)), None)
        if self._bottleneck and finding["concept"] in self._bottleneck.ids:
            return Uses(self._from_weights(self._bottleneck, finding))
        tested = self._verdicts.get(name)
        before = _verdict(finding["uses"], finding["evidence"])
        if tested and (tested.uses != "unknown" or finding["uses"] != "yes"):
            before = _verdict(tested.uses, tested.evidence, tested)
        if check:
            return self.checked(check, before)
        return Uses(before, can_test=self._can_test and not tested, of_original=self._is_fixed)

    def checked(self, check: stored.Check, otherwise: Statement | None = None) -> Uses:
        """The check's own first verdict is preferred, as it was made on the same pictures."""
        old, new = check.before, check.after
        if otherwise is None and (tested := self._verdicts.get(check.concept.casefold())):
            otherwise = _verdict(tested.uses, tested.evidence, tested)
        if old and (old.uses != "unknown" or otherwise is None):
            otherwise = _verdict(old.uses, old.evidence, old)
        evidence = check.evidence
        if old and new and old.uses == "yes":  # the same experiment again, then any that says more
            again = zip(old.experiments, new.experiments, strict=False)
            same = [now.sentence for was, now in again if was.sentence == old.evidence]
            evidence = " ".join([*(s for s in same if s not in new.evidence), new.evidence])
        after = _verdict(check.outcome, evidence, new)
        return Uses(otherwise or _verdict("unknown", ""), after)

    def unused(self, *, after_fix: bool) -> set[str]:
        """The concepts, in lower case, that an experiment showed not to move the answers."""
        if after_fix:
            return {name for name, check in self._checks.items() if check.outcome == "removed"}
        return {name for name, verdict in self._verdicts.items() if verdict.uses == "no"}

    def _from_weights(self, model: BottleneckClassifier, finding: Any) -> Statement:
        classes = self._context.classes
        c, at = classes.index(finding["class"]), model.index(finding["concept"])
        voters = [i for i in np.argsort(-model.weight[:, at])[:3] if model.used[i, at]]
        listed = ", ".join(f"{classes[i]} {model.weight[i, at]:.2f}" for i in voters)
        weights = f"Weight: {listed}." if voters else "It has no weight."
        if not model.used[c, at]:
            return Statement("No", "", weights)
        share = percent(model.reliance[c, at])
        return Statement("Yes", "", f"It is {share} of this class's evidence. {weights}")


def _verdict(word: str, evidence: str, tested: stored.Verdict | None = None) -> Statement:
    pairs = [
        Pair(_picture(first), _picture(second), first.answer != second.answer)
        for first, second in (tested.pairs if tested else ())
    ]
    return Statement(word.capitalize(), _TONES.get(word, ""), evidence, pairs)


def _picture(shown: stored.ShownPicture) -> Picture:
    caption = f"{shown.caption}\nsays: {shown.answer}"
    return Picture(-1, caption, caption=caption, drawing=_name(shown))


def _name(shown: stored.ShownPicture) -> str:
    return digest(shown.jpeg_base64)
