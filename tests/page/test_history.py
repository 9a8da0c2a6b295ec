import pytest
from browsing import marks

from unspur.commands.amend import Amendment
from unspur.errors import InputError
from unspur.page.history import History


@pytest.fixture
def amend(run):
    history = History(run)

    def amend(*where, **fields):
        return history.amend(Amendment(*where, **fields))[0]

    amend.undo = history.undo
    return amend


def test_widening_and_narrowing_a_mark_leaves_another_class_alone(run, amend):
    first, second = run.classes
    amend("sand", first, verdict="fine", reason="a beach")
    amend("sand", second, verdict="shortcut")
    amend("sand", second, everywhere=True)
    assert marks(run) == [["sand", first, "fine", "a beach"], ["sand", "", "shortcut", ""]]
    with pytest.raises(InputError, match="for every class already"):
        amend("sand", first, everywhere=True)
    amend("sand", second, everywhere=False)
    assert marks(run) == [["sand", first, "fine", "a beach"], ["sand", second, "shortcut", ""]]


def test_a_decision_keeps_the_reason_and_two_new_reasons_are_both_kept(run, amend):
    amend("sand", verdict="shortcut", reason="first")
    amend("sand", reason="from B", old_reason="first")
    amend("sand", verdict="fine")
    assert marks(run) == [["sand", "", "fine", "from B"]]
    amend("sand", reason="from A", old_reason="first")
    assert amend("sand", reason="from A", old_reason="first") is None  # sent twice
    assert marks(run) == [["sand", "", "fine", "from B; from A"]]
    amend("sand", reason="", old_reason="from B; from A")
    assert marks(run) == [["sand", "", "fine", ""]]


def test_undo_takes_back_its_own_field_and_says_what_it_did(run, amend):
    made = amend("sand", verdict="shortcut")
    changed = amend("sand", verdict="fine")
    run.mark("sand", accept=True, reason="from elsewhere")
    assert amend.undo(changed) == "Undone. “sand” is marked as a shortcut for every class."
    assert amend.undo(made) == "Nothing was undone: “sand” has been changed elsewhere since."
    assert marks(run) == [["sand", "", "shortcut", "from elsewhere"]]


def test_a_concept_keeps_its_example_images_through_an_unmarking(run, amend):
    run.mark("Bench B", examples=run.training.rows.files[:3])
    examples = run.marks.examples[0]
    amend("Bench B", verdict="none")
    amend("bench b", verdict="fine", reason="ours")
    assert marks(run) == [["Bench B", "", "fine", "ours"]]
    assert run.marks.examples[0] == examples


def test_the_class_itself_is_refused_without_naming_an_option(run, amend):
    with pytest.raises(InputError, match="class itself") as refusal:
        amend("plain", "plain", verdict="shortcut")
    assert "--" not in str(refusal.value)
    assert marks(run) == []
