"""The settings of the blend and last-layer repairs, which were chosen by trying them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RepairSettings:
    """The defaults serve every task. ``python -m benchmarks.ablation`` shows what each is worth."""

    words: int = 15
    """How many vocabulary entries describe each class in the text prior."""
    subject_weight: float = 0.5
    """For classes with no names: how much a word gains by fitting all the images, and by being
    of a kind with the other classes' words. At 0 the words often describe the shortcut."""
    synonym_cosine: float = 0.4
    """For classes with no names: a word this close to a marked phrase is never chosen. It is about
    the cosine of "ocean" and "beach"."""
    l2: float = 0.5
    """The penalty on leaving the starting weights, in units of the features' variance per row."""
    invariance: float = 0.6
    """The penalty on each kind of edit, per squared logit that it moves."""
    edited_offset_l2: float = 0.01
    """The penalty on ``p(y | v)`` when some rows are edited pictures. Without it, the trace that an
    erased concept leaves in its score would still explain the label."""
    slope_ridge: float = 0.03
    """Shrinks the correction for a concept that hardly varies inside the classes."""
    max_importance: float = 20.0
    """The most that one counterexample or held-out image can weigh, in ordinary rows."""
    min_correlation: float = 0.25
    """A mark is ignored if neither the labels nor the model's logits correlate with it so much."""
    presumed_margin: float = 6.0
    """The top logit's mean lead that a model is presumed to deserve, since rows that it has
    memorised cannot tell. A calibrated model with this lead is about 96% accurate."""
    known_accuracy: float = 0.85
    """From this accuracy by their names alone, the encoder counts as knowing the classes."""
    low_error: float = 0.2
    """As its error rate falls from here to zero, the encoder's classifier takes over from a model
    that is in doubt."""
    total_confounding: float = 0.75
    """From this `TrainingSet.confounding`, the marks count as giving a class away."""
    few_counterexamples: int = 10
    """With fewer in such a class, the training data cannot show that a repair works."""
    folds: int = 3
    """For cross-validation."""
