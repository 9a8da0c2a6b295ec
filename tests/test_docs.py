"""The code in the README and the tutorial runs, and the manual matches the product."""

import functools
import re
import shlex
from pathlib import Path

import pytest
import typer

import unspur
from unspur import cli
from unspur.showcase import dataset

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(cli.app).commands
SMALL = {"train_size": 60, "test_size": 32}

_BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    """``(language, code, whether to run it)``. A comment before a block keeps it from running."""
    return [(kind, code, not skip) for skip, kind, code in _BLOCK.findall(page.read_text())]


def commands(code):
    """The arguments of each ``unspur`` line. The others install or test, as CI itself does."""
    lines = (line.strip() for line in code.replace("\\\n", " ").splitlines())
    ours = (line for line in lines if re.match(r"(\.venv/bin/)?unspur ", line))
    return [shlex.split(line, comments=True)[1:] for line in ours]


@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md"])
def test_the_code_runs(name, tmp_path, monkeypatch, command):
    """On the real encoder, with fewer pictures. The demo's stand in for the reader's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(unspur), "demo", functools.partial(unspur.demo, **SMALL))
    monkeypatch.setitem(vars(unspur), "review", lambda run, **options: None)
    if name == "README.md":
        dataset.write(tmp_path, **SMALL)
    namespace, ran = {}, []
    for language, code, runs in blocks(ROOT / name):
        if runs and language == "python":
            exec(compile(code, name, "exec"), namespace)
        elif runs and language == "sh":
            ran += [command("", *arguments).args[0] for arguments in commands(code)]
    assert {"find", "fix"} <= set(ran)
    assert "unspur" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_options_and_links_exist(page):
    for language, code, _ in blocks(page):
        for verb, *arguments in commands(code) if language == "sh" else ():
            known = {name for p in COMMANDS[verb].params for name in p.opts + p.secondary_opts}
            assert {word for word in arguments if word.startswith("--")} <= {*known, "--help"}
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_every_command_and_option(name):
    reference = (ROOT / "docs/reference.md").read_text()
    assert f"unspur {name}" in reference
    for option in COMMANDS[name].params:
        spellings = [word for word in option.opts + option.secondary_opts if word.startswith("--")]
        assert not spellings or any(re.search(rf"{word}\b", reference) for word in spellings)
