"""Does the default numeric path cost results? Compare it with full precision on tasks.

    python -m benchmarks.embed_quality TASKS_FOLDER [TASK ...]

Full precision is each folder's ``siglip2.npz``. The default path's vectors come through the cache.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.tasks import DEVELOPMENT, Task, load_tasks, markdown
from unspur.encode.encoder import Encoder
from unspur.repair.linear import fit_softmax
from unspur.repair.offset import shortcut_offset


def unit(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def results(task: Task, encoder: Encoder, train: np.ndarray, test: np.ndarray) -> dict[str, float]:
    """Worst-group accuracy of three simple classifiers, and how well the marks can be seen."""
    y, k = task.y("train"), len(task.classes)
    names = encoder.texts([f"a photo of a {name}." for name in task.classes])
    marks = encoder.texts([f"a photo of a {concept}." for concept, _ in task.marks])
    basis = np.linalg.qr((names[1:] - names[0]).T)[0]
    marks = marks - marks @ basis @ basis.T
    mean, spread = train.mean(0), (train - train.mean(0)).std()
    x, new = (train - mean) / spread, (test - mean) / spread
    probe = LogisticRegression(C=0.01, class_weight="balanced", max_iter=500).fit(x, y)
    v = train @ marks.T
    offset = shortcut_offset((v - v.mean(0)) / v.std(0), y, k)
    weight, bias = fit_softmax(x, y, k, l2=100 / len(y), offset=offset)
    groups = task.rows("test")["group"]
    seen = max(roc_auc_score(groups == group, test @ marks[0]) for group in set(groups))
    return {
        "zero-shot": task.score(test @ names.T).worst,
        "probe": task.score(probe.predict(new)).worst,
        "offset probe": task.score(new @ weight.T + bias).worst,
        "mark's AUROC": 100 * seen,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("tasks", nargs="*", default=DEVELOPMENT)
    options = parser.parse_args()
    encoder, rows = Encoder.choose(), {}
    for task in load_tasks(options.folder, options.tasks):
        exact = [task.shipped(split) for split in ("train", "test")]
        fast = [encoder.images(task.files(s)).vectors.astype(np.float32) for s in ("train", "test")]
        centre = exact[0].mean(0)
        cosine = (unit(exact[0] - centre) * unit(fast[0] - centre)).sum(1).mean()
        before, after = results(task, encoder, *exact), results(task, encoder, *fast)
        rows[task.name] = {"centred cosine, %": 100 * float(cosine)}
        for name in before:
            rows[task.name] |= {f"{name}, fp32": before[name], f"{name}, default": after[name]}
    table = pd.DataFrame(rows).T.rename_axis("task")
    table.loc["mean"] = table.mean()
    print(f"Default path: {encoder.spec.numeric}\n\n{markdown(table)}")


if __name__ == "__main__":
    main()
