"""List WordNet's common concrete nouns, as candidates for the vocabulary.

    python scripts/pick_nouns.py /usr/share/wordnet [--new]

A noun is concrete if its usual sense is filed under a heading of things that can be seen. It is
common if WordNet's corpus uses it, or if the default encoder's tokenizer keeps it in one piece.
The output still holds abstract, obscure and offensive words: read all of it before adding any
to ``src/unspur/concepts/vocabulary.txt``.
"""

import argparse
import re
import textwrap
from collections.abc import Container
from pathlib import Path

from transformers import AutoTokenizer

from unspur.concepts import vocabulary
from unspur.encode.spec import DEFAULT_ENCODER

# WordNet's lexicographer files, by number (see lexnames(5WN)). Its people are left out: nearly
# all are occupations, kinship, origins or judgements, and a picture shows none of those.
HEADINGS = {
    5: "animal",
    6: "object",
    8: "body",
    13: "food",
    17: "place",
    20: "plant",
    27: "material",
}
INSTANCE = "@i"  # proper names
USAGE_NOTE = ";u"  # slang, slurs and trade names


def concrete_senses(wordnet: Path) -> dict[str, tuple[str, list[str]]]:
    """Map the offset of each concrete sense to its kind and its spellings."""
    senses = {}
    for line in entries(wordnet / "data.noun"):
        fields = line.partition("|")[0].split()
        offset, heading, _, word_count, *rest = fields
        if int(heading) in HEADINGS and INSTANCE not in fields and USAGE_NOTE not in fields:
            spellings = rest[: 2 * int(word_count, 16) : 2]  # each is followed by a number
            senses[offset] = HEADINGS[int(heading)], spellings
    return senses


def candidates(wordnet: Path, pieces: Container[str]) -> dict[str, list[str]]:
    """Group the candidates by kind."""
    senses = concrete_senses(wordnet)
    found: dict[str, list[str]] = {kind: [] for kind in HEADINGS.values()}
    for line in entries(wordnet / "index.noun"):
        word, _, count, *rest = line.split()
        tagged, usual, *_ = rest[-int(count) - 1 :]  # senses in the corpus, then their offsets
        kind, spellings = senses.get(usual, ("", []))
        common = int(tagged) > 0 or f"▁{word}" in pieces
        if common and word in spellings and re.fullmatch(r"[a-z_]{3,}", word):
            found[kind].append(word.replace("_", " "))
    return found


def entries(file: Path) -> list[str]:
    """A database file's lines, without the indented licence at its top."""
    return [line for line in file.read_text().splitlines() if not line.startswith(" ")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wordnet", type=Path, help="the folder that holds data.noun")
    parser.add_argument("--new", action="store_true", help="leave out what is already listed")
    options = parser.parse_args()
    listed = set(vocabulary.phrases()) if options.new else set()
    pieces = AutoTokenizer.from_pretrained(DEFAULT_ENCODER).get_vocab()
    for kind, words in candidates(options.wordnet, pieces).items():
        print(f"[{kind}]")
        print(textwrap.fill(", ".join(word for word in words if word not in listed), 100))


if __name__ == "__main__":
    main()
