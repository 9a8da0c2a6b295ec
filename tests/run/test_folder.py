import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from unspur import InputError
from unspur.run.folder import Folder

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
plain = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=4)
numbers = arrays(
    st.sampled_from(["?", "u1", "i8", "f2", "f4", "f8"]).map(np.dtype),
    array_shapes(min_dims=0, min_side=0, max_side=3),
)
tables = st.lists(st.tuples(st.text(), st.floats(), st.binary()), min_size=1, max_size=3).map(
    lambda rows: pd.DataFrame(rows, columns=["text", "number", "bytes"])
)


def started(path, **parts):
    folder = Folder(path)
    with folder.starting({"name": "first"}):
        folder.commit(**parts)
    return folder


def stored(folder):
    return sorted(part.name.partition("-")[0] for part in (folder.path / "parts").iterdir())


@settings(derandomize=True, deadline=None, max_examples=25)
@given(plain, numbers, tables)
def test_a_part_comes_back_as_it_was_saved(tmp_path_factory, value, array, table):
    saved = {"value": value, "array": array, "turned": array.T, "table": table}
    part = Folder(started(tmp_path_factory.mktemp("run"), one=saved).path).part("one")
    assert part.keys() == saved.keys()
    assert part["value"] == value
    np.testing.assert_array_equal(part["array"], array, strict=True)
    np.testing.assert_array_equal(part["turned"], array.T, strict=True)
    pd.testing.assert_frame_equal(part["table"], table)


def test_a_commit_is_all_or_nothing(tmp_path):
    folder = started(tmp_path, one={"n": 1}, two={"n": 2})
    with pytest.raises(TypeError):
        folder.commit(one={"n": 10}, two={"n": object()})
    assert folder.part("one") == Folder(tmp_path).part("one") == {"n": 1}
    assert stored(folder) == ["one", "two"]
    folder.commit(one={"n": 10}, two=None)
    assert (Folder(tmp_path).part("one"), Folder(tmp_path).part("two")) == ({"n": 10}, None)
    assert stored(folder) == ["one"]


def test_starting_again_shows_the_old_run_until_it_ends_and_keeps_the_fix(tmp_path):
    folder = started(tmp_path, rows={"n": 1}, probe={}, fix={"n": 1})
    with folder.starting({"name": "second"}):
        folder.commit(rows={"n": 2})
        assert Folder(tmp_path).part("rows") == {"n": 1}
    assert Folder(tmp_path).part("rows") == {"n": 2}
    assert stored(folder) == ["fix", "rows"]


def test_a_part_replaced_while_it_is_read_is_read_again(tmp_path, monkeypatch):
    writer, reader = started(tmp_path, fix={"n": 1}), Folder(tmp_path)

    def overtaken(part):
        monkeypatch.undo()
        writer.commit(fix={"n": 2})
        return reader._read(part)

    monkeypatch.setattr(reader, "_read", overtaken)
    assert reader.part("fix") == {"n": 2}


@pytest.mark.parametrize("name", ["marks.json", ".gitkeep", "notes.txt", "run.json"])
def test_only_marks_may_be_in_a_new_runs_folder(tmp_path, name):
    (tmp_path / name).write_text("[]")
    if name in ("marks.json", ".gitkeep"):
        assert started(tmp_path).settings["name"] == "first"
    else:
        with pytest.raises(InputError, match="new folder"):
            started(tmp_path)
        assert [file.name for file in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_text() == "[]"


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 2, "parts": {}}))
    with pytest.raises(InputError, match="Upgrade"):
        Folder(tmp_path).part("rows")


@pytest.mark.parametrize("name", ["values.json", "arrays.safetensors", "table.parquet"])
def test_a_damaged_part_says_what_to_run(tmp_path, name):
    started(tmp_path, fix={"array": np.ones(9), "table": pd.DataFrame({"a": [1]})})
    (file,) = tmp_path.rglob(name)
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(InputError, match="Run `unspur fix` again"):
        Folder(tmp_path).part("fix")
