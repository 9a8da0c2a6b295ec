import numpy as np
import pandas as pd
import pytest

from unspur.training import sampling, training_data


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "_FIRST", 4)
    monkeypatch.setattr(sampling, "_ROUNDS", 2)


def test_fix_reads_what_find_left_and_gives_the_same_repair(find):
    predictions = []
    for out, read_all in {"some": False, "all": True}.items():
        run = find(out=out, predictions="data/outputs.csv", read_all=read_all)
        assert len(run.training.rows) == (48 if read_all else 14)
        assert run.findings.estimated.all() != read_all
        run.mark("column:site")
        run.fix()
        assert len(run.training.rows) == 48
        predictions.append(run.predict("data/test.csv", predictions="data/outputs.csv"))
    pd.testing.assert_frame_equal(*predictions)


def test_fix_reads_no_more_than_it_fits_on(find, monkeypatch):
    monkeypatch.setattr(training_data, "_MOST_ROWS", 20)
    run = find(predictions="data/outputs.csv")
    run.fix()
    assert len(run.training.rows) == 20


def test_missing_files_do_not_use_up_the_sample(find):
    table = pd.read_csv("data/train.csv")
    gone = table.head(10).assign(path=[f"gone/{number}.png" for number in range(10)])
    pd.concat([gone, table]).to_csv("data/more.csv", index=False)
    run = find("data/more.csv")
    assert len(run.training.rows) == 14
    assert len(pd.read_csv(run.path / "skipped.csv")) == 10


def test_supplied_embeddings_past_the_free_limit_can_be_fixed(find, monkeypatch):
    monkeypatch.setattr(sampling, "_FREE_ROWS", 10)
    rows = find(out="images", read_all=True).training.rows
    z, labels = rows.embeddings.astype(np.float32), rows.data.labels
    predictions = []
    for out, read_all in {"some": False, "all": True}.items():
        run = find((z, labels), out, read_all=read_all)
        assert run.findings.estimated.all() != read_all
        run.mark("sand")
        run.fix()
        predictions.append(run.predict(z))
    pd.testing.assert_frame_equal(*predictions)
