import ast
import re
from pathlib import Path

import pytest

import unspur
from unspur.report.without_commands import without_commands


@pytest.mark.parametrize(
    ("message", "on_the_page"),
    [
        ("It was not tested. Use `unspur teach` to show it.", "It was not tested. Teach it first."),
        ("Marks changed. Run `unspur fix 'my run.2'`.", "Marks changed. Press Fix."),
        (
            "Every image of --val is a training image.",
            "Every image of this set is a training image.",
        ),
        ("Fill it in, or leave such rows out with --blank skip.", "Fill it in."),
        ("DICOM needs an extra: pip install 'unspur[dicom]'", "DICOM needs an extra."),
        ("Held-out images (unspur fix --val) would settle it.", "Held-out images would settle it."),
        ("It remains. `--method blend` may help. It then needs the encoder.", "It remains."),
        ("Paths are relative. Pass --images . or change the paths.", "Paths are relative."),
    ],
)
def test_the_facts_stay_and_the_command_goes(message, on_the_page):
    assert without_commands(message) == on_the_page


@pytest.mark.parametrize("name", ["“a --b. c”", "'--b'"])
def test_a_users_name_is_not_taken_for_a_command(name):
    message = f"The model's answer for {name} is wrong."
    assert without_commands(message) == message


def messages(file):
    """The strings of a source file, less its docstrings."""
    nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
    inner = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            inner.update(node.values)
            yield "".join(p.value if isinstance(p, ast.Constant) else "X" for p in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in inner:
            yield node.value


def test_no_sentence_of_the_library_keeps_its_command():
    verbs = "find|train|mark|teach|probe|fix|predict|evaluate|export|check"
    command = re.compile(rf"unspur ({verbs})\b|`({verbs})`| --[a-z]")
    files = set(Path(unspur.__file__).parent.rglob("*.py"))
    below_the_page = [file for file in files if file.stem not in ("cli", "without_commands")]
    sentences = [one for file in below_the_page for one in messages(file) if one.endswith(".")]
    assert [one for one in sentences if command.search(without_commands(one))] == []
