"""Which of the data's classes each of a model's outputs is."""

from collections.abc import Sequence

from unspur.errors import InputError, some


def output_classes(
    carried: list[str] | None, given: Sequence[str] | None, classes: list[str]
) -> list[str]:
    """The data's name for each output, from the names ``given`` or else those ``carried``."""
    told = carried if given is None else given
    if told is None:
        raise InputError(
            "The model does not say which class each output is. Give them in its order with "
            f"--model-classes (model_classes= in Python); the data has {some(classes)}."
        )
    names = [str(name) for name in told]
    if set(names) != set(classes):  # allow for "Leaf Rust" against "leaf_rust"
        spelled = {_fold(name): name for name in classes}
        names = [spelled.get(_fold(name), name) for name in names]
    if sorted(names) != sorted(classes):
        raise InputError(
            f"The model {_difference(names, classes)}. If only the names differ, give the data's "
            "names in the model's order with --model-classes; otherwise give a model trained on "
            "these classes."
        )
    return names


def are_same_names(these: Sequence[str], those: Sequence[str]) -> bool:
    """Whether two lists name the same classes in the same order, however they are spelled."""
    return [*map(_fold, these)] == [*map(_fold, those)]


def _difference(names: list[str], classes: list[str]) -> str:
    extra = [name for name in names if name not in classes]
    lacking = [name for name in classes if name not in names]
    problems = []
    if extra:
        problems.append(f"has {some(extra, 3)}, which the data lacks")
    if lacking:
        problems.append(f"lacks {some(lacking, 3)}")
    return " and ".join(problems) if problems else "names a class twice"


def _fold(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
