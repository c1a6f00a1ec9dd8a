"""Node-based crossover (section 5.1 of the paper), which Ansor's own code never had."""

from random import Random

from ..sketch import Candidate


def crossover(mother: Candidate, father: Candidate, rng: Random) -> Candidate | None:
    """Take each stage's decisions from one of two parents of the same sketch.

    A consumer that follows a stage's tiles has no sizes of its own, so the two stay in step.
    Whatever else no longer fits, such as a loop to attach to, is repaired as the choices are
    walked again. The result is None if the parents differ in fewer than two stages.
    """
    stages = {choice.name: choice.stage for choice in father.choices + mother.choices}
    differing = [s for n, s in stages.items() if mother.decisions.get(n) != father.decisions.get(n)]
    differing = list(dict.fromkeys(differing))
    if mother.sketch is not father.sketch or len(differing) < 2:
        return None
    his = rng.sample(differing, rng.randint(1, len(differing) - 1))
    genes = {
        name: (father if stages[name] in his else mother).decisions.get(name) for name in stages
    }
    child = mother.sketch.decide(genes, rng)
    child.origin, child.parents = "crossover", (mother, father)
    return child
