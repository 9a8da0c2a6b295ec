"""A fix in a few plain lines: what changed, who gained, who lost, and what is unknown."""

from unspur.concepts.titles import title
from unspur.repair.accuracy_check import Comparison
from unspur.repair.fix_input import FixInput
from unspur.repair.judge import Judgement
from unspur.run.records import UNCHANGED, Fix

_OUTCOMES = {"cannot tell": "cannot tell whether it is gone"}


def of(fix: Fix, judgement: Judgement, given: FixInput) -> list[str]:
    if fix.method == "none":
        return [f"Not changed. {fix.reasons[0]}", *fix.reasons[1:]]

    if fix.extent == UNCHANGED:
        return [f"Not changed. {fix.reasons[-1]}"]

    def name(concept: str) -> str:
        return title(given.catalog.named(concept))

    outcomes = [
        f"{name(check.concept)}: {_OUTCOMES.get(check.outcome, check.outcome)}."
        for check in fix.checks
    ]
    lines = [" ".join([f"Repaired with {fix.method}.", *(outcomes or fix.reasons[:1])])]
    gains = []
    for concept, (before, after) in judgement.edits.items():
        if after.right_against > before.right_against:
            done = "put in" if before.kind == "add" else "taken out"
            images = f"{before.images} images with {name(concept)} {done}"
            gains.append(f"{images}, {_change(before.right_against, after.right_against)}")
    held_out = judgement.on_held_out
    if held_out:
        gains += [f"{name(concept)}: {text}" for concept, text in _on_exceptions(judgement)]
    if gains:
        lines.append(f"Gained: {'; '.join(gains)}.")
    if held_out:
        return [*lines, _losses(held_out)]
    if judgement.harm:
        lines.append(f"Lost: on training images that the model has seen, {judgement.harm}.")
    unknown = "who lost" if gains else "who gained and who lost"
    return [
        *lines,
        f"Unknown: {unknown} on new images. Run `unspur evaluate` on some, or give `unspur find` "
        "--val.",
    ]


def why_refused(fix: Fix, judgement: Judgement) -> str:
    if judgement.harm:
        return f"The method {fix.method!r} was tried, and {judgement.harm}."
    return f"The method {fix.method!r} was tried, and was not shown to help."


def _on_exceptions(judgement: Judgement) -> list[tuple[str, str]]:
    found = []
    for concept, (before, after) in judgement.exceptions.items():
        if before.kind == "held-out exceptions" and after.right_against > before.right_against:
            change = _change(before.right_against, after.right_against)
            found.append((concept, f"{before.images} held-out exceptions, {change}"))
    return found


def _losses(held_out: Comparison) -> str:
    is_helped = held_out.images.is_helped
    clear = [change for change in held_out.by_class(~is_helped) if change.gain.high < 0]
    losses = [f"{change.name}, {_change(change.before, change.after)}" for change in clear[:3]]
    if len(clear) > len(losses):
        losses.append(f"and {len(clear) - len(losses)} more")
    if is_helped.any() and held_out.after[is_helped].sum() < held_out.before[is_helped].sum():
        change = _change(held_out.before[is_helped].mean(), held_out.after[is_helped].mean())
        losses.insert(0, f"the {is_helped.sum():,} that a marked concept gave away, {change}")
        if not clear:
            losses.append("otherwise no class, beyond the noise")
    lost = "; ".join(losses) or "no class, beyond the noise"
    overall = _change(held_out.before.mean(), held_out.after.mean())
    return f"Lost, of {len(is_helped):,} held-out images: {lost}. All together went {overall}."


def _change(before: float, after: float) -> str:
    return f"from {before:.0%} to {after:.0%} right"
