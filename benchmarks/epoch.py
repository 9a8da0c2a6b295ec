"""How much `Run.augment` slows the training of a ResNet-18 that reads its images in a DataLoader.

    python -m benchmarks.epoch FOLDER --work DIR [--tasks NAME...] [--rounds N] [--images N]

DIR is as for `benchmarks.reviewed`. Short epochs with and without the transform take turns.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import median

import torch
from PIL import Image
from torchvision.transforms import Compose, Resize, ToTensor

from benchmarks import user_model
from benchmarks.reviewed import Loop
from benchmarks.tasks import Task, load_tasks, markdown


def batch_of(files: list[str], transform) -> torch.Tensor:
    return torch.stack([transform(Image.open(file).convert("RGB")) for file in files])


def epoch_seconds(model: torch.nn.Module, files: list[str], transform) -> float:
    collate = partial(batch_of, transform=transform)
    loader = torch.utils.data.DataLoader(files, user_model.BATCH, num_workers=1, collate_fn=collate)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    start = time.perf_counter()
    for pixels in loader:
        with user_model.half_precision():
            logits = model(user_model.normalised(pixels))
            loss = torch.nn.functional.cross_entropy(logits, torch.zeros(len(pixels), dtype=int))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return time.perf_counter() - start


def measure(task: Task, work: Path, rounds: int, images: int) -> dict[str, object]:
    loop = Loop(task, work)
    augment = loop._reviewed("train").augment()
    model = user_model.load(user_model.trained(task, work))
    model = model.to(memory_format=torch.channels_last).train()
    files = loop.rows["path"].sample(images, random_state=0).tolist()
    resize = Resize((task.side, task.side))
    transforms = [Compose([resize, ToTensor()]), Compose([resize, augment, ToTensor()])]
    times = [[epoch_seconds(model, files, one) for one in transforms] for _ in range(rounds)]
    plain, augmented = map(median, zip(*times, strict=True))
    slower = 100 * (augmented / plain - 1)
    return {"task": task.name, "plain, s": plain, "augmented, s": augmented, "slower, %": slower}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--images", type=int, default=480)
    options = parser.parse_args()
    work = options.work.resolve()
    tasks = load_tasks(options.folder, options.tasks)
    print(markdown([measure(task, work, options.rounds, options.images) for task in tasks]))


if __name__ == "__main__":
    main()
