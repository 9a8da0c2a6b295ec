"""Names of classes and columns: how they compare and sort, and how a text encoder reads them."""

import re
import unicodedata
from collections.abc import Iterable

from unspur.errors import InputError

MAX_PHRASE_LENGTH = 200

# Usual names for the column that says which image a row is about, the likeliest first.
PATH_COLUMNS = (
    "path", "file_name", "filename", "filepath", "file_path", "image_path", "file", "image",
    "image_name", "image_id", "image index", "img", "img_path", "img_filename", "id_code", "id",
)  # fmt: skip

_FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "x"), 1),
    **dict.fromkeys(("false", "no", "n"), 0),
}
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}")
_LEADING_CODE = re.compile(r"^(?:n\d{8}[\s._-]*|\d+\s*[._)-][\s._-]*(?=[^\W\d]))")
_CAMEL_JOINT = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_PLACEHOLDER = re.compile(
    r"(?:class|label|category|cluster|type|id|[a-z])?[\W\d]*"
    r"|true|false|yes|no|pos|neg|positive|negative"
)


def fold_name(name: str) -> str:
    """Equal for spellings of one name: ``Sea_Lion`` and ``sea lion``, or ``1.0`` and ``1``."""
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
    folded = " ".join(words)
    if whole := _WHOLE_NUMBER.fullmatch(folded):
        return whole[1]
    return folded or name


def flag_of(cell: str) -> int | None:
    """1 for a yes, 0 for a no, -1 for -1, and None for anything else."""
    word = fold_name(cell).rstrip(".")
    try:
        number = float(word.replace("\u2212", "-").replace(",", "."))
    except ValueError:
        return _FLAGS.get(word)
    return int(number) if number in (1, 0, -1) else None


def is_blank(cell: str) -> bool:
    """Whether this is how a program writes a missing value."""
    return cell.casefold() in ("", "na", "nan", "n/a", "#n/a", "<na>", "null", "none")


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted as numbers if all are numbers, and otherwise as text."""
    names = sorted(names)
    is_number = all(re.fullmatch(r"[+-]?\d+(?:\.\d+)?", name) for name in names)
    return sorted(names, key=float) if is_number else names


def rest_class(target: str) -> str:
    """The class of the images that lack a label."""
    return f"not {target}"


def target_classes(target: str) -> list[str]:
    """The two classes of one label against the rest. The label is the second."""
    return [rest_class(target), target]


def as_words(class_name: str) -> str | None:
    """``001.Black_footed_Albatross`` as ``black footed albatross``.

    None if the name does not say what a picture shows: ``0``, ``n01440764``, ``LABEL_1``, ``yes``.
    """
    name = _LEADING_CODE.sub("", unicodedata.normalize("NFC", class_name).strip())
    words = " ".join(_CAMEL_JOINT.sub(" ", name).replace("_", " ").lower().split())
    return None if _PLACEHOLDER.fullmatch(words) else words[:MAX_PHRASE_LENGTH]


def check_phrase(text: str) -> str:
    """The phrase with its spaces tidied. Refuses one that is empty, too long or not text."""
    if len(text.strip()) > MAX_PHRASE_LENGTH:
        raise InputError(
            f"The phrase starting {text[:30]!r} has {len(text):,} characters and the limit is "
            f"{MAX_PHRASE_LENGTH}. Name the concept in a few words."
        )
    phrase = " ".join(unicodedata.normalize("NFC", text).split())
    if not phrase:
        raise InputError("The phrase is empty. Name the concept in a few words, such as 'a ruler'.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in phrase):
        raise InputError(f"The phrase {phrase!r} holds a control character. Type it again.")
    return phrase
