"""Classifiers that are linear in the encoder's embedding, plus a share of the user's logits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from unspur.models.portable import Portable, UserScores, on_encoder
from unspur.models.preprocessing import in_words
from unspur.repair.blend import fit_stand_in
from unspur.repair.linear import LinearRepair
from unspur.run.black_box import UserModel
from unspur.run.classifier import Classifier
from unspur.run.records import LinearWeights
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData


class EncoderClassifier(Classifier):
    """``repair`` added to the logits of ``original``, as far as it keeps them."""

    uses_encoder = True

    def __init__(self, original: Classifier, repair: LinearRepair) -> None:
        super().__init__(original.training)
        self.original = original
        self.repair = repair

    @property
    def keeps_original(self) -> bool:
        return bool(np.any(self.repair.keep))

    def logits(self, rows: Rows) -> np.ndarray:
        # A table is read even where none of it is kept, so that every fix takes the same inputs.
        outputs = rows.logits if self.keeps_original or self.context.has_table else None
        return np.where(rows.ok[:, None], self.repair(rows.embeddings, outputs), np.nan)

    @property
    def runs_on_pictures(self) -> bool:
        return not self.keeps_original or self.original.runs_on_pictures

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        outputs = self.original.picture_logits(pictures) if self.keeps_original else None
        return self.repair(self.context.encoder.pictures(pictures), outputs)

    def portable(self, *, for_onnx: bool) -> Portable:
        """For one label of a model that has several: all its outputs, with that one repaired."""
        from unspur.models.standalone import AmongOutputs, WithEncoder

        portable = super().portable(for_onnx=for_onnx)
        if not self._has_other_outputs or portable.user_scores is None:
            return portable
        model = self.context.model
        scores = portable.user_scores.scores
        as_logits = portable.user_scores.as_logits
        inner = next(part for part in portable.module.modules() if isinstance(part, WithEncoder))
        inner.own = as_logits if self.keeps_original else None
        assert model.label is not None
        portable.module = AmongOutputs(portable.module, scores, model.label, as_logits.scale)
        portable.as_logits = as_logits
        portable.metadata["classes"] = model.outputs
        _, target = model.classes
        portable.notes.append(f"The outputs are your model's own, and only `{target}` differs.")
        return portable

    @property
    def _has_other_outputs(self) -> bool:
        return self.context.has_model and self.context.model.label is not None

    def _portable(self, *, for_onnx: bool) -> Portable:
        import torch

        from unspur.models.standalone import WithEncoder

        repair = self.repair
        k = len(self.context.classes)
        kept = repair.kept(np.eye(k)) if self.keeps_original else None
        portable = on_encoder(
            self.context.encoder,
            self.context.classes,
            lambda encoder: WithEncoder(encoder, repair.weight, repair.bias, kept),
        )
        is_needed = self.keeps_original or self._has_other_outputs
        is_included = is_needed and self._include_original(portable, for_onnx=for_onnx)
        if self.keeps_original and not is_included:
            portable.module.own = torch.nn.Identity()
            portable.examples["model_logits"] = torch.eye(2, k)
            portable.notes.append(
                "Input `model_logits`: your model's logits, or the logarithms of its "
                "probabilities, in the order of the outputs."
            )
            if target := self.context.layout.target:
                portable.notes.append(f"That is 0, then the log odds of `{target}`.")
        return portable

    def _include_original(self, portable: Portable, *, for_onnx: bool) -> bool:
        """Make the user's model compute the second input, if it can be part of the export."""
        import torch

        from unspur.models.module import ModuleNetwork
        from unspur.models.onnx_network import OnnxNetwork
        from unspur.models.standalone import with_inputs

        if not isinstance(self.original, UserModel):
            return False
        model = self.context.model
        images = self.original.sample_images()
        network = model.network
        if not isinstance(network, ModuleNetwork | OnnxNetwork):
            return False
        as_logits = model.as_logits(images)
        recipe = in_words(network.settings)
        if isinstance(network, OnnxNetwork):
            if not for_onnx:
                return False
            portable.module.own = as_logits
            portable.user_graph = network.model
            portable.user_scores = UserScores(torch.nn.Identity(), as_logits)
            scores = network.scores([*map(network.prepare, images)])
            portable.examples["model_scores"] = torch.tensor(scores)
            recipe += f" {network.input_in_words}"
        else:
            plain = with_inputs(network.module, network.prepare, images)
            if plain is None:
                return False
            portable.module.own = torch.nn.Sequential(plain.module, as_logits)
            portable.user_scores = UserScores(plain.module, as_logits)
            portable.examples["model_pixels"] = plain.inputs
        portable.metadata["model_preprocessing"] = network.settings
        portable.notes.append(
            f"Input `model_pixels`: the same images, decoded in full, for your model. {recipe}"
        )
        return True


class StandIn(Classifier):
    """A linear classifier on the encoder, for a user with no model. It is fitted on first use."""

    uses_encoder = True

    @cached_property
    def weights(self) -> LinearRepair:
        stored = self.training.store.optional(LinearWeights)
        return from_record(_fit(self.training) if stored is None else stored)

    def logits(self, rows: Rows) -> np.ndarray:
        return np.where(rows.ok[:, None], self.weights(rows.embeddings), np.nan)

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        return self.weights(self.context.encoder.pictures(pictures))

    def folded_into(self, repair: LinearRepair) -> LinearRepair:
        """The same repair with none of the stand-in kept apart, since that is linear too."""
        if not np.any(repair.keep):
            return repair
        weight = repair.kept(self.weights.weight.T).T
        bias = repair.kept(self.weights.bias[None])[0]
        return LinearRepair(repair.weight + weight, repair.bias + bias)


def to_record(repair: LinearRepair) -> LinearWeights:
    keep = np.broadcast_to(repair.keep, repair.bias.shape)
    return LinearWeights(
        weight=np.array(repair.weight, np.float32),
        bias=np.array(repair.bias, np.float32),
        keep=np.array(keep, np.float32),
    )


def from_record(record: LinearWeights) -> LinearRepair:
    return LinearRepair(record.weight, record.bias, record.keep)


def _fit(training: TrainingData) -> LinearWeights:
    rows = training.for_fit()
    record = to_record(fit_stand_in(rows.embeddings, rows.y, len(training.context.classes)))
    training.store.commit(record)
    return record
