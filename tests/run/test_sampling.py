import numpy as np
import pandas as pd
import pytest

from unspur.run import sampling, training_data


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "_FIRST", 4.5)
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


def test_a_fit_reads_the_least_sure_rows_and_keeps_the_mix_of_the_rest():
    rng = np.random.default_rng(0)
    y, odd = (np.arange(6000) >= 5000).astype(int), rng.random(6000) < 0.03
    margins = rng.normal(size=6000) + np.where(odd, 2, 5)
    logits, keys = np.eye(2)[y] * margins[:, None], rng.permutation(6000)
    counts = sampling.for_fit(logits, y, keys, y, np.zeros(6000, bool))
    assert (counts > 0).mean() < 0.5
    assert (counts[odd] > 0).mean() > 0.98
    assert np.bincount(y, counts).tolist() == [5000, 1000]
    assert counts @ odd == pytest.approx(odd.sum(), rel=0.05)
    assert counts @ margins / 6000 == pytest.approx(margins.mean(), abs=0.05)
    hard_answers = np.eye(2)[y]
    assert sampling.for_fit(hard_answers, y, keys, y, np.zeros(6000, bool)) is None


def test_with_a_table_fix_encodes_only_some_images_and_every_rare_site(find, monkeypatch):
    monkeypatch.setattr(sampling, "_LEAST_RANDOM", 4)
    monkeypatch.setattr(sampling, "_HARD_SHARE", 0.2)
    monkeypatch.setattr(sampling, "_WORTH_SAMPLING", 0.8)
    run = find(predictions="data/outputs.csv")
    run.mark("column:site")
    run.fix("blend")
    rows = run.training.for_fit()
    assert (len(rows), len(run.training.rows)) == (48, 14)
    assert len(set(rows.keys)) < 36
    rare = (rows.data.columns.site == "b") != rows.y
    assert len(set(rows.keys[rare])) == rare.sum() == 8
    result = run.evaluate("data/test.csv", predictions="data/outputs.csv")
    assert result.after.mean_group > 0.7 > result.before.mean_group
