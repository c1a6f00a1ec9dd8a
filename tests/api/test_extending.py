"""Parts from outside, added as docs/search.md says, in a real search under the default policy."""

import pytest

import ansor_explorer as ax

WORKLOAD = "matmul:64,64,64"


class VectorRows(ax.steps.Step):
    width: int

    def __str__(self):
        return f"run the rows of {self.stage} in vectors of {self.width}"

    def apply(self, nest):
        for step in (
            ax.steps.Split(self.stage, "j", (self.width,)),
            ax.steps.Reorder(self.stage, ("k", "j.1")),
            ax.steps.Annotate(self.stage, "j.1", "vectorize"),
        ):
            nest = step.apply(nest)
        return nest


class SplitRows(ax.rules.Rule):
    def condition(self, draft, stage):
        if stage.name != "C":
            return ax.rules.Skip("Only C has rows to split.")
        return ax.rules.Apply("C can be done a few rows at a time.")

    def apply(self, draft, stage):
        return [draft.tile("C", "i", levels=2).then(VectorRows("C", 8))]


def test_a_rule_a_step_a_mutation_and_a_proposer_are_each_used(tmp_path):
    mutants, proposals = [], []

    def redraw_two(parent, rng):
        options = parent.options()
        changes = {name: rng.choice(options[name]) for name in rng.sample(list(options), 2)}
        mutants.append(parent.sketch.candidate(parent.decisions | changes))
        return mutants[-1]

    def rows_in_fours(plan):
        proposals.append(plan.sketches[0].candidate({"C.i": (16, 4)}))
        return proposals[-1:]

    policy = ax.Policy(mutations=[redraw_two], proposers=[rows_in_fours])
    run = ax.tune(WORKLOAD, trials=48, policy=policy, rules=[SplitRows()], seed=0, progress=False)

    trials = ax.load(run.path).trials
    assert set(trials.status) == {"ok"}
    [proposed] = trials[trials.origin == "proposed"].itertuples()
    assert proposed.program.steps == proposals[0].steps
    assert proposed.program.steps[0] == ax.steps.Split("C", "i", (4,))  # the rule's
    assert proposed.program.steps[1] == VectorRows("C", 8)
    assert "vectorize j.1 in [8]" in str(proposed.program)
    assert "T.vectorized(8)" in proposed.program.source("tir")
    mutated = {program.steps for program in trials.program[trials.origin == "mutated"]}
    assert mutated & {mutant.steps for mutant in mutants}


def test_a_run_file_opens_where_the_class_of_a_step_is_not_defined(pretend, tmp_path):
    run = ax.tune(WORKLOAD, trials=64, policy="random", rules=[SplitRows()], seed=0, progress=False)
    (tmp_path / "r.ansor").write_text(run.path.read_text().replace("VectorRows", "Elsewhere"))
    programs = ax.load(tmp_path / "r.ansor").trials.query("sketch == 'S1'").program
    assert str(programs.iloc[0].steps[1]) == "Elsewhere('C', 8)"
    with pytest.raises(ax.Error, match=r"step 2 \(Elsewhere.*class is not defined here"):
        programs.iloc[0].compile()


@pytest.mark.parametrize("policy", ["default", "ansor", "random"])
def test_a_proposer_gets_its_places_under_every_policy(pretend, policy):
    def last_sketch(plan):
        return plan.sketches[-1].sample(plan.size, plan.rng)

    policy = ax.Policy.named(policy, proposers=[last_sketch])
    trials = ax.tune(WORKLOAD, trials=36, policy=policy, seed=0, progress=False).trials
    assert trials.groupby("round").origin.first().iloc[-1] == "proposed"


def test_a_policys_functions_count_for_equality_and_are_not_stored(pretend):
    policy = ax.Policy(mutations=[print])
    assert policy == ax.Policy.named("default", mutations=(print,)) != ax.Policy()
    run = ax.tune(WORKLOAD, trials=1, policy=policy, progress=False)
    assert run._state.searches[0].policy.keys().isdisjoint(["mutations", "proposers", "objective"])
    with pytest.raises(ax.Error, match="proposers is a list of functions"):
        ax.Policy(proposers=print)


@pytest.mark.parametrize("kind", ["mutation", "proposer"])
def test_a_part_that_fails_is_named(pretend, kind):
    def wrong(*_):
        return [3]

    with pytest.raises(ax.Error, match=f"{kind} 'wrong' failed: it gave .*3"):
        ax.tune(WORKLOAD, trials=36, policy=ax.Policy(**{f"{kind}s": [wrong]}), progress=False)
