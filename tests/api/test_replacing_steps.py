"""`program.replace` changes an earlier step of a schedule."""

import pytest

import ansor_explorer as ax
from ansor_explorer.steps import Annotate, Peel, Reorder, Split

LANES, ORDER = Annotate("C", "j.1", "vectorize"), Reorder("C", ["k", "j.1"])


def by_hand(columns):
    return ax.naive("matmul:8,48,8").then(Split("C", "j", [columns]), ORDER, LANES)


def test_the_later_steps_stay_and_the_finishing_steps_follow_the_new_sizes():
    even, uneven = by_hand(16), by_hand(32)
    assert even.replace(Split("C", "j", [16]), Split("C", "j", [32])) == uneven
    assert uneven.steps[-1] == Peel("C", ("j",))
    assert uneven.replace(0, Split("C", "j", [16])) == even and len(even.steps) == 3
    assert "vectorize" not in str(even.replace(LANES))


def test_a_finishing_step_that_is_taken_out_stays_out():
    bare = by_hand(32).replace(-1)
    assert "peeled" not in str(bare) + str(bare.then(Annotate("C", "i", "parallel")))


def test_a_step_of_a_searched_program_can_be_replaced(tuned):
    marked = next(step for step in tuned.best.steps if isinstance(step, Annotate))
    assert marked not in tuned.best.replace(marked).steps and marked in tuned.best.steps


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([7], "no step 7. Its steps are:\n  0: split j"),
        (["split"], "no step 'split'"),
        ([Split("C", "i", [2])], "has no step"),
        ([0], r"step 1 \(reorder.*no loop j.1"),
        ([0, "split"], "is not a step"),
    ],
)
def test_what_does_not_fit_is_refused(arguments, words):
    with pytest.raises(ax.Error, match=words):
        by_hand(16).replace(*arguments)
