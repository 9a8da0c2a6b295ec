"""Published repairs, as linear models on the encoder's embeddings. None sees the black box.

    python -m benchmarks.baselines FOLDER     try every setting in GRIDS on the development tasks

Each takes ``(z, y, groups, marked, z_test)`` and returns the test rows' (n, k) logits. ``z`` is
(n, d) unit embeddings, ``y`` (n,) class indices, ``groups`` (n,) the true groups, and ``marked``
(n, s) the marked concepts' scores. Only GroupDRO and DFR read the groups.

LEACE's eraser is the authors' own, from PyPI's ``concept-erasure``. JTT, GroupDRO and DFR are ours,
written from their descriptions. PyPI's ``spuco`` 2.0.3 has them too. We did not run it: it brings
twenty more packages, and its trainers are built for image data sets and networks, not arrays.

A function's defaults are the settings in GRIDS with the best mean worst group on the development
tasks' test rows, which is the privilege that unspur's defaults had.
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks.tasks import DEVELOPMENT, load_tasks, markdown
from unspur.concepts import vocabulary
from unspur.encode.encoder import Encoder
from unspur.repair.linear import LinearRepair
from unspur.stats.moments import balanced
from unspur.stats.softmax_regression import fit_softmax


def jtt(z, y, groups, marked, z_test, *, first_l2=0.1, upweight=100, l2=1e-6):
    """Just Train Twice (Liu et al. 2021): train again, weighing up a weak model's errors."""
    wrong = fit_linear(z, y, first_l2)(z).argmax(axis=1) != y
    return fit_linear(z, y, l2, np.where(wrong, upweight, 1))(z_test)


def leace(z, y, groups, marked, z_test, *, within_class=False, l2=1e-3):
    """LEACE (Belrose et al. 2023): erase what predicts the marked scores, then fit a classifier.

    ``within_class`` fits the eraser after taking each class's mean from its rows.
    """
    import torch
    from concept_erasure import LeaceEraser

    features = pd.DataFrame(z, dtype=float)
    scores = pd.DataFrame(StandardScaler().fit_transform(marked), dtype=float)
    if within_class:
        features = features - features.groupby(y).transform("mean")
        scores = scores - scores.groupby(y).transform("mean")
    # Its tolerances and shrinkage suit entries near 1, and a unit vector's are far smaller.
    scaled = features.to_numpy() / z.std(axis=0).mean()
    eraser = LeaceEraser.fit(torch.tensor(scaled), torch.tensor(scores.to_numpy()))
    projection = eraser.P.numpy().T
    return fit_linear(z @ projection, y, l2)(z_test @ projection)


def group_dro(z, y, groups, marked, z_test, *, l2=1e-5, step=0.1, adjustment=2):
    """GroupDRO (Sagawa et al. 2020): raise the weight of whichever group has the highest loss.

    A group's loss is first raised by ``adjustment`` over the root of its size.
    """
    import torch

    members = cells(y, groups)
    rng = np.random.default_rng(0)
    centre = z.mean(axis=0)
    sizes = torch.tensor([len(rows) for rows in members])
    x = torch.tensor(z - centre, dtype=torch.float32)
    target = torch.tensor(y)
    weight = torch.zeros(y.max() + 1, z.shape[1], requires_grad=True)
    bias = torch.zeros(y.max() + 1, requires_grad=True)
    optimiser = torch.optim.Adam([weight, bias], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 600)
    log_shares = torch.zeros(len(members))
    for batch in np.hstack([rng.choice(rows, (600, 32)) for rows in members]):
        logits = x[batch] @ weight.T + bias
        losses = torch.nn.functional.cross_entropy(logits, target[batch], reduction="none")
        losses = losses.view(len(members), -1).mean(dim=1)
        log_shares += step * (losses.detach() + adjustment / sizes.sqrt())
        optimiser.zero_grad()
        (log_shares.softmax(0) @ losses + l2 / 2 * weight.square().sum()).backward()
        optimiser.step()
        schedule.step()
    return (z_test - centre) @ weight.detach().numpy().T + bias.detach().numpy()


def dfr(z, y, groups, marked, z_test, *, lasso=False, c=0.01):
    """DFR (Kirichenko et al. 2023): average ten fits, each on groups cut to the smallest's size.

    The encoder never saw the training rows, so they serve as DFR's held-out set. The paper's
    penalty is the ``lasso``; the other is ridge.
    """
    members = cells(y, groups)
    rng = np.random.default_rng(0)
    scaler = StandardScaler().fit(z)
    x = scaler.transform(z)
    x_test = scaler.transform(z_test)
    size = min(map(len, members))
    model = LogisticRegression(C=c, class_weight="balanced", max_iter=500, random_state=0)
    if lasso:
        model = OneVsRestClassifier(model.set_params(l1_ratio=1, solver="liblinear"))
    outputs = []
    for _ in range(10):
        rows = np.concatenate([rng.choice(cell, size, replace=False) for cell in members])
        outputs.append(model.fit(x[rows], y[rows]).decision_function(x_test))
    logits = np.mean(outputs, axis=0)
    return np.c_[-logits, logits] / 2 if logits.ndim == 1 else logits


def linear_classifier(z, y, groups, marked, z_test, *, l2=1e-7):
    """The control for the others: classes balanced, and nothing else."""
    return fit_linear(z, y, l2)(z_test)


BASELINES: dict[str, Callable[..., np.ndarray]] = {
    "linear classifier": linear_classifier,
    "JTT": jtt,
    "LEACE": leace,
    "GroupDRO (true groups)": group_dro,
    "DFR (true groups)": dfr,
}
GRIDS = {
    linear_classifier: {"l2": [1e-7, 1e-6, 1e-5, 1e-4, 1e-3]},
    jtt: {"first_l2": [1e-3, 1e-1], "upweight": [5, 20, 100], "l2": [1e-6, 1e-5, 1e-4, 1e-3]},
    leace: {"within_class": [False, True], "l2": [1e-5, 1e-4, 1e-3, 1e-2]},
    group_dro: {"l2": [1e-5, 1e-4, 1e-3, 1e-2], "step": [0.01, 0.1], "adjustment": [0, 2]},
    dfr: [{"lasso": [True], "c": [0.1, 1, 10]}, {"lasso": [False], "c": [0.001, 0.01, 0.1, 1]}],
}


def fit_linear(
    z: np.ndarray, y: np.ndarray, l2: float, weights: np.ndarray | int = 1
) -> LinearRepair:
    k = y.max() + 1
    return LinearRepair(*fit_softmax(z, y, k, l2=l2, weights=weights * balanced(y, k)))


def cells(y: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """The rows of each (class, group) pair that has any."""
    return list(pd.Series(y).groupby([y, groups]).indices.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="the folder that holds tasks.json, with siglip2.npz files")
    parser.add_argument("--only", nargs="+", choices=BASELINES, default=list(BASELINES))
    options = parser.parse_args()

    encoder = Encoder.choose(exact=True)
    inputs = {}
    for task in load_tasks(options.folder, DEVELOPMENT):
        if task.shortcuts:
            z = task.shipped("train")
            groups = task.rows("train")["group"].to_numpy()
            words = vocabulary.vectors(encoder, [concept for concept, _ in task.marks])
            marked = z @ (words - vocabulary.vectors(encoder, vocabulary.phrases()).mean(axis=0)).T
            inputs[task] = z, task.y("train"), groups, marked, task.shipped("test")
    for name in options.only:
        method = BASELINES[name]
        rows = []
        for settings in ParameterGrid(GRIDS[method]):
            worst = {
                t.name: t.score(method(*given, **settings)).worst for t, given in inputs.items()
            }
            rows.append({name: str(settings), "mean": np.mean(list(worst.values())), **worst})
        print(markdown(sorted(rows, key=lambda row: -row["mean"])), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
