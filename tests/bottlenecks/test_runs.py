import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import unspur
from unspur.bottleneck.backbone import Backbone

WORDS = ["grass", "sky", "ruler", "stripes", "sand", "wall", "snow", "logo", "wood", "fog"]


@pytest.fixture(scope="session")
def train(table, encoder, backbones):
    def train(out, kind="prototypes", **options):
        if kind == "prototypes":
            options = {"backbone": backbones / "vit", "epochs": 30} | options
        return unspur.train(table, out, kind=kind, encoder=encoder, vocabulary=WORDS, **options)

    return train


@pytest.fixture
def run(request, train, tmp_path):
    return train(tmp_path / "run", getattr(request, "param", "prototypes"))


both = pytest.mark.parametrize("run", ["prototypes", "concepts"], indirect=True)


def chances(run, data):
    return run.predict(data)[run.classes].to_numpy()


@both
def test_rounds_of_marking_and_fixing(run, table):
    assert (run.path / "report.html").exists()
    assert (run.predict(table).prediction == pd.read_csv(table).label).mean() > 0.9
    marked = []
    for _ in range(2):
        marked.append(run.findings.concept[0])
        assert marked[-1] in " ".join(run.mark(marked[-1])[1:])
        run.fix()
        assert not set(marked) & set(pd.read_csv(run.path / "findings.csv").concept)
    parts = set((run.path / "parts").iterdir())
    before = chances(run, table)
    run.evaluate(table)
    assert parts <= set((run.path / "parts").iterdir())
    np.testing.assert_array_equal(chances(unspur.Run(run.path), table), before)
    run.mark(*marked, undo=True)
    run.fix("remove")
    assert run.findings.concept[0] == marked[0]


@both
def test_an_explanation_adds_up_to_the_logit(run, table):
    image = table.with_name("0.png")
    why = run.explain(image)
    score = why.contribution.sum() + why.attrs["bias"]
    logit = np.log1p(score**2) if run.kind == "prototypes" else score
    logits = run.classifier(None).logits(run.rows(image, labelled=False))
    assert logit == pytest.approx(logits.max(), abs=1e-4)
    assert why.attrs["prediction"] == "red"
    assert all(0 <= left < right <= 1 for left, _, right, _ in why.box)


@both
def test_augmenting_pixels_from_a_bank(run, table, tmp_path):
    (tmp_path / "bank").mkdir()
    for number in range(6):
        shutil.copy(table.with_name(f"{number}.png"), tmp_path / "bank")
    run.mark(run.findings.concept[0])
    weights = [
        run.fix("cbdebug", first="augment", epochs=3, **options).state["model/head.weight"]
        for options in ({}, {"pixels": True}, {"pixels": True, "bank": tmp_path / "bank"})
    ]
    assert len({weight.tobytes() for weight in weights}) == 3
    assert "effective sample size" in repr(run.last_fix)


@both
def test_the_whole_model_as_a_module_agrees(run, table):
    module = run.classifier(None).module()
    preprocess = module.preprocess
    pixels = torch.stack([preprocess(Image.open(table.with_name(f"{i}.png"))) for i in range(8)])
    assert (
        np.abs(module(pixels).softmax(1).detach().numpy() - chances(run, table)[:8]).mean() < 0.02
    )


@both
def test_the_export_is_compared_with_predict(run, tmp_path):
    run.mark(run.findings.concept[0])
    run.fix("remove")
    run.export(tmp_path / "model.onnx")
    card = (tmp_path / "model.card.md").read_text()
    [gap] = re.findall(r"were within (\S+) of", card)
    assert float(gap) < 0.1


def test_the_backbone_can_be_trained_and_retrained(train, backbones, table, tmp_path):
    run = train(tmp_path / "run", backbone=backbones / "convnext", train_backbone=True, epochs=6)
    name, stem = next(Backbone(backbones / "convnext").named_parameters())
    run.mark(run.findings.concept[0])
    states = run.classifier(None).state.to_part(), run.fix("cbdebug", epochs=2).state
    stems = [stem.detach().numpy(), *(state[f"model/backbone.{name}"] for state in states)]
    assert len({weights.tobytes() for weights in stems}) == 3
    assert np.isfinite(chances(run, table)).any()
    pasted = [run.fix("augment", epochs=1, pixels=pixels).state for pixels in (False, True)]
    assert not np.array_equal(*(state[f"model/backbone.{name}"] for state in pasted))


def test_an_unreadable_image_gets_no_prediction(run, table, tmp_path):
    (tmp_path / "new").mkdir()
    shutil.copy(table.with_name("0.png"), tmp_path / "new" / "a.png")
    (tmp_path / "new" / "b.png").write_bytes(b"not a picture")
    assert run.predict(tmp_path / "new").prediction.tolist() == ["red", ""]


def test_an_accepted_prototype_survives_a_phrase(run):
    own = run.classifier(None)
    phrase = max(map(run.concepts.named, WORDS), key=lambda word: own.reach(word).sum())
    reached = np.flatnonzero(own.reach(phrase))
    run.mark(phrase.name, class_name="red")
    run.mark(own.ids[reached[0]], accept=True)
    removed = run.classifier(run.fix("remove")).removed
    assert np.flatnonzero(removed.all(0)).tolist() == reached[1:].tolist() != []


@pytest.mark.parametrize("run", ["concepts"], indirect=True)
def test_a_column_is_trained_against_though_no_concept_shows_it(run):
    plain = run.fix().state["model/head.weight"]
    assert "None of the model's concepts" in run.mark("column:site")[-1]
    assert "ignored" in repr(run.fix("remove"))
    assert not np.allclose(run.fix().state["model/head.weight"], plain)


def test_marks_by_id_do_not_pass_to_another_model(run, train):
    run.mark("prototype:1", "grass")
    assert len(train(run.path).marks) == 2
    assert train(run.path, seed=1).marks.concept.tolist() == ["grass"]
    assert "prototype:1" in (run.path / "marks.retired.json").read_text()


def test_marking_does_not_import_torch(run):
    code = "import sys, unspur; unspur.Run(sys.argv[1]).mark('prototype:1', 'grass')\n"
    subprocess.run(
        [sys.executable, "-c", code + "assert 'torch' not in sys.modules", run.path], check=True
    )


def test_bad_input_is_refused(run, train, tmp_path):
    other = tmp_path / "other"
    for message, attempt in {
        "has no prototype:999. Its concepts run from prototype:0": lambda: run.mark(
            "prototype:999"
        ),
        "has no prototype:x": lambda: run.mark("prototype:x"),
        "no method 'transfer' for this run. Use 'auto', 'remove'": lambda: run.fix("transfer"),
        "'remove' does not take 'epochs'": lambda: run.fix("remove", epochs=2),
        "epoch": lambda: run.fix(epochs=0),
        "no kind 'trees'": lambda: train(other, kind="trees"),
        "no backbone and no epochs": lambda: train(other, kind="concepts", epochs=3),
        "backbone .* cannot be found": lambda: train(other, backbone=tmp_path),
    }.items():
        with pytest.raises(unspur.InputError, match=message):
            attempt()
    assert run.marks.empty and run.last_fix is None
