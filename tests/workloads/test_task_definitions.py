import numpy as np
import pytest
from tvm import te

from ansor_explorer import workloads
from ansor_explorer.errors import Error
from ansor_explorer.workloads.tasks import define


def scaled(alpha):
    a = te.placeholder((24, 24), name="A")
    return [a, te.compute((24, 24), lambda i, j: alpha * a[i, j], "O")]


def test_definitions_that_differ_only_in_a_constant_get_different_names():
    two, again, three = (define(scaled(alpha))[0].name for alpha in (2, 2, 3))
    assert two == again != three
    assert two.startswith("O-")


def test_a_list_is_several_tasks_and_a_repeat_adds_weight():
    tasks = define(["matmul:8,8,8", scaled(2), workloads.matmul(8, 8, 8)])
    assert [(task.name[:2], task.weight) for task in tasks] == [("ma", 2), ("O-", 1)]


def test_constants_are_copied_so_that_later_edits_do_not_reach_them():
    b = np.ones((8, 8), "float32")
    (task,) = define("matmul:8,8,8", constants={"B": b})
    b[:] = 5
    assert task.graph.constants == ("B",)
    assert task.constants["B"].max() == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"constants": {"W": np.ones(1)}}, "names W, which is not an input. The inputs are: A, B"),
        ({"inputs": {"A": np.ones((8, 8))}}, "must be float32 of shape (8, 8), not float64"),
        ({"constants": ["B"]}, "is a dict"),
        ({"baseline": "numpy"}, "a function of the inputs"),
    ],
)
def test_data_that_does_not_fit_is_refused(options, words):
    with pytest.raises(Error) as refusal:
        define("matmul:8,8,8", **options)
    assert words in str(refusal.value)
