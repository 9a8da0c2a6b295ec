"""``fix --undo``: go back to the fix before the last, and to the marks that it was made from."""

from unspur import methods
from unspur.concepts.catalog import Catalog
from unspur.errors import InputError
from unspur.run.marks_file import Mark
from unspur.run.records import Fix


def obstacle_to_revert(catalog: Catalog) -> str | None:
    """Why there is no way back, if there is none."""
    earlier = catalog.sources.context.store.earlier_fix()
    if earlier is None:
        return "There is no earlier fix to go back to."
    if methods.what_changed(earlier, catalog) == "inputs":
        return "The earlier fix was made for other data or another model."
    if earlier.definitions != catalog.definitions(earlier.marks):
        return "The earlier fix was made before the latest answers, so it cannot be restored."
    return None


def restore_marks(marks: list[Mark], leaving: Fix, restored: Fix) -> None:
    """Take back what differs between the two fixes' marks. Marks made since either stay."""
    replaced = {(mark.concept.casefold(), mark.class_name) for mark in restored.marks}

    def stays(mark: Mark) -> bool:
        is_replaced = (mark.concept.casefold(), mark.class_name) in replaced
        return mark in restored.marks or not (mark in leaving.marks or is_replaced)

    marks[:] = filter(stays, marks)
    marks += [mark for mark in restored.marks if mark not in marks]


def earlier_fix(catalog: Catalog) -> Fix:
    """The fix to go back to. Refuses if there is none that could be used."""
    earlier = catalog.sources.context.store.earlier_fix()
    reason = obstacle_to_revert(catalog)
    if reason or earlier is None:
        raise InputError(reason)
    return earlier
