"""Patterns and teaching through the API and the command line, on `tagged` pictures."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from tagged import CLASSES, by_the_stripes, tag_pattern, write_tagged

import unspur


@pytest.fixture
def table(work):
    return write_tagged(work / "tagged")


@pytest.fixture
def run(find, table):
    return find("tagged/train.csv")


def shown(run, name, data):
    return run.concepts.named(name).scores(run.rows(data, labelled=False)) > 0


def test_a_tag_with_no_name_is_flagged_with_its_true_shares_and_place(run, work):
    name, test = tag_pattern(run), write_tagged(work / "tagged", "test", 40, 0.5)
    card = run.search(name).set_index("class").loc["down"]
    assert card.flagged
    assert (card.share_in_class, card.share_elsewhere) == (0.95, 0.05)
    assert (shown(run, name, "tagged/test.csv") == (test.group == "tag")).all()
    place = run.concepts.named(name).usual_place()
    assert place[0, 0] == 1 and place[2:, 2:].max() < 0.2


def test_a_mark_on_a_pattern_survives_more_data_and_another_machine(run, find, work, monkeypatch):
    name = tag_pattern(run)
    run.mark(name)
    more = write_tagged(work / "more", size=300, seed=1)
    Path("elsewhere").mkdir()
    shutil.copy("run/marks.json", "elsewhere")
    shutil.copytree("run/examples", "elsewhere/examples")
    monkeypatch.setenv("UNSPUR_CACHE", str(work / "other-cache"))
    for out in ("run", "elsewhere"):
        again = find("more/train.csv", out)
        assert tag_pattern(again) == name
        assert (shown(again, name, "more/train.csv") == (more.group == "tag")).all()


def test_a_mark_that_was_typed_into_the_file_keeps_its_pattern_too(run, find):
    name = tag_pattern(run)
    definition = run.concepts.named(name).definition
    Path("run/marks.json").write_text(json.dumps([{"concept": name}]))
    assert find("data/train.csv").concepts.named(name).definition == definition


def test_an_unknown_pattern_is_refused_by_name(run):
    with pytest.raises(unspur.InputError, match="This run has no pattern:99"):
        run.mark("pattern:99")
    assert run.marks.empty


def test_answers_teach_a_blind_phrase_and_it_keeps_its_name_and_mark(run, table, command):
    truth = dict(zip(table.path, table.group.map({"tag": "yes", "clean": "no"}), strict=True))
    run.mark("fog", reason="Simulated.")
    run.fix()
    asked, seen = command("teach run fog").stdout.splitlines(), []
    assert len(asked) == 10
    while asked and len(seen) < 40:
        seen += asked
        pd.DataFrame({"path": asked, "shows": map(truth.get, asked)}).to_csv("a.csv", index=False)
        asked = command("teach run fog --answers a.csv").stdout.splitlines()
    assert not asked and len(set(seen)) == len(seen)
    assert (shown(run, "fog", "tagged/train.csv") == (table.group == "tag")).all()
    assert run.marks.concept.tolist() == ["fog"]
    assert run.outdated() == "marks"
    stored = Path("run/answers.json").read_text()
    assert "png" not in stored and not Path("run/examples").exists()


def test_answers_alone_define_a_new_concept_and_can_be_withdrawn(run, table):
    answers = dict(zip(table.path[:16], table.group[:16] == "tag", strict=True))
    run.teach("corner thing", answers, new=True)
    assert (shown(run, "Corner thing", "tagged/train.csv") == (table.group == "tag")).all()
    with pytest.raises(unspur.InputError, match="already a concept"):
        run.teach("corner thing", answers, new=True)
    run.teach("corner thing", dict.fromkeys(answers))
    assert not run.store.answers()


@pytest.mark.parametrize(
    ("concept", "rows", "message"),
    [
        ("fog", "train/0.png,maybe", "has the answer 'maybe'"),
        ("fog", "other.png,yes", "'other.png'"),
        ("fog", "train/0.png,yes\ntrain/0.png,no", "both yes and no"),
        ("brightness", "train/0.png,yes", "nothing to teach"),
    ],
)
def test_bad_answers_are_refused_and_none_is_kept(run, command, concept, rows, message):
    Path("a.csv").write_text(f"path,shows\ntrain/1.png,yes\n{rows}\n")
    assert message in command(f"teach run {concept} --answers a.csv", status=2).stderr
    assert not run.store.answers()


def test_with_a_model_and_nothing_flagged_there_is_nothing_to_probe(find, work):
    write_tagged(work / "tagged", size=8, exceptions=0.5)
    run = find("tagged/train.csv", model=by_the_stripes, model_classes=CLASSES)
    assert len(run.findings) and not run.findings.flagged.any()
