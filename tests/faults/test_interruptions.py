"""Kills, full disks and rival commands. The cache's own faults are tested with the encoder."""

import itertools
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models
from processes import Command

import unspur
from unspur.run.folder import Folder

TINY = "--encoder encoder --vocabulary words.txt"
OUTPUTS = "data/outputs.csv"
# Each changes what `state` returns.
WRITERS = {
    "find": f"find data/val.csv --out run --predictions {OUTPUTS} {TINY}",
    "train": f"train data/train.csv --out run --kind concepts {TINY}",
    "fix": "fix run --method transfer",
    "mark": "mark run sky",
}


def state():
    """All that a user can get from the run."""
    run = unspur.Run("run")
    try:
        answer = run.predict("data/test.csv", predictions=OUTPUTS).to_csv(float_format="%.3f")
    except unspur.InputError as refusal:
        answer = str(refusal)
    return run.marks.to_csv(), run.findings.to_csv(float_format="%.3f"), answer


@pytest.fixture
def fixed(found):
    found.mark("column:site")
    found.fix()


@pytest.mark.parametrize("verb", WRITERS)
def test_a_kill_at_any_write_leaves_the_run_as_before_or_as_after(fixed, verb):
    before, seen = state(), []
    for count in itertools.count(1):
        command = Command(WRITERS[verb], kill_at=count)
        if command.status() == 0:
            break
        assert command.status() == -signal.SIGKILL, command.stderr
        seen.append(state())
    after = state()
    assert seen[0] == before != after
    assert set(seen) <= {before, after}
    assert "column:site" in after[0]
    parts = Folder("run").settings["parts"].values()
    assert {part.name for part in Path("run/parts").iterdir()} == set(parts)


def test_a_first_find_that_was_killed_can_be_run_again(work, command):
    assert Command(WRITERS["find"], kill_at=3).status() == -signal.SIGKILL
    assert "unspur find" in command("fix run", status=2).stderr
    command(WRITERS["find"])
    assert len(pd.read_csv("run/findings.csv"))


def test_killed_training_ends_as_if_it_had_not_been(work, command):
    tiny_models.save_transformers(work / "vit")
    line = f"train data/train.csv --kind prototypes --backbone vit --epochs 6 {TINY} --out"
    command(line, "whole")
    assert Command(f"{line} run", kill_at=10).status() == -signal.SIGKILL
    command(line, "run")
    whole, resumed = (unspur.Run(name).predict("data/test.csv").red for name in ("whole", "run"))
    assert np.allclose(whole, resumed, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("verb", WRITERS)
def test_a_full_disk_is_one_line_and_loses_nothing(fixed, command, verb):
    before, files = state(), set(Path("run").rglob("*"))
    for room in (0, 100, 600)[: 2 if verb == "mark" else 3]:
        failed = Command(WRITERS[verb], room=room)
        assert failed.status() == 2, failed.stderr
        assert "space" in failed.stderr.splitlines()[-1] and "Traceback" not in failed.stderr
        assert (state(), set(Path("run").rglob("*"))) == (before, files)
    command(WRITERS[verb])
    assert state() != before


def test_a_full_disk_keeps_the_earlier_predictions(fixed, command):
    line = f"predict run data/test.csv --predictions {OUTPUTS} --out out.csv"
    command(line)
    earlier = Path("out.csv").read_bytes()
    assert Command(line, room=200).status() == 2
    assert [file.read_bytes() for file in Path().glob("*out.csv")] == [earlier]


def test_during_a_fix_reading_and_marking_go_on_and_another_fix_waits(fixed, command):
    before = state()
    first = Command(WRITERS["fix"], pause_at="run.json")
    first.wait_for("paused")
    assert state() == before
    command("mark run sky")
    second = Command("fix run", pause_at="run.json")
    second.wait_for("Waiting for another command")
    first.resume()
    assert first.status() == 0
    second.wait_for("paused")
    assert "marks changed" in state()[2]  # the first fix never saw the new mark
    second.resume()
    assert second.status() == 0
    assert [mark.concept for mark in unspur.Run("run").current_fix().marks] == [
        "column:site",
        "sky",
    ]


def test_a_find_that_waited_for_a_fix_keeps_that_fix(fixed):
    fix = Command(WRITERS["fix"], pause_at="run.json")
    fix.wait_for("paused")
    find = Command(WRITERS["find"].replace("val.csv", "train.csv"))
    find.wait_for("Waiting for another command")
    fix.resume()
    assert (fix.status(), find.status()) == (0, 0)
    assert unspur.Run("run").current_fix().method == "transfer"
