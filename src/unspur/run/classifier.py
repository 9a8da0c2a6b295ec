"""What every classifier offers, whether it is the user's own, a stand-in, or a repair."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unspur.errors import InputError
from unspur.metrics.accuracy import decide
from unspur.models.portable import Portable
from unspur.models.resizing import WHOLE
from unspur.models.saliency import occlusion, over_picture
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData
from unspur.stats.softmax_regression import log_softmax

if TYPE_CHECKING:
    import pandas as pd
    from PIL import Image
    from torch import nn

    from unspur.models.user_model import Model

_SMALLEST_PROBABILITY = 1e-37


class Classifier(ABC):
    """Outputs are in the order of the run's classes."""

    threshold: float | None = None
    """For two classes, the probability from which the second is predicted."""
    can_abstain = False
    uses_encoder = False

    def __init__(self, training: TrainingData) -> None:
        self.training = training
        self.context = training.context

    def inspected_model(self) -> Model:
        """The user's model, with its layers known even if it reads images through a loader."""
        model = self.context.model
        model.find_layers(self.training.rows.files)
        return model

    # Answering.

    @abstractmethod
    def logits(self, rows: Rows) -> np.ndarray:
        """(n, k). A row of NaN is an unreadable image, or an abstention."""

    @property
    def runs_on_pictures(self) -> bool:
        """Whether `picture_logits` works. A table of outputs cannot answer for a new picture."""
        return True

    @abstractmethod
    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """(n, k) for pictures in memory."""

    def saliency(self, picture: Image.Image, class_index: int) -> np.ndarray | None:
        """(h, w) from 0 to 1, over the whole picture: where it finds evidence for a class."""
        if not self.runs_on_pictures:
            return None
        evidence = occlusion(self.picture_logits, picture, class_index, WHOLE)
        return over_picture(evidence, WHOLE)

    def as_input(self, picture: Image.Image) -> Image.Image:
        """An edited RGB picture as the user's loader would give it, which may be grey."""
        return picture

    def probabilities(self, rows: Rows) -> np.ndarray:
        return softmax(self.logits(rows))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """(n,) class indices at this classifier's threshold, and -1 for no answer."""
        return decide(probabilities, self.threshold)

    # For a classifier that is a sum over concepts of its own.

    def own_findings(self) -> pd.DataFrame | None:
        """The concepts that it uses, as a findings table."""
        return None

    def own_explanation(self, row: Rows, chosen: int) -> pd.DataFrame | None:
        """``concept, contribution`` and more, for the class ``chosen`` on one image."""
        return None

    # Exporting. Each of these has the threshold built in.

    @property
    def native_format(self) -> str | None:
        """The `Model.format` in which `save` writes it; None if it is not the user's model."""
        return None

    def save(self, out: Path) -> list[str]:
        """Write it in its `native_format`. Returns how it differs from the original, in words."""
        raise NotImplementedError

    def portable(self, *, for_onnx: bool) -> Portable:
        """The whole classifier in single precision."""
        from unspur.models.standalone import Decided

        portable = self._portable(for_onnx=for_onnx)
        shift = self.threshold_shift
        if shift is not None:
            portable.module = Decided(portable.module, shift)
        return portable

    def module(self) -> nn.Module:
        """As `Run.module` gives it, with ``classes`` and ``preprocess``."""
        portable = self.portable(for_onnx=False)
        classes = portable.metadata["classes"]
        # As plain attributes, even where the preprocessing is a module itself.
        vars(portable.module).update(classes=classes, preprocess=portable.preprocess)
        return portable.module.eval()

    def _portable(self, *, for_onnx: bool) -> Portable:
        """`portable`, without the threshold."""
        raise InputError("There is no repair to export yet. Run `unspur fix` first.")

    @property
    def threshold_shift(self) -> np.ndarray | None:
        """(2,) to add to the logits, so that the larger is the prediction at the threshold."""
        if self.threshold is None:
            return None
        below, above = np.clip([self.threshold, 1 - self.threshold], _SMALLEST_PROBABILITY, 1)
        return np.array([0.0, np.log(above) - np.log(below)])


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(np.asarray(logits, np.float64)))
