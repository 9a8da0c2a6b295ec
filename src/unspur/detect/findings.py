"""What is said about a concept and a class: how common, how sure, and whether a model leans on it."""

import numpy as np
import pandas as pd

from unspur.concepts.presence import cut

COLUMNS = [
    *("class", "rank", "concept", "strength", "flagged", "role", "also", "share_in_class"),
    *("share_elsewhere", "counterexamples", "p_value", "reliance", "estimated", "level", "summary"),
]


def simple(names: list[str], scores: np.ndarray, y: np.ndarray, classes: list[str]) -> pd.DataFrame:
    levels = cut(scores)
    tables = []
    for c, name in enumerate(classes):
        inside = y == c
        gap = (scores[inside].mean(0) - scores[~inside].mean(0)) / scores.std(0).clip(1e-9)
        top = np.argsort(-gap)[:12]
        shows = scores[:, top] > levels[top]
        table = {"class": name, "rank": np.arange(len(top)) + 1, "concept": np.array(names)[top]}
        table |= {"strength": gap[top], "flagged": gap[top] > 1, "also": "", "level": levels[top]}
        table |= {"role": np.where(gap[top] > 1, "suspect", "weak"), "estimated": False}
        table |= {
            "share_in_class": shows[inside].mean(0),
            "share_elsewhere": shows[~inside].mean(0),
        }
        table |= {"counterexamples": (shows != inside[:, None]).sum(0), "summary": ""}
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True).reindex(columns=COLUMNS)
