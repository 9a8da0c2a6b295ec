"""One label of a model that has several is repaired, and the others stay as they were."""

import numpy as np
import pandas as pd
import pytest
import tiny_models
import torch
from PIL import Image
from scipy.special import expit, softmax
from torch import nn

import unspur
from unspur.errors import InputError

OUTPUTS = ["Light", "Red", "Blue"]


@pytest.fixture
def tables(work):
    for split in ("train", "test"):
        table = pd.read_csv(f"data/{split}.csv")
        flags = {"red": table["label"] == "red", "light": table["group"] == "light"}
        flags["blue"] = ~flags["red"]
        pd.DataFrame(flags, dtype=int).assign(path=table["path"]).to_csv(f"data/{split}-flags.csv")
    return "data/train-flags.csv", "data/test-flags.csv"


def batch(paths):
    return torch.stack([tiny_models.pixels(Image.open(f"data/{path}")) for path in paths])


def by_the_ground(ending=None):
    """A network whose ``Red`` follows the light ground, as the training labels mostly do."""
    network, table = tiny_models.module(), pd.read_csv("data/train.csv")
    with torch.no_grad():
        features = network[:-1](batch(table["path"]))
        light = torch.tensor(table["group"] == "light") * 4.0 - 2
        network[-1].weight[1] = torch.linalg.pinv(features, rtol=1e-3) @ light
        network[-1].bias[1] = 0
    return nn.Sequential(*network, *([ending] if ending else [])).eval()


@pytest.mark.parametrize("method", ["auto", "last-layer", "transfer-ensemble", "zero-shot"])
@pytest.mark.parametrize("ending", [None, nn.Sigmoid()])
def test_the_other_outputs_stay(tables, find, ending, method):
    network = by_the_ground(ending)
    given = {"model": network, "transform": tiny_models.pixels}
    find(tables[0], target="red", model_classes=OUTPUTS, **given)
    run = unspur.Run("run", **given)
    before = run.predict(tables[1])
    pixels, shown = batch(before["path"]), (lambda x: x) if ending else expit
    own = network(pixels).detach().numpy()
    assert np.allclose(before[["Light", "red", "Blue"]], shown(own), atol=1e-4)

    run.mark("pixels:brightness")
    run.fix(method, threshold=0.5)
    after = run.predict(tables[1])
    assert after[["Light", "Blue"]].equals(before[["Light", "Blue"]])
    assert run.evaluate(tables[1]).after is not None

    module = run.module()
    inputs = [pixels]
    if hasattr(module, "preprocess"):
        pictures = [Image.open(f"data/{path}") for path in after["path"]]
        inputs.insert(0, torch.stack([*map(module.preprocess, pictures)]))
    exported = module(*inputs).detach().numpy()
    assert np.array_equal(exported[:, ::2], own[:, ::2])
    assert np.allclose(shown(exported[:, 1]), after["red"], atol=0.02)
    assert method == "auto" or not np.allclose(after["red"], before["red"], atol=0.02)


@pytest.mark.parametrize("method", ["last-layer", "transfer-ensemble"])
def test_an_exported_graph_keeps_every_output(tables, find, work, method):
    import onnx

    from unspur.models.onnx_network import open_session

    network = by_the_ground(nn.Sigmoid())
    find(
        tables[0],
        target="red",
        model=tiny_models.save_onnx(work / "a.onnx", network, labels=OUTPUTS),
    )
    run = unspur.Run("run")
    run.mark("pixels:brightness")
    run.fix(method)
    session = open_session(onnx.load(run.export("b.onnx")))
    pixels = batch(pd.read_csv(tables[1])["path"])
    exported = session.run(None, {one.name: pixels.numpy() for one in session.get_inputs()})[0]
    own = network(pixels).detach().numpy()
    assert np.allclose(exported[:, ::2], own[:, ::2], atol=1e-5)
    assert not np.allclose(exported[:, 1], own[:, 1], atol=0.02)


def test_one_class_of_a_softmax(work, find):
    table = pd.read_csv("data/train.csv").assign(path=lambda table: "data/" + table["path"])
    table.loc[table.index[::4], "label"] = "light"
    network = by_the_ground()
    given = {"model": network, "transform": tiny_models.pixels, "model_classes": OUTPUTS}
    predicted = find(table, target="red", **given).predict("data/test.csv")
    own = softmax(network(batch(predicted["path"])).detach().numpy(), axis=1)
    assert np.allclose(predicted[["Light", "red", "Blue"]], own, atol=1e-4)
    with pytest.raises(InputError, match="no output 'red'"):
        find(table, target="red", **given | {"model_classes": ["a", "b", "c"]})
