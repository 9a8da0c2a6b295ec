"""One demo on the real encoder, with fewer pictures, and the README and the tutorial run on it."""

import shutil

import pytest
from manual import ROOT, blocks, commands

import unspur


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return unspur.demo(tmp_path_factory.mktemp("demo"), train_size=100, test_size=32)


@pytest.fixture
def follow(tmp_path, monkeypatch, command):
    """``follow(page)`` runs a page's code in ``tmp_path``, and returns its commands' names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(unspur), "review", lambda run, **options: None)

    def follow(page):
        namespace = {}
        ran = set()
        for language, code, runs in blocks(ROOT / page):
            if runs and language == "python":
                exec(compile(code, page, "exec"), namespace)
            elif runs and language == "sh":
                ran |= {command("", *arguments).args[0] for arguments in commands(code)}
        assert "unspur" in namespace
        return ran

    return follow


def test_the_demo_finds_the_symbol_and_removes_it(demo):
    card = demo.run.findings.query("concept == @demo.marked").iloc[0]
    assert card.concept.startswith("pattern:") and card.flagged and card.uses == "yes"
    assert demo.rank <= 3
    assert demo.run.marks["concept"].tolist() == [demo.marked]
    assert demo.fix.checks[0].outcome in ("removed", "reduced")
    assert demo.after.mean_group > max(demo.before.mean_group, demo.no_marks.mean_group)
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
    assert {"demo", "find", "fix"} <= follow("docs/tutorial.md")


def test_the_readme_runs(demo, follow, tmp_path):
    """The demo's pictures and network stand in for the reader's own."""
    results = shutil.ignore_patterns("run", "repaired")
    shutil.copytree(demo.out, tmp_path, ignore=results, dirs_exist_ok=True)
    assert {"find", "fix"} <= follow("README.md")
