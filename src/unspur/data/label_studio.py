"""Label Studio's exports, which hold the fields that were imported beside people's choices.

An imported ``label`` is a draft, so it is renamed and never taken for the labels.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from unspur.data.labels import LABEL_COLUMNS, likely_label_columns
from unspur.data.names import fold_name
from unspur.errors import InputError, some

if TYPE_CHECKING:
    import pandas as pd

# As `fold_name` spells them.
_FLAT_EXPORT_COLUMNS = {"annotation id", "annotator"}
_BOOKKEEPING = {"id", "created at", "updated at", "lead time"} | _FLAT_EXPORT_COLUMNS


def is_full_export(tasks: pd.DataFrame) -> bool:
    return {"data", "annotations"} <= set(tasks.columns)


def rows_of_tasks(tasks: pd.DataFrame) -> pd.DataFrame:
    """A full export with a row for each annotation, so that people who disagree are reported."""
    import pandas as pd

    imported = []
    chosen = []
    for fields, submitted in zip(tasks["data"], tasks["annotations"], strict=True):
        made = [one for one in submitted if not one.get("was_cancelled")]
        for annotation in made or [{"result": []}]:
            imported.append(fields)
            chosen.append(_choices(annotation))
    fields_table = pd.DataFrame(imported)
    choices_table = pd.DataFrame(chosen)
    if len(choices_table.columns):
        taken = {*LABEL_COLUMNS, *map(fold_name, choices_table.columns)}
        drafts = [name for name in fields_table if fold_name(name) in taken]
        fields_table = _marked_as_imported(fields_table, drafts)
    return pd.concat([fields_table, choices_table], axis="columns")


def without_drafts(columns: pd.DataFrame, title: str) -> pd.DataFrame:
    """For a table that may be a flat export (CSV or JSON-MIN), which mixes fields and choices.

    ``choice`` is Label Studio's own name for the choices. Without it, the user is asked if another
    column may hold them.
    """
    drafts = [name for name in columns if fold_name(name) in ("label", "labels")]
    folded = set(map(fold_name, columns))
    if not drafts or not folded >= _FLAT_EXPORT_COLUMNS:
        return columns
    if "choice" in folded:
        return _marked_as_imported(columns, drafts)
    labels = set(columns[drafts[0]]) - {""}
    others = [name for name in columns if name != drafts[0] and fold_name(name) not in _BOOKKEEPING]
    likely = likely_label_columns(others)
    if rivals := [name for name in others if name in likely or labels & set(columns[name])]:
        raise InputError(
            f"{title} is from Label Studio, and does not say whether people chose {drafts[0]!r} or "
            f"{some(rivals)}. Name the column with --label-column."
        )
    return columns


def _choices(annotation: dict[str, Any]) -> dict[str, list[str]]:
    """What was chosen in each control. Of a taxonomy, the last name of each branch."""
    chosen = {}
    for result in annotation["result"]:
        if result["type"] == "choices":
            chosen[result["from_name"]] = result["value"]["choices"]
        elif result["type"] == "taxonomy":
            chosen[result["from_name"]] = [branch[-1] for branch in result["value"]["taxonomy"]]
    return chosen


def _marked_as_imported(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return table.rename(columns={name: f"{name} (imported)" for name in names})
