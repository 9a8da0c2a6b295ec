"""The manual matches the product. `demos/test_real_demo.py` runs its code."""

import re

import pytest
import typer
from manual import ROOT, blocks, commands

from unspur import cli
from unspur.detect import findings

PAGES = [p for folder in (".", "docs", "benchmarks") for p in sorted(ROOT.glob(f"{folder}/*.md"))]
COMMANDS = typer.main.get_command(cli.app).commands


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
    found = {name: set() for name in COMMANDS}
    owners = []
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
    page = (ROOT / "docs/architecture.md").read_text()
    source = ROOT / "src/unspur"
    diagram = next(code for language, code, _ in blocks(ROOT / "docs/architecture.md"))
    drawn = set(re.findall(r"\w+(?:/|\.py)", diagram))
    folders = {f"{path.name}/" for path in source.glob("[a-z]*/")}
    files = {path.name for path in source.glob("[a-z]*.py")}
    assert drawn == folders | files
    for name in re.findall(r"`([\w/]+(?:/|\.py))`", page):
        assert (source / name).exists() or (ROOT / name).exists(), name
