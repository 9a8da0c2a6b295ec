"""The demo's simulated user, who looks at the cards and knows the symbol on sight."""

import pandas as pd

_LEAST_AGREEMENT = 0.8


def card_of_the_symbol(
    cards: pd.DataFrame, scores: pd.DataFrame, drawn: pd.DataFrame
) -> pd.Series | None:
    """The row of ``cards`` whose pictures, exceptions included, show the symbol. None if none do.

    ``scores`` and ``drawn`` have a row for each training image, in the same order. The spots are
    in nearly the same images as the symbol, so the exceptions count as much as the usual images.
    """

    def agreement(concept: str, level: float) -> float:
        agrees = pd.Series((scores[concept].to_numpy() > level) == drawn.symbol, drawn.index)
        return float(agrees.groupby([drawn.label, drawn.symbol]).mean().mean())

    found = pd.Series(list(map(agreement, cards.concept, cards.level)), dtype=float)
    return cards.iloc[found.argmax()] if found.max() >= _LEAST_AGREEMENT else None
