"""Choose the training rows that will judge a repair. A unit, such as a patient, is on one side."""

from collections.abc import Sequence

import numpy as np

from unspur.experiments.study import Kind, Study
from unspur.run.rows import Rows

_SHARES_OF_THE_KINDS = np.array([0.5, 0.25, 0.25, 0.25])
_SHARE_OF_A_CLASS = 0.5


def spare_rows(study: Study, wanted: Sequence[int]) -> Study:
    """Up to the ``wanted`` rows of each `Kind`, from units that a repair can do without.

    It keeps half of each class, and three quarters of each kind but the plain images of the other
    classes. Those it needs least, and an experiment most.
    """
    rows = study.rows
    _, unit = np.unique(rows.units, return_inverse=True)
    of_kind = np.zeros((unit.max() + 1, len(Kind)), int)
    np.add.at(of_kind, (unit, study.kinds), 1)
    of_class = np.zeros((len(of_kind), len(study.goes_with)), int)
    np.add.at(of_class, (unit, rows.y), 1)

    kind_room = _SHARES_OF_THE_KINDS * of_kind.sum(axis=0)
    class_room = _SHARE_OF_A_CLASS * of_class.sum(axis=0)
    missing = np.array(wanted)
    is_spared = np.zeros(len(of_kind), bool)
    for at, (kinds, classes) in enumerate(zip(of_kind, of_class, strict=True)):
        is_wanted = kinds[missing > 0].any()
        if is_wanted and (kinds <= kind_room).all() and (classes <= class_room).all():
            is_spared[at] = True
            missing -= kinds
            kind_room -= kinds
            class_room -= classes
    return study.take(is_spared[unit]).first(wanted)


def whole_units(studies: Sequence[Study], training: Rows) -> np.ndarray:
    """Content hashes of all the ``training`` rows that share a unit with a row of ``studies``."""
    is_judge = np.zeros(len(training), bool)
    for study in studies:
        is_judge |= np.isin(training.keys, study.rows.keys)
    return np.unique(training.keys[np.isin(training.units, training.units[is_judge])])
