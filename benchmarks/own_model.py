"""Repair a ResNet, export it, and score the export in a process without unspur.

    python -m benchmarks.own_model TASKS_FOLDER --work DIR [--tasks NAME...] [--fine-tuned]

By default the model is an ImageNet ResNet-50 with a linear head trained on the task. With
--fine-tuned it is a ResNet-18 trained end to end until it gets every training row right. DIR keeps
the models, the runs and the scorer's features, so a second call is quick.

``--val N`` takes N images from each test group, and gives them to `fix` without their groups. DFR
(Kirichenko et al. 2023) refits the last layer on the same images, and is given the groups.
"""

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import unspur
from benchmarks.tasks import load_tasks, markdown
from unspur.encode.hardware import fast_dtype
from unspur.models.loading import load_model
from unspur.stats.softmax_regression import fit_softmax

TASKS = ("waterbirds-95", "waterbirds-100", "blond-gender")
FINE_TUNING_ROWS = 1200
FINE_TUNING_SIZE = 128


def save(model, task, folder):
    shutil.rmtree(folder, ignore_errors=True)
    config = {"label_names": task.classes}
    timm.models.save_for_hf(model, folder, model_config=config, safe_serialization=True)


def train_head(task, folder):
    """Plain logistic regression on the frozen features, with scikit-learn's default penalty."""
    k = len(task.classes)
    model = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=k)
    draft = folder.with_name("untrained")
    save(model, task, draft)
    features = load_model(draft, classes=task.classes).features(task.files("train"), fast=True)
    weight, bias = fit_softmax(features, task.y("train"), k, l2=1 / len(features))
    model.fc.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    save(model, task, folder)
    shutil.rmtree(draft)


def fine_tune(task, rows, folder):
    """Every layer, with no augmentation, until an epoch in evaluation mode makes no error."""
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(task.classes))
    size = (3, FINE_TUNING_SIZE, FINE_TUNING_SIZE)
    model.pretrained_cfg = {**model.pretrained_cfg, "input_size": size, "test_input_size": size}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([transform(Image.open(file).convert("RGB")) for file in rows["path"]])
    x = x.contiguous(memory_format=torch.channels_last)
    y = torch.tensor([task.classes.index(label) for label in rows["label"]])
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=fast_dtype() == torch.bfloat16)
    for epoch in range(1, 31):
        model.train()
        losses = []
        for batch in torch.randperm(len(x)).split(32):
            with autocast:
                loss = torch.nn.functional.cross_entropy(model(x[batch]), y[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}", file=sys.stderr)
        if np.mean(losses) < 0.02:
            with torch.inference_mode(), autocast:
                logits = torch.cat([model.eval()(batch) for batch in x.split(32)])
            if torch.equal(logits.argmax(1), y):
                return save(model, task, folder)
    raise SystemExit("The model did not memorise its training rows in 30 epochs.")


def score_exports(task, folders, cache):
    """Each folder's figures, and the unrepaired model's logits on the test rows."""
    scorer = Path(__file__).with_name("score_export.py")
    command = [sys.executable, "-I", scorer, task.test, *folders.values(), "--cache", cache]
    scores = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    names = ("accuracy", "mean_group", "worst_group")
    figures = {
        method: [100 * scores[str(folder)][name] for name in names]
        for method, folder in folders.items()
    }
    return figures, np.array(scores[str(folders["unrepaired"])]["logits"])


def with_val(task, count, home):
    """The task with fewer test rows, and the others."""
    test = task.rows("test").assign(path=task.files("test")).sample(frac=1, random_state=0)
    is_val = test.groupby(["label", "group"]).cumcount() < count
    test[~is_val].to_csv(home / "test.csv", index=False)
    return replace(task, test=home / "test.csv"), test[is_val]


def deep_feature_reweighting(task, val, original, folder):
    """The groups of ``val`` are equally large. Its L1 penalty is chosen by cross-validation."""
    features = load_model(original, classes=task.classes).features(val["path"].tolist())
    scaler = StandardScaler().fit(features)
    lasso = LogisticRegression(l1_ratio=1, solver="liblinear")
    search = GridSearchCV(lasso, {"C": [0.01, 0.03, 0.1, 0.3, 1]})
    head = search.fit(scaler.transform(features), val["label"]).best_estimator_
    weight = head.coef_[0] / scaler.scale_
    bias = head.intercept_[0] - weight @ scaler.mean_
    model = timm.create_model(f"local-dir:{original}", pretrained=True)
    layer = {"weight": np.stack([0 * weight, weight]), "bias": np.array([0, bias])}
    model.fc.load_state_dict({name: torch.tensor(x) for name, x in layer.items()})
    save(model, task, folder)


def measure(task, work, options):
    fine_tuned = options.fine_tuned
    home = work / f"{task.name}-{'resnet18' if fine_tuned else 'resnet50'}"
    home.mkdir(parents=True, exist_ok=True)
    rows = task.rows("train").assign(path=task.files("train"))[["path", "label"]]
    if fine_tuned:
        rows = rows.sample(min(len(rows), FINE_TUNING_ROWS), random_state=0)
    rows.to_csv(home / "train.csv", index=False)
    folders = {"unrepaired": home / "model"}
    if not folders["unrepaired"].exists():
        if fine_tuned:
            fine_tune(task, rows, home / "model")
        else:
            train_head(task, home / "model")

    shutil.rmtree(home / "run", ignore_errors=True)
    run = unspur.find(home / "train.csv", home / "run", model=home / "model")

    def export(name, method, val=None):
        print(run.fix(method, val=val, seed=options.seed), file=sys.stderr)
        folders[name] = home / name.replace(", ", "-").replace(" ", "-")
        shutil.rmtree(folders[name], ignore_errors=True)
        run.export(folders[name])

    export("refitted, no marks", "last-layer")
    for concept, class_name in task.marks:
        run.mark(concept, class_name=class_name)
    for method in options.methods:
        export(method, method)
    if options.val:
        task, val = with_val(task, options.val, home)
        export("auto, with val", "auto", val[["path", "label"]])
        folders["DFR"] = home / "DFR"
        deep_feature_reweighting(task, val, home / "model", folders["DFR"])
    scores, logits = score_exports(task, folders, work / "scorer")

    # These need the encoder afterwards, so unspur scores them.
    embeddings = run.rows(task.test).embeddings
    methods = ["transfer", "transfer-ensemble", "zero-shot"] if fine_tuned else ["zero-shot"]
    for method in methods:
        result = task.score(run.classifier(run.fix(method)).repair(embeddings, logits))
        scores[method] = [result.accuracy, result.mean, result.worst]
    columns = ("accuracy", "mean group", "worst group")
    return [
        {"task": task.name, "method": method, **dict(zip(columns, figures, strict=True))}
        for method, figures in scores.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--fine-tuned", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="*", default=["auto", "last-layer"])
    parser.add_argument("--val", type=int)
    args = parser.parse_args()
    tasks = load_tasks(args.folder, args.tasks or (TASKS[:1] if args.fine_tuned else TASKS))
    work = args.work.resolve()
    for task in tasks:
        print(markdown(measure(task, work, args)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
