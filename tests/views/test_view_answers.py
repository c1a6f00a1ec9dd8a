"""What each view answers about a run whose facts are known."""

import re

import pytest
from journal.made_up_runs import opening, product, trial
from views.small_run import HARDWARE, MARKUP, TASK, events, write

import ansor_explorer as ax
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.ir.steps import Annotate, CacheRead, ComputeAt, Reorder, Split, replay
from ansor_explorer.journal import events as ev
from ansor_explorer.journal.state import RunState
from ansor_explorer.views import anatomy, export, listing, picture
from ansor_explorer.views.registry import answer
from ansor_explorer.views.scene import Scene
from ansor_explorer.views.verdict import verdict

TILED = (
    Split("C", "i", (4,)),
    Split("C", "j", (16,)),
    Reorder("C", ("i.0", "j.0", "k", "i.1", "j.1")),
)
ON_CPU = (*TILED, Annotate("C", "i.0", "parallel"), Annotate("C", "j.1", "vectorize"))


@pytest.fixture(scope="module")
def scene():
    return Scene(RunState(events()))


def ask(scene, name, **args):
    reply = answer(scene, name, args)
    assert "error" not in reply, reply
    return reply["answer"]


def test_an_update_holds_only_the_trials_that_the_screen_lacks(scene):
    update = ask(scene, "update", since=5)
    assert update["trials"]["number"] == [5, 6, 7]
    assert update["trials"]["latency"] == [None, 0.003, 0.005]
    assert update["trials"]["sketch"] == [0, 1, 1]
    assert [best["trial"] for best in update["run"]["tasks"][0]["bests"]] == [0, 1, 4]


def test_a_screen_that_holds_more_trials_than_the_run_gets_all_of_them_again(scene):
    assert ask(scene, "update", since=99)["trials"]["number"] == list(range(8))


def test_the_tree_draws_the_rules_that_did_something_and_says_why(scene):
    nodes = ask(scene, "tree", task=0)["nodes"]
    assert [(node["rule"], node["parent"], node["sketch"]) for node in nodes] == [
        ("naive", None, None),
        ("tile", 0, 0),
        ("cache write", 0, None),
        ("tile and fuse", 2, 1),
        ("tile and fuse", 2, 2),
    ]
    derived = ask(scene, "derivation", task=0, node=3)
    cache, _ = derived["path"]
    assert "no consumer to fuse" in cache["reason"]
    others = {other["rule"]: other["applied"] for other in cache["others"]}
    assert (others["inline"], others["tile"]) == (False, True)
    assert {line["extent"] for line in derived["lines"] if "extent" in line} == {"?"}


def test_each_loop_has_the_bytes_that_it_touches_and_the_cache_that_holds_them():
    lines = listing.lines(replay(product(64), ON_CPU), HARDWARE)
    assert [(line["text"], line["bytes"], line["fits"]) for line in lines[:3]] == [
        ("i.0", 4 * 3 * 64 * 64, "L2"),
        ("j.0", 4 * (4 * 64 + 64 * 64 + 4 * 64), "L2"),
        ("k", 4 * (4 * 64 + 64 * 16 + 4 * 16), "L1"),
    ]


def test_the_facts_of_a_register_tile():
    facts = {name: value for name, value, _ in anatomy.facts(replay(product(64), ON_CPU), HARDWARE)}
    assert facts["parallel"] == "16 iterations"
    assert facts["vector loop"] == "16 wide"
    assert facts["accumulator tile"] == "4×16 (256 B)"
    assert facts["updates per load"] == "3.2"  # 64 results from 4 + 16 elements
    assert facts["modelled traffic into L2"] == "none"  # all 48 KiB stay there from call to call


def test_a_gpu_program_shows_its_launch_and_its_memory_scopes():
    steps = (
        CacheRead("B", "shared", ("C",)),
        *TILED[:2],
        Reorder("C", ("i.0", "j.0", "j.1", "k", "i.1")),
        Annotate("C", "i.0", "blockIdx.y"),
        Annotate("C", "j.0", "blockIdx.x"),
        Annotate("C", "j.1", "threadIdx.x"),
        ComputeAt("B.shared", "C", "k"),
    )
    nest, gpu = replay(product(64), steps), Hardware("gpu", 4)
    facts = {name: value for name, value, _ in anatomy.facts(nest, gpu)}
    assert [facts[name] for name in ("grid", "block", "shared memory")] == [
        "64 blocks",
        "16 threads",
        "64 B",
    ]
    assert ("shared", "B.shared[1, 16]") in [
        (x["keyword"], x["text"]) for x in listing.lines(nest, gpu)
    ]


def test_tiles_say_how_each_loop_moves_through_each_tensor():
    tiles = ask(Scene(RunState([*opening(product(64)), trial(0, 1e-3, ON_CPU)])), "tiles", trial=0)
    assert [loop["name"] for loop in tiles["loops"]] == ["i.0", "j.0", "k", "i.1", "j.1"]
    a, b, c = tiles["tensors"]
    assert a["moves"] == [[4, 0], [0, 0], [0, 1], [1, 0], [0, 0]]
    assert [tensor["tiles"][1] for tensor in (a, b, c)] == [[4, 64], [64, 16], [4, 16]]


def test_steps_lead_from_the_naive_nest_to_the_program(scene):
    frames = ask(scene, "steps", trial=4)
    assert [line["text"] for line in frames[0]["lines"][:3]] == ["i", "j", "k"]
    final = [(line["text"], line.get("extent")) for line in ask(scene, "program", trial=4)["lines"]]
    assert [(line["text"], line.get("extent")) for line in frames[-1]["lines"]] == final


def test_a_lineage_names_each_change_also_through_unmeasured_ancestors(scene):
    assert [(each["trial"], each["changes"]) for each in ask(scene, "lineage", trial=4)] == [
        (4, ["C.k: 4×16 → 2×32"]),
        (None, ["C.k: 8×8 → 4×16"]),
        (1, []),
    ]


def test_turning_one_tile_size_changes_the_outermost_tile_to_make_up_for_it(scene):
    edit = ask(scene, "edit", trial=4, changes=[["3 C.j", "16"]])
    assert [k["value"] for k in edit["knobs"] if k["group"] == "C.j"] == ["1", "2", "2", "16"]
    assert "not a legal value" in ask(scene, "edit", trial=4, changes=[["3 C.j", "7"]])["problem"]


def test_the_model_is_judged_by_predictions_made_before_measuring(scene):
    (judged,) = ask(scene, "rounds", task=0)
    assert judged["pairwise"] == pytest.approx(13 / 15)
    assert (judged["sampled"], judged["ranked"], judged["measured"]) == (50, 400, 8)


def test_decisions_leave_out_what_never_varied(scene):
    decisions = ask(scene, "decisions", task=0, sketch=0)
    assert {axis["name"]: axis["ticks"] for axis in decisions["axes"]} == {
        "C.k.0": ["2", "8", "16", "64"],
        "C.k.1": ["1", "4", "8", "32"],
    }
    assert decisions["rows"] == [[0, 3, 0], [1, 1, 2], [3, 2, 1], [4, 0, 3]]


def test_failures_that_differ_only_in_numbers_are_one_group_with_the_whole_error(scene):
    (group,) = ask(scene, "failures", task=0)
    assert group["trials"] == [2, 5]
    assert group["error"] == scene.trial(2).error


def test_the_roofline_counts_each_tensor_once(scene):
    assert ask(scene, "roofline", task=0)["intensity"] == pytest.approx(2 * 64**3 / (3 * 4 * 64**2))


def test_a_log_without_its_definition_has_steps_and_says_why_it_has_no_nest():
    events = [*opening()[:2], ev.TaskDefined(task="mm", graph=None), trial(0, 1e-3)]
    scene = Scene(RunState(events))
    assert "ax.load(path, workload=...)" in ask(scene, "program", trial=0)["missing"]
    assert ask(scene, "steps", trial=0)[0]["step"] == "split j of C into … × 4"


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("program", {"trial": 8}, "no trial 8"),
        ("program", {"trial": -1}, "no trial -1"),
        ("program", {"trial": "x"}, "Expected `int`"),
        ("code", {"trial": 0, "kind": "cuda"}, "no cuda source"),
        ("nothing", {}, "no view called nothing"),
    ],
)
def test_a_bad_question_gets_words_for_an_answer(scene, name, args, words):
    assert words in answer(scene, name, args)["error"]


def test_the_picture_keeps_markup_as_text(scene):
    html = picture.run_html(scene)
    assert MARKUP not in html and "&lt;img src=x" in html
    assert "2 ms · 0.262 GFLOP/s · 1.5× NumPy" in html


def test_figures_hold_the_trials_under_axes_with_units(tmp_path):
    run = ax.load(write(tmp_path / "small.ansor"))
    latency = run.figure("latency")
    assert {trace.name: list(trace.y) for trace in latency.data} == {
        "S1": [8, 4, 6, 2],
        "S2": [3, 5],
        "best so far": [8, 4, 2, 2],
        "NumPy": [3, 3],
    }
    assert latency.layout.yaxis.title.text == "latency (ms)"
    assert list(run.figure("model").data[0].y) == pytest.approx([25, 50, 100 / 3, 100])
    assert list(run.figure("accuracy").data[0].y) == pytest.approx([100 * 13 / 15])
    assert run.figure("roofline").data[1].y == pytest.approx((0.262144,))
    assert list(run.figure("decisions", TASK).data[0].dimensions[0].values) == [8, 4, 6, 2]
    assert list(run.figure("tasks").data[0].x) == [2]
    with pytest.raises(ax.Error, match="The kinds are: latency"):
        run.figure("pie")


def test_sketches_and_programs_display_on_their_own():
    sketches = ax.sketches("matmul:32,32,32", policy="ansor")
    data, _ = sketches._repr_mimebundle_()
    assert "└─ tile and fuse · C.local · at level 2 → S3" in data["text/plain"]
    assert "has no consumer to fuse" in sketches[1]._repr_mimebundle_()["text/html"]
    (program,) = sketches[0].sample(1, seed=0)
    text = re.sub("<.*?>", "", program._repr_mimebundle_()["text/html"])
    for _, loop in program.loops.iterrows():
        assert f"{loop.annotation or 'for'} {loop['name']} in {loop.extent}" in text


def test_an_export_keeps_the_fastest_program_of_a_sketch_that_never_led():
    slow = [trial(n, 1.0 + abs(n - 777), sketch="S2") for n in range(300, 999)]
    scene = Scene(RunState([*opening(), *(trial(n, 1e-3) for n in range(300)), *slow]))
    inspected = export._inspected(scene, [0])
    assert len(inspected) == 250 and inspected[:2] == [0, 777]


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        (1, 0, "2× faster than #0 side by side"),  # not 4 ms against the later 2.2 ms
        (1, 2, "a tie with #2"),  # 1% apart, side by side
        (3, 1, "a tie with #1"),  # 9% apart, on a machine that drifted by 10%
        (4, 1, "about 4× slower than #1"),
        (5, 1, "not confirmed against #1"),
        (1, 5, "not confirmed against #5"),
    ],
)
def test_two_programs_are_judged_by_timings_taken_together_or_else_with_the_noise(
    ours, theirs, words
):
    def again(latencies):
        return ev.TrialsRetimed(task="mm", target="cpu", latencies_s=latencies, elapsed_s=9)

    trials = [trial(n, ms / 1e3) for n, ms in enumerate([4, 2, 2.1, 2.02, 8.8, 1])]
    retimings = again({0: 0.004, 1: 0.002}), again({1: 0.0022, 2: 0.00222})
    state = RunState([*opening(), *trials, *retimings])
    assert verdict(state, trials[ours], trials[theirs]) == words
