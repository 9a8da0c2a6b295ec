"""Whether the model uses a concept, before a fix and after, as a card says it."""

from typing import Any

import numpy as np

from unspur.bottleneck.classifier import BottleneckClassifier
from unspur.cache import digest
from unspur.concepts.catalog import Catalog
from unspur.evaluate.checks import checks_of
from unspur.experiments.stored import as_of_now, has_lapsed
from unspur.report.render import percent
from unspur.report.views import Pair, Picture, ShownVerdict, Uses
from unspur.run.experiment_records import Check, ShownPicture, Verdict
from unspur.run.records import Experiments, Fix
from unspur.run.training_data import TrainingData

_TONES = {"yes": "bad", "no": "good", "removed": "good", "reduced": "partly", "not removed": "bad"}


class Evidence:
    """``bottleneck`` is the interpretable model whose concepts the findings list, if any."""

    def __init__(
        self,
        training: TrainingData,
        catalog: Catalog,
        bottleneck: BottleneckClassifier | None,
        fix: Fix | None,
    ) -> None:
        self._context = training.context
        self._catalog = catalog
        self._bottleneck = bottleneck
        self._is_fixed = fix is not None
        experiments = training.store.optional(Experiments)
        verdicts = experiments.verdicts.values() if experiments else ()
        self._verdicts = {one.concept.casefold(): one for one in verdicts}
        self.checks = checks_of(fix, training, catalog) if fix else []
        self._checks = {one.concept.casefold(): one for one in self.checks}
        self._can_test = self._context.has_model and any(training.rows.files)
        shown = list(verdicts)
        for check in self._checks.values():
            shown += [verdict for verdict in (check.before, check.after) if verdict]
        self.jpegs: dict[str, bytes] = {}
        """The experiments' pictures, by `Picture.drawing`."""
        for verdict in shown:
            for pair in verdict.pairs:
                self.jpegs.update({_name(picture): picture.jpeg for picture in pair})

    def uses(self, finding: Any) -> Uses:
        """A mark on any member of the card was a mark on what it shows."""
        name = finding["concept"].casefold()
        members = [name, *finding["also"].casefold().split("; ")]
        check = next((self._checks[member] for member in members if member in self._checks), None)
        if self._bottleneck and finding["concept"] in self._bottleneck.ids:
            now = self._from_weights(self._bottleneck, finding)
            is_gone = check and check.outcome == "removed" and now.words == "No"
            return self.checked(check) if check and is_gone else Uses(now)
        before = self._tested(name) or _verdict(finding["uses"], finding["evidence"])
        if check and not self._has_lapsed(check.before):
            return self.checked(check, before)
        is_tested = name in self._verdicts and not self._has_lapsed(self._verdicts[name])
        return Uses(before, can_test=self._can_test and not is_tested, of_original=self._is_fixed)

    def checked(self, check: Check, otherwise: ShownVerdict | None = None) -> Uses:
        """The check's own first verdict is preferred, as it was made on the same pictures."""
        old = check.before
        new = check.after
        otherwise = otherwise or self._tested(check.concept.casefold())
        if old and (old.uses != "unknown" or otherwise is None):
            otherwise = _verdict(old.uses, old.evidence, old)
        evidence = check.evidence
        if old and new and old.uses == "yes":
            # The same experiment again, then any that says more.
            again = zip(old.experiments, new.experiments, strict=False)
            same = [now.sentence for was, now in again if was.sentence == old.evidence]
            unsaid = [sentence for sentence in same if sentence not in new.evidence]
            evidence = " ".join([*unsaid, new.evidence, check.caveat]).strip()
        after = _verdict(check.outcome, evidence, new)
        return Uses(otherwise or _verdict("unknown", ""), after)

    def used(self, *, after_fix: bool) -> list[str]:
        """The concepts that an experiment showed to move the answers."""
        if after_fix:
            verdicts = [check.after for check in self.checks]
        else:
            verdicts = [*self._verdicts.values(), *(check.before for check in self.checks)]
            verdicts = [verdict for verdict in verdicts if not self._has_lapsed(verdict)]
        return list(dict.fromkeys(one.concept for one in verdicts if one and one.uses == "yes"))

    def unused(self, *, after_fix: bool) -> set[str]:
        """The concepts, in lower case, that an experiment showed not to move the answers."""
        if after_fix:
            return {name for name, check in self._checks.items() if check.outcome == "removed"}
        unused = {name: one for name, one in self._verdicts.items() if one.uses == "no"}
        return {name for name, verdict in unused.items() if not self._has_lapsed(verdict)}

    def _tested(self, name: str) -> ShownVerdict | None:
        if name not in self._verdicts:
            return None
        tested = as_of_now(self._verdicts[name], self._catalog)
        return _verdict(tested.uses, tested.evidence, tested)

    def _has_lapsed(self, verdict: Verdict | None) -> bool:
        return verdict is not None and has_lapsed(verdict, self._catalog)

    def _from_weights(self, model: BottleneckClassifier, finding: Any) -> ShownVerdict:
        classes = self._context.classes
        c = classes.index(finding["class"])
        at = model.index(finding["concept"])
        voters = [i for i in np.argsort(-model.weight[:, at])[:3] if model.used[i, at]]
        listed = ", ".join(f"{classes[i]} {model.weight[i, at]:.2f}" for i in voters)
        weights = f"Weight: {listed}." if voters else "It has no weight."
        if not model.used[c, at]:
            return ShownVerdict("No", "", weights)
        share = percent(model.reliance[c, at])
        return ShownVerdict("Yes", "", f"It is {share} of this class's evidence. {weights}")


def _verdict(word: str, evidence: str, tested: Verdict | None = None) -> ShownVerdict:
    is_used = tested is not None and tested.uses == "yes"
    pairs = [
        Pair(_picture(first), _picture(second), is_used and first.answer != second.answer)
        for first, second in (tested.pairs if tested else ())
    ]
    return ShownVerdict(word.capitalize(), _TONES.get(word, ""), evidence, pairs)


def _picture(shown: ShownPicture) -> Picture:
    caption = f"{shown.caption}\nsays: {shown.answer}"
    return Picture(-1, caption, caption=caption, drawing=_name(shown))


def _name(shown: ShownPicture) -> str:
    return digest(shown.jpeg_base64)
