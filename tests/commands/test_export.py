import json
import re
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
import tiny_models as tiny
import torch
from PIL import Image
from safetensors.torch import load_model
from scipy.special import softmax
from tiny import tiny_encoder
from torch import nn

import unspur
from unspur.encode.encoder import Encoder
from unspur.errors import InputError
from unspur.models.loading import model_labels
from unspur.models.onnx_network import open_session
from unspur.models.preprocessing import from_settings
from unspur.models.user_model import Model
from unspur.page.downloads import Downloads

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
CLASSES, OUTPUTS = ["ant", "bee"], ["bee", "ant"]
WORDS = ["lake", "grass", "ruler"]


def draw(folder, n, *, agree, seed):
    """Bees are redder than ants. They are also brighter, for a share ``agree`` of the rows."""
    rng, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for i in range(n):
        bee = i % 2
        bright = bee if i < agree * n else 1 - bee
        colour = np.array([75 + 14 * bee, 80, 89 - 14 * bee]) * (1.25 if bright else 0.75)
        pixels = colour * rng.uniform(0.9, 1.1) + rng.normal(0, 4, (40, 48, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{i}.png")
        rows.append({"path": f"{i}.png", "label": CLASSES[bee], "site": "AB"[bright]})
    pd.DataFrame(rows).to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("exporting")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNSPUR_CACHE", str(root / "cache"))
        tiny_encoder(root / "encoder", layers=1)
        draw(root / "train", 40, agree=1, seed=0)
        draw(root / "mixed", 120, agree=0.8, seed=1)
        draw(root / "test", 12, agree=0, seed=2)
        yield root


def start(world, out, *, data="train", marks=("pixels:brightness",), **options):
    table, encoder = world / data / "rows.csv", world / "encoder"
    options["trust_outputs"] = True  # the tiny models are untrained
    run = unspur.find(table, out / "run", encoder=encoder, vocabulary=WORDS, exact=True, **options)
    for mark in marks:
        run.mark(mark)
    return run


def python_model(module=None, **options):
    module = module or tiny.module(2)
    return {"model": module, "transform": tiny.pixels, "model_classes": OUTPUTS} | options


def held_out(world):
    table = world / "test" / "rows.csv"
    return table, [table.with_name(path) for path in pd.read_csv(table)["path"]]


def batch(files, prepare=tiny.pixels):
    return torch.stack([torch.as_tensor(prepare(Image.open(file))) for file in files])


def run_graph(file, files, **inputs):
    """Feeds the graph by its own metadata."""
    graph = onnx.load(file)
    about = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    pixels = batch(files, from_settings(about["preprocessing"])).numpy()
    if graph.graph.input[0].type.tensor_type.shape.dim[3].dim_value == 3:
        pixels = pixels.transpose(0, 2, 3, 1)
    logits = open_session(graph).run(None, {"pixels": pixels, **inputs})[0]
    return pd.DataFrame(softmax(logits, 1), columns=about["classes"])[CLASSES]


@pytest.mark.parametrize("kind", ["transformers", "timm", "onnx"])
def test_a_model_comes_back_in_its_format_with_only_its_last_layer_changed(kind, world, tmp_path):
    original = tiny.save(kind, tmp_path, OUTPUTS)
    before = tiny.tensors(original)
    run = start(world, tmp_path, model=original)
    run.fix("last-layer")
    out = unspur.Run(run.path).export(tmp_path / f"repaired{original.suffix}")

    table, files = held_out(world)
    exported = softmax(tiny.native_logits(kind, out, files), 1)
    np.testing.assert_allclose(exported, run.predict(table)[OUTPUTS], atol=1e-4)
    last = {"transformers": "classifier", "timm": "fc", "onnx": "7"}[kind]
    assert tiny.changed(before, tiny.tensors(out)) == [f"{last}.bias", f"{last}.weight"]
    assert not tiny.changed(before, tiny.tensors(original))
    for taken in (original, out):
        with pytest.raises(InputError, match="overwrites nothing"):
            run.export(taken)


def test_a_module_comes_back_as_a_module_and_as_weights(world, tmp_path):
    module = tiny.module(2)
    run = start(world, tmp_path, **python_model(module))
    run.fix("last-layer")
    table, files = held_out(world)
    loaded = tiny.module(2)
    load_model(loaded, run.export(tmp_path / "repaired.safetensors"))
    for repaired in (loaded, run.module()):
        found = repaired(batch(files)).softmax(1).detach()
        np.testing.assert_allclose(found, run.predict(table)[OUTPUTS], atol=1e-4)
        assert tiny.changed(module.state_dict(), repaired.state_dict()) == ["7.bias", "7.weight"]
    with pytest.raises(InputError, match="Pass them again"):
        unspur.Run(run.path).predict(table)


def test_a_state_dict_comes_back_as_one(world, tmp_path):
    import timm

    module, file = timm.create_model("test_resnet", num_classes=2).eval(), tmp_path / "weights.pth"
    torch.save(module.state_dict(), file)
    how = {"architecture": "test_resnet", "transform": tiny.PLAIN, "model_classes": OUTPUTS}
    start(world, tmp_path, data="mixed", model=file, **how).fix("last-layer")
    run, (table, files) = unspur.Run(tmp_path / "run"), held_out(world)
    (tmp_path / "out").mkdir()
    module.load_state_dict(torch.load(run.export(tmp_path / "out")))
    exported = module(batch(files)).softmax(1).detach()
    np.testing.assert_allclose(exported, run.predict(table)[OUTPUTS], atol=1e-4)


def test_a_timm_model_can_be_asked_for_as_onnx(world, tmp_path):
    run = start(world, tmp_path, model=tiny.save("timm", tmp_path, OUTPUTS))
    run.fix("last-layer")
    table, files = held_out(world)
    found = run_graph(run.export(tmp_path / "repaired.onnx"), files)
    np.testing.assert_allclose(found, run.predict(table)[CLASSES], atol=1e-4)


def colour_model():
    """Sees the mean colour, and calls whatever is bright a bee."""
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    module[2].load_state_dict(
        {"weight": torch.tensor([[1.2, 1, 0.8], [0, 0, 0]]), "bias": torch.tensor([2.0, 0])}
    )
    return module


@pytest.mark.parametrize(
    ("data", "mark"), [("train", "pixels:brightness"), ("mixed", "column:site")]
)
def test_the_repair_removes_a_marked_shortcut(data, mark, world, tmp_path, monkeypatch):
    run = start(world, tmp_path, data=data, marks=(), **python_model(colour_model()))
    table, _ = held_out(world)
    if data == "train":
        run.fix("last-layer")
        assert run.evaluate(table).after.accuracy < 0.2
    run.mark(mark)
    run.fix()
    assert run.evaluate(table).before.accuracy < 0.2
    monkeypatch.setattr(
        type(run.context.encoder), "images", lambda *_, **__: pytest.fail("encoded")
    )
    assert (run.predict(table)["prediction"] == pd.read_csv(table)["label"]).mean() > 0.9


def test_the_default_leaves_a_model_alone_when_no_mark_matters(world, tmp_path):
    rows = pd.read_csv(world / "mixed" / "rows.csv")
    rows["path"], rows["day"] = (
        [world / "mixed" / path for path in rows["path"]],
        rows.index // 2 % 2,
    )
    rows.to_csv(tmp_path / "rows.csv", index=False)
    run = start(
        world, tmp_path, data=tmp_path, marks=["column:day"], **python_model(colour_model())
    )
    assert "left as it is" in repr(run.fix())
    assert not tiny.changed(colour_model().state_dict(), run.module().state_dict())
    run.fix("last-layer")
    assert tiny.changed(colour_model().state_dict(), run.module().state_dict())


def test_made_counterexamples_are_the_same_each_time(world, tmp_path):
    run = start(world, tmp_path, **python_model(colour_model()))
    first = run.fix("last-layer", val=world / "mixed" / "rows.csv")
    assert "Made counterexamples from 25 images" in " ".join(first.reasons)
    assert "120 --val images" in " ".join(first.reasons)
    again = run.fix("last-layer", val=world / "mixed" / "rows.csv")
    np.testing.assert_allclose(again.state["weight"], first.state["weight"])


@pytest.mark.parametrize("kind", ["transformers", "timm"])
def test_a_fine_tuned_model_comes_back_in_its_format(kind, world, tmp_path):
    original = tiny.save(kind, tmp_path, OUTPUTS)
    run = start(world, tmp_path, model=original)
    run.fix("fine-tune", epochs=1, threshold=0.5)
    out = unspur.Run(run.path).export(tmp_path / "repaired")
    table, files = held_out(world)
    exported = softmax(tiny.native_logits(kind, out, files), 1)
    np.testing.assert_allclose(exported, run.predict(table)[OUTPUTS], atol=1e-4)
    before, after = tiny.tensors(original), tiny.tensors(out)
    assert before.keys() == after.keys()
    assert 2 < len(tiny.changed(before, after)) < len(before)


def test_an_onnx_model_cannot_be_fine_tuned(world, tmp_path):
    run = start(world, tmp_path, model=tiny.save("onnx", tmp_path, OUTPUTS))
    with pytest.raises(InputError, match="Only a PyTorch model"):
        run.fix("fine-tune")


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_threshold_carries_into_the_export(outputs, world, tmp_path):
    run = start(world, tmp_path, **python_model(tiny.module(outputs)))
    table, files = held_out(world)
    for method in ("last-layer", "zero-shot"):
        run.fix(method)
        run.fix(method, threshold=float(np.mean(np.sort(run.predict(table)["bee"])[2:4])))
        expected, module = run.predict(table)["prediction"].tolist(), run.module()
        assert expected.count("bee") == 9
        if method == "zero-shot":
            found = np.array(CLASSES)[module(batch(files, module.preprocess)).argmax(1)]
        else:
            logits = nn.functional.pad(module(batch(files)), (2 - outputs, 0))
            found = np.array(OUTPUTS)[logits.argmax(1)]
        assert found.tolist() == expected


@pytest.mark.parametrize("source", ["nothing", "table", "module", "onnx"])
def test_a_repair_that_needs_the_encoder_is_one_graph_and_a_module(
    source, world, tmp_path, monkeypatch
):
    table, files = held_out(world)
    own = tiny.module(2, ending=nn.Softmax(1))
    options, reading, inputs = {}, {}, {"model_pixels": batch(files)}
    if source == "nothing":
        inputs = {}
    elif source == "table":
        everything = sorted(world.glob("t*/*.png"))
        outputs = pd.DataFrame(own(batch(everything)).detach().numpy(), columns=OUTPUTS)
        outputs.assign(path=everything).to_csv(tmp_path / "outputs.csv", index=False)
        options = reading = {"predictions": tmp_path / "outputs.csv"}
        inputs = {"model_logits": own(batch(files)).detach().log().flip(1)}
    elif source == "module":
        options = python_model(own)
    else:
        options = {"model": tiny.save_onnx(tmp_path / "own.onnx", own, labels=OUTPUTS)}
    run = start(world, tmp_path, marks=["lake"], **options)
    run.fix("blend" if source == "nothing" else "transfer-ensemble")
    if source == "table":  # the default repair may keep more of one class's logit than another's
        fix = run.last_fix
        run.store.commit(replace(fix, state=fix.state | {"keep": np.array([0.9, 0.2])}))
    expected = run.predict(table, **reading)[CLASSES]

    out = run.export(tmp_path / "repaired.onnx")
    found = run_graph(out, files, **{name: x.numpy() for name, x in inputs.items()})
    np.testing.assert_allclose(found, expected, atol=3e-3)
    assert all(name in (tmp_path / "repaired.card.md").read_text() for name in inputs)
    assert b"site-packages" not in out.read_bytes()
    if source != "onnx":
        module = run.module()
        found = module(batch(files, module.preprocess), *inputs.values()).softmax(1).detach()
        np.testing.assert_allclose(found, expected, atol=3e-3)


def test_the_card_gives_the_marks_the_method_and_the_effect(world, tmp_path):
    run = start(world, tmp_path, marks=(), **python_model(colour_model()))
    with pytest.raises(InputError, match="unspur fix"):
        run.export(tmp_path / "early.safetensors")
    run.mark("pixels:brightness", class_name="bee", reason="a <b>lamp</b>\n# was on")
    run.fix("last-layer")
    run.export(tmp_path / "first.safetensors")
    assert "40 training images" in (tmp_path / "first.card.md").read_text()

    result = run.evaluate(held_out(world)[0])
    run.export(tmp_path / "second.safetensors")
    card = (tmp_path / "second.card.md").read_text()
    assert r"pixels:brightness must not matter to bee: a \<b\>lamp\</b\> # was on" in card
    assert "Method: last-layer" in card
    figures = (f"{100 * scores.worst_group:.1f}" for scores in (result.before, result.after))
    assert re.search(r"worst group \| {} \(.*\| {} \(".format(*figures), card)
    assert str(world) not in card

    for name in ("third.card.md", "third.safetensors.card.md"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="overwrites nothing"):
        run.export(tmp_path / "third.safetensors")
    assert not list(tmp_path.glob("*third.safetensors"))


def test_last_layer_says_what_to_do_where_it_cannot_work(world, tmp_path):
    run = start(world, tmp_path / "a", **python_model(tiny.module(2, ending=nn.Tanh())))
    with pytest.raises(InputError, match="does not end in a linear layer"):
        run.fix("last-layer")
    assert run.fix().method != "last-layer"
    with pytest.raises(InputError, match="with --model"):
        start(world, tmp_path / "b").fix("last-layer")
    with pytest.raises(InputError, match=r"has 'cow'.*--model-classes"):
        start(world, tmp_path / "c", model=tiny.save("onnx", tmp_path))


def test_weights_favour_the_rare_groups(world, tmp_path):
    run = start(world, tmp_path, data="mixed", marks=())
    with pytest.raises(InputError, match="unspur mark"):
        run.export(tmp_path / "weights.csv", weights=True)
    run.mark("column:site")
    weights = pd.read_csv(run.export(tmp_path / "weights.csv", weights=True))
    assert list(weights.columns) == ["path", "weight", "estimated_group"]
    rows = pd.read_csv(world / "mixed" / "rows.csv").merge(weights, validate="1:1")
    rare = (rows["label"] == "bee") == (rows["site"] == "A")
    assert rows["weight"][rare].mean() > 2 * rows["weight"][~rare].mean()
    assert rows.groupby("site")["estimated_group"].nunique().tolist() == [1, 1]


class NoLastLayer(nn.Module):
    """One logit, which is from 0 to 1 on the noise that an export is traced with."""

    def forward(self, pixels):
        return 0.5 + 3 * pixels.mean(dim=(1, 2, 3))[:, None].clamp(max=0.1)


@pytest.mark.parametrize("own", [NoLastLayer(), tiny.module(2, ending=nn.Sigmoid())])
def test_an_export_reads_the_models_outputs_as_predict_does(world, tmp_path, own):
    run = start(world, tmp_path, marks=["lake"], **python_model(own))
    run.fix("transfer-ensemble")
    table = world / "test" / "rows.csv"
    files = [table.with_name(path) for path in pd.read_csv(table).path]
    module = run.module()
    found = module(batch(files, module.preprocess), batch(files)).softmax(1).detach()
    np.testing.assert_allclose(found, run.predict(table)[CLASSES], atol=1e-4)


def test_weights_do_not_take_away_a_class_that_comes_from_one_site(world, tmp_path):
    rows = pd.read_csv(world / "mixed" / "rows.csv").assign(
        path=lambda t: f"{world}/mixed/" + t.path
    )
    rare = rows[rows.label == "bee"][:12].assign(site="C")
    rows = pd.concat([rows[rows.label == "ant"], rare])
    run = unspur.find(
        rows, tmp_path / "run", encoder=world / "encoder", vocabulary=WORDS, exact=True
    )
    run.mark("column:site")
    weights = pd.read_csv(run.export(tmp_path / "weights.csv", weights=True)).merge(rows)
    assert weights.groupby("label").weight.mean().tolist() == pytest.approx([1, 1])


def test_two_formats_of_one_name_each_get_a_card(world, tmp_path):
    run = start(world, tmp_path, **python_model(tiny.module(2)))
    run.fix("last-layer")
    for name in ("mod.safetensors", "mod.onnx"):
        run.export(tmp_path / name)
    assert "load_model" in (tmp_path / "mod.card.md").read_text()
    assert "ONNX Runtime" in (tmp_path / "mod.onnx.card.md").read_text()


def repaired_run(world, tmp_path, **options):
    run = start(world, tmp_path, **options)
    run.fix("last-layer")
    return run


def assert_library_agrees(kind, run, out, world, atol=1e-4):
    table, files = held_out(world)
    exported = softmax(tiny.native_logits(kind, out, files), 1)
    np.testing.assert_allclose(exported, run.predict(table)[OUTPUTS], atol=atol)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_weights_stored_in_half_precision_come_back_in_single(world, tmp_path, dtype):
    from transformers import ViTForImageClassification

    folder = tiny.save("transformers", tmp_path, OUTPUTS)
    ViTForImageClassification.from_pretrained(folder).to(dtype).save_pretrained(folder)
    run = repaired_run(world, tmp_path, model=folder)
    assert_library_agrees("transformers", run, run.export(tmp_path / "repaired"), world)


@pytest.mark.parametrize("kind", ["transformers", "timm"])
def test_a_folder_carries_the_preprocessing_and_names_that_were_given(world, tmp_path, kind):
    folder = tiny.save(kind, tmp_path, ["LABEL_0", "LABEL_1"])
    given = tiny.PLAIN | {"resize": 40}
    run = repaired_run(world, tmp_path, model=folder, transform=given, model_classes=OUTPUTS)
    out = run.export(tmp_path / "repaired")
    assert_library_agrees(kind, run, out, world)
    assert model_labels(out) == OUTPUTS
    assert "resize its short side to 40" in (out / "README.md").read_text()


def test_an_older_timm_folder_comes_back_with_its_pool(world, tmp_path):
    folder = tiny.save("timm", tmp_path, OUTPUTS)
    config = json.loads((folder / "config.json").read_text())
    config.pop("model_args", None)
    (folder / "config.json").write_text(json.dumps(config | {"global_pool": "max"}))
    run = repaired_run(world, tmp_path, model=folder)
    assert_library_agrees("timm", run, run.export(tmp_path / "repaired"), world)


def test_a_timm_model_that_transformers_saved_comes_back_for_transformers(world, tmp_path):
    from transformers import TimmWrapperForImageClassification

    folder = tiny.save("timm", tmp_path, OUTPUTS)
    config = json.loads((folder / "config.json").read_text())
    config.pop("model_args", None)  # as on the hub
    (folder / "config.json").write_text(json.dumps(config))
    wrapped = TimmWrapperForImageClassification.from_pretrained(folder)
    wrapped.save_pretrained(tmp_path / "wrapped")
    run = repaired_run(world, tmp_path, model=tmp_path / "wrapped")
    assert_library_agrees("transformers", run, run.export(tmp_path / "repaired"), world)


def test_the_card_of_a_one_channel_folder_says_to_make_pictures_grey(world, tmp_path):
    import timm

    module = timm.create_model("test_resnet", num_classes=2, in_chans=1)
    module.pretrained_cfg |= {"input_size": (1, 32, 32), "mean": [0.5], "std": [0.5]}
    timm.models.save_for_hf(module, tmp_path / "grey", {"label_names": OUTPUTS})
    out = repaired_run(world, tmp_path, model=tmp_path / "grey").export(tmp_path / "repaired")
    assert "picture, in mode L," in (out / "README.md").read_text()


@pytest.mark.parametrize("kind", ["timm", "onnx", "module"])
def test_an_export_that_is_not_the_repair_is_refused(world, tmp_path, monkeypatch, kind):
    options = python_model() if kind == "module" else {"model": tiny.save(kind, tmp_path, OUTPUTS)}
    run = repaired_run(world, tmp_path, **options)
    monkeypatch.setattr(Model, "save", lambda self, layer, out: self.network.save(None, out))
    with pytest.raises(InputError, match="not written, since its probabilities differ"):
        run.export(tmp_path / "exports" / "repaired")
    assert not list((tmp_path / "exports").iterdir())


def test_a_module_that_safetensors_cannot_fill_is_refused_and_comes_back_as_pt(world, tmp_path):
    from torchvision.models import mnasnet0_5

    module = mnasnet0_5(num_classes=2)
    run = start(world, tmp_path, marks=(), **python_model(module))
    run.fix("none")
    with pytest.raises(InputError, match=r"does not load and run.*\.pt"):
        run.export(tmp_path / "repaired.safetensors")
    module.load_state_dict(torch.load(run.export(tmp_path / "repaired.pt")))
    assert "torch.load(FILE)" in (tmp_path / "repaired.card.md").read_text()


def test_a_half_precision_graph_with_a_fixed_batch_is_joined_to_the_encoder(world, tmp_path):
    own = tmp_path / "own.onnx"
    pixels = torch.zeros(3, 3, 32, 32, dtype=torch.float16)
    torch.onnx.export(tiny.module(2).half(), (pixels,), own, dynamo=False)
    how = {"model": own, "transform": tiny.PLAIN, "model_classes": OUTPUTS}
    run = start(world, tmp_path, marks=["lake"], **how)
    run.fix("transfer-ensemble")
    table, files = held_out(world)
    model_pixels = batch(files[:3]).half().numpy()
    found = run_graph(run.export(tmp_path / "repaired.onnx"), files[:3], model_pixels=model_pixels)
    np.testing.assert_allclose(found, run.predict(table)[CLASSES][:3], atol=3e-3)
    assert "takes float16 of shape (3, 3, 32, 32)" in (tmp_path / "repaired.card.md").read_text()


def test_the_card_alone_reproduces_predict_on_deep_images_with_one_output(world, tmp_path):
    import timm

    rng = np.random.default_rng(0)
    for i in range(40):
        values = rng.normal(900 + 700 * (i % 2) + 20 * i, 150, (40, 48)).astype(np.uint16)
        Image.fromarray(values).save(tmp_path / f"{i}.png")
    rows = pd.DataFrame({"path": [f"{i}.png" for i in range(40)], "label": CLASSES * 20})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    torch.save(timm.create_model("test_resnet", num_classes=1).state_dict(), tmp_path / "in.pth")
    how = {"architecture": "test_resnet.r160_in1k", "model_classes": OUTPUTS}
    run = repaired_run(world, tmp_path, data=tmp_path, marks=(), model=tmp_path / "in.pth", **how)
    out = run.export(tmp_path / "repaired.pth")

    card = (tmp_path / "repaired.card.md").read_text()
    names = {"timm": timm, "round": np.rint, "clip": np.clip}
    [to_grey] = re.findall(r"`(round\(.*?)`", card)
    module, prepare = (eval(call, names) for call in re.findall(r"`(timm\..*?)`", card))
    module.load_state_dict(torch.load(out))
    inputs = []
    for path in rows.path:
        value = np.asarray(Image.open(tmp_path / path), float)
        grey = eval(to_grey, names | {"value": value}).astype(np.uint8)
        inputs.append(prepare(Image.fromarray(grey).convert("RGB")))
    assert "The one output is the logit of ant, against bee." in card
    found = module.eval()(torch.stack(inputs)).sigmoid().detach()[:, 0]
    np.testing.assert_allclose(found, run.predict(tmp_path / "rows.csv")["ant"], atol=1e-3)
    assert np.ptp(found.numpy()) > 0.3
    assert "on 8 training images its probabilities were within" in card


def test_a_run_with_a_rounding_encoder_is_checked_at_full_precision(world, tmp_path, monkeypatch):
    run = start(world, tmp_path, marks=["lake"])
    run.fix("blend")
    encoder = run.context.encoder
    encoder.spec = replace(encoder.spec, numeric="int8")
    monkeypatch.setattr(encoder, "_namespace", lambda kind: f"rounded {kind}")
    exact = Encoder(replace(encoder.spec, numeric="fp32"))
    monkeypatch.setattr(encoder, "embed_pixels", lambda x: exact.embed_pixels(x).round(1))
    run.export(tmp_path / "repaired.onnx")
    card = (tmp_path / "repaired.card.md").read_text()
    [gap] = re.findall(r"were within (\S+) of", card)
    assert float(gap) > 0.02 and "as int8 in the run" in card


def test_a_reopened_run_with_a_loader_is_checked_through_it(world, tmp_path):
    def loader(file):
        return 1 - tiny.pixels(Image.open(file)).numpy()

    objects = {"model": tiny.module(2), "transform": torch.from_numpy, "loader": loader}
    repaired_run(world, tmp_path, model_classes=OUTPUTS, **objects)
    run = unspur.Run(tmp_path / "run", **objects)
    loaded = tiny.module(2)
    load_model(loaded, run.export(tmp_path / "repaired.safetensors"))
    table, files = held_out(world)
    found = loaded(1 - batch(files)).softmax(1).detach()
    np.testing.assert_allclose(found, run.predict(table)[OUTPUTS], atol=1e-4)
    assert "with the `loader` that you gave" in (tmp_path / "repaired.card.md").read_text()


def test_the_page_offers_a_repaired_state_dict(world, tmp_path):
    import timm

    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), tmp_path / "in.pth")
    how = {"architecture": "test_resnet", "transform": tiny.PLAIN, "model_classes": OUTPUTS}
    downloads = Downloads(repaired_run(world, tmp_path, model=tmp_path / "in.pth", **how))
    assert "fc.weight" in torch.load(downloads.file("model", 1, None))
    downloads.close()


@pytest.mark.parametrize("name", ["repaired.safetensors", "repaired.pt"])
def test_a_full_disk_is_an_os_error_and_leaves_nothing(world, tmp_path, name):
    resource = pytest.importorskip("resource")
    run = repaired_run(world, tmp_path, **python_model())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    _, hard_limit = limits
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard_limit))
    try:
        with pytest.raises(OSError, match="File too large"):
            run.export(tmp_path / "exports" / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "exports").iterdir())
