"""Train the model that a user would bring: an ImageNet ResNet-18 with every layer fine-tuned.

    python -m benchmarks.user_model FOLDER --work DIR [--tasks NAME...] [--rows train fair balanced]

``train`` is the task's training table. ``fair`` is ``TASK.fair.csv``, in which the attribute is
independent of the label: the ceiling. ``balanced`` draws the training rows so that every (label,
true group) cell is equally common. DIR keeps the models, so a second call trains nothing.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torch.nn import functional

from benchmarks.tasks import Task, load_tasks, markdown
from unspur.encode.hardware import fast_dtype
from unspur.files import atomic

EPOCHS = 8
BATCH = 32
MOST_ROWS = 1200
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def training_rows(task: Task, rows: str = "train") -> pd.DataFrame:
    """``path, label, group`` with absolute paths. Only an ordinary task exceeds `MOST_ROWS`."""
    table = task.train.with_name(f"{task.name}.fair.csv") if rows == "fair" else task.train
    found = task.rows(table).assign(path=task.files(table))
    if task.artefact_class or len(found) <= MOST_ROWS:
        return found
    return found.sample(MOST_ROWS, random_state=0)


def squares(files, side: int) -> list[Image.Image]:
    """Each whole picture, with no crop."""
    pictures = (Image.open(file).convert("RGB") for file in files)
    return [picture.resize((side, side), Image.Resampling.BICUBIC) for picture in pictures]


def stacked(pictures) -> torch.Tensor:
    """(n, 3, side, side) from 0 to 1."""
    return torch.tensor(np.stack([*map(np.asarray, pictures)])).permute(0, 3, 1, 2) / 255


def pixels(files, side: int) -> torch.Tensor:
    return stacked(squares(files, side))


def normalised(x: torch.Tensor) -> torch.Tensor:
    x = (x - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    return x.contiguous(memory_format=torch.channels_last)


def half_precision():
    return torch.autocast("cpu", torch.bfloat16, enabled=fast_dtype() == torch.bfloat16)


def jittered(x: torch.Tensor) -> torch.Tensor:
    """A slight random zoom, turn, shift and gain, and no flips."""
    zoom, turn, across, down, gain = 2 * torch.rand(5, len(x)) - 1
    cos, sin = ((1 + 0.08 * zoom) * f(0.1 * turn) for f in (torch.cos, torch.sin))
    moves = torch.stack([cos, -sin, 0.06 * across, sin, cos, 0.06 * down], 1).view(-1, 2, 3)
    grid = functional.affine_grid(moves, list(x.shape), align_corners=False)
    moved = functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
    return moved * (1 + 0.1 * gain[:, None, None, None])


def trained(task: Task, work: Path, rows: str = "train") -> Path:
    """The folder of the timm model for ``rows``, trained now if it is not there."""
    folder = work / f"{task.name}.{rows}"
    if folder.exists():
        return folder
    model = fine_tuned(task, rows)
    size = (3, task.side, task.side)
    whole = {"input_size": size, "test_input_size": size, "crop_pct": 1.0, "crop_mode": "squash"}
    model.pretrained_cfg = model.pretrained_cfg | whole | {"test_crop_pct": 1.0}
    with atomic(folder) as draft:
        config = {"label_names": task.classes}
        timm.models.save_for_hf(model, draft, model_config=config, safe_serialization=True)
    return folder


def fine_tuned(task: Task, rows: str = "train", augment=None, offsets=None, seed: int = 0):
    """The standard recipe. ``augment`` and ``offsets`` are a run's, if it is to follow marks."""
    table = training_rows(task, rows)
    pictures = squares(table["path"], task.side)
    added = torch.zeros(len(table), len(task.classes))
    if offsets is not None:
        added = torch.tensor(offsets.loc[table["path"], task.classes].to_numpy())
    y = torch.tensor(pd.Index(task.classes).get_indexer(table["label"]))
    rarity = torch.tensor(1 / table.groupby(["label", "group"])["path"].transform("size").values)
    torch.manual_seed(seed)
    model = timm.create_model(task.architecture, pretrained=True, num_classes=len(task.classes))
    model = model.to(memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
    steps = len(y) // BATCH
    rate = 0.002 if task.architecture.startswith("resnet") else 0.0005
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=EPOCHS * steps)
    for _ in range(EPOCHS):
        order = torch.randperm(len(y))
        if rows == "balanced":
            order = torch.multinomial(rarity, len(y), replacement=True)
        for batch in order.split(BATCH)[:steps]:
            drawn = [pictures[row] for row in batch]
            inputs = normalised(jittered(stacked(map(augment, drawn) if augment else drawn)))
            with half_precision():
                loss = functional.cross_entropy(model(inputs) + added[batch], y[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return model.to(memory_format=torch.contiguous_format).eval()


def load(folder: Path) -> torch.nn.Module:
    """A timm folder, such as an export, loaded by timm alone."""
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


@torch.inference_mode()
def test_logits(model: torch.nn.Module, task: Task) -> np.ndarray:
    """(n, k) at full precision."""
    batches = pixels(task.files("test"), task.side).split(BATCH)
    return torch.cat([model(normalised(batch)) for batch in batches]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--rows", nargs="+", default=["train"])
    options = parser.parse_args()
    results = []
    for task in load_tasks(options.folder, options.tasks):
        for rows in options.rows:
            scores = task.score(test_logits(load(trained(task, options.work, rows)), task))
            results.append({"task": task.name, "rows": rows, **vars(scores)})
    print(markdown(results))


if __name__ == "__main__":
    main()
