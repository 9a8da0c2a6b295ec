"""One demo on the real encoder, with fewer pictures, and the README and the tutorial run on it."""

import shutil

import pytest
from manual import ROOT, blocks, commands

import unspur


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return unspur.demo(tmp_path_factory.mktemp("demo"), train_size=140, val_size=80, test_size=32)


@pytest.fixture
def follow(demo, tmp_path, monkeypatch, command):
    """``follow(page)`` runs a page's code in ``tmp_path``, and returns its commands' names.

    Where a command names the ruler's card by an id, it gets the one that it has in this demo.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(unspur), "review", lambda run, **options: None)

    def follow(page):
        namespace = {}
        ran = set()
        for language, code, runs in blocks(ROOT / page):
            if runs and language == "python":
                exec(compile(code, page, "exec"), namespace)
            elif runs and language == "sh":
                for words in commands(code):
                    arguments = [demo.marked if word == "pattern:1" else word for word in words]
                    ran.add(command("", *arguments).args[0])
        assert "unspur" in namespace
        return ran

    return follow


def test_the_demo_finds_the_ruler_and_removes_it(demo):
    card = demo.run.findings.query("priority == 1").iloc[0]
    assert card.concept == demo.marked and card.flagged and card.uses == "yes"
    assert demo.run.marks["concept"].tolist() == [demo.marked]
    assert demo.fix.checks[0].outcome in ("removed", "reduced")
    clean = demo.table.loc["all, no ruler"]
    with_ruler = demo.table.loc["all, ruler"]
    assert clean["after"] >= clean["before"] - 2 / 16  # two of the images
    assert with_ruler["after"] > max(with_ruler["before"], with_ruler["no marks"])
    assert demo.check_after.passed and not demo.check_before.passed
    assert demo.marked in str(demo)
    assert (demo.out / "run/report.html").is_file()
    # The run is enough to go on from, and answers as the exported model does.
    predicted = unspur.Run(demo.out / "run").predict(demo.out / "test")
    truth = predicted["path"].str.split("/").str[0]
    assert (predicted["prediction"] == truth).mean() == demo.after.accuracy


def test_the_tutorial_runs(demo, follow, monkeypatch):
    def copy_of_the_demo(out):
        shutil.copytree(demo.out, out)
        return demo

    monkeypatch.setitem(vars(unspur), "demo", copy_of_the_demo)
    assert {"demo", "find", "fix", "check"} <= follow("docs/tutorial.md")


def test_the_readme_runs(demo, follow, tmp_path):
    """The demo's pictures and network stand in for the reader's own."""
    results = shutil.ignore_patterns("run", "repaired")
    shutil.copytree(demo.out, tmp_path, ignore=results, dirs_exist_ok=True)
    assert {"find", "fix"} <= follow("README.md")
