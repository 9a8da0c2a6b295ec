"""``fix --method auto`` for a black box: choose the repair."""

from unspur.fixes import by_last_layer, with_encoder
from unspur.fixes.fix_input import FixInput
from unspur.store.records import Fix


def fit(given: FixInput) -> Fix:
    context = given.original.context
    if context.has_model and context.model.layer:
        return by_last_layer.fit(given, only_if_needed=True)
    return with_encoder.blend(given)
