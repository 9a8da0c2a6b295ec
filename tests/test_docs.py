"""The code in the README and the tutorial runs, and the manual matches the product."""

import functools
import re
import shlex
from pathlib import Path

import pytest
import typer

import unspur
from unspur import cli
from unspur.demos import leaves
from unspur.detect import findings

ROOT = Path(__file__).parent.parent
PAGES = [p for folder in (".", "docs", "benchmarks") for p in sorted(ROOT.glob(f"{folder}/*.md"))]
COMMANDS = typer.main.get_command(cli.app).commands
SMALL = {"train_size": 100, "test_size": 32}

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_options_and_links_exist(page):
    for language, code, _ in blocks(page):
        for verb, *arguments in commands(code) if language == "sh" else ():
            known = {name for p in COMMANDS[verb].params for name in p.opts + p.secondary_opts}
            assert {word for word in arguments if word.startswith("--")} <= {*known, "--help"}
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def documented_options():
    """For each command, the options that the reference gives it, in its section or as shared."""
    found, owners = {name: set() for name in COMMANDS}, []
    for line in (ROOT / "docs/reference.md").read_text().splitlines():
        if heading := re.fullmatch(r"#+ (.*)|For ([a-z, ]+):", line):
            owners = found.keys() & (heading[1] or heading[2]).split(", ")
        for owner in owners:
            found[owner] |= set(re.findall(r"--[a-z][a-z-]+", line))
    return found


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_gives_each_command_its_own_options(name):
    assert f"unspur {name}" in (ROOT / "docs/reference.md").read_text()
    spellings = {word for p in COMMANDS[name].params for word in p.opts + p.secondary_opts}
    assert {word for word in spellings if word.startswith("--")} <= documented_options()[name]


def test_the_formats_page_names_every_column_of_the_findings():
    page = (ROOT / "docs/formats.md").read_text()
    assert [name for name in findings.COLUMNS if f"`{name}`" not in page] == []


def test_the_architecture_page_names_every_layer_and_only_real_files():
    page, source = (ROOT / "docs/architecture.md").read_text(), ROOT / "src/unspur"
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", page))
    assert {path.name + "/" * path.is_dir() for path in source.glob("[a-z]*")} - named == {
        "py.typed"
    }
    assert [name for name in named if not (source / name).exists() | (ROOT / name).exists()] == []
