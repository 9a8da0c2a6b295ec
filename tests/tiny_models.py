"""Tiny random classifiers in each format, and how their own library runs them."""

import json

import numpy as np
import torch
from PIL import Image
from torch import nn

CLASSES = ["ant", "bee", "cow"]
OUTPUTS = ["cow", "ant", "bee"]  # the models' order, which is not the data's
PLAIN = {"size": 32, "mean": [0.4, 0.5, 0.6], "std": 0.25}


def pixels(image):
    array = np.asarray(image.convert("RGB").resize((32, 32), Image.BILINEAR), np.float32) / 255
    return torch.from_numpy((array - np.float32(PLAIN["mean"])) / 0.25).permute(2, 0, 1)


def module(outputs=3, *, bias=True, ending=None):
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2)]
    head = [nn.Flatten(), nn.Linear(32, 24), nn.Tanh(), nn.Linear(24, outputs, bias=bias)]
    return nn.Sequential(*body, *head, *([ending] if ending else [])).eval()


def save_onnx(file, network=None, *, labels=OUTPUTS, preprocessing=PLAIN, batch=None):
    import onnx

    torch.onnx.export(
        network or module(),
        (torch.zeros(batch or 2, 3, 32, 32),),
        file,
        input_names=["image"],
        dynamic_axes=None if batch else {"image": {0: "n"}},
        dynamo=False,
    )
    model = onnx.load(file)
    carried = {"classes": labels, "preprocessing": preprocessing}
    onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in carried.items() if v})
    onnx.save(model, file)
    return file


def save_timm(folder, labels=OUTPUTS):
    import timm

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=len(labels))
    model.pretrained_cfg = {**model.pretrained_cfg, "input_size": (3, 32, 32)}
    timm.models.save_for_hf(
        model, folder, model_config={"label_names": labels}, safe_serialization=True
    )
    return folder


def save_transformers(folder, labels=OUTPUTS, **saving):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    torch.manual_seed(0)
    config = ViTConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=32,
        patch_size=8,
        initializer_range=0.3,
        id2label=dict(enumerate(labels)),
    )
    ViTForImageClassification(config).save_pretrained(folder, **saving)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def save(kind, parent, labels=OUTPUTS):
    if kind == "onnx":
        return save_onnx(parent / "model.onnx", module(len(labels)), labels=labels)
    return {"timm": save_timm, "transformers": save_transformers}[kind](parent / kind, labels)


@torch.no_grad()
def native_logits(kind, path, files):
    """What the format's own library makes of the files, in the model's output order."""
    images = [Image.open(file).convert("RGB") for file in files]
    if kind == "transformers":
        from transformers import AutoImageProcessor, AutoModelForImageClassification

        inputs = AutoImageProcessor.from_pretrained(path)(images, return_tensors="pt")
        return AutoModelForImageClassification.from_pretrained(path)(**inputs).logits.numpy()
    if kind == "timm":
        import timm

        model = timm.create_model(f"local-dir:{path}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(image) for image in images])).numpy()
    import onnx

    from unspur.models.onnx_network import open_session

    batch = torch.stack([pixels(image) for image in images]).numpy()
    return open_session(onnx.load(path)).run(None, {"image": batch})[0]


def tensors(path):
    """Every stored tensor of a saved model, by name."""
    if path.suffix == ".onnx":
        import onnx

        stored = onnx.load(path).graph.initializer
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}
    from safetensors.numpy import load_file

    files = path.glob("*.safetensors") if path.is_dir() else [path]
    return {name: value for file in files for name, value in load_file(file).items()}


def changed(before, after):
    assert before.keys() == after.keys()
    return sorted(name for name in before if not np.array_equal(before[name], after[name]))
