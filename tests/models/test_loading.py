import json
import shutil

import numpy as np
import pytest
import tiny_models as tiny
import torch
from PIL import Image
from tiny_models import CLASSES, OUTPUTS
from torch import nn

from unspur.data.scale import PixelScale
from unspur.errors import InputError
from unspur.models.loading import load_model, model_labels, reopen_model
from unspur.models.network import Layer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
FORMATS = ["transformers", "timm", "onnx"]
IN_DATA_ORDER = [OUTPUTS.index(name) for name in CLASSES]


def from_module(module, **options):
    options = {"model_classes": OUTPUTS, "transform": tiny.pixels, "classes": CLASSES} | options
    return load_model(module, **options)


@torch.no_grad()
def run_module(module, files):
    return module(torch.stack([tiny.pixels(Image.open(file)) for file in files])).numpy()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_saved_model_runs_as_its_library_runs_it_and_reopens(kind, tmp_path, files):
    path = tiny.save(kind, tmp_path)
    model = load_model(path, classes=CLASSES)
    expected = tiny.native_logits(kind, path, files)[:, IN_DATA_ORDER]
    np.testing.assert_allclose(model.logits(files), expected, atol=1e-5)
    np.testing.assert_allclose(model.layer(model.features(files)), expected, atol=1e-5)
    again = reopen_model(json.loads(json.dumps(model.record)))
    np.testing.assert_array_equal(again.logits(files), model.logits(files))


def test_a_sharded_model_is_written_back_with_only_its_last_layer_changed(tmp_path, files):
    path = tiny.save_transformers(tmp_path / "vit", max_shard_size="8KB")
    assert len(list(path.glob("*.safetensors"))) > 1
    model = load_model(path, classes=CLASSES)
    model.save(Layer(model.layer.weight * 2, model.layer.bias * 2 + 1), tmp_path / "out")
    saved = tiny.native_logits("transformers", tmp_path / "out", files)[:, IN_DATA_ORDER]
    np.testing.assert_allclose(saved, 2 * model.logits(files) + 1, atol=1e-4)
    changed = tiny.changed(tiny.tensors(path), tiny.tensors(tmp_path / "out"))
    assert changed == ["classifier.bias", "classifier.weight"]


def test_unreadable_files_give_nan_rows_and_the_rest_stay_aligned(tmp_path, files):
    (tmp_path / "bad.png").write_text("not an image")
    model = from_module(tiny.module())
    logits = model.logits([str(tmp_path / "bad.png"), files[0], str(tmp_path / "no.png"), files[0]])
    assert np.isnan(logits[[0, 2]]).all()
    np.testing.assert_allclose(logits[[1, 3]], model.logits([files[0]] * 2))
    assert np.isnan(model.features([str(tmp_path / "bad.png")])).all()


def test_the_cache_follows_content_weights_and_preprocessing(tmp_path, files):
    seen = []

    def counted(image):
        seen.append(image.size)
        return tiny.pixels(image)

    module = tiny.module()
    first = from_module(module).logits(files)
    copies = [shutil.copy(file, f"{file}.copy.png") for file in files]
    np.testing.assert_array_equal(from_module(module, transform=counted).logits(copies), first)
    assert (60, 45) not in seen

    darker = from_module(module, transform=lambda image: tiny.pixels(image) - 1)
    assert not np.allclose(darker.logits(files), first)
    for changed in (module[0], module[-1]):
        changed.weight.data *= 2
        expected = run_module(module, files)[:, IN_DATA_ORDER]
        np.testing.assert_allclose(from_module(module).logits(files), expected, atol=1e-5)


def test_the_users_module_is_left_as_it_was(files):
    module = tiny.module().train()
    from_module(module).logits(files)
    assert module.training
    assert all(parameter.requires_grad for parameter in module.parameters())
    assert module[1].num_batches_tracked == 0


@pytest.mark.parametrize("as_onnx", [False, True])
@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_the_last_layer_is_found_behind_a_softmax(ending, as_onnx, tmp_path, files):
    module = tiny.module(ending=ending, bias=False)
    if as_onnx:
        model = load_model(tiny.save_onnx(tmp_path / "m.onnx", module, batch=4), classes=CLASSES)
    else:
        model = from_module(module)
    assert model.layer.bias is None
    expected = run_module(module[:-1], files)[:, IN_DATA_ORDER]
    np.testing.assert_allclose(model.logits(files), expected, atol=1e-5)


def test_one_sigmoid_output_is_the_second_class(files):
    module = tiny.module(1, ending=nn.Sigmoid())
    model = from_module(module, classes=["ill", "well"], model_classes=["well", "ill"])
    ill = torch.tensor(model.logits(files)).softmax(1)[:, :1]
    np.testing.assert_allclose(ill, run_module(module, files), atol=1e-5)
    np.testing.assert_allclose(model.native(model.layer).weight, module[-2].weight.detach())


@pytest.mark.parametrize("as_onnx", [False, True])
def test_a_model_with_no_final_linear_layer_runs_but_says_so(as_onnx, tmp_path, files):
    module = tiny.module(ending=nn.Tanh())
    path = tiny.save_onnx(tmp_path / "m.onnx", module)
    model = load_model(path, classes=CLASSES) if as_onnx else from_module(module)
    expected = run_module(module, files)[:, IN_DATA_ORDER]
    np.testing.assert_allclose(model.logits(files), expected, atol=1e-5)
    with pytest.raises(InputError, match=r"linear layer.*--method transfer"):
        model.features(files)


def test_a_function_may_return_probabilities(files):
    def classify(pictures):
        return tiny.module()(torch.stack([tiny.pixels(p) for p in pictures])).softmax(1)

    model = load_model(classify, classes=CLASSES, model_classes="cow, ant, bee")
    expected = torch.tensor(run_module(tiny.module(), files)).log_softmax(1)[:, IN_DATA_ORDER]
    np.testing.assert_allclose(model.logits(files), expected, atol=1e-5)
    reopen_model(model.record, classify)
    with pytest.raises(InputError, match="has changed"):
        reopen_model(model.record, lambda pictures: classify(pictures) ** 2)


def test_a_loader_reads_files_that_are_not_images(tmp_path):
    arrays = np.random.default_rng(0).normal(size=(3, 3, 32, 32)).astype(np.float32)
    files = [str(tmp_path / f"{i}.npy") for i in range(4)]
    for file, array in zip(files[1:], arrays, strict=True):
        np.save(file, array)
    module = tiny.module()
    for loader, sign in [(np.load, 1), (lambda file: -np.load(file), -1)]:
        model = from_module(module, loader=loader, transform=torch.from_numpy)
        expected = module(torch.from_numpy(sign * arrays)).detach()[:, IN_DATA_ORDER]
        np.testing.assert_allclose(model.logits(files)[1:], expected, atol=1e-5)
        assert np.isnan(model.logits(files)[0]).all()


def test_the_class_order_is_asked_for_and_never_guessed(tmp_path):
    path = tiny.save_transformers(tmp_path / "vit", ["LABEL_0", "LABEL_1", "LABEL_2"])
    with pytest.raises(InputError, match="--model-classes"):
        load_model(path, classes=CLASSES)
    assert load_model(path, classes=CLASSES, model_classes=["Cow", "ant", "bee"]).outputs == OUTPUTS
    with pytest.raises(InputError, match=r"has 'dog'.*lacks 'cow'.*--model-classes"):
        load_model(path, classes=CLASSES, model_classes=["dog", "ant", "bee"])
    with pytest.raises(InputError, match="3 outputs, but the data has 2"):
        load_model(path, classes=["ant", "bee"], model_classes=["ant", "bee"])


def test_onnx_preprocessing_is_asked_for_and_never_guessed(tmp_path, files):
    path = tiny.save_onnx(tmp_path / "m.onnx", preprocessing=None)
    expected = tiny.native_logits("onnx", path, files)[:, IN_DATA_ORDER]
    with pytest.raises(InputError, match="--preprocess"):
        load_model(path, classes=CLASSES)
    with pytest.raises(InputError, match="takes images of shape"):
        load_model(path, classes=CLASSES, transform=tiny.PLAIN | {"size": 48})
    given = load_model(path, classes=CLASSES, transform=json.dumps(tiny.PLAIN))
    np.testing.assert_allclose(reopen_model(given.record).logits(files), expected, atol=1e-5)

    size = {"height": 32, "width": 32}
    settings = {"size": size, "image_mean": tiny.PLAIN["mean"], "image_std": [0.25] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    np.testing.assert_allclose(load_model(path, classes=CLASSES).logits(files), expected, atol=1e-2)


def test_a_forward_that_views_its_input_runs(files):
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Conv2d(3, 2, 8, 8), nn.Linear(32, 3)

        def forward(self, x):
            return self.head(self.body(x).view(len(x), -1))

    expected = run_module(module := Viewing(), files)[:, IN_DATA_ORDER]
    for transform in (tiny.pixels, tiny.PLAIN):
        np.testing.assert_allclose(
            from_module(module, transform=transform).logits(files), expected, atol=1e-5
        )


def test_a_random_transform_is_refused():
    with pytest.raises(InputError, match="random"):
        from_module(tiny.module(), transform=lambda image: tiny.pixels(image) + torch.rand(1))


def test_reopening_says_what_is_missing_or_changed(tmp_path):
    with pytest.raises(InputError, match=r"unspur.Run\(path, model=..., transform=...\)"):
        reopen_model(from_module(tiny.module()).record)

    path = tiny.save_transformers(tmp_path / "vit")
    record = load_model(path, classes=CLASSES).record
    moved = path.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="no longer at"):
        reopen_model(record)
    reopen_model(record, moved)
    settings = moved / "preprocessor_config.json"
    settings.write_text(settings.read_text().replace("0.5", "0.4"))
    with pytest.raises(InputError, match="has changed"):
        reopen_model(record, moved)


def test_a_pickle_that_holds_code_is_refused_and_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    path = tiny.save_timm(tmp_path / "timm")
    (path / "model.safetensors").unlink()
    for file in (path / "pytorch_model.bin", tmp_path / "whole.pt"):
        torch.save({"model": Touches()}, file)
        with pytest.raises(InputError, match="pickle of more than weights"):
            load_model(file, classes=CLASSES)
    assert not (tmp_path / "ran").exists()


def test_code_in_a_models_folder_is_not_run(tmp_path):
    path = tiny.save_transformers(tmp_path / "vit")
    (path / "own.py").write_text("raise SystemExit('ran')")
    config = json.loads((path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.C", "AutoModelForImageClassification": "own.M"}
    (path / "config.json").write_text(json.dumps(config))
    assert load_model(path, classes=CLASSES).layer is not None
    (path / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(InputError, match="runs no code"):
        load_model(path, classes=CLASSES)


def test_a_backbone_or_a_broken_file_gets_a_message(tmp_path):
    from transformers import ViTModel

    path = tiny.save_transformers(tmp_path / "vit")
    ViTModel.from_pretrained(path).save_pretrained(path)
    with pytest.raises(InputError, match="not a backbone"):
        load_model(path, classes=CLASSES)
    (path / "model.safetensors").write_text("cut short")
    (tmp_path / "m.onnx").write_text("cut short")
    for source, message in [(path, "Cannot load"), (tmp_path / "m.onnx", "cannot load")]:
        with pytest.raises(InputError, match=message):
            load_model(source, classes=CLASSES)
    with pytest.raises(InputError, match="no model at"):
        load_model(tmp_path / "absent.onnx", classes=CLASSES)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_models_labels_can_be_read_before_the_datas(kind, tmp_path):
    assert model_labels(tiny.save(kind, tmp_path)) == OUTPUTS
    assert model_labels(tiny.module()) is None


@pytest.mark.parametrize("transform", [tiny.PLAIN, tiny.pixels])
def test_a_deep_image_is_read_and_cached_by_the_data_sets_scale(tmp_path, transform):
    Image.fromarray(np.full((8, 8), 1000, np.uint16)).save(deep := tmp_path / "deep.png")
    model = from_module(tiny.module(), transform=transform)
    for white, grey in [(5000, 51), (2500, 102)]:
        model.scale = PixelScale.from_range([0, white])
        expected = model.picture_logits([Image.new("RGB", (8, 8), (grey,) * 3)], fast=False)
        np.testing.assert_allclose(model.logits([deep]), expected, atol=1e-6)
