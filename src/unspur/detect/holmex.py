"""Holmex's detection (its Algorithm 1): compare concepts with a linear probe's class weights."""

import numpy as np

# scikit-learn's C, for unit-length embeddings.
_INVERSE_PENALTY = 1.0


def rank(
    z: np.ndarray, y: np.ndarray, k: int, concepts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each concept to the class that it helps most, and say how strongly.

    ``z`` is (n, d) unit embeddings, ``y`` (n,) indices of ``k`` classes, and ``concepts`` (m, d)
    text vectors less the background word's. Returns the (m,) classes and the (m,) strengths.
    """
    return assign(class_weights(z, y, k), concepts)


def class_weights(z: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
    """The (k, d) weights of a multinomial logistic regression; zeros for a class with no rows."""
    from sklearn.linear_model import LogisticRegression

    # Two classes get one row, the difference of the two. Doubling C keeps the same penalty on it.
    binary = len(np.unique(y)) == 2
    probe = LogisticRegression(C=_INVERSE_PENALTY * (1 + binary), tol=1e-8, max_iter=1000)
    z = np.array(z, dtype=np.float64)
    z -= z.mean(axis=0)  # changes only the intercept, and converges far sooner
    probe.fit(z, y)
    weights = np.zeros((k, z.shape[1]))
    weights[probe.classes_] = np.vstack([-probe.coef_, probe.coef_]) / 2 if binary else probe.coef_
    return weights


def assign(weights: np.ndarray, concepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each concept's class (the paper's zeta), and its lead over the mean class (alpha)."""
    affinity = concepts @ weights.T
    return affinity.argmax(axis=1), affinity.max(axis=1) - affinity.mean(axis=1)
