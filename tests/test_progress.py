from types import SimpleNamespace

from unspur import progress


def test_the_time_left_leaves_out_a_slow_start(monkeypatch, capsys):
    clock = iter([0, 100, 110, 120])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with progress.bar("Work", 10) as advance:
        for _ in range(3):
            advance(1)
    assert tuple(capsys.readouterr()) == ("", "Work: 3/10, 70 s left\n")
