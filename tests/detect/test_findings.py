import re

import numpy as np
import pandas as pd
import pytest
import synthetic
from PIL import Image

import unspur
from unspur.cli import _show_findings
from unspur.detect.findings import COLUMNS
from unspur.run import sampling

CLASSES = ["horse", "guitar", "pizza"]


@pytest.fixture
def audit(tmp_path):
    def audit(y, z, classes=CLASSES, columns=None, **options):
        data = synthetic.table(y, classes, **columns or {})
        named = [name for name in columns or () if name != options.get("unit")]
        return unspur.find(data, tmp_path / "run", embeddings=z, columns=named, **options)

    return audit


def first(run, class_name):
    return run.findings[run.findings["class"] == class_name].iloc[0]


def test_the_shortcut_leads_and_the_class_itself_is_set_apart(audit):
    y, shows, z = synthetic.rows(CLASSES, {"ruler": [0.9, 0.1, 0.1]})
    run = audit(y, z)
    row, has = first(run, "horse"), shows["ruler"]
    assert list(run.findings.columns) == COLUMNS
    assert (row.concept, row["rank"], row.flagged, row.estimated) == ("ruler", 1, True, False)
    assert row.share_in_class == pytest.approx(has[y == 0].mean(), abs=0.02)
    assert row.share_elsewhere == pytest.approx(has[y != 0].mean(), abs=0.02)
    assert row.counterexamples == pytest.approx((has != (y == 0)).sum(), abs=5)
    assert f"{row.counterexamples} exceptions" in row.summary
    assert run.search("horse").set_index("class").role["horse"] == "class"
    assert not run.findings.query("flagged").concept.isin(CLASSES).any()


def test_synonyms_share_a_row(audit):
    y, _, z = synthetic.rows(CLASSES, {"sofa": [0.9, 0.1, 0.1]})
    run = audit(y, z)
    row = first(run, "horse")
    assert {row.concept, *row.also.split("; ")} >= {"sofa", "couch"}
    assert run.findings.query("`class` == 'horse'").concept.isin(["sofa", "couch"]).sum() == 1
    assert row.concept in set(run.suspects.concept)
    run.mark("sofa" if row.concept == "couch" else "couch", accept=True)
    assert row.concept not in set(run.suspects.concept)


def test_a_card_takes_a_true_name_or_none_unless_its_phrase_was_asked_for(audit, monkeypatch):
    true_names = {"couch"}
    monkeypatch.setattr("unspur.detect.audit.can_check_names", lambda rows: True)
    monkeypatch.setattr("unspur.detect.audit.patches_to_check", lambda rows: None)
    monkeypatch.setattr("unspur.detect.audit.is_true_name", lambda word, _: word in true_names)
    y, _, z = synthetic.rows(CLASSES, {"sofa": [0.9, 0.1, 0.1]})
    assert audit(y, z).suspects.concept.tolist() == ["couch"]
    true_names.clear()
    assert audit(y, z).suspects.empty
    assert audit(y, z, phrases=["sofa"]).suspects.concept.tolist() == ["sofa"]


def test_an_absence_has_negative_strength(audit):
    y, _, z = synthetic.rows(CLASSES, {"umbrella": [0, 1, 1]})
    row = first(audit(y, z), "horse")
    assert (row.concept, row.flagged, row.counterexamples) == ("umbrella", True, 0)
    assert row.strength < 0
    assert row.summary.startswith("Missing")


def test_a_shortcut_in_a_tenth_of_one_class_is_found_from_a_sample(audit, monkeypatch):
    monkeypatch.setattr(sampling, "_FREE_ROWS", 0)
    y, _, z = synthetic.rows(CLASSES, {"ruler": [0.1, 0, 0]}, n=1000)
    run = audit(y, z)
    row = first(run, "horse")
    assert (row.concept, row.flagged, row.estimated) == ("ruler", True, True)
    assert row.share_in_class == pytest.approx(0.1, abs=0.04)
    assert "about" in row.summary
    assert not audit(y, z, read_all=True).findings.estimated.any()


def test_reading_goes_on_while_a_link_that_would_be_flagged_could_be_chance(audit, monkeypatch):
    monkeypatch.setattr(sampling, "_FREE_ROWS", 0)
    monkeypatch.setattr(sampling, "_FIRST", 25)
    read = []
    for shares in ([0.9, 0.1, 0.1], [0.4, 0.08, 0.08]):
        y, _, z = synthetic.rows(CLASSES, {"ruler": shares}, n=600)
        row = first(audit(y, z), "horse")
        assert (row.concept, row.flagged) == ("ruler", True)
        read.append(int(re.search(r"among the (\d+) images read", row.summary)[1]))
    assert read[0] <= 120 < read[1]


@pytest.mark.parametrize("n", [4, 200])
def test_shuffled_labels_flag_nothing(audit, n):
    y, shows, z = synthetic.rows(CLASSES, {"ruler": [0.9, 0.1, 0.1]}, n=n)
    site = np.where(shows["ruler"], "a", "b")
    for seed in range(3):
        run = audit(np.random.default_rng(seed).permutation(y), z, columns={"site": site})
        assert not run.findings.flagged.any()


def test_many_images_of_few_patients_are_no_evidence(audit):
    patient = np.arange(300) % 6
    y, z = patient % 3, synthetic.embeddings({"ruler": patient % 3 == 0})
    assert first(audit(y, z), "horse").flagged
    run = audit(y, z, columns={"patient": patient}, unit="patient")
    assert not run.findings.flagged.any()


def test_a_ruler_in_a_few_of_each_patients_images_is_flagged(audit):
    patient = np.arange(360) // 10
    y = patient % 3
    z = synthetic.embeddings({"ruler": (y == 0) & (np.arange(360) % 10 < 3)})
    row = first(audit(y, z, columns={"patient": patient}, unit="patient"), "horse")
    assert (row.concept, row.flagged) == ("ruler", True)


def test_columns_are_always_listed_and_flagged_only_if_tied(audit):
    y, _, z = synthetic.rows(CLASSES, {})
    rng = np.random.default_rng(0)
    columns = {"site": np.where(y == 1, "b", "a"), "day": rng.integers(3, size=len(y))}
    findings = audit(y, z, columns=columns | {"age": rng.normal(50 - 30 * (y == 2), 5)}).findings
    flagged = findings.query("flagged").set_index(["class", "concept"]).strength
    assert flagged["guitar", "column:site=b"] > 0
    assert flagged["pizza", "column:age"] < 0
    days = findings[findings.concept.str.startswith("column:day")]
    assert set(days["class"]) == set(CLASSES)
    assert not days.flagged.any()


@pytest.mark.parametrize("scale", [1, 1000])
def test_reliance_tells_the_model_from_the_data(audit, scale):
    y, shows, z = synthetic.rows(CLASSES, {"ruler": [0.9, 0.1, 0.1], "umbrella": [0.9, 0.1, 0.1]})
    logits = synthetic.black_box(y, 3, pull=3 * shows["ruler"])
    run = audit(y, z, predictions=scale * logits[:, np.argsort(CLASSES)])
    reliance = run.findings.query("`class` == 'horse'").set_index("concept").reliance
    assert reliance["ruler"] > 0.3
    assert reliance["umbrella"] < 0.1
    evidence = run.findings.query("`class` == 'horse'").set_index("concept").evidence
    assert "outputs follow it" in evidence["ruler"] and "settles nothing" in evidence["umbrella"]
    assert set(run.findings.uses) == {"unknown"}
    assert audit(y, z).findings.reliance.isna().all()


def test_row_order_changes_nothing(audit, monkeypatch):
    monkeypatch.setattr(sampling, "_FREE_ROWS", 0)
    y, _, z = synthetic.rows(CLASSES, {"ruler": [0.9, 0.1, 0.1]}, n=600)
    order = np.random.default_rng(0).permutation(len(y))
    pd.testing.assert_frame_equal(
        audit(y, z).findings, audit(y[order], z[order]).findings, atol=1e-3
    )


def test_search_agrees_with_the_findings(audit):
    y, _, z = synthetic.rows(CLASSES, {"ruler": [0.9, 0.1, 0.1]})
    run = audit(y, z, phrases=["bicycle"])
    searched = run.search("ruler").set_index("class")
    assert set(searched.index) == set(CLASSES)
    assert searched.summary["horse"] == first(run, "horse").summary
    assert (run.findings.concept == "bicycle").sum() == len(CLASSES)


def test_blank_metadata_is_not_a_value(audit):
    y, _, z = synthetic.rows(CLASSES, {})
    sex = np.where(y == 0, "", np.array(["f", "m"])[np.arange(len(y)) % 2])
    run = audit(y, z, columns={"sex": sex})
    columns = run.findings[run.findings.concept.str.startswith("column:")]
    assert set(columns.concept) == {"column:sex=f", "column:sex=m"}
    assert not columns.flagged.any()
    assert run.conclusions == []


def test_a_column_that_gives_a_class_away_is_the_conclusion(audit):
    y, _, z = synthetic.rows(CLASSES, {})
    run = audit(y, z, columns={"site": np.where(y == 1, "b", "a")})
    (said,) = unspur.Run(run.path).conclusions
    assert "column 'site' is 'b' in 100% of guitar and 0% of the rest" in said


def test_identical_images_with_different_labels_are_listed(audit):
    y, _, z = synthetic.rows(CLASSES, {}, n=20)
    clean = z.copy()
    z[1] = z[0]
    run = audit(y, z)
    assert "0.png (horse) and 1.png (guitar)" in run.conclusions[0]
    assert list(pd.read_csv(run.path / "conflicts.csv").path) == ["0.png", "1.png"]
    assert audit(y, clean).conclusions == []
    assert not (run.path / "conflicts.csv").exists()


def test_grey_images_have_no_colour_and_their_format_is_said_first(tmp_path, find, capsys):
    rng = np.random.default_rng(0)
    for name, suffix, tint in (("ill", "png", 0), ("well", "bmp", 1)):
        (tmp_path / "data" / name).mkdir(parents=True)
        for row in range(15):
            pixels = rng.integers(100, 200, (32, 32, 1)) + np.array([tint, 0, 0])
            Image.fromarray(pixels.astype("u1")).save(tmp_path / "data" / name / f"{row}.{suffix}")
    run = find(tmp_path / "data")
    listed = " ".join([*run.findings.concept, *run.findings.also])
    assert "pixels:format=PNG" in listed
    assert not re.search("pixels:(warmth|tint|saturation)", listed)
    _show_findings(run)
    assert capsys.readouterr().out.startswith("These classes come from different sources: file")
