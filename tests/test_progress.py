from types import SimpleNamespace

from unspur import progress


def test_the_time_left_leaves_out_a_slow_start(monkeypatch, capsys):
    clock = iter([0, 100, 110, 120])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with progress.bar("Work", 10) as advance:
        for _ in range(3):
            advance(1)
    assert tuple(capsys.readouterr()) == ("", "Work: 3/10, 70 s left\n")


def test_steps_are_numbered_and_those_inside_or_quiet_are_not_shown(capsys):
    with progress.steps(["Testing", "Repairing", "Checking"]) as begin:
        begin("Testing")
        with progress.steps(["Reading", "Fitting"]) as begin_inner:
            begin_inner("Fitting")
        begin("Checking")
    with progress.quiet(), progress.steps(["Testing", "Repairing"]) as begin:
        begin("Testing")
    with progress.listen(print), progress.steps(["Testing", "Repairing"]) as begin:
        begin("Testing")
    assert tuple(capsys.readouterr()) == ("", "Step 1 of 3: Testing\nStep 3 of 3: Checking\n")


def test_a_bar_inside_another_repeats_the_outer_one():
    heard = []
    with progress.listen(lambda *told: heard.append(told)):
        with progress.bar("All", 2) as advance:
            with progress.bar("Part", 5) as advance_part:
                advance_part(5)
            advance(1)
        with progress.bar("Next", 3):
            pass
    assert heard == [("All", 0, 2), ("All", 0, 2), ("All", 1, 2), ("Next", 0, 3)]


def test_work_with_nothing_to_count_is_named_only_to_a_listener_and_outside_a_bar(capsys):
    heard = []
    progress.doing("Unheard")
    with progress.listen(lambda *told: heard.append(told)):
        progress.doing("Choosing")
        with progress.bar("All", 2):
            progress.doing("A part")
    assert heard == [("Choosing", 0, 0), ("All", 0, 2)]
    assert tuple(capsys.readouterr()) == ("", "")
