from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unspur import InputError
from unspur.run import marks_file as marks
from unspur.run.marks_file import Mark

words = st.text(min_size=1).map(str.strip)
any_mark = st.builds(
    Mark, words, st.none() | words, st.booleans(), st.text(), st.lists(words).map(tuple)
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(any_mark, max_size=4))
def test_marks_come_back_as_they_were_saved(tmp_path_factory, saved):
    with marks.editing(run := tmp_path_factory.mktemp("run")) as edited:
        edited += saved
    assert [vars(mark) for mark in marks.read(run)] == [vars(mark) for mark in saved]


def test_a_file_written_by_hand(tmp_path):
    (tmp_path / "marks.json").write_text('[{"concept": " ruler ", "class": 7}]', "utf-8-sig")
    assert marks.read(tmp_path) == [Mark("ruler", "7")]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<<<<<<< HEAD",
        '["ruler"]',
        '[{"concept": "ruler", "verdict": "maybe"}]',
        '[{"concept": "ruler", "Class": "red"}]',
    ],
)
def test_a_damaged_file_is_refused_and_kept(tmp_path, text):
    (tmp_path / "marks.json").write_text(text)
    with pytest.raises(InputError, match="Correct it"), marks.editing(tmp_path):
        pass
    assert (tmp_path / "marks.json").read_text() == text


def test_writers_lose_none_of_each_others_marks(tmp_path):
    def add(number):
        with marks.editing(tmp_path) as edited:
            edited.append(Mark(str(number)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(20)))
    assert sorted(int(mark.concept) for mark in marks.read(tmp_path)) == list(range(20))
