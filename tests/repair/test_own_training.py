"""`Run.augment` and `Run.offsets`, and the manual's lines that use them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from manual import ROOT, blocks
from PIL import Image
from tagged import CLASSES, as_tensor, by_the_tag, write_tagged
from torchvision.transforms import Compose

import unspur
from unspur.encode.encoder import Encoder
from unspur.repair.changes import LookChange
from unspur.repair.own_training import Augment

TAG = "column:tagged=yes"


@pytest.fixture
def audit(find, work):
    """``audit(*marked, **drawing)``. The site follows the class, and has no trace in pictures."""

    def audit(*marked, exceptions=0, share=0.4):
        table = write_tagged(work, "train", 160, exceptions=exceptions, share=share)
        table["tagged"] = np.where(table.pop("group") == "tag", "yes", "no")
        is_at_a = (table.label == "down") ^ (table.index >= 144)
        table.assign(site=np.where(is_at_a, "A", "B")).to_csv("train.csv", index=False)
        run = find("train.csv")
        for concept in marked:
            run.mark(concept)
        return run

    return audit


def share_with_the_tag(augment):
    clean = Image.open("train/158.png")
    torch.manual_seed(0)
    pictures = [augment(clean) for _ in range(100)]
    assert all(picture.size == clean.size for picture in pictures)
    return np.mean([picture != clean.copy() for picture in pictures]), pictures


def test_a_thing_is_pasted_into_half_the_images_and_needs_no_offset(audit, monkeypatch):
    run = audit(TAG)
    assert not run.offsets().to_numpy().any()
    augment = pickle.loads(pickle.dumps(run.augment()))
    monkeypatch.setattr(Encoder, "__init__", lambda *_: pytest.fail("The encoder was loaded."))
    changed, pictures = share_with_the_tag(augment)
    assert 0.35 < changed < 0.65
    assert (by_the_tag(pictures)[:, 1] > 0).mean() > 0.2
    assert share_with_the_tag(augment)[1] == pictures
    assert augment(Image.open("train/0.png").convert("L")).mode == "L"
    with pytest.raises(unspur.InputError, match="before ToTensor"):
        augment(torch.zeros(3, 32, 32))


def test_a_thing_on_most_of_a_class_comes_out_as_often_as_it_goes_in(audit):
    augment = audit(TAG, exceptions=0.1, share=1).augment()
    torch.manual_seed(0)
    clean, tagged = (
        by_the_tag([augment(Image.open(f"train/{number}.png")) for number in range(first, 160, 2)])
        for first in (16, 17)
    )
    assert 0.2 < (clean[:, 1] > 0).mean() == pytest.approx((tagged[:, 1] > 0).mean(), abs=0.2)


def test_what_no_edit_changes_is_left_to_the_offsets(audit, caplog):
    run = audit("column:site")
    changed, _ = share_with_the_tag(run.augment())
    assert changed == 0 and "run.offsets()" in caplog.text
    table = pd.read_csv("train.csv")
    offsets = run.offsets().loc[table.path]
    odds = np.exp(offsets["down"] - offsets["across"]).to_numpy()
    assert odds == pytest.approx(np.where(table.site == "A", 9, 1 / 9), rel=0.02)

    table.tail(32).to_csv("even.csv", index=False)
    assert run.offsets("even.csv").to_numpy() == pytest.approx(np.zeros((32, 2)), abs=0.01)


def test_with_no_marks_both_refuse(found):
    for call in (found.augment, found.offsets):
        with pytest.raises(unspur.InputError, match="Nothing is marked"):
            call()


def test_a_look_goes_both_ways_and_follows_the_seed_in_a_spawned_worker():
    brighter = LookChange(np.r_[0.3, 0.3, 0.3, np.zeros(5)])
    transform = Compose([Augment(["scanner"], [], [], [brighter]), np.array])
    greys = [Image.new("RGB", (16, 16), (100, 100, 100))] * 12

    def levels(**options):
        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader(greys, None, collate_fn=transform, **options)
        return [pixels.mean() for pixels in loader]

    found = levels(num_workers=1, multiprocessing_context="spawn")
    assert min(found) < 90 and max(found) > 110
    assert levels() == levels()


def test_the_manual_s_lines_train_a_model(audit):
    from transformers import ResNetConfig, ResNetForImageClassification

    audit(TAG, "column:site")
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1]}
    models = [
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 2)),
        ResNetForImageClassification(ResNetConfig(**sizes, layer_type="basic")),
    ]
    namespace = {"classes": CLASSES, "to_tensor": as_tensor}
    data, *loops = (code for _, code, _ in blocks(ROOT / "docs/retrain.md"))
    exec(data, namespace)
    assert namespace["Images"]()[0]["offset"].abs().max() > 1
    for model, loop in zip(models, loops, strict=True):
        before = [parameter.clone() for parameter in model.parameters()]
        exec(loop, namespace | {"model": model})
        assert not all(map(torch.equal, before, model.parameters()))
