"""What people call a concept: the name that they gave it, or else its own title."""

import re

from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept

_NUMBERED_ID = re.compile(r"'?\b((?:pattern|prototype):\d+)\b'?")


def title(concept: Concept, *, high: bool | None = None) -> str:
    """``high`` is as for `Concept.title`."""
    own = concept.title(high=high)
    for named, name in concept.sources.context.store.names().items():
        if named.casefold() == concept.name.casefold():
            return f"{name} ({own})" if concept.is_quantity and high is not None else name
    return own


def with_titles(text: str, catalog: Catalog) -> str:
    """The text with titles in place of ids such as ``pattern:1``."""
    return _NUMBERED_ID.sub(lambda found: f"“{title(catalog.named(found[1]))}”", text)
