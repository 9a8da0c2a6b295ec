"""Score exported timm folders on a test table, in a process that never imports unspur.

    python benchmarks/score_export.py TEST.csv FOLDER... [--cache DIR]

Prints one JSON object: folder -> accuracy, mean group, worst group and logits. Models run at full
precision. Folders whose weights are equal up to the last layer share one pass over the images.
"""

import argparse
import csv
import hashlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image


def body_key(model, files):
    """Names the images, the preprocessing and every weight outside the last layer."""
    digest = hashlib.sha256(repr((files, timm.data.resolve_model_data_config(model))).encode())
    for name, tensor in model.state_dict().items():
        if not name.startswith(model.pretrained_cfg["classifier"] + "."):
            digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:24]


@torch.inference_mode()
def logits(model, files, cache):
    stored = cache / f"{body_key(model, files)}.npy"
    if not stored.exists():
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        features = []
        for start in range(0, len(files), 4):
            batch = [transform(Image.open(f).convert("RGB")) for f in files[start : start + 4]]
            pixels = torch.stack(batch).contiguous(memory_format=torch.channels_last)
            features.append(model.forward_head(model.forward_features(pixels), pre_logits=True))
        np.save(stored, torch.cat(features).numpy())
    return model.get_classifier()(torch.from_numpy(np.load(stored))).numpy()


def score(folder, table, cache):
    with table.open(newline="") as lines:
        rows = list(csv.DictReader(lines))
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    names = np.array(json.loads((folder / "config.json").read_text())["label_names"])
    files = [str((table.parent / row["path"]).resolve()) for row in rows]
    outputs = logits(model, files, cache)
    right = names[outputs.argmax(1)] == [row["label"] for row in rows]
    cells = np.array([f"{row['label']} / {row['group']}" for row in rows])
    groups = {str(cell): float(right[cells == cell].mean()) for cell in np.unique(cells)}
    return {
        "accuracy": float(right.mean()),
        "mean_group": float(np.mean(list(groups.values()))),
        "worst_group": min(groups.values()),
        "groups": groups,
        "logits": outputs.tolist(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--cache", type=Path, help="keep the features between calls")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cache = args.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        scores = {str(folder): score(folder, args.table, cache) for folder in args.folders}
    assert "unspur" not in sys.modules
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
