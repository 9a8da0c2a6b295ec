"""From a run's `Settings.kind` to its classifier."""

from collections.abc import Callable

from unspur.bottleneck.classifier import BottleneckClassifier
from unspur.bottleneck.prototype_classifier import PrototypeBottleneck
from unspur.bottleneck.text_classifier import TextBottleneck
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Sources
from unspur.repair.on_embeddings import StandIn
from unspur.run.black_box import OutputTable, UserModel
from unspur.run.classifier import Classifier
from unspur.run.records import BottleneckState, Fix, RunKind
from unspur.run.training_data import TrainingData

_BLACK_BOXES: dict[str, Callable[[TrainingData], Classifier]] = {
    RunKind.TABLE: OutputTable,
    RunKind.MODEL: UserModel,
    RunKind.NO_MODEL: StandIn,
}
_BOTTLENECKS: dict[str, Callable[[TrainingData, BottleneckState], BottleneckClassifier]] = {
    RunKind.PROTOTYPES: PrototypeBottleneck,
    RunKind.CONCEPTS: TextBottleneck,
}


def original_classifier(training: TrainingData) -> Classifier:
    """The classifier that the run audits, before any fix."""
    return trained_bottleneck(training) or _BLACK_BOXES[training.context.settings.kind](training)


def trained_bottleneck(training: TrainingData) -> BottleneckClassifier | None:
    """The model that ``train`` made; None in a run made by ``find``."""
    make = _BOTTLENECKS.get(training.context.settings.kind)
    return make(training, training.store.read(BottleneckState)) if make else None


def listed_bottleneck(training: TrainingData) -> BottleneckClassifier | None:
    """The model whose concepts the findings list: the last fix, if it is of the trained model."""
    trained = trained_bottleneck(training)
    if trained is None:
        return None
    fix = training.store.optional(Fix)
    if fix and fix.state.get("trained") == training.store.version(BottleneckState):
        return type(trained)(training, BottleneckState.from_part(fix.state))
    return trained


def concept_catalog(training: TrainingData) -> Catalog:
    def prototypes() -> PrototypeBottleneck | None:
        listed = listed_bottleneck(training)
        return listed if isinstance(listed, PrototypeBottleneck) else None

    return Catalog(
        Sources(training.context, lambda: training.rows, training.listed_rows, prototypes)
    )
