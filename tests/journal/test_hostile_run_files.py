"""A run file may come from anyone. Whatever it holds, the worst that it gives is an `ax.Error`."""

import json
import random
from contextlib import suppress

import pytest
from made_up_runs import VERSION_1, F, as_bytes, opening, product, trial
from msgspec.structs import replace

import ansor_explorer as ax
from ansor_explorer.ir.expr import Call, Const, Op, Read, Var
from ansor_explorer.ir.graph import Axis, Graph, Hints, Node, Recurrence
from ansor_explorer.ir.numeric import FUNCTIONS
from ansor_explorer.ir.steps import Annotate, CacheWrite, Inline, Split, UnrollLimit
from ansor_explorer.journal.checks import check_graph

AXES = (Axis("i", 8),)
X = Read("X", (Var("i"),), F)


def elementwise(body):
    return Graph((Node("X", F, AXES), Node("Y", F, AXES, body)), ("X", "Y"))


def recurrent(axis):
    """Y reads the very element that it is writing."""
    own = Read("Y", (Var("i"),), F)
    node = Node("Y", F, AXES, own, hints=Hints(stored=True), recurrence=Recurrence("Y", axis, True))
    return Graph((Node("X", F, AXES), node), ("X", "Y"))


def nested(depth):
    return X if depth == 0 else Op("+", (nested(depth - 1), X), F)


def loaded(tmp_path, graph, steps=None):
    path = tmp_path / "run.ansor"
    path.write_bytes(as_bytes([*opening(graph), trial(0, 0.001, steps)]))
    return ax.load(path)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (elementwise(Call("call_extern", (X,), F)), "calls call_extern"),
        (elementwise(Read("Y", (Var("i"),), F)), "reads Y, which is not an earlier tensor"),
        (elementwise(Read("X", (Var("j"),), F)), "unknown variable j"),
        (elementwise(Const(1, "handle")), "unsupported dtype 'handle'"),
        (elementwise(Op("+", (X,), F)), r"gives \+ 1 operands"),
        (elementwise(nested(160)), "nests over the limit of 150"),
        (product(100_000), r"111\.8 GiB of memory, which is over the limit of 16 GiB"),
        (recurrent("i"), "needs Y at the very step"),
        (recurrent("t"), "Y has no time axis"),
        (product(0), "axis i of length 0"),
        (replace(product(), params=("A", "C")), "parameters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_graph_is_refused_when_the_file_is_opened(tmp_path, graph, message):
    with pytest.raises(ax.Error, match=f"line 3: .*{message}"):
        loaded(tmp_path, graph)


def test_every_function_that_can_be_imported_can_be_stored():
    for function in FUNCTIONS:
        check_graph(elementwise(Call(function, (X,), F)))


def test_a_graph_that_reads_out_of_range_is_never_compiled(tmp_path):
    graph = elementwise(Read("X", (Op("+", (Var("i"), Const(1 << 20)), "int32"),), F))
    with pytest.raises(ax.Error, match="X"):
        loaded(tmp_path, graph, (Split("Y", "i", (2,)),)).compile()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (tuple(Annotate("C", loop, "unroll") for loop in "ijk"), "unrolled over"),
        ((CacheWrite("C", 'local"); raise #'),), "global, shared or local"),
        ((UnrollLimit("C", 1 << 40),), "unrolled over"),
        ((Split("C", "j", (1 << 62, 1 << 62)),), "impossible length"),
        ((Split("C", "j", (1,) * 100_000),), "256 loops"),
        ((Split("C", "nowhere", (2,)),), "step 1 .* no loop nowhere"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_steps_cost_only_their_own_program(tmp_path, steps, message):
    run = loaded(tmp_path, product(1024), steps)
    assert list(run.trials.latency_s) == [0.001]
    for use in str, lambda program: program.source("tir"), lambda program: program.compile():
        with pytest.raises(ax.Error, match=message):
            use(run.best)


def test_inlining_that_doubles_at_every_stage_is_refused(tmp_path):
    nodes = [Node("T0", F, AXES)]
    for n in range(1, 61):
        last = Read(f"T{n - 1}", (Var("i"),), F)
        nodes.append(Node(f"T{n}", F, AXES, Op("+", (last, last), F)))
    steps = tuple(Inline(f"T{n}") for n in range(1, 60))
    with pytest.raises(ax.Error, match="too large"):
        str(loaded(tmp_path, Graph(tuple(nodes), ("T0", "T60")), steps).best)


def test_names_from_a_file_stay_text_in_generated_source(tmp_path):
    name = 'Y"); raise SystemExit #\n'
    graph = Graph((Node("X", F, AXES), Node(name, F, AXES, X)), ("X", name))
    with pytest.raises(ax.Error, match="not an identifier"):
        loaded(tmp_path, graph)


def test_a_file_cannot_pass_flags_to_the_compiler(tmp_path):
    path = tmp_path / "run.ansor"
    config = b'{"kind":"llvm","cl-opt":["-no-such-flag"],"libs":["x"]}'
    path.write_bytes(as_bytes([*opening(), trial(0, 0.001)]).replace(b'{"kind":"llvm"}', config))
    assert ax.load(path).best._machine.config == {"kind": "llvm"}


ODD_VALUES = [None, True, -1, 0, 1, 3, 1 << 70, 1e308, -0.5, "", "C", "i", "\x1b[2J", [], {}, [[]]]


def with_one_value_changed(value, chance):
    if not isinstance(value, list | dict) or not value or chance.random() < 0.08:
        return chance.choice(ODD_VALUES)
    key = chance.choice(range(len(value)) if isinstance(value, list) else list(value))
    if chance.random() < 0.1:
        del value[key]
    else:
        value[key] = with_one_value_changed(value[key], chance)
    return value


def mangled(data, chance):
    rows = data.splitlines()
    at = chance.randrange(len(rows))
    match chance.randrange(6):
        case 0:
            row = bytearray(rows[at])
            row[chance.randrange(len(row))] = chance.randrange(256)
            rows[at] = bytes(row)
        case 1:
            rows.insert(chance.randrange(len(rows)), rows.pop(at))
        case _:
            at = chance.choices(range(len(rows)), [len(row) for row in rows])[0]
            rows[at] = json.dumps(with_one_value_changed(json.loads(rows[at]), chance)).encode()
    return b"\n".join(rows)


def test_seeded_fuzzing_finds_only_our_own_errors(tmp_path):
    path, data, opened = tmp_path / "run.ansor", VERSION_1.read_bytes(), 0
    for seed in range(400):
        path.write_bytes(mangled(data, random.Random(seed)))
        with suppress(ax.Error):
            run = ax.load(path)
            opened += 1
            assert f": {len(run.trials)} trial" in str(run)
            assert run.tasks.trials.sum() == len(run.trials)
            for number, program in enumerate(run.trials.program):
                assert repr(program).startswith(f"<Program #{number},")
                assert " = " in (text := str(program)) or "+= " in text or "Only its steps" in text
    assert 40 < opened < 360
