"""The code in the README and the tutorial runs, and the manual matches the product."""

import functools
import re
import shlex
from pathlib import Path

import pytest
import typer

import unspur
from unspur import cli
from unspur.showcase import leaves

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
        leaves.write(tmp_path, **SMALL)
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


def documented_options():
    """For each command, the options that the reference gives it, in its section or as shared."""
    reference = (ROOT / "docs/reference.md").read_text()
    found = {name: set() for name in COMMANDS}
    for title, body in re.findall(r"^##+ ([^\n]*)\n(.*?)(?=^##|\Z)", reference, re.M | re.S):
        for line in body.splitlines():
            cells = line.split("|")
            owners = re.findall(r"^\| `unspur (\w+)", line) or [title]
            if "share" in title and len(cells) > 3:
                line, owners = cells[1], re.findall(r"\w+", cells[2])
            for owner in found.keys() & owners:
                found[owner] |= set(re.findall(r"--[a-z-]+", line))
    return found


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_gives_each_command_its_own_options(name):
    assert f"unspur {name}" in (ROOT / "docs/reference.md").read_text()
    spellings = {word for p in COMMANDS[name].params for word in p.opts + p.secondary_opts}
    assert {word for word in spellings if word.startswith("--")} <= documented_options()[name]
