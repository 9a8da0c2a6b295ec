import json

import numpy as np
import pandas as pd
import pytest

from benchmarks import holmex
from benchmarks.tasks import load_tasks, markdown
from unspur.concepts import vocabulary
from unspur.errors import InputError


@pytest.fixture
def folder(tmp_path):
    """Embeddings made of text vectors: dogs on grass and wolves on snow, but for one in twenty."""
    (tmp_path / "pets").mkdir()
    index = np.arange(200)
    y = index % 2
    snow = np.where(index < 120, y ^ (index < 6), index // 2 % 2)
    table = pd.DataFrame(
        {
            "path": [f"{i}.png" for i in index],
            "label": np.array(["dog", "wolf"])[y],
            "group": np.array(["grass", "snow"])[snow],
        }
    )
    table[:120].to_csv(tmp_path / "pets/wolves.train.csv", index=False)
    table[120:].to_csv(tmp_path / "pets/wolves.test.csv", index=False)
    logits = pd.DataFrame({"path": table["path"], "wolf": snow, "dog": 1 - snow})
    logits[::-1].to_csv(tmp_path / "pets/wolves.logits.csv", index=False)
    text = vocabulary.shipped()[1]
    x = np.array([text[label] + 2 * text[group] for _, label, group in table.to_numpy()])
    x += 0.02 * np.random.default_rng(0).standard_normal(x.shape)
    np.savez(tmp_path / "pets/siglip2.npz", path=table["path"].to_numpy(str), x=x)
    task = {"folder": "pets", "shortcuts": {"wolf": ["snow"]}, "marks": [["snow", "wolf"]]}
    (tmp_path / "tasks.json").write_text(json.dumps({"wolves": task}))
    return tmp_path


def test_a_task_scores_logits_indices_and_names_alike(folder):
    (task,) = load_tasks(folder)
    logits = task.black_box("test")
    scores = task.score(logits)
    assert (scores.mean, scores.worst, scores.train_mix) == (50, 0, 95)
    assert task.score(logits.argmax(axis=1)) == scores
    assert task.score([task.classes[i] for i in logits.argmax(axis=1)]) == scores
    assert task.score([""] * 80).accuracy == 0


def test_only_the_phrase_or_its_last_word_names_a_shortcut(folder):
    (task,) = load_tasks(folder)
    assert task.names_shortcut("wolf", "deep snow")
    assert not task.names_shortcut("wolf", "snow plow")
    assert not task.names_shortcut("dog", "snow")
    with pytest.raises(InputError, match="Choose from 'wolves'"):
        load_tasks(folder, ["foxes"])


def test_markdown():
    table = markdown([{"a": "x|y", "b": 1.26}, {"a": "z", "b": None}])
    assert table.splitlines() == ["| a | b |", "| --- | --- |", r"| x\|y | 1.3 |", "| z |  |"]


def test_every_experiment_runs_and_sees_the_planted_shortcut(folder, capsys):
    holmex.main([str(folder), "--shipped"])
    printed = capsys.readouterr().out
    assert all(f"## {name}:" in printed for name in holmex.EXPERIMENTS)
    assert "| Holmex | 1.0 | 1.0 | 1 |" in printed
    assert "| black box | 50.0 | 0.0 | 95.0 |" in printed
