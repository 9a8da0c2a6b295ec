"""Class names and phrases, as a text encoder should read them."""

import re
import unicodedata

from unspur.errors import InputError

MAX_PHRASE_LENGTH = 200

_LEADING_CODE = re.compile(r"^(?:n\d{8}[\s._-]*|\d+\s*[._)-][\s._-]*(?=[^\W\d]))")
_CAMEL_JOINT = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_PLACEHOLDER = re.compile(
    r"(?:class|label|category|cluster|type|id|[a-z])?[\W\d]*"
    r"|true|false|yes|no|pos|neg|positive|negative"
)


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
