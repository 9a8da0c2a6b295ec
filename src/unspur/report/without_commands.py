"""The library's messages for a reader of the page, who has buttons and no command line."""

import re

_COMMAND = re.compile(r"`unspur |(?<![\w-])--[a-z]|pip install|UNSPUR_|\brun\.\w+\(")
_QUOTED = re.compile(r"“[^”]*”|(?<!\w)'[^']*'(?!\w)")
_SENTENCE_END = re.compile(r"(?<=\S[.?]) +")
_ASIDE = re.compile(r" \([^()]*\)")
_CLAUSE_START = re.compile(r", or |: |; ")
_FOLLOWS_ON = re.compile(r"^(So|Otherwise)\b|\bthen\b")
_IN_OTHER_WORDS = {
    r"--val(?= images)": "held-out",
    r"of --val\b": "of this set",
    r"given to `unspur fix --val`": "used to fit the fix",
    r"those of `unspur predict`": "the repaired model's",
    r", and run `unspur evaluate` on them": ", and measure the fix on them",
    r"Run `unspur evaluate` on (?=images)": "Measure the fix on ",
    r", or `unspur find` with --model": "",
    r"Run `unspur fix(?: [^`-][^`]*)?`(?: again| first)?\.": "Press Fix.",
    r"Use `unspur mark` first": "Mark a shortcut first",
    r"Use `unspur teach` to show it|`unspur teach` it first": "Teach it first",
    r"with example images \(--examples\)": "with Teach by example",
    r"with `unspur mark --undo`": "under Marks",
    r"Pass (its outputs for these images) with --predictions": r"Add \1",
    r"run `unspur probe` again": "test it again",
    r"(?<=\()`unspur fix[^`]*`: ": "",
    r"`fix`": "the fix",
    r"`probe`": "the experiment",
}


def without_commands(text: str) -> str:
    """Advice is put in the page's words where it has them, and is otherwise left out."""
    for pattern, words in _IN_OTHER_WORDS.items():
        text = re.sub(pattern, words, text)
    text = _ASIDE.sub(lambda aside: "" if names_command(aside[0]) else aside[0], text)
    kept = []
    was_cut = False
    for sentence in _sentences(text):
        left = "" if was_cut and _FOLLOWS_ON.search(sentence) else _before_command(sentence)
        was_cut = left != sentence
        kept.append(left)
    return " ".join(filter(None, kept))


def names_command(text: str) -> bool:
    return _COMMAND.search(_unquoted(text)) is not None


def _sentences(text: str) -> list[str]:
    starts = [0, *(end.end() for end in _SENTENCE_END.finditer(_unquoted(text)))]
    ends = [*starts[1:], len(text)]
    return [text[start:end].rstrip() for start, end in zip(starts, ends, strict=True)]


def _before_command(sentence: str) -> str:
    """The clauses of a sentence that come before any with a command in it."""
    plain = _unquoted(sentence)
    command = _COMMAND.search(plain)
    if command is None:
        return sentence
    clauses = list(_CLAUSE_START.finditer(plain, 0, command.start()))
    return sentence[: clauses[-1].start()] + "." if clauses else ""


def _unquoted(text: str) -> str:
    """With filler in place of what is quoted, since a user's name for something is no command."""
    return _QUOTED.sub(lambda quoted: "x" * len(quoted[0]), text)
