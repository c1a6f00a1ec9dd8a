"""The lessons' exercises. `check` says whether an answer is right, and `solution` prints one."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from inspect import cleandoc
from itertools import combinations
from numbers import Integral, Real

import ansor_explorer as ax


@dataclass(frozen=True)
class Exercise:
    hint: Callable[..., str | None]  # for a wrong answer; its docstring is for a right one
    code: str

    def check(self, answer, *given):
        hint = "Put your answer in place of None." if answer is None else self.hint(answer, *given)
        print(f"✗ Not yet. {hint}" if hint else f"✓ Right. {cleandoc(self.hint.__doc__)}")

    def solution(self):
        print(self.code)


def solved_by(code):
    return lambda hint: Exercise(hint, cleandoc(code))


@solved_by('answer = run.trials["latency_s"].idxmax()')
def slowest(answer, run):
    """`run.program(answer).explain()` says what held it back."""
    times = run.trials["latency_s"].dropna()
    if not isinstance(answer, Integral) or answer not in times.index:
        return "Give the number of a trial that worked. The table is indexed by those numbers."
    if times[answer] < times.max():
        return f"{(times > times[answer]).sum()} took longer. `idxmax` gives a maximum's index."


@solved_by("""
    def count(n):
        return len(ax.sketches(f"matmul:{n},{n},512", target=SIXTEEN_CORES, policy="ansor"))

    answer = next(n for n in range(8, 100) if count(n) < count(8))
""")
def rfactor_ends(answer, target):
    """From here on, the space loops alone give the cores enough to do."""

    def has_rfactor(n):
        sketches = ax.sketches(f"matmul:{n},{n},512", target=target, policy="ansor")
        return any(isinstance(step, ax.steps.Rfactor) for each in sketches for step in each.steps)

    if not isinstance(answer, Integral) or not 8 <= answer <= 4096:
        return "Give a whole number from 8 to 4,096."
    if has_rfactor(answer):
        return f"At {answer} the rule still applies. Click its node to read what it compares."
    if not has_rfactor(answer - 1):
        return f"It has stopped applying by {answer - 1} already."


@solved_by("answer = 4, 24  # 12 accumulators, 3 vectors of B and 1 of A: 12 FMAs for 7 loads")
def register_tile(answer):
    """It fills all 16 registers, and does 12 multiply-adds for 7 loads."""
    match answer:
        case (int(rows), int(columns)) if rows > 0 and columns > 0:
            vectors, spare = divmod(columns, 8)
        case _:
            return "Give two whole numbers: rows, columns."
    if spare:
        return f"{columns} columns leave part of a vector of 8 empty."
    if (needed := rows * vectors + vectors + 1) > 16:
        return f"That takes {needed} registers, so some would be spilled to the stack."
    fitting = [(r, v) for r in range(1, 16) for v in range(1, 16) if r * v + v + 1 <= 16]
    if (ratio := rows * vectors / (rows + vectors)) < max(r * v / (r + v) for r, v in fitting):
        return f"It fits, with {ratio:.2f} multiply-adds for each load. A squarer tile does more."


@solved_by("""
    from itertools import combinations

    pairs = list(combinations(last.itertuples(), 2))
    right = [(a.predicted - b.predicted) * (a.gflops - b.gflops) > 0 for a, b in pairs]
    answer = sum(right) / len(pairs)
""")
def pairwise(answer, trials):
    """Late rounds are hard: all their programs are good, and the machine's noise is not small."""
    pairs = list(combinations(zip(trials["predicted"], trials["gflops"]), 2))
    share = sum((p - q) * (g - h) > 0 for (p, g), (q, h) in pairs) / len(pairs)
    if not isinstance(answer, Real) or not 0 <= answer <= 1:
        return "Give a share, from 0 to 1."
    if abs(answer - share) > 0.01:
        if abs(1 - answer - share) <= 0.01:
            return "That is the share in the wrong order. A higher score means a shorter time."
        return f"Go through all {len(pairs):,} pairs, and compare `predicted` with `gflops`."


@solved_by("""
    class OnlyStrips(Strips):
        def condition(self, draft, stage):
            verdict = super().condition(draft, stage)
            return ax.rules.ApplyAndStop(verdict.reason) if isinstance(verdict, Apply) else verdict

    answer = OnlyStrips()
""")
def only_mine(answer, workload):
    """Yours is asked first, so its verdict keeps the others from being asked at all."""
    if not isinstance(answer, ax.rules.Rule):
        return "Give an instance of a rule, such as Strips()."
    sketches = ax.sketches(workload, rules=[answer], policy="ansor")
    if len(sketches) > 1:
        return f"There are {len(sketches)} sketches. Look at the third verdict in `ax.rules`."
    if not any(isinstance(step, ax.steps.Reorder) for step in sketches[0].steps):
        return "There is one sketch, but it no longer has the strips."


@solved_by("""
    bound = loops[loops["annotation"].str.contains("threadIdx") & (loops["stage"] == "C")]
    answer = bound["extent"].prod()
""")
def block_size(answer, program):
    """The loops that fill shared memory are run by those same threads."""
    loops = program.loops.query("stage == 'C'")
    threads, blocks = (
        loops["extent"][loops["annotation"].str.contains(mark)].prod()
        for mark in ("threadIdx", "blockIdx")
    )
    if not isinstance(answer, Integral):
        return "Give a whole number."
    if answer == blocks != threads:
        return "That is the number of blocks."
    if answer != threads:
        return (
            "Count only the loops of C that are bound to threadIdx. Virtual threads are unrolled."
        )


@solved_by("""answer = tasks["task"][(tasks["weight"] * tasks["best_s"]).idxmax()]""")
def worth_most(answer, run):
    """The scheduler weighs that against how likely each task still is to improve."""
    tasks = run.tasks.set_index("task")
    totals = (tasks["weight"] * tasks["best_s"]).fillna(0)
    if not isinstance(answer, str) or answer not in totals.index:
        return "Give a name from the `task` column."
    if totals[answer] < totals.max():
        return f"That saves {totals[answer] / totals.sum() / 2:.0%}. Count every call of a task."


@solved_by("""
    import json

    results = [json.loads(line)["r"] for line in LOG.read_text().splitlines()]
    answer = min(np.mean(times) for times, error, *_ in results if error == 0)
""")
def best_record(answer, log):
    """A record's "r" holds its times, an error code, what the trial cost and when it ran."""
    best = ax.load(log).trials["latency_s"].min()
    if not isinstance(answer, Real) or not answer > 0:
        return 'Give a time in seconds. Each line\'s "r" starts with a list of them.'
    if abs(answer / best - 1) > 1e-3:
        return "Take the mean of each record's times, and the least of those with error code 0."


@solved_by("""
    answer = naive.then(
        Split("down", "y", [64]),
        ComputeAt("across", "down", "y.0"),
        Split("across", "x", [16]),
        Split("down", "x", [16]),
        Annotate("across", "x.1", "vectorize"),
        Annotate("down", "x.1", "vectorize"),
        Annotate("down", "y.0", "parallel"),
    )
""")
def fused(answer, elements):
    """A strip of `across` is used while it is in cache, and only its edges are computed twice."""
    if not isinstance(answer, ax.Program):
        return "Give a program: naive.then(...)."
    loops = answer.loops
    own = loops[loops["stage"] == "across"]
    if own.empty:
        return "`across` has no loops of its own, so every one of its values is computed again."
    depth = own["depth"].iloc[0]
    if not depth:
        return "`across` is still stored whole. Split y of `down`, and use ComputeAt."
    around = loops.loc[: own.index[0] - 1].query("stage == 'down'")["extent"].prod()
    if (times := around * own["extent"].prod() / elements) > 1.3:
        return f"`across` is computed {times:.1f} times over. Give each strip more rows."
    if loops["annotation"].iloc[0] != "parallel":
        return "The strips are independent, so the cores can share them: Annotate."
    if missing := {"across", "down"} - set(loops.query("annotation == 'vectorize'")["stage"]):
        return f"Split x of `{min(missing)}`, and vectorize the inner loop."


@solved_by('answer = ax.Policy.named("ansor", evolution=False)')
def ablation(answer):
    """Its model still ranks, but only random samples."""
    if not isinstance(answer, ax.Policy):
        return "Give an ax.Policy. `ax.Policy.named` starts from one that has a name."
    if answer.evolution:
        return "It still evolves."
    paper, free = ax.Policy.named("ansor"), ("evolution", "crossover")
    names = [field.name for field in fields(paper) if field.name not in free]
    if changed := [name for name in names if getattr(answer, name) != getattr(paper, name)]:
        return f"An ablation changes one thing, and this also changes {', '.join(changed)}."
