import numpy as np
import pytest

from unspur.detect.sources_and_copies import (
    about_copies,
    about_sources,
    conflicting_copies,
    source_splits,
)

Y = np.arange(300) % 3
UNITS = np.arange(300)
CLASSES = ["covid", "normal", "pneumonia"]


def text(values):
    return np.array(values, object)


def test_a_format_that_one_class_alone_has_is_a_source():
    splits = source_splits({"file format": text(np.where(Y == 0, "PNG", "JPEG"))}, Y, UNITS)
    assert [(s.classes, s.share_in_classes, s.share_elsewhere) for s in splits] == [((0,), 1, 0)]
    said = about_sources(splits, CLASSES)
    assert "file format is 'PNG' in 100% of covid and 0% of the rest" in said
    assert "Collect images of the other classes from the source of covid" in said


def test_one_size_among_varied_sizes_is_a_source():
    sizes = np.where(Y == 1, 1024.0, np.random.default_rng(0).integers(300, 3000, len(Y)) + 0.5)
    (split,) = source_splits({"size": sizes}, Y, UNITS)
    assert (split.classes, split.values) == ((1,), "1,024")


def test_a_size_that_two_classes_share_and_the_third_never_has_is_a_source():
    sizes = np.where(Y > 0, 1024.0, np.random.default_rng(0).integers(300, 3000, len(Y)) + 0.5)
    said = about_sources(source_splits({"size": sizes}, Y, UNITS), CLASSES)
    assert "size is 1,024 in 100% of normal and pneumonia and 0% of the rest." in said
    assert "Collect images of covid from the source of normal and pneumonia" in said


def test_two_hospitals_that_each_gave_two_classes_are_said_once():
    y = UNITS % 4
    (split,) = source_splits({"site": text(np.where(y < 2, "a", "b"))}, y, UNITS)
    assert split.classes == (0, 1)


def test_several_sites_together_can_make_up_a_class():
    site = text(np.where(Y == 0, np.array(["a", "b", "c", "d"])[UNITS % 4], "e"))
    assert [split.classes for split in source_splits({"site": site}, Y, UNITS)] == [(0,)]


def test_two_classes_are_told_apart_once():
    y = Y.clip(max=1)
    said = about_sources(source_splits({"site": text(list(map(str, y)))}, y, UNITS), ["p", "q"])
    assert said.count("site is") == 1


@pytest.mark.parametrize(
    ("values", "units"),
    [
        (text(np.where((Y == 0) ^ (UNITS < 18), "PNG", "JPEG")), UNITS),  # 6% exceptions
        (text([f"patient {row % 150}" for row in UNITS]), UNITS),
        (text(np.where(Y == 0, "a", "b")), UNITS % 6),  # two patients a class
        (text([None if c == 0 else "f" for c in Y]), UNITS),  # blank is not a value
        (np.full(300, np.nan), UNITS),
        (np.full(300, 224.0), UNITS),
    ],
)
def test_what_is_not_a_source(values, units):
    assert source_splits({"x": values}, Y, units) == []


def test_only_copies_with_different_labels_conflict():
    keys, y = np.array([b"a", b"b", b"a", b"b", b"", b"", b"c"]), np.array([0, 1, 1, 1, 0, 1, 0])
    copies = conflicting_copies(keys, y)
    assert [rows.tolist() for rows in copies] == [[0, 2]]
    said = about_copies(copies, [f"{row}.png" for row in range(7)], np.take(CLASSES, y))
    assert said.startswith("1 image is")
    assert "0.png (covid) and 2.png (normal)" in said
