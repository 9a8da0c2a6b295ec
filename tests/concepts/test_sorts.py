"""The sorts of concept, and the marks that cover them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from unspur import InputError
from unspur.concepts import catalog, scope
from unspur.concepts.column import Column
from unspur.concepts.concept import Concept
from unspur.concepts.measurement import Measurement
from unspur.concepts.phrase import Phrase
from unspur.concepts.taught import Taught
from unspur.data.measure import MEASUREMENTS
from unspur.run.marks_file import Mark

EXAMPLE, OTHER_EXAMPLE = "data/train/red/9.png", "data/train/blue/9.png"


def named(name):
    return Measurement.parse(name, None) or Column.parse(name, None) or Phrase(name, None)


@pytest.mark.parametrize(
    "name, titles",
    [
        ("pixels:sharpness", ["sharpness", "blurred pictures", "sharp pictures"]),
        ("pixels:format=PNG", ["PNG files"] * 3),
        ("column:size", ["size", "lower size", "higher size"]),
        ("column:site=A", ["site A"] * 3),
        ("a sign: exit", ["a sign: exit"] * 3),
    ],
)
def test_code_names_become_words(name, titles):
    assert [named(name).title(high=high) for high in (None, False, True)] == titles


def test_every_measured_quantity_has_words_of_its_own():
    titles = [named(f"pixels:{name}").title(high=False) for name in MEASUREMENTS]
    assert [title for title in titles if title.startswith("lower ")] == ["lower format"]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.builds(
            Mark,
            st.sampled_from(["sky", "column:site", "column:site=a"]),
            st.sampled_from([None, "red", "blue"]),
            st.booleans(),
        ),
        unique_by=lambda mark: (mark.concept, mark.class_name),
    )
)
def test_the_marks_in_force_forbid_the_same_as_all_marks_in_any_order(every):
    def forbidden(marks):
        concepts = map(named, ["sky", "column:site=a", "column:site=b"])
        return [list(scope.decisions(marks, c, ["red", "blue"]) == "shortcut") for c in concepts]

    assert forbidden(scope.in_force(every, named)) == forbidden(every)
    assert scope.in_force(every[::-1], named) == scope.in_force(every, named)


def test_the_narrowest_mark_decides():
    marks = [Mark("column:site"), Mark("column:site=a", accepted=True), Mark("column:site", "red")]
    assert scope.deciding_mark(marks, named("column:site=a"), "blue").accepted
    assert not scope.deciding_mark(marks, named("column:site=b"), "blue").accepted
    assert not scope.deciding_mark(marks, named("column:site=a"), "red").accepted
    assert scope.deciding_mark(marks, named("column:sites"), "red") is None


@pytest.mark.parametrize("name", ["format", "pixels:format"])
def test_a_mark_on_the_format_covers_every_format(find, name):
    table = pd.read_csv("data/train.csv")
    for row in table.query("site == 'b'").itertuples():
        table.loc[row.Index, "path"] = jpeg = row.path.replace(".png", ".jpg")
        Image.open(f"data/{row.path}").save(f"data/{jpeg}")
    table.to_csv("data/mixed.csv", index=False)
    run = find("data/mixed.csv")
    run.mark(name)
    marked = run.concepts.marked(run.concepts.marks_in_force(), run.training.rows)
    assert sorted(marked.names) == ["pixels:format=JPEG", "pixels:format=PNG"]
    assert marked.scope.all()
    run.mark("pixels:format=PNG", class_name="red", accept=True)
    marked = run.concepts.marked(run.concepts.marks_in_force(), run.training.rows)
    assert marked.scope[marked.names.index("pixels:format=PNG")].tolist() == [True, False]


def test_a_concept_keeps_its_examples_in_any_letter_case(found):
    found.mark("Scanner tag", examples=[EXAMPLE])
    scores = found.concepts.scores(["Scanner tag"], found.training.rows)
    found.mark("scanner tag", reason="Only site b has it.")
    found.mark("SCANNER TAG", class_name="red", accept=True)
    assert found.marks.concept.tolist() == ["Scanner tag"] * 2
    assert isinstance(found.concepts.typed("scanner tag"), Taught)
    assert np.array_equal(found.concepts.scores(["scanner tag"], found.training.rows), scores)


def test_new_examples_redefine_a_concept_for_all_its_marks(found):
    found.mark("tag", class_name="red", examples=[EXAMPLE])
    (old,) = found.marks.examples
    found.mark("tag", class_name="blue", examples=[OTHER_EXAMPLE])
    for_red, for_blue = found.marks.examples
    assert for_red == for_blue != old


def test_a_mark_keeps_its_reason_until_it_is_given_another(found):
    found.mark("sky", reason="Weather.")
    found.mark("sky")
    assert found.marks.reason.tolist() == ["Weather."]
    found.mark("sky", reason="")
    assert found.marks.reason.isna().all()


def test_a_new_sort_needs_one_class_and_its_definition_outdates_a_fix(found, monkeypatch):
    class Corner(Concept):
        @classmethod
        def parse(cls, name, sources):
            return cls(name, sources) if name == "corner:1" else None

        def scores(self, rows):
            place = int(self.definition)
            return np.array([np.asarray(Image.open(f))[place, place].mean() for f in rows.files])

        @property
        def definition(self):
            return Path("corner.txt").read_text()

    monkeypatch.setattr(catalog, "SORTS", (Corner, *catalog.SORTS))
    Path("corner.txt").write_text("-1")
    assert found.search("corner:1").set_index("class").strength["red"] > 0
    found.mark("corner:1")
    found.fix()
    result = found.evaluate("data/test.csv", predictions="data/outputs.csv")
    assert result.after.worst_group > 0.6 > result.before.worst_group
    Path("corner.txt").write_text("0")
    with pytest.raises(InputError, match="marks changed"):
        found.predict("data/test.csv", predictions="data/outputs.csv")
