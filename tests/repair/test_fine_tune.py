"""Fine-tuning and the default's choice, on a small network that has learned a tag."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_model
from tagged import CLASSES, as_tensor, tag_pattern, trained_network, write_tagged

import unspur
from unspur.progress import listen
from unspur.repair.distillation import overlap_weights


@pytest.fixture
def network(work):
    write_tagged(work / "tagged", "test", 80, 0.5)
    return trained_network(work / "tagged", write_tagged(work / "tagged", exceptions=0))


@pytest.fixture
def run(find, network):
    return find("tagged/train.csv", model=network, transform=as_tensor, model_classes=CLASSES)


def mark_the_tag(run):
    name = tag_pattern(run)
    run.mark(name)
    return name


def worst_groups(run):
    result = run.evaluate("tagged/test.csv")
    return result.before.worst_group, result.after.worst_group


def test_a_tag_with_no_counterexamples_is_removed_and_the_export_agrees(run, network, tmp_path):
    name = mark_the_tag(run)
    fix = run.fix("fine-tune", epochs=24)
    before, after = worst_groups(run)
    assert before < 0.3 and after > 0.8
    assert [(check.concept, check.outcome) for check in fix.checks] == [(name, "removed")]
    assert any("no counterexamples" in caveat for caveat in fix.caveats)
    load_model(network, run.export(tmp_path / "repaired.safetensors"))
    predicted = run.predict("tagged/test.csv")
    pixels = torch.stack([as_tensor(Image.open(f"tagged/{path}")) for path in predicted.path])
    with torch.no_grad():
        chances = network(pixels).softmax(dim=1).numpy()
    assert chances == pytest.approx(predicted[CLASSES].to_numpy(), abs=1e-4)


def test_an_interrupted_fix_resumes_and_ends_as_it_would_have(run):
    mark_the_tag(run)
    whole, steps = run.fix("fine-tune", epochs=8).state, []

    def stop(what, done, total):
        if what == "Fine-tuning" and done == 30:
            raise KeyboardInterrupt

    with listen(stop), pytest.raises(KeyboardInterrupt):
        run.fix("fine-tune", epochs=8)
    with listen(lambda what, done, total: steps.append(done) if what == "Fine-tuning" else None):
        resumed = run.fix("fine-tune", epochs=8).state
    assert steps[:3] == [0, 25, 26]
    assert all(np.allclose(whole[name], resumed[name], atol=1e-5) for name in whole)
    other = run.fix("fine-tune", epochs=8, seed=1).state
    assert not all(np.allclose(whole[name], other[name], atol=1e-5) for name in whole)


def test_the_work_before_fine_tuning_is_named_and_its_pictures_are_counted(run):
    mark_the_tag(run)
    heard = []

    def hear(what, done, total):
        if what == "Fine-tuning":
            raise KeyboardInterrupt
        if done == total:
            heard.append((what, total))

    with listen(hear, on_step=lambda *step: heard.clear()), pytest.raises(KeyboardInterrupt):
        run.fix(seed=2)  # pictures that no other test leaves in the cache
    *earlier, preparing, (running, distinct), last = heard
    assert ("Choosing how to edit the pictures", 0) in earlier
    assert preparing == ("Preparing pictures", 600)
    assert running == "Running the model" and 0 < distinct <= 600
    assert last == ("Getting ready to fine-tune", 0)


def test_the_default_repairs_what_the_model_uses(run):
    mark_the_tag(run)
    fix = run.fix()
    result = run.evaluate("tagged/test.csv")
    assert fix.method in ("last-layer", "fine-tune")
    assert result.after.worst_group > result.before.worst_group + 0.4
    assert result.marks_helped == "yes" and "The marks helped" in str(result)
    gain = result.after.mean_group - result.control.mean_group
    assert result.marks_effect.value == pytest.approx(gain)
    assert "Gained: " in repr(fix) and "Unknown: who lost" in repr(fix)


@pytest.mark.parametrize("marks", [[], ["aspect ratio"]])
def test_with_nothing_to_remove_the_default_gives_the_same_answers(run, marks):
    before = run.predict("tagged/test.csv")
    for concept in marks:
        run.mark(concept)
    fix = run.fix()
    assert fix.method == "none" and "left as it is" in repr(fix)
    assert all(check.outcome == "cannot tell" for check in fix.checks)
    assert run.predict("tagged/test.csv").equals(before)


def test_a_repair_that_ignores_the_mark_is_not_called_removed(run):
    mark_the_tag(run)
    assert [check.outcome for check in run.fix("none").checks] == ["not removed"]


def test_fine_tuning_needs_a_pytorch_model(found):
    with pytest.raises(unspur.InputError, match="with --model"):
        found.fix("fine-tune")


def test_the_weights_make_the_concept_independent_of_the_targets():
    rng = np.random.default_rng(0)
    shown = rng.random(4000) < 0.5
    target = rng.normal(size=4000) + shown
    twice = np.c_[shown, shown]
    weights = overlap_weights(np.c_[target, -target], shown * 1, twice, np.ones((2, 2), bool))
    means = [np.average(target[side], weights=weights[side]) for side in (shown, ~shown)]
    assert abs(means[0] - means[1]) < 0.1
