"""The demo's simulated user, who goes through the cards and knows a ruler on sight."""

import pandas as pd

_LEAST_AGREEMENT = 0.8


def card_of_the_ruler(
    cards: pd.DataFrame, scores: pd.DataFrame, drawn: pd.DataFrame
) -> pd.Series | None:
    """The first row of ``cards`` whose pictures show the ruler. None if none do.

    ``scores`` and ``drawn`` have a row for each training image, in the same order. The card must
    hold most of the images with a ruler, and few of those without.
    """
    for _, card in cards.iterrows():
        is_on_card = scores[card.concept].to_numpy() > card.level
        agrees = drawn.ruler == is_on_card
        if agrees.groupby(drawn.ruler).mean().min() >= _LEAST_AGREEMENT:
            return card
    return None
